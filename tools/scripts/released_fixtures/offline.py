"""What needs no server: plans, release files and the emulator's runs."""

import json
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from edge_sdk import Plan, Release, Trainer
from edge_tools import emulator
from released_fixtures import models
from released_fixtures.readings import Reading, as_lists, edgefed, read_plan, read_release, read_summary

_NOISE = ("--cohort", "5", "--epsilon", "8", "--rounds", "4")


def files() -> Reading:
    tokens, vectors = models.token_examples(8, seed=100), models.vector_examples(8, seed=100)
    models.token_plan().save("tokens.plan")
    models.vector_plan().save("vectors.plan")
    edgefed("inspect", "vectors.plan", *_NOISE, "--set", "participations=3", "--save", "noised.plan")
    plans = {"tokens.plan": tokens, "vectors.plan": vectors, "noised.plan": vectors}

    _release("float.release", models.token_plan(), tokens, int8=False)
    _release("int8.release", models.wide_plan(), vectors, int8=True)
    releases = {"float.release": tokens[0], "int8.release": vectors[0]}
    return {
        "plans": {name: {"x": x, "y": y} | read_plan(Path(name), x, y) for name, (x, y) in plans.items()},
        "releases": {name: {"x": x} | read_release(Path(name), x) for name, x in releases.items()},
    }


def _release(name: str, plan: Plan, examples: models.Examples, *, int8: bool) -> None:
    trainer = Trainer(plan)
    for _ in range(5):
        trainer.step(*examples)
    Release.build(plan, trainer.weights(), round=5, int8=int8).save(name)


def runs() -> Reading:
    """Two runs that have ended, and one that was interrupted. Each comes with the command that resumes it."""
    models.token_plan().save("tokens.plan")
    models.vector_plan().save("vectors.plan")
    x, y = models.token_examples(200, seed=0)
    np.savez("tokens.npz", x=models.padded(x), y=y)
    x, y = models.vector_examples(200, seed=0)
    np.savez("vectors.npz", x=x, y=y)
    tokens = ["tokens.plan", "--data", "tokens.npz", "--test", "tokens.npz", "--devices", "20", "--cohort", "4"]
    vectors = ["vectors.plan", "--data", "vectors.npz", "--test", "vectors.npz", "--devices", "5", *_NOISE]
    plain = [*tokens, "--fleet", "pis", "--set", "server_optimizer=momentum", "--rounds", "3"]
    return {
        "plain": _finished("plain", plain),
        "noised": _finished("noised", vectors),
        "interrupted": {"arguments": vectors} | _interrupted("interrupted", (x, y)),
    }


def _finished(name: str, arguments: list[str]) -> Reading:
    saved = f"{name}-trained.plan"
    options = ("--state", name, "--workers", 1, "--no-dashboard", "--json", "--save", saved)
    last = json.loads(edgefed("simulate", *arguments, *options).splitlines()[-1])
    weights = as_lists(Plan.load(saved).weights())
    return {"arguments": arguments, "round": last["round"], "weights": weights, "summary": read_summary(Path(name))}


def _interrupted(name: str, examples: models.Examples) -> Reading:
    devices = emulator.partition((np.array(examples[0], np.float32), np.array(examples[1])), 5, "iid")
    run = emulator.simulate(Plan.load("vectors.plan"), devices, state=name, workers=1, cohort=5, epsilon=8, rounds=4)
    with closing(run):
        epsilons = [report.epsilon for report in islice(run, 2)]
    return {"round": len(epsilons), "epsilons": epsilons}
