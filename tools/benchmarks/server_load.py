"""Load on a real `edgefed serve` over TLS on loopback, with the server held to one core.

python -m benchmarks.server_load check-ins [--waiting 5000] [--rate 1000] [--seconds 30] [--database URL --blobs URL]
python -m benchmarks.server_load round [--devices 1000] [--parameters 1400000] [--dropout 0.1]
"""

import argparse
import asyncio
import asyncio.sslproto
import gc
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.server_rig import TLS, Connection, Device, Rig, blank_plan
from edge_sdk.aggregate.tally import Update
from edge_sdk.identity import Identity, certify
from edge_sdk.keystream import Keystream
from edge_sdk.secure_sum.pairwise.device import contribute
from edge_sdk.tasks import Announcement, task_of
from edge_sdk.threads import single_threaded
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode

_DAY = 86400
_PATIENT = dict.fromkeys(("silence", "selection_window", "training_deadline", "phase_deadline"), _DAY)
_KEPT_CONNECTIONS = 200


async def _answer(port: int, device: Device, body: bytes, again: bytes) -> m.Reply:
    """On a new connection, until the answer is not `Wait`."""
    with await Connection.open(port) as connection:
        while isinstance(reply := decode(await connection.request(device, m.ROUND_PATH, body), m.Reply), m.Wait):
            body = again
    return reply  # type: ignore[no-any-return]


async def _all_check_in(port: int, devices: Sequence[Device], check_in: bytes) -> list["asyncio.Task[m.Reply]"]:
    tasks = []
    for device in devices:
        tasks.append(asyncio.create_task(_answer(port, device, check_in, check_in)))
        await asyncio.sleep(0.001)
    return tasks


async def check_ins(rig: Rig, waiting: int, rate: int, seconds: int) -> None:
    """A round runs and the lobby is full, so each further device is looked up, paced and turned away."""
    cohort, count = waiting // 2, rate * seconds
    plan = blank_plan(1000, cohort=cohort, over_selection=1, **_PATIENT)
    port, check_in = rig.start(plan), encode(m.CheckIn(plan.manifest.sha256))
    devices = rig.enrol(cohort + waiting + 2 * count)
    await asyncio.sleep(1)
    before = rig.memory()
    await asyncio.gather(*await _all_check_in(port, devices[:cohort], check_in))
    held = await _all_check_in(port, devices[cohort : cohort + waiting], check_in)
    while rig.metric("edgefed_waiting_devices") < waiting:
        await asyncio.sleep(0.5)
    print(f"{waiting:,} devices wait: {rig.memory():.0f} MiB, {1024 * (rig.memory() - before) / waiting:.0f} KiB each")

    for title, callers in {
        "kept connections": devices[-count:],
        "a new TLS connection each": devices[-2 * count : -count],
    }.items():
        kept: asyncio.Queue[Connection] | None = asyncio.Queue() if title.startswith("kept") else None
        for _ in range(_KEPT_CONNECTIONS if kept else 0):
            kept.put_nowait(await Connection.open(port))  # type: ignore[union-attr]
        cpu, start, own = rig.cpu(), time.monotonic(), time.process_time()
        latencies = await _at_rate(port, callers, check_in, rate, kept)
        own = time.process_time() - own
        median, p99, worst = 1000 * np.percentile(latencies, [50, 99, 100])
        print(
            f"{count:,} check-ins on {title}: {count / (time.monotonic() - start):,.0f} a second, "
            f"median {median:.1f} ms, 99th percentile {p99:.1f} ms, worst {worst:.0f} ms; "
            f"server CPU ms each: {rig.spent(cpu, count)}, and the caller's {1000 * own / count:.2f}"
        )
    assert not any(task.done() for task in held), "a waiting device was sent away"
    print(f"{rig.metric('edgefed_waiting_devices'):,.0f} still wait; peak memory {rig.memory(peak=True):.0f} MiB")


