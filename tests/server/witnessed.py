"""`edgefed`, with each noised upload of its device written to the file that the first argument names.

The line is written before the upload leaves, and outside the device's folder, so no kill or restore can lose it.
While a file `slow` lies beside that one, each upload waits a little.
"""

import sys
import time
from pathlib import Path

from edge_sdk.device.visit import Visit
from edge_sdk.wire import messages as m
from edge_tools.cli import main

send = Visit._send


def witnessed(visit, request):
    if isinstance(request, m.Upload):
        with (path := Path(sys.argv[1])).open("a") as file:
            print(visit._manifest.encoding.mechanism.cost, file=file)
        time.sleep(0.2 if path.with_name("slow").exists() else 0)
    return send(visit, request)


if __name__ == "__main__":
    Visit._send = witnessed
    sys.exit(main(sys.argv[2:]))
