"""`edgefed`, on a device that takes 20 ms longer for each batch."""

import sys
import time

from edge_sdk.training.engine import GraphEngine
from edge_tools.cli import main


def slow_step(*arguments, step=GraphEngine.step):
    time.sleep(0.02)
    return step(*arguments)


if __name__ == "__main__":
    GraphEngine.step = slow_step
    sys.exit(main(sys.argv[1:]))
