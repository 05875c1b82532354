"""Servers, devices and a shuffler, run as processes and stopped part-way through training."""

import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest import mock

from edge_sdk import Client, ExampleStore, Predictor
from released_fixtures import models
from released_fixtures.readings import Reading, edgefed, listing, read_device, read_server
from released_fixtures.shuffler_tap import tap, without_one_device

_EDGEFED = (sys.executable, "-m", "edge_tools")
_SERVER, _PLAN = Path("server"), Path("served.plan")
_CENTURIES_DAYS = 500 * 365
# A round starts as soon as it has its cohort, and no sooner, however slow the machine.
_FULL_ROUNDS = ("--set", "over_selection=1", "--set", "selection_window=60")


def plain() -> Reading:
    """No noise. The server is killed, so that its last rounds are in SQLite's write-ahead log."""
    models.token_plan().save(_PLAN)
    first, second, third, revoked = devices = _devices(4, models.token_examples)
    settings = ("--cohort", "3", "--rounds", "20", "--set", "server_optimizer=adam", "--set", "holdout=0.25")
    with _serving(*settings, stop=signal.SIGKILL):
        invite = _lasting_invite()
        with Client(invite, revoked) as client:
            client.enrol()
        [enrolled] = listing("devices", _SERVER, "id")
        _round([first, second, revoked], invite)
        edgefed("revoke", "--state", _SERVER, "--device", enrolled["id"])
        _round([first, second, third], invite)
        edgefed("release", "--state", _SERVER, "--min-accuracy", 0.1)
        _round([first, second, third], invite)
        edgefed("release", "--state", _SERVER, "--int8")
        Predictor(second).update()
        edgefed("rollback", "--state", _SERVER)
        Predictor(first).update()
        if not (result := Predictor(first).personalise()).kept:
            raise RuntimeError(f"no personal model was kept: {result.reason}")
    return _read(devices, invite, models.token_examples)


def noised() -> Reading:
    """Half of the budget is spent."""
    models.vector_plan().save(_PLAN)
    devices = _devices(3, models.vector_examples)
    settings = ("--cohort", "3", "--rounds", "20", "--epsilon", "8", "--set", "participations=4")
    with _serving(*settings, "--set", "server_optimizer=momentum", "--set", "holdout=0.25"):
        invite = _lasting_invite()
        for _ in range(2):
            _round(devices, invite)
        edgefed("release", "--state", _SERVER)
        Predictor(devices[0]).update()
    return _read(devices, invite, models.vector_examples)


def fragments() -> Reading:
    """Four devices, so that a batch without one of them is still large enough for a sum."""
    models.vector_plan().save(_PLAN)
    devices, shuffler = _devices(4, models.vector_examples), Path("shuffler")
    publisher = edgefed("publisher", "--state", _SERVER)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as another:
        port, tap_port = one.getsockname()[1], another.getsockname()[1]
    options = ("--state", shuffler, "--publisher", publisher, "--port", port, "--address", f"127.0.0.1:{tap_port}")
    with _running("shuffler", *options, ready="edgefed:") as output, tap(tap_port, shuffler, port) as exchanges:
        line = output.split()[0]
        with _serving(
            "--cohort", "4", "--rounds", "20", "--set", "aggregation=fragments", "--set", f"shufflers={line}"
        ):
            invite = _lasting_invite()
            _round(devices, invite)
    [(batch, answer)] = exchanges
    asked = {"batch": batch.hex(), "answer": answer.hex(), "other_batch": without_one_device(batch, _SERVER).hex()}
    return _read(devices, invite, models.vector_examples) | {"shuffler": {"line": line, "port": tap_port} | asked}


def _devices(count: int, examples: Callable[[int, int], models.Examples]) -> list[Path]:
    folders = [Path(f"device{number}") for number in range(count)]
    for number, folder in enumerate(folders):
        ExampleStore(folder, max_age_days=_CENTURIES_DAYS).append(*examples(60 - 10 * number, number))
    return folders


def _lasting_invite() -> str:
    """An invite lasts ten years at most, so this one is made centuries from now."""
    with mock.patch("time.time", return_value=time.time() + _CENTURIES_DAYS * 86400):
        return edgefed("invite", "--state", _SERVER, "--uses", 10)


@contextmanager
def _running(*arguments: object, ready: str, stop: signal.Signals = signal.SIGTERM) -> Iterator[str]:
    """Gives what the command has printed by the time that it says `ready`."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*_EDGEFED, *map(str, arguments)], stdout=log, stderr=log)
        try:
            while ready not in (output := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.1)
            yield output
        finally:
            process.send_signal(stop)
            process.wait()


def _serving(*settings: str, stop: signal.Signals = signal.SIGTERM) -> AbstractContextManager[str]:
    arguments = ("serve", _PLAN, "--state", _SERVER, "--port", 0, *_FULL_ROUNDS, *settings)
    return _running(*arguments, ready="listening", stop=stop)


def _round(devices: list[Path], invite: str) -> None:
    join = (*_EDGEFED, "join", invite, "--once", "--ignore-conditions", "--daily-mb", "50", "--state")
    processes = [subprocess.Popen([*join, device]) for device in devices]
    if {process.wait() for process in processes} != {0}:
        raise RuntimeError("a device did not contribute")


def _read(devices: list[Path], invite: str, examples: Callable[[int, int], models.Examples]) -> Reading:
    """From a copy, since opening a folder may change it."""
    x, _ = examples(6, 100)
    with tempfile.TemporaryDirectory() as temporary:
        copy = shutil.copytree(Path.cwd(), Path(temporary, "copy"))
        return {
            "x": x,
            "invite": invite,
            "server": read_server(copy / _SERVER),
            "devices": {device.name: read_device(copy / device, _PLAN, x) for device in devices},
        }
