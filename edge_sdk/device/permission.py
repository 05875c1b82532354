"""Which of a device's data a plan may read, and what the server may be told about it.

The owner's `allow_columns` decides, or else the terms. Where neither names any, statistics and the first model that the
device trains may read what they ask for, and later plans no more than that.
"""

import dataclasses
import logging
from collections.abc import Collection, Iterable, Sized
from dataclasses import dataclass
from pathlib import Path

from edge_sdk.device.data.example_file import ExampleFile
from edge_sdk.device.data.names import parse_columns
from edge_sdk.device.data.source import Source
from edge_sdk.device.outcome import Declined, Outcome
from edge_sdk.device.state.files import GRANTED
from edge_sdk.device.state.folder import DeviceFolder
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.cells import plain_name
from edge_sdk.files import read_record, write_record
from edge_sdk.plan import Manifest, Plan
from edge_sdk.privacy.terms import EVERY_COLUMN, unlisted_columns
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
    header: tuple[str, ...] = ()
    """The names that a plan first gave to the columns of files without a header."""


def granted_columns(folder: Path) -> tuple[str, ...]:
    return (read_record(folder / GRANTED, Granted) or Granted()).columns


def _header(manifest: Manifest) -> tuple[str, ...]:
    names = manifest.features.header if manifest.features else parse_columns(manifest.settings.training.columns)[1]
    return tuple(map(plain_name, names))


class Permission:
    def __init__(self, folder: DeviceFolder) -> None:
        self._path, self._terms, self._policy = folder.path / GRANTED, folder.participant.terms, folder.policy
        self._granted = read_record(self._path, Granted) or Granted()
        self._plain: dict[bytes, Collection[str]] = {}  # The columns of plans without features, by their hashes.
        self._hidden: str | None = None

    def check(self, names: Iterable[str]) -> None:
        """Raises `Declined` unless all of these columns may be read."""
        if others := unlisted_columns(names, allowed := self._allowed):
            wider = ",".join([*allowed, *others]) if len(allowed) + len(others) <= 20 else "all"
            detail = f"it reads {', '.join(others[:20])}; to agree, add `--allow-columns {wider}` to `edgefed join`"
            raise Declined(Outcome.declined("no_consent", detail))

    def note_read(self, names: Iterable[str], *, settles: bool) -> None:
        if not self._granted.settled:
            self._grant(names, settled=settles)

    def examples(self, source: Source, plan: Plan) -> Examples:
        """The plan's examples. Under noise there may be none, where saying so would tell of the device's values."""
        manifest = plan.manifest
        self._admit(source, plan)
        try:
            examples = source.examples(plan)
        except DataError as error:
            return self._hide(plan, error)
        try:
            # Plain text is read whole, whatever a plan calls it.
            self._check_found(manifest, examples.columns & {"text"} if manifest.features else examples.columns)
        except Declined as declined:  # The data has changed, or one of its rows has passed for a header.
            self._plain.pop(manifest.sha256, None)
            self._admit(source, plan)
            return self._hide(plan, declined)
        if len(examples):
            reads = manifest.reads if manifest.features else ()
            self.note_read([*reads, *examples.columns], settles=True)
            self._store(header=self._granted.header or _header(manifest))
            return examples
        if self._may_tell(manifest) or (isinstance(source, Sized) and not len(source)):
            raise Declined(Outcome.declined("no_examples", examples.skipped.first or ""))
        return self._hide(plan, DataError(examples.skipped.first or "there are none"))

    @property
    def _allowed(self) -> tuple[str, ...]:
        stated = self._policy.allow_columns or self._terms.columns
        if stated is not None:
            return tuple(map(plain_name, stated))
        return self._granted.columns if self._granted.settled else (EVERY_COLUMN,)

    def _admit(self, source: Source, plan: Plan) -> None:
        """Raises for what names and the installed libraries alone show, so that no value has a say."""
        manifest = plan.manifest
        if manifest.features:
            self.check(manifest.reads)
        else:
            self._check_found(manifest, self._plain_columns(source, plan))
        self._check_order(source, manifest)
        self._store(first=self._granted.first or manifest)
        if plan.features and not self._may_tell(manifest):
            self._check_has_new_columns(source, manifest)
            plan.features.check_library(files=isinstance(source, ExampleFile))

    def _check_found(self, manifest: Manifest, names: Collection[str]) -> None:
        """The first model goes on when the owner gives its data in another form, whose columns have other names."""
        if (
            not manifest.features
            and self._is_first(manifest)
            and not (self._policy.allow_columns or self._terms.columns)
        ):
            self._grant(names)
        self.check(names)

    def _grant(self, names: Iterable[str], **changes: object) -> None:
        self._store(columns=tuple(sorted({*self._granted.columns, *map(plain_name, names)})), **changes)

    def _plain_columns(self, source: Source, plan: Plan) -> Collection[str]:
        first, key = self._granted.first, plan.manifest.sha256
        try:
            self._plain[key] = self._plain.get(key) or source.plain_columns(plan)
        except MissingColumn:  # Reading names it better, where that may be told.
            if first and first.reads != plan.manifest.reads and not self._may_tell(plan.manifest):
                raise
        except DataError:
            pass
        return self._plain.get(key, ())

    def _check_order(self, source: Source, manifest: Manifest) -> None:
        """A plan that names the columns of a file without a header could give an allowed name to any of them."""
        known, allowed = self._granted.header, self._allowed
        moved = [name for at, name in enumerate(_header(manifest)) if name in allowed and known[at : at + 1] != (name,)]
        if known and moved:
            try:
                source.check_columns(moved)
            except DataError:
                advice = "to agree, give the file a header, or name its columns with `--columns`"
                detail = f"it takes another column for {moved[0]} than earlier plans did; {advice}"
                raise Declined(Outcome.declined("no_consent", detail)) from None

    def _check_has_new_columns(self, source: Source, manifest: Manifest) -> None:
        """Raises `MissingColumn`. Reading would too, but it looks for the header among the first rows' values."""
        if new := [name for name in manifest.reads if plain_name(name) not in self._granted.columns]:
            try:
                source.check_columns(new, manifest.features)
            except MissingColumn:
                raise
            except DataError:
                pass

    def _hide(self, plan: Plan, error: DataError | Declined) -> Examples:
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
        first, columns = self._granted.first, manifest.settings.training.columns
        return first is not None and first.has_model_of(manifest) and first.settings.training.columns == columns

    def _store(self, **changes: object) -> None:
        granted = dataclasses.replace(self._granted, **changes)  # type: ignore[arg-type]
        if granted != self._granted:
            write_record(self._path, granted)
            self._granted = granted
