"""Named metrics: how near AUC is to scikit-learn's, what they cost, and how large a cohort they need under noise."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from sklearn import metrics as sk

from edge_sdk import Plan, Trainer
from edge_sdk.arrays import Array
from edge_sdk.export import export_plan
from edge_sdk.metrics.ranking import LADDERS, area, ladders_of
from edge_sdk.metrics.words import numbers, shown_metric
from edge_tools.emulator import simulate

NAMES = ["accuracy", "auc", "f1"]
TRIALS = 200
RANDOM = np.random.default_rng(0)


def _crowded(z: Array) -> Array:
    return z * 10 ** RANDOM.uniform(-4, -1)


SCORES: dict[str, Callable[[Array], Array]] = {
    "spread": lambda z: z * RANDOM.uniform(0.5, 4),
    "crowded": _crowded,
    "saturated": lambda z: (z - 1) * 10 ** RANDOM.uniform(1, 4),
    "few values": lambda z: _crowded(np.round(2 * z)) * 10,
    "crowded, 5% far out": lambda z: np.where(RANDOM.random(len(z)) < 0.05, z, _crowded(z)),
    "four crowds": lambda z: _crowded(z) + RANDOM.choice(RANDOM.normal(size=4), len(z)),
}


def auc() -> None:
    print(f"One row in twenty is positive. The worst error in {TRIALS} trials, and the share of them over 0.002:")
    for name, scores_of in SCORES.items():
        cells = []
        for rows in (100, 400, 10_000):
            labels, errors = np.arange(rows) % 20 == 0, []
            for _ in range(TRIALS):
                scores = scores_of(RANDOM.normal(size=rows) + labels * RANDOM.uniform(0, 2)) + RANDOM.uniform(-3, 3)
                scores = scores.astype(np.float32).astype(np.float64)
                ours = area(ladders_of(scores[labels], LADDERS), ladders_of(scores[~labels], LADDERS))
                errors.append(abs(ours - sk.roc_auc_score(labels, scores)))
            cells.append(f"{rows:,} rows: {max(errors):.4f}, {np.mean(np.array(errors) > 0.002):.1%}")
        print(f"{name:<22}" + "; ".join(cells))


def _examples(rows: int) -> tuple[Array, Array]:
    labels = (RANDOM.random(rows) < 0.3).astype(np.int64)
    return (RANDOM.normal(size=(rows, 20)) + 0.4 * labels[:, None]).astype(np.float32), labels


def _plan(metrics: list[str]) -> Plan:
    torch.manual_seed(0)
    model = torch.nn.Linear(20, 2)
    optimizer, loss = torch.optim.SGD(model.parameters(), lr=0.1), torch.nn.functional.cross_entropy
    return export_plan(
        model, name="metrics", example=_examples(8), loss=loss, optimizer=optimizer, batch_size=32, metrics=metrics
    )


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def speed() -> None:
    (x, y), plain, measuring = _examples(200_000), Trainer(_plan([])), Trainer(_plan(NAMES))

    def peer() -> None:
        output = plain.predict(x)
        said = output.argmax(axis=1)
        sk.accuracy_score(y, said), sk.roc_auc_score(y, output[:, 1] - output[:, 0]), sk.f1_score(y, said)

    ours, theirs = _seconds(lambda: measuring.evaluate(x, y).metrics), _seconds(peer)
    print(f"{', '.join(NAMES)} of {len(y):,} rows: {ours:.3f} s, against {theirs:.3f} s by predict and scikit-learn")
    print(f"That is {theirs / ours:.1f} times as fast. Without metrics: {_seconds(lambda: plain.evaluate(x, y)):.3f} s")


def noise() -> None:
    plan = _plan(NAMES)
    for cohort in (100, 300, 1000):
        devices = [_examples(100) for _ in range(cohort)]
        run = simulate(plan, devices, cohort=cohort, rounds=20, epsilon=8, holdout=0.2, masked=False, workers=1)
        list(run)
        found = run.evaluation and run.evaluation.evaluation_metrics
        assert found
        print(f"cohort {cohort}: " + "; ".join(f"{name} {shown_metric(found, name)}" for name in numbers(found)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (auc, speed, noise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
