"""A real device's answers to a survey, for which it reads its raw columns anew at each question."""

import os
import sys
from collections.abc import Callable, Iterator

from edge_sdk.device.data import Source
from edge_sdk.device.outcome import Declined, Outcome
from edge_sdk.device.permission import Permission
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.base import Raw
from edge_sdk.identity import Identity
from edge_sdk.plan import Manifest
from edge_sdk.plan.survey import Survey
from edge_sdk.secure_sum.plain import Steps
from edge_sdk.secure_sum.schemes import scheme_of
from edge_sdk.tasks import Announcement
from edge_sdk.tasks.statistics.task import StatisticsTask


class SurveyWork:
    """`check_interrupted` is called between chunks, and ends the work by raising."""

    def __init__(self, source: Source, permission: Permission, check_interrupted: Callable[[], object]) -> None:
        self._source, self._permission, self._check_interrupted = source, permission, check_interrupted
        self._first_rows: dict[str, int] = {}

    def prepare(self, manifest: Manifest) -> None:
        """Raises `Declined` or `DataError` if the device cannot answer. Under noise no value has a say in that."""
        assert manifest.survey
        self._permission.check(manifest.reads)
        try:
            if manifest.settings.noised:
                self._source.check_columns(manifest.reads)
            elif not any(_rows(chunk) for chunk in self._chunks(manifest.survey)):
                raise Declined(Outcome.declined("no_examples"))
        except MissingColumn as error:
            raise Declined(Outcome.declined("missing_column", str(error))) from None
        except DataError:
            if not manifest.settings.noised:
                raise
        self._permission.note_read(manifest.reads, settles=False)

    def contribute(self, manifest: Manifest, announcement: Announcement, question: bytes, identity: Identity) -> Steps:
        task = StatisticsTask(manifest, announcement, question)
        vector = task.run(self._same_rows(manifest), os.urandom(32))
        return scheme_of(manifest.settings).contribute(task.rules(identity.publisher), identity, vector)

    def _chunks(self, survey: Survey) -> Iterator[Raw]:
        for chunk in self._source.chunks_with_text(survey.reads, survey.texts):
            self._check_interrupted()
            yield chunk

    def _same_rows(self, manifest: Manifest) -> Iterator[Raw]:
        """Rows that were added since the first answer are left out, or the difference of two sums would show them."""
        assert manifest.survey
        most, rows = self._first_rows.get(manifest.name, sys.maxsize), 0
        for chunk in self._chunks(manifest.survey):
            yield {name: cells[: most - rows] for name, cells in chunk.items()}
            if (rows := rows + _rows(chunk)) >= most:
                return
        self._first_rows.setdefault(manifest.name, rows)


def _rows(chunk: Raw) -> int:
    return len(next(iter(chunk.values())))
