"""A file that a running device reads between rounds, while another program may be writing it."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import TextEncoder, check_opens, explained, read_columns, read_examples, read_until
from edge_sdk.device.data.source import PathReader, Source
from edge_sdk.device.data.writing import Ending, HalfWritten, Watch
from edge_sdk.errors import DataError
from edge_sdk.features.base import Raw
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_sdk.training.examples import join_examples

_READERS: dict[str, tuple[str, str]] = {
    "Images": ("folders", "FolderReader"),
    "Audio": ("folders", "FolderReader"),
}
"""For each kind of features, the module in this folder and the class of its `PathReader`."""
_KEPT_READERS = 4

log = logging.getLogger("edgefed.device")


class ExampleFile(Source):
    """A file or folder as a `Client`'s examples. It is read when the plan is known, and again whenever either changes.

    What may be unfinished waits for a later reading. A file of which nothing is finished has no rows. A file that is
    read only `once` cannot wait, so its last line counts unless it shows signs of being written.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, columns: str = "", text: TextEncoder | None = None, once: bool = False
    ) -> None:
        self.path, self._columns, self._text = Path(path), columns, text
        self._known: tuple[object, tuple[Array, ...]] | None = None
        self._once, self._watch = once, Watch(self.path)
        self._is_waiting = self._has_warned = False
        self._readers: dict[bytes, PathReader] = {}
        if not self.path.is_dir():
            with suppress(HalfWritten):
                check_opens(self.path, self._ending())

    def examples(self, plan: Plan) -> Examples:
        if plan.features is None:
            return ArrayExamples(plan.model, self.read(plan))
        reader = self._readers.pop(plan.manifest.sha256, None)
        if reader is None:
            module, name = _READERS[type(plan.features).__name__]
            kind = getattr(import_module(f"{__package__}.{module}"), name)
            reader = kind(self.path, plan, self._columns, self._once)
        self._readers[plan.manifest.sha256] = reader
        if len(self._readers) > _KEPT_READERS:
            del self._readers[next(iter(self._readers))]
        return reader.examples()

    def owned(self, plan: Plan, column: str) -> tuple[Examples, Array]:
        """The examples, and each one's value in a column by which the emulator deals them to devices."""
        if plan.features:
            examples = self.examples(plan)
            return examples, examples.owners(column)
        arrays, owners = read_examples(self.path, plan, owner=column, columns=self._columns, text=self._text)
        assert owners is not None
        return ArrayExamples(plan.model, arrays), owners

    def chunks(self, names: Sequence[str]) -> Iterator[Raw]:
        return read_columns(self.path, names, Ending(self.path, patience=0) if self._once else self._ending())

    def read(self, plan: Plan) -> tuple[Array, ...]:
        ending = self._ending()
        with explained(self.path):
            has_settled = self._is_waiting and not ending.may_be_cut()
        version = plan.manifest.sha256, ending.version
        if self._known is None or self._known[0] != version or has_settled:
            self._known = None
            self._known = version, self._read_finished(plan, ending)
        return self._known[1]

    def _ending(self) -> Ending:
        with explained(self.path):
            return self._watch.ending()

    def _read_finished(self, plan: Plan, ending: Ending) -> tuple[Array, ...]:
        if self._once:
            return read_examples(self.path, plan, columns=self._columns, text=self._text).arrays
        read = partial(read_until, path=self.path, plan=plan, columns=self._columns, text=self._text)
        try:
            arrays = read(ending).arrays
        except HalfWritten as error:
            log.warning("%s", error)
            self._is_waiting = True
            return join_examples(plan.model, [])
        except DataError as error:
            # If only the last line is at fault, it was cut short, however long ago its writer stopped.
            with suppress(DataError):
                arrays = read(Ending(self.path, patience=math.inf)).arrays
                log.warning("%s; this unfinished last line is left out", error)
                self._is_waiting = False
                return arrays
            raise
        self._is_waiting = ending.left_out is not None
        if self._is_waiting and not self._has_warned:
            self._has_warned = True
            log.warning("%s", ending)
        return arrays
