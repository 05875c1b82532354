"""A file that is read whole, and again when it changes, while another program may be writing it."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edge_sdk.device.data.files import explained
from edge_sdk.device.data.writing import Ending, HalfWritten, Watch
from edge_sdk.errors import DataError
from edge_sdk.plan.model import Model
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_sdk.training.examples import join_examples

log = logging.getLogger("edgefed.device")


class Rereading:
    """What may be unfinished waits for a later reading. A file of which nothing is finished has no rows.

    A file that is read only `once` cannot wait, so its last line counts unless it shows signs of being written.
    """

    def __init__(
        self, path: Path, model: Model, read: Callable[[Ending], Examples], *, once: bool, watch: Watch | None = None
    ) -> None:
        self._path, self._model, self._read, self._once = path, model, read, once
        self._watch = watch or Watch(path)
        self._known: tuple[object, Examples] | None = None
        self._is_waiting = self._has_warned = False

    def examples(self) -> Examples:
        with explained(self._path):
            ending = Ending(self._path, patience=0) if self._once else self._watch.ending()
            has_settled = self._is_waiting and not ending.may_be_cut()
        if self._known is None or self._known[0] != ending.version or has_settled:
            self._known = None
            self._known = ending.version, self._read_finished(ending)
        return self._known[1]

    def _read_finished(self, ending: Ending) -> Examples:
        try:
            examples = self._read_some(ending)
        except DataError as error:
            if self._once:
                raise
            return self._salvage(error)
        self._is_waiting = ending.left_out is not None
        if self._is_waiting and not self._has_warned:
            self._has_warned = True
            log.warning("%s", ending)
        return examples

    def _salvage(self, error: DataError) -> Examples:
        self._is_waiting = isinstance(error, HalfWritten)
        if self._is_waiting:
            log.warning("%s", error)
            return ArrayExamples(self._model, join_examples(self._model, []))
        # If only the last line is at fault, it was cut short, however long ago its writer stopped.
        with suppress(DataError):
            examples = self._read_some(Ending(self._path, patience=math.inf))
            log.warning("%s; this unfinished last line is left out", error)
            return examples
        raise error

    def _read_some(self, ending: Ending) -> Examples:
        with explained(self._path):
            examples = self._read(ending)
        examples.check_any_usable()
        if len(examples.skipped) > 1:
            log.warning("%s: %d rows are skipped in all", self._path, len(examples.skipped))
        return examples
