"""`edgefed`, watched from the folder that the first argument names.

A server adds each upload that reaches it to the file `uploads` there, before it looks at it, so no kill or restore can
lose the line. While there is a file `slow`, a device waits a little before each upload.
"""

import sys
import time
from pathlib import Path

from edge_sdk.device.visit import Visit
from edge_sdk.wire import messages as m
from edge_tools.cli import main


def watch_server(folder):
    from edge_server.runtime.plan_runner import PlanRunner

    submit = PlanRunner.submit

    def witnessed(runner, device, request, *others):
        if isinstance(request, m.Upload):
            cost = runner.coordinator.manifest.encoding.mechanism.cost
            with (folder / "uploads").open("a") as file:
                print(device[:8].hex(), request.attempt.hex(), cost, file=file)
        return submit(runner, device, request, *others)

    PlanRunner.submit = witnessed


def slow_device(folder):
    send = Visit._send

    def slowed(visit, request):
        time.sleep(0.2 if isinstance(request, m.Upload) and (folder / "slow").exists() else 0)
        return send(visit, request)

    Visit._send = slowed


if __name__ == "__main__":
    (watch_server if sys.argv[2] == "serve" else slow_device)(Path(sys.argv[1]))
    sys.exit(main(sys.argv[2:]))
