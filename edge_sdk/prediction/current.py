"""Keeping a device's releases current while it runs unattended."""

import logging
import math
import time

from edge_sdk.device.client import Client
from edge_sdk.device.outcome import Outcome
from edge_sdk.prediction.held import named_plans
from edge_sdk.prediction.predictor import Predictor

_BUSY_SECONDS = 10.0
_RESTING = ("finished", "no_plan", "paused")

log = logging.getLogger("edgefed.device")


class ReleaseFetcher:
    """Call `after` with each of the client's outcomes. Releases arrive under the owner's rules and daily cap."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._asked = -math.inf
        self._problem = ""

    def after(self, outcome: Outcome) -> None:
        """A resting device's visits are spaced by the server. One that works asks only now and then."""
        is_due = outcome.status in _RESTING or time.monotonic() - self._asked >= _BUSY_SECONDS
        if is_due and self._client.enrolled and outcome.status != "unreachable":
            self._asked = time.monotonic()
            for plan in (None, *named_plans(self._client.folder)):
                self._fetch(Predictor(self._client.folder, plan=plan))

    def _fetch(self, predictor: Predictor) -> None:
        fetched = self._client.download(predictor.update)
        if fetched is True and (model := predictor.model):
            log.info("now predicting with release %d of %s", model.release.sequence, model.plan.name)
        elif fetched is True:
            log.warning("the server has withdrawn its releases, so there is no model to predict with")
        elif isinstance(fetched, Outcome) and fetched.status == "failed" and fetched.detail != self._problem:
            self._problem = fetched.detail
            log.warning("no release was fetched: %s", fetched.detail)
