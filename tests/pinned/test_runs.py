import numpy as np
import pytest

from tests.pinned.runs import FOLDER, RUNS, results

CHANGED = "if the arithmetic or the protocol is meant to change, run `python -m tests.pinned.runs`"


@pytest.mark.parametrize("name", RUNS)
def test_a_seeded_run_gives_its_pinned_weights_and_bytes(name):
    weights, traffic = results(name)
    with np.load(FOLDER / "results.npz") as pinned:
        np.testing.assert_array_equal(traffic, pinned[f"{name}: bytes"], CHANGED)
        # Another processor's float32 sums can tip single values over a step of the rounding.
        difference = np.abs(weights - pinned[f"{name}: weights"])
        assert np.median(difference) < 1e-4, CHANGED
