"""Starting and stopping the server."""

import asyncio
import socket
from contextlib import closing
from pathlib import Path

from edge_sdk.files import lock_folder
from edge_sdk.plan import Plan
from edge_sdk.wire.lines import ShufflerAddress, from_line
from edge_server.routes import DeviceRoutes
from edge_server.run import Run, log
from edge_server.storage import Store
from edge_server.web import TlsServer, application, listen, public_address

DEFAULT_PORT = 8443
_LINGER_SECONDS = 3.0


def serve(
    plan: Plan,
    folder: Path,
    *,
    host: str | None = None,
    port: int | None = None,
    address: str | None = None,
    exit_when_done: bool = False,
) -> None:
    """Serve until stopped, going on from the folder's last committed round.

    Invites carry the address, so what is left out is as it was last time; at first, loopback and port 8443.
    """
    for line in plan.settings.aggregation.shufflers:
        from_line(line, ShufflerAddress)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_folder(folder), closing(Store(folder, create=True)) as store:
        host = host or store.setting("host") or "127.0.0.1"
        address = address or store.setting("name") or ""
        with listen(host, int(store.setting("port") or DEFAULT_PORT) if port is None else port) as listener:
            store.publish(plan)
            url = public_address(listener, address)
            store.remember(host=host, port=str(listener.getsockname()[1]), name=address, address=url)
            log.info("listening on %s; `edgefed invite --state %s` prints an invite", url, folder)
            asyncio.run(_serve(store, plan.name, listener, exit_when_done))


async def _serve(store: Store, name: str, listener: socket.socket, exit_when_done: bool) -> None:
    run = Run(store, name)
    server = TlsServer(application(DeviceRoutes(store, {name: run}).routes), store.keys, run.release_all)

    async def until_done() -> None:
        while not (exit_when_done and run.coordinator.finished):
            await asyncio.sleep(0.1)
        await asyncio.sleep(_LINGER_SECONDS)  # Devices come straight back, and should hear that it is over.

    serving = asyncio.create_task(server.serve([listener]))
    jobs = [asyncio.create_task(job()) for job in (run.keep_time, run.keep_status, run.close_rounds, until_done)]
    done, _ = await asyncio.wait([serving, *jobs], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await serving
    for task in done:
        task.result()
