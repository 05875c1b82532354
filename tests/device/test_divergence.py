"""A device whose training goes non-finite is told so, and the server is not."""

import logging

import numpy as np

from edge_sdk.device.status import device_status
from edge_tools.cli import main
from tests import toy
from tests.device.helpers import contribute


def test_it_is_told_with_the_remedy_until_its_training_is_finite_again(fleet, caplog, capsys):
    fleet.serve(toy.plan())
    fleet.company()
    x, y = toy.examples(40)
    extreme = x * np.float32(1e18)
    client = fleet.client(examples=(extreme, y))
    with caplog.at_level(logging.WARNING, "edgefed.device"):
        outcome = contribute(client)
    capsys.readouterr()
    main(["status", "--state", str(client.folder)])
    for text in (str(outcome), caplog.text, capsys.readouterr().out, device_status(client.folder)["warning"]):
        assert "not finite" in text and "lower learning_rate from 0.1" in text
    last_round = fleet.site.status()["last_round"]
    assert (outcome.excuse, last_round["contributors"], last_round["dropped"]) == (None, 3, {})
    assert "finite" not in fleet.server.log

    client.close()
    client = fleet.client(examples=(x, y))
    assert device_status(client.folder)["warning"]
    assert contribute(client).warning == ""
    client.close()
    assert device_status(client.folder)["warning"] is None
