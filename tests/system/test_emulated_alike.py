"""One scripted scenario, played by the emulator and by real processes."""

import math
import sys
from dataclasses import dataclass, field

import numpy as np

from edge_tools.emulator import Conduct, simulate
from tests import toy
from tests.processes import wait_for
from tests.system.scripted import SEED

SCRIPTED = sys.executable, "-m", "tests.system.scripted"
DEVICES = [toy.examples(20 + 15 * number, number) for number in range(8)]


@dataclass
class Scene:
    """One attempt. `vanish` says after how many messages, and `spares` check in once the others are selected."""

    first: tuple
    stragglers: tuple = ()
    vanish: dict = field(default_factory=dict)
    spares: tuple = ()


SCRIPT = [
    Scene((0, 1, 2, 3, 4), stragglers=(4,)),
    Scene((1, 2, 3, 4, 5), stragglers=(5,), vanish={2: 2}),
    Scene((0, 1, 3, 4, 6), stragglers=(6,), vanish={0: 0}, spares=(7,)),
    Scene((0, 2, 5, 6, 7), stragglers=(7,), vanish={0: 1, 6: 1}),
    Scene((0, 2, 5, 6, 7), stragglers=(0,), vanish={5: 3}),
    Scene((1, 3, 5, 6, 7), stragglers=(1,)),
]


class Actor(Conduct):
    def __init__(self, number, played):
        self.number, self.played = number, played

    def joins(self, round):
        scene = SCRIPT[len(self.played)]
        return None if self.number in scene.spares else self.number in scene.first

    def delay(self, round):
        return 500 * (self.number in SCRIPT[len(self.played)].stragglers)

    def messages(self, round):
        return SCRIPT[len(self.played)].vanish.get(self.number, math.inf)


def play(site, invite, attempt, scene):
    """How the visit of each selected device ended."""

    def start(number):
        arguments = site.folder, invite, number, attempt, scene.vanish.get(number, math.inf)
        return site.start(f"device{number}", "device", *arguments, program=SCRIPTED)

    def selected():
        return {int(path.name.split("-")[-1]) for path in site.folder.glob(f"selected-{attempt}-*")}

    processes = {number: start(number) for number in scene.first}
    wait_for(lambda: selected() == set(scene.first))
    processes |= {number: start(number) for number in scene.spares}
    for number in processes.keys() - set(scene.stragglers):
        (site.folder / f"go-{attempt}-{number}").touch()
    assert all(process.wait(90) == 0 for process in processes.values())
    return {number: processes[number].log.splitlines()[-1] for number in selected()}


def test_the_emulator_and_real_processes_agree(site):
    plan = toy.plan(cohort=4, over_selection=1.25, rounds=4, silence=4, holdout=0.2, server_optimizer="momentum")
    plan = plan.with_settings(selection_window=600)
    played = []
    conduct = {number: Actor(number, played) for number in range(len(DEVICES))}
    run = simulate(plan, DEVICES, seed=SEED, workers=1, conduct=conduct, observe=played.append)
    *_, last = run
    emulated = [{number: outcome.status for number, outcome in seen.outcomes.items()} for seen in played]
    assert {status for outcomes in emulated for status in outcomes.values()} == {
        "contributed",
        "late",
        "unreachable",
        "abandoned",
    }
    assert emulated[2][7] == "contributed" and len(played) == len(SCRIPT) - 1

    site.serve(plan, program=SCRIPTED)
    invite = site.invite()
    for number, examples in enumerate(DEVICES):
        site.data(number, examples)
    real = [play(site, invite, attempt, scene) for attempt, scene in enumerate(SCRIPT)]
    assert real[:-1] == emulated

    site.output("weights", site.folder / "weights.npz")
    with np.load(site.folder / "weights.npz") as weights:
        for name, value in last.weights.items():
            np.testing.assert_array_equal(weights[name], value)
    evaluation = site.status()["evaluation"]
    assert (evaluation["accuracy"], evaluation["loss"]) == (run.evaluation.accuracy, run.evaluation.evaluation_loss)
