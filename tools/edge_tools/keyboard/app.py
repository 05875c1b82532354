"""What the page and the terminal share: the keyboard, its work in the background, and the words that describe it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from edge_models.keyboard.prediction import Completion
from edge_models.keyboard.session import Keyboard
from edge_sdk.device.conditions import METERED, Sensors, stored_policy, unmet
from edge_sdk.device.sensors import SystemSensors
from edge_sdk.device.state.files import has_opted_out
from edge_sdk.device.visit import lower_priority
from edge_sdk.errors import EdgefedError
from edge_sdk.prediction import Personalisation

MAX_LINE = 2000
_TICK_SECONDS = 5.0
_UPDATE_SECONDS = 600.0
_FIRST_UPDATE_SECONDS = 10.0
_PAUSE_SECONDS = 30.0
_GROWTH = 1.25


class Status(NamedTuple):
    """`model` changes whenever suggestions may, and is None without a release. The strings are text to show."""

    model: str | None
    learning: bool
    name: str
    about: str
    kept: str
    use: str


class App:
    def __init__(self, keyboard: Keyboard, sensors: Sensors | None = None) -> None:
        self._sensors = sensors or SystemSensors(keyboard.predictor.folder)
        self.keyboard, self._predictor = keyboard, keyboard.predictor
        self.stopping = threading.Event()
        self._typed_at = time.monotonic()
        self._trouble = ""
        self._tuned_for = (0, 0)

    def offer(self, text: str) -> Completion:
        self._typed_at = time.monotonic()
        return self.keyboard.offer(text)

    def personalise(self) -> str:
        return _described(self.keyboard.personalise(self.stopping.is_set))

    def forget(self) -> str:
        self.keyboard.forget()
        self._tuned_for, self._trouble = (0, 0), ""
        return "Erased. An update that is already on its way cannot be taken back."

    def status(self) -> Status:
        learning = self.keyboard.learning
        try:
            model, count, enrolled = self._predictor.model, len(self.keyboard.store), self._predictor.enrolled
        except (EdgefedError, OSError) as error:
            return Status(None, learning, "Not available", str(error), "Unknown", "")
        kept = f"{count:,} sentence{'s' * (count != 1)}" if count else "Nothing kept"
        if has_opted_out(self._predictor.folder):
            use = "This device has opted out, so nothing is kept."
        elif not learning:
            use = "Learning is off, so nothing new is kept. What was kept before is used until you forget it."
        elif enrolled:
            use = "What is kept trains in later rounds, while edgefed join runs. Only updates are sent, never text."
        else:
            use = "This device has joined no server, so what is kept only makes suggestions personal."
        if model is None:
            about = f"Waiting for the server's first release. {self._trouble}"
            return Status(None, learning, "None yet", about, kept, use)
        release, size = model.release, model.plan.model.size("shared")
        about = f"Release {release.sequence}, from round {release.round:,}, with {size:,} parameters"
        about += ", tuned to your typing." if model.personal else "."
        return Status(str(id(model)), learning, model.plan.name, f"{about} {self._trouble}".strip(), kept, use)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile, fetch new releases, and personalise while nobody types."""
        threading.Thread(target=self._keep_up, daemon=True).start()
        try:
            yield
        finally:
            self.stopping.set()

    def _keep_up(self) -> None:
        lower_priority()
        due = 0.0
        while not self.stopping.is_set():
            try:
                if time.monotonic() >= due and self._predictor.enrolled:
                    due = time.monotonic() + _FIRST_UPDATE_SECONDS
                    self._update()
                    due += _UPDATE_SECONDS if self._predictor.model else 0
                self.personalise_if_due()
            except (EdgefedError, OSError) as error:
                self._trouble = f"({error})"
            self.stopping.wait(_TICK_SECONDS)

    def _update(self) -> None:
        try:
            if METERED not in self._obstacles():
                self._predictor.update()
            self._trouble = ""
        except (EdgefedError, OSError) as error:
            self._trouble = f"(No update: {error})"

    def personalise_if_due(self) -> None:
        """It is due after a new release, and whenever the examples have grown by a quarter."""

        def busy() -> bool:
            return self.stopping.is_set() or time.monotonic() < self._typed_at + _PAUSE_SECONDS

        if busy() or (model := self._predictor.model) is None:
            return
        sequence, count = model.release.sequence, len(self.keyboard.store)
        due = count and (sequence != self._tuned_for[0] or count >= _GROWTH * self._tuned_for[1])
        if due and self._obstacles() <= {METERED}:
            self.keyboard.personalise(busy)
            self._tuned_for = self._tuned_for if busy() else (sequence, count)

    def _obstacles(self) -> set[str]:
        """Which of the owner's conditions and the plan's are not met."""
        model, readings, now = self._predictor.model, self._sensors(), time.localtime()
        rules = [stored_policy(self._predictor.folder), *([model.plan.settings.conditions] if model else [])]
        return {problem for asked in rules for problem in unmet(asked, readings, 60 * now.tm_hour + now.tm_min)}


def _described(result: Personalisation) -> str:
    if not (result.kept and result.before and result.after):
        return f"Nothing changed: {result.reason}."
    before, after = (evaluation.correct / max(evaluation.count, 1) for evaluation in (result.before, result.after))
    return f"Personalised. On lines that it did not train on, it guesses {after:.0%} of words; before, {before:.0%}."
