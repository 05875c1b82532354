"""An earlier release's server folder that has lost its database."""

from pathlib import Path

import pytest

from tests.processes import assert_one_line, run
from tests.released.compare import assert_holds
from tools.scripts.released_fixtures.readings import edgefed, read_weights


@pytest.mark.parametrize(("name", "optimizer"), [("plain", "adam"), ("noised", "momentum")])
def test_every_checkpoint_is_recovered(unpack, name, optimizer):
    expected, server = unpack(name)["server"], Path("server")
    for path in server.glob("server.db*"):
        path.unlink()
    assert_one_line(run("serve", "served.plan", "--state", server, "--port", 0), "edgefed recover")
    edgefed("recover", "served.plan", "--state", server, "--set", f"server_optimizer={optimizer}")
    assert_holds({number: read_weights(server, int(number)) for number in expected["weights"]}, expected["weights"])
