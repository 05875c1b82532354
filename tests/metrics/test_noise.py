"""Metrics under epsilon: within the bound whatever a graph gives, and shown only with an interval that holds."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from edge_sdk.aggregate.layout import NOISED_UNIT, Layout
from edge_sdk.aggregate.pool import NoisedCounts
from edge_sdk.keystream import Keystream
from edge_sdk.metrics.declared import MetricSet, OwnRange
from edge_sdk.metrics.figures import exact_figures
from edge_sdk.metrics.reading import HIDDEN
from edge_sdk.plan import Plan
from edge_sdk.privacy.report import privacy_report
from tests.metrics.helpers import OF_CLASSES, binary_plan, count_batch, counted, rows
from tests.parties import bare_plan

EVERY = MetricSet((*OF_CLASSES, "mae", "rmse", "mine"), 3, own=(OwnRange("mine", -1, 1),))


def fields_of(metrics):
    named = NoisedCounts(metrics)
    return named, Layout(named.fields, NOISED_UNIT)


def noised(metrics, devices, deviation, rng, times=1):
    """The figures of these devices' counts, `times` over, under noise of `deviation` devices."""
    named, layout = fields_of(metrics)
    stream = Keystream(bytes(32))
    total = sum(layout.write(named.write(counts, stream)) for counts in devices * times)
    count, sigma = len(devices) * times, deviation * NOISED_UNIT
    while True:
        noise = np.rint(rng.normal(0, sigma, layout.slots)).astype(np.int64) * (np.arange(layout.slots) > 0)
        yield named.read(layout.read(total + noise, count), count, sigma).figures()


@settings(max_examples=40)
@given(arrays(np.float32, (len(EVERY.outputs), 4, 3)))
def test_no_output_of_a_graph_leaves_the_bound(values):
    outputs = [own if name == "scores" else own[:, 0] for name, own in zip(EVERY.outputs, values, strict=True)]
    with np.errstate(all="ignore"):
        counts = count_batch(EVERY, 4, outputs)
    named, layout = fields_of(EVERY)
    figures = named.write(counts, Keystream(bytes(32)))
    unchecked = np.concatenate(list(figures.values())) * NOISED_UNIT
    assert (layout.write(figures)[1:] == unchecked).all() and 0 < np.linalg.norm(unchecked) <= layout.sensitivity


def test_the_cost_of_an_upload_covers_the_counts():
    plan = binary_plan().with_settings(epsilon=2, cohort=20)
    encoding, mechanism = plan.manifest.encoding, plan.manifest.encoding.mechanism
    worst = NOISED_UNIT * np.sqrt(1 + 1 + 2 + 2)  # The vote, the loss, the accuracy and the counts.
    rho = ((encoding.norm_limit / mechanism.sigma) ** 2 + (worst / mechanism.tally_sigma) ** 2) / 2 / mechanism.honest
    assert mechanism.cost == pytest.approx(rho) and mechanism.epsilon_after(mechanism.participations) <= 2
    assert not any(field.whole for field in encoding.tally.layout.fields)


def devices_of(metrics, classes, count=20):
    """Of one size, so that counting each the same gives the pooled rows' figures."""
    found = []
    for seed in range(count):
        x, y = rows(50, classes, seed, np.random.default_rng(seed).dirichlet([2] * classes))
        others = {"errors": x[:, 3] / 2, "own/mine": x[:, 0]}
        found.append(counted(metrics, 1.5 * x[:, :classes], y, **others))
    return found


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (3, None)])
def test_intervals_hold_the_true_figures(classes, positive):
    names = ("accuracy", "auc", "precision", "f1_weighted", "perplexity", "rmse", "mine", "confusion")
    metrics = MetricSet(names, classes, positive=positive, own=EVERY.own)
    devices = devices_of(metrics, classes)
    truth = exact_figures(metrics, sum(devices))["metrics"]
    truth["confusion"] = np.array(truth["confusion"]) / 1000
    trials, held = noised(metrics, devices, 0.3, np.random.default_rng(0), times=5), dict.fromkeys(names, 0)
    for found in (next(trials) for _ in range(40)):
        assert not found["unmeasured"] and found["rows"] is None
        for name, (low, high) in found["intervals"].items():
            held[name] += np.mean((low <= truth[name]) & (truth[name] <= high)) / 40
    assert min(held.values()) >= 0.85, held


@pytest.mark.parametrize("deviation", [10, 1000])
def test_a_figure_that_is_mostly_noise_has_no_value(deviation):
    trials = noised(EVERY, devices_of(EVERY, 3), deviation, np.random.default_rng(0))
    for found in (next(trials) for _ in range(10)):
        assert set(found["metrics"].values()) == {None} and set(found["unmeasured"].values()) == {HIDDEN}


def test_noise_that_averages_out_over_many_classes_is_no_measurement():
    metrics, labels = MetricSet(("f1",), 200), np.arange(200)
    devices = [counted(metrics, np.eye(200), labels)]
    assert next(noised(metrics, devices, 1, np.random.default_rng(0), times=300))["unmeasured"] == {"f1": HIDDEN}


def test_errors_past_the_bound_are_not_shown_as_smaller_ones():
    metrics = MetricSet(("mae",), largest_error=2)
    devices = [counted(metrics, errors=np.array([size])) for size in (1.0, 1.0, 1.0, 900.0)]
    found = next(noised(metrics, devices, 1, np.random.default_rng(0), times=25))
    assert found["metrics"] == {"mae": None} and "largest_error" in found["unmeasured"]["mae"]


def test_the_privacy_report_lists_the_counts():
    exact, noisy = (dict(privacy_report(binary_plan().with_settings(epsilon=one).manifest)) for one in (None, 8))
    for report in (exact, noisy):
        sent = report["What exactly leaves a device?"]
        assert all(
            words in sent for words in ("taken for each class", "histograms of the model's scores", "perplexity")
        )
        assert ("shows each row's score and label" in sent) == (report is exact)


def test_the_default_budget_has_an_upload_for_the_final_evaluation():
    assert bare_plan(epsilon=8, rounds=5).settings.participations == 5
    assert bare_plan(epsilon=8, rounds=5, holdout=0.1).settings.participations == 6
    assert bare_plan(epsilon=8, rounds=5, holdout=0.1, participations=5).settings.participations == 5
    assert binary_plan().with_settings(epsilon=8, rounds=5).settings.participations == 6


def test_a_stored_plan_keeps_the_noise_that_it_began_with():
    stored = Plan.load(Path(__file__).parents[1] / "pinned" / "toy.plan")
    assert stored.with_settings(epsilon=8, rounds=5, holdout=0.1).settings.participations == 5
