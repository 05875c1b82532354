"""A cap on NumPy's threads."""

from contextlib import AbstractContextManager
from functools import cache
from typing import cast

import numpy  # noqa: F401 - its BLAS must be loaded before the controller looks for it.
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded() -> AbstractContextManager[object]:
    """The update path's products are small: more threads only spin, and make sums depend on the machine."""
    return cast(AbstractContextManager[object], _controller().limit(limits=1, user_api="blas"))
