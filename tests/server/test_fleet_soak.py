"""Kills, restores, copies and a change of model in a seeded order, with real processes, until the budget is spent."""

import os
import random
import re
import shutil
import sys
import time
from collections import Counter
from contextlib import closing

from edge_sdk.device.status import device_status
from edge_sdk.files import read_record
from edge_sdk.privacy.accounting import epsilon_for
from edge_sdk.privacy.ledger import Ledger
from edge_server.admin.backup import back_up, restore
from edge_server.storage import Store
from tests import toy
from tests.processes import wait_for
from tests.server import stored
from tests.server.helpers import invite, operating, renamed

CYCLES = int(os.environ.get("EDGEFED_SOAK_CYCLES", 1))
SCHEDULE = os.environ.get("EDGEFED_SOAK_SCHEDULE", "synchronous")
DEVICES, EPSILON, UPLOADS_A_CYCLE = 3, 8, 80
PRIVACY = {"epsilon": EPSILON, "participations": UPLOADS_A_CYCLE * CYCLES}
SETTINGS = {"cohort": DEVICES, "rounds": 100_000, "silence": 5, "schedule": SCHEDULE, **PRIVACY}


class Soak:
    """Every round needs all devices, so none goes on unless each has come through."""

    def __init__(self, site):
        self.site, self.rng = site, random.Random(int(os.environ.get("EDGEFED_SOAK_SEED", 0)))
        self.program = sys.executable, "-m", "tests.server.witnessed", site.folder
        self.server = site.serve(toy.plan(100, **SETTINGS), program=self.program)
        self.histories = [[self.server]]
        """The servers between one restore and the next."""
        (site.folder / "slow").touch()
        self.line = invite(site.state)
        self.devices = [self.start(number, self.folder(number)) for number in range(DEVICES)]
        self.goes_on()
        self.take_backups()

    def folder(self, number):
        return self.site.folder / f"device{number}"

    def start(self, number, folder):
        options = "--state", folder, "--data", self.site.folder / f"data{number}.npz", "--ignore-conditions"
        if not options[3].exists():
            self.site.data(number)
        return self.site.start(folder.name, "join", self.line, *options, program=self.program)

    def serve(self):
        self.server = self.site.start("serve", "serve", "--state", self.site.state, program=self.program)
        self.histories[-1].append(self.server)
        self.server.wait_for_log("listening")

    def goes_on(self):
        logged = len(committed(self.server))
        wait_for(lambda: len(committed(self.server)) > logged + 1, 300, "two more rounds")
        time.sleep(self.rng.uniform(0, 0.03))

    def take_backups(self):
        with closing(Store(self.site.state)) as store:
            back_up(store, self.site.folder / "backup")
        for number in range(DEVICES):
            stored.copy_running(self.folder(number), self.site.folder / f"image{number}")

    def kill_server(self):
        self.server.destroy()
        self.serve()

    def kill_device(self):
        self.devices[number := self.rng.randrange(DEVICES)].destroy()
        self.devices[number] = self.start(number, self.folder(number))

    def restore_server(self):
        self.server.destroy()
        shutil.rmtree(self.site.state)
        restore(self.site.folder / "backup", self.site.state)
        self.histories.append([])
        self.serve()

    def restore_devices(self):
        """All of them, so that no other's ledger ends the rounds in time."""
        self.goes_on()  # So that the images lack some uploads.
        for number, device in enumerate(self.devices):
            device.destroy()
            stored.copy(self.site.folder / f"image{number}", self.folder(number))
        self.devices = [self.start(number, self.folder(number)) for number in range(DEVICES)]

    def copy_device(self):
        number = self.rng.randrange(DEVICES)
        copy = self.start(number, stored.copy_running(self.folder(number), self.site.folder / "copy"))
        assert copy.wait(300) == 1 and "a copy of another device's" in copy.log

    def change_model(self):
        with operating(self.site.state) as operator:
            hidden = 116 if len(operator.plans()) % 2 else 100
            new = renamed(toy.plan(hidden, **SETTINGS), os.urandom(4).hex())
            operator.add(new, replaces=operator.status()["plan"])


def committed(server):
    return re.findall(r"(\S+): round (\d+): \d+ devices", server.log)


def test_soak_no_round_is_committed_twice_and_no_device_exceeds_its_budget(site):
    soak = Soak(site)
    faults = [soak.kill_server, soak.kill_device, soak.restore_server, soak.restore_devices, soak.copy_device]
    for _ in range(CYCLES):
        for fault in soak.rng.sample([*faults, soak.change_model], 6):
            fault()
            soak.goes_on()
        soak.take_backups()
    # The last model has room for more uploads than the devices have budget, so only their ledgers can stop them.
    soak.change_model()
    (site.folder / "slow").unlink()
    wait_for(lambda: any(device.poll() == 0 for device in soak.devices), 600, "a budget to be spent")
    assert all(device.poll() in (None, 0) for device in soak.devices)
    site.close()

    for servers in soak.histories:
        assert max(Counter(told for server in servers for told in committed(server)).values()) == 1
    with closing(Store(site.state)) as store:
        for head in store.plans.heads():
            reports = reversed(store.history.latest(head.name, 10**6))
            assert [one["round"] for one in reports if not one["abandoned"]] == list(range(1, head.round + 1))
        delta = store.manifest().settings.privacy.delta
    spent, uploads = [], {tuple(line.split()) for line in (site.folder / "uploads").read_text().splitlines()}
    for number in range(DEVICES):
        key = device_status(soak.folder(number))["id"]
        costs = [float(cost) for device, _, cost in uploads if device == key]
        spent.append(epsilon_for(sum(costs), delta))
        assert read_record(soak.folder(number) / "ledger", Ledger).rho >= sum(costs) - 1e-9
    rounds = sum(len(committed(server)) for servers in soak.histories for server in servers)
    print(f"{6 * CYCLES} faults, {rounds} rounds; epsilon received: {spent}")
    assert 0.9 * EPSILON < max(spent) <= EPSILON
