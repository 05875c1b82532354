"""The network errands of one background job: fetch a new release, and take part in a round."""

import logging
import threading
from typing import Any

from edge_android.runner import JavaRunner
from edge_sdk.device.client import Client
from edge_sdk.device.conditions import Sensors
from edge_sdk.device.outcome import Outcome
from edge_sdk.device.state.enrolment import Enrolment
from edge_sdk.errors import EdgefedError
from edge_sdk.prediction import Predictor

log = logging.getLogger("edgefed.device")


def visit(enrolment: Enrolment, predictor: Predictor, sensors: Sensors, stop: Any) -> Outcome:
    """`stop` is a Java latch. Nothing of the round stays in memory afterwards, since the next may be hours away."""
    runners: list[JavaRunner] = []

    def new_runner() -> JavaRunner:
        runners.append(JavaRunner(client.policy.threads))
        return runners[-1]

    def halt() -> None:
        client.stop()
        download.abort()
        for runner in runners:
            runner.cancel()

    def halt_when_told() -> None:
        stop.waitFor()
        halt()

    client = Client(None, predictor.folder, sensors=sensors, runner=new_runner)
    download = enrolment.connect(predictor.folder)
    threading.Thread(target=halt_when_told, name="edgefed stop", daemon=True).start()
    try:
        try:
            predictor.update(download)
        except (EdgefedError, OSError) as error:
            log.warning("no release was fetched: %s", error)
        return client.run_once()
    finally:
        halt()
        client.close()
        download.close()
        runners.clear()
