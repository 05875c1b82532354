"""The evaluation after the last round, on real processes that note what they train and upload."""

import json
import sys
from contextlib import closing

import numpy as np
import pytest

from edge_sdk import Trainer
from edge_sdk.tasks.holdout import held_out
from edge_server.storage import Store
from tests import toy

NOTING = """
import json, sys
from edge_sdk import Trainer
from edge_sdk.device.net.transport import Transport
from edge_sdk.wire.messages import Upload
from edge_tools.cli import main

fit, call, fits = Trainer.fit_until, Transport.call, []

def noting_call(self, path, request, *rest):
    if isinstance(request, Upload):
        print("noted", json.dumps({"fits": len(fits), "bytes": len(request.vector)}), flush=True)
        fits.clear()
    return call(self, path, request, *rest)

Trainer.fit_until = lambda *arguments, **keywords: fits.append(1) or fit(*arguments, **keywords)
Transport.call = noting_call
sys.exit(main())
"""


@pytest.mark.parametrize("settings", [{}, {"epsilon": 8}], ids=["default", "noised"])
def test_it_trains_nothing_and_uploads_only_a_tally(site, settings):
    plan = toy.plan(hidden=2000, cohort=3, rounds=2, holdout=0.25, **settings)
    server, line = site.serve(plan, "--exit-when-done"), site.invite()
    devices = [site.join(line, number, program=(sys.executable, "-c", NOTING)) for number in range(3)]
    assert [process.wait(120) for process in (*devices, server)] == [0] * 4

    for device in devices:
        *training, last = [json.loads(line[5:]) for line in device.log.splitlines() if line.startswith("noted")]
        assert len(training) >= 2 and all(upload["fits"] and upload["bytes"] > 30_000 for upload in training)
        assert last["fits"] == 0 and last["bytes"] < 400
    with closing(Store(site.state)) as store:
        [report], checkpoint = store.history.latest("toy", 1), store.checkpoint()
    assert (report["evaluation_only"], report["contributors"], report["loss"], checkpoint.round) == (True, 3, None, 2)
    print(f"a vector of {last['bytes']} bytes, not {training[0]['bytes']}; {report['upload_bytes']} in all messages")

    trainer, accuracies = Trainer(plan, weights=checkpoint.weights(plan.model)), []
    for examples in (toy.examples(40, seed=number) for number in range(3)):
        result = trainer.evaluate(*(column[held_out(plan.model, examples, 0.25)] for column in examples))
        accuracies.append(result.correct / result.count)
    evaluation = site.status()["evaluation"]
    assert (evaluation["round"], evaluation["held_out"]) == (2, True)
    if settings:
        assert evaluation["accuracy_interval"] and site.status()["epsilon"] == pytest.approx(8, abs=0.01)
    else:
        assert evaluation["accuracy"] == pytest.approx(np.mean(accuracies), abs=1e-3)
