"""Which of a device's data a plan may read, and what the server may be told about it.

The owner's `allow_columns` decides, or else the terms. Where neither names any, statistics and the first model that the
device trains may read what they ask for, and later plans no more than that.
"""

import dataclasses
import logging
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from pathlib import Path

from edge_sdk.device.data.source import Source
from edge_sdk.device.outcome import Declined, Outcome
from edge_sdk.device.state.files import GRANTED
from edge_sdk.device.state.folder import DeviceFolder
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.cells import plain_name
from edge_sdk.files import read_record, write_record
from edge_sdk.plan import Manifest, Plan
from edge_sdk.privacy.terms import EVERY_COLUMN
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_sdk.training.examples import join_examples
from edge_sdk.wire.records import root

log = logging.getLogger("edgefed.device")


@root(36)
@dataclass(frozen=True)
class Granted:
    columns: tuple[str, ...] = ()
    """What has been read so far, until `settled`."""
    settled: bool = False
    first: Manifest | None = None
    """The first model that the device was asked to train."""


def granted_columns(folder: Path) -> tuple[str, ...]:
    return (read_record(folder / GRANTED, Granted) or Granted()).columns


class Permission:
    def __init__(self, folder: DeviceFolder) -> None:
        self._path, self._terms, self._policy = folder.path / GRANTED, folder.participant.terms, folder.policy
        self._granted = read_record(self._path, Granted) or Granted()
        self._hidden: str | None = None

    def check(self, names: Iterable[str]) -> None:
        """Raises `Declined` unless all of these columns may be read."""
        allowed = self._policy.allow_columns or self._terms.columns
        if allowed is None and not self._granted.settled:
            return
        allowed = tuple(map(plain_name, self._granted.columns if allowed is None else allowed))
        others = sorted(set(map(plain_name, names)) - set(allowed))
        if others and EVERY_COLUMN not in allowed:
            wider = ",".join([*allowed, *others]) if len(allowed) + len(others) <= 20 else "all"
            detail = f"it reads {', '.join(others[:20])}; to agree, add `--allow-columns {wider}` to `edgefed join`"
            raise Declined(Outcome.declined("no_consent", detail))

    def note_read(self, names: Iterable[str], *, settles: bool) -> None:
        if not self._granted.settled:
            self._store(columns=tuple(sorted({*self._granted.columns, *map(plain_name, names)})), settled=settles)

    def examples(self, source: Source, plan: Plan) -> Examples:
        """The plan's examples. Under noise there may be none, where saying so would tell of the device's values."""
        manifest = plan.manifest
        if manifest.features:
            self.check(manifest.reads)
        if self._granted.first is None:
            self._store(first=manifest)
        if manifest.features and not self._may_tell(manifest):
            self._check_has_new_columns(source, manifest)
        try:
            examples = source.examples(plan)
        except DataError as error:
            if not self._is_first(manifest) and not isinstance(error, MissingColumn):
                self.check(manifest.reads)  # The fault may lie in a column that is none of the server's business.
            return self._hide(plan, error)
        if not manifest.features:
            self.check(examples.columns)
        if len(examples):
            self.note_read(
                [*manifest.reads, *examples.columns] if manifest.features else examples.columns, settles=True
            )
            return examples
        if self._may_tell(manifest) or (isinstance(source, Sized) and not len(source)):
            raise Declined(Outcome.declined("no_examples", examples.skipped.first or ""))
        return self._hide(plan, DataError(examples.skipped.first or "there are none"))

    def _check_has_new_columns(self, source: Source, manifest: Manifest) -> None:
        """Raises `MissingColumn`. Reading would too, but it looks for the header among the first rows' values."""
        if new := [name for name in manifest.reads if plain_name(name) not in self._granted.columns]:
            try:
                source.check_columns(new)
            except MissingColumn:
                raise
            except DataError:
                pass

    def _hide(self, plan: Plan, error: DataError) -> Examples:
        if self._may_tell(plan.manifest):
            raise error
        if self._hidden != str(error):
            self._hidden = str(error)
            log.warning(
                "no example fits %s (%s). Saying so would leak past epsilon, so this device sends only noise, "
                "which spends its budget: mend the data, or stop the device",
                plan.name,
                error,
            )
        return ArrayExamples(plan.model, join_examples(plan.model, []))

    def _may_tell(self, manifest: Manifest) -> bool:
        """Whether examples fit a model is told at no cost, so under epsilon a server gets to ask that only once."""
        return self._terms.epsilon is None or self._is_first(manifest)

    def _is_first(self, manifest: Manifest) -> bool:
        return self._granted.first is not None and self._granted.first.has_model_of(manifest)

    def _store(self, **changes: object) -> None:
        granted = dataclasses.replace(self._granted, **changes)  # type: ignore[arg-type]
        if granted != self._granted:
            write_record(self._path, granted)
            self._granted = granted