async def _at_rate(
    port: int, devices: Sequence[Device], check_in: bytes, rate: int, kept: "asyncio.Queue[Connection] | None"
) -> list[float]:
    """Each call is timed from when it was due, so a server that falls behind cannot hide it."""
    start, latencies, room = time.monotonic(), [], asyncio.Semaphore(_KEPT_CONNECTIONS)

    async def call(device: Device, due: float) -> None:
        connection = await (kept.get() if kept else Connection.open(port))
        reply = decode(await connection.request(device, m.ROUND_PATH, check_in), m.Dismissed)
        room.release()
        latencies.append(time.monotonic() - due)
        assert reply.reason == "not_needed"
        if kept:
            kept.put_nowait(connection)
        else:
            connection.close()

    async with asyncio.TaskGroup() as calls:
        for index, device in enumerate(devices):
            if (early := start + index / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            await room.acquire()
            calls.create_task(call(device, start + index / rate))
    return latencies


async def one_round(rig: Rig, count: int, parameters: int, dropout: float) -> None:
    """The real secure sum, without training. In each phase every device calls at once, on a new connection."""
    plan = blank_plan(parameters, cohort=count, over_selection=1, **_PATIENT)
    port, devices, publisher = rig.start(plan), rig.enrol(count), rig.store.keys.publisher
    await asyncio.sleep(1)
    print(f"idle: {rig.memory():.0f} MiB")

    def report(phase: str, cpu: list[float], calls: int) -> None:
        print(
            f"{phase}: server CPU ms a device: {rig.spent(cpu, calls)}; peak {rig.memory(peak=True):.0f} MiB",
            flush=True,
        )

    cpu = rig.cpu()
    assignment: Any = (
        await asyncio.gather(*await _all_check_in(port, devices, encode(m.CheckIn(plan.manifest.sha256))))
    )[0]
    identities = {one: Identity(one.signer, certify(publisher, one.signer.public), publisher.public) for one in devices}
    announcement = Announcement.read(assignment, identities[devices[0]], plan.manifest)
    model = announcement.version.model
    report("check-in", cpu, count)

    async def download(device: Device) -> None:
        with await Connection.open(port) as connection:
            assert model.matches(await connection.request(device, f"/v1/parts/{model.sha256.hex()}"))

    cpu = rig.cpu()
    await asyncio.gather(*map(download, devices))
    report(f"download of {model.size:,} bytes", cpu, count)

    task = task_of(plan.manifest, announcement)
    delta = np.random.default_rng(0).normal(size=parameters).astype(np.float32)
    delta *= 0.5 / np.linalg.norm(delta)
    rules, total, leaving, steps = task.rules(publisher.public), task.ring.zeros(), round(dropout * count), {}
    for index, device in enumerate(devices):
        vector = task.encode(Update(delta, 1), Keystream(os.urandom(32)))  # Each rounds alone, as the server expects.
        if index >= leaving:
            total.add(vector)
        steps[device] = contribute(rules, identities[device], vector)
    replies: dict[Device, Any] = dict.fromkeys(devices)
    poll = encode(m.Poll(announcement.context.attempt))
    for phase in ("keys", "shares", "upload", "confirmation", "reveal, unmasking and commit"):
        # The dearest moment to lose a device: its masks are in its neighbours' uploads.
        for device in devices[:leaving] if phase == "upload" else ():
            await _answer(port, device, encode(m.Leave("stopped")), poll)
            del steps[device]
        bodies = {device: encode(steps[device].send(replies[device])) for device in steps}
        cpu = rig.cpu()
        answers = await asyncio.gather(*(_answer(port, device, body, poll) for device, body in bodies.items()))
        report(f"{phase} ({max(map(len, bodies.values())):,} bytes)", cpu, len(bodies))
        replies = dict(zip(bodies, answers, strict=True))
    assert Counter(reply.reason for reply in replies.values()) == {"contributed": len(steps)}
    with single_threaded():  # As on the server, or the last bits of the floats would differ.
        expected = task.decode(total, len(steps), Keystream(bytes(32))).delta
    np.testing.assert_array_equal(rig.store.checkpoint().shared, expected)
    print(f"{len(steps):,} of {count:,} are in the sum, and it is exact")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("load", choices=["check-ins", "round"])
    defaults = {"waiting": 5000, "rate": 1000, "seconds": 30, "devices": 1000, "parameters": 1_400_000, "dropout": 0.1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    for name in ("database", "blobs"):
        parser.add_argument(f"--{name}", help="an empty one: run two replicas, and call the one that is not the owner")
    parser.add_argument("--curve", default="X25519", help="the key exchange that callers offer, such as secp384r1")
    options = parser.parse_args()
    TLS.set_ecdh_curve(options.curve)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)  # type: ignore[arg-type]
    asyncio.sslproto.SSLProtocol.max_size = 1 << 15  # Or the caller spends its core on clearing buffers.
    gc.disable()  # The caller's own pauses would count as the server's.
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), options.database, options.blobs) as rig:
        if options.load == "round":
            asyncio.run(one_round(rig, options.devices, options.parameters, options.dropout))
        else:
            asyncio.run(check_ins(rig, options.waiting, options.rate, options.seconds))


if __name__ == "__main__":
    main()
