"""What a survey has learnt so far, and the question that follows from it.

Every figure comes from the last question alone, and earlier ones only decide what that asks. So all figures are of
the same devices, whoever has left on the way.
"""

from dataclasses import dataclass, replace

from edge_sdk.plan import Manifest
from edge_sdk.plan.survey import MAX_PREFIXES, MAX_STRINGS, Survey, SurveyColumn
from edge_sdk.tasks.statistics.forms import ROW_SIZES
from edge_sdk.tasks.statistics.question import ColumnQuestion, Question, pack_prefixes
from edge_sdk.tasks.statistics.task import Totals
from edge_server.rounds.survey import ranges
from edge_server.rounds.survey.quantiles import FIRST_EDGES, ExactHistogram
from edge_server.rounds.survey.search import Search, default_threshold

MAX_CATEGORIES = 1000
MAX_QUESTIONS = 200
_MAX_REFINEMENTS = 20  # More than any column needs whose data stands still.
_NOISED_QUESTIONS = 4
_NOISED_QUESTIONS_WITH_SEARCH = 16


def noised_questions(columns: tuple[SurveyColumn, ...]) -> int:
    """How many share the budget. Under noise, a column whose values are named is not searched for others."""
    searches = any(column.kind != "numbers" and not column.known for column in columns)
    return _NOISED_QUESTIONS_WITH_SEARCH if searches else _NOISED_QUESTIONS


@dataclass(frozen=True)
class ColumnFindings:
    packed_edges: bytes = b""
    settled: bool = True
    """Whether the edges are good enough for the last question."""
    search: Search = Search()  # noqa: RUF009
    cap: int = 1


@dataclass(frozen=True)
class SurveyFindings:
    columns: tuple[ColumnFindings, ...]
    question: Question
    """The one to ask now, or the last."""
    number: int = 1
    threshold: int = 0
    devices: int = 0
    """How many answered the last time that all were asked."""
    row_cap: int = 1
    measured: bool = False
    """Whether the last question has been answered. Under noise it is asked again while the budget lasts."""
    done: bool = False

    @classmethod
    def first(cls, manifest: Manifest) -> "SurveyFindings":
        survey, noised = _survey(manifest), manifest.settings.noised
        edges = ranges.DECADES if noised else FIRST_EDGES
        columns = []
        for column in survey.columns:
            if column.kind == "numbers":
                columns.append(ColumnFindings(edges.tobytes(), settled=False))
            else:
                columns.append(ColumnFindings(search=Search() if noised and column.known else Search.start()))
        question = _exploring(columns) if noised else _exact(survey, columns)
        return cls(tuple(columns), replace(question, asks_sizes=noised))

    def after(self, manifest: Manifest, totals: Totals, devices: int, uploads: int = 0) -> "SurveyFindings":
        """`devices` have just answered, and under noise none has had more than `uploads`, abandoned ones included.

        `totals` are those of every time that the question has been asked.
        """
        threshold = self.threshold or _survey(manifest).threshold or default_threshold(devices)
        known = replace(self, threshold=threshold, devices=devices)
        if manifest.settings.noised:
            return known._after_noised(manifest, totals, max(self.number, uploads))
        return known._after_exact(_survey(manifest), totals)

    def _after_exact(self, survey: Survey, totals: Totals) -> "SurveyFindings":
        columns = []
        for index, column in enumerate(self._searched(survey, totals)):
            if self.number >= MAX_QUESTIONS - 1:
                column = replace(column, search=column.search.ended())
            if column.packed_edges and self.number < _MAX_REFINEMENTS:
                histogram = ExactHistogram(self.question.columns[index].edges, totals.of(index, "bins")[:-1])
                if (edges := histogram.finer_edges()) is not None:
                    column = replace(column, packed_edges=edges.tobytes())
            columns.append(column)
        question = _exact(survey, columns)
        # A search that has just ended with nothing new to count needs no further sum.
        unsearched = tuple(replace(asked, packed_prefixes=b"") for asked in self.question.columns)
        if question.columns == unsearched:
            return replace(self, columns=tuple(columns), measured=True, done=True)
        return replace(self, columns=tuple(columns), question=question, number=self.number + 1)

    def _after_noised(self, manifest: Manifest, totals: Totals, spent: int) -> "SurveyFindings":
        survey, left = _survey(manifest), manifest.settings.participations - spent
        if self.question.row_cap:
            return replace(self, number=self.number + (left > 0), measured=True, done=left <= 0)
        row_cap = self.row_cap
        if self.question.asks_sizes:
            row_cap = ranges.cap_from(totals.fields[ROW_SIZES], totals.noise)
        columns = []
        for index, column in enumerate(self._searched(survey, totals)):
            if self.question.asks_sizes and survey.columns[index].kind == "strings":
                column = replace(column, cap=ranges.cap_from(totals.of(index, "sizes"), totals.noise))
            elif self.question.asks_sizes:
                column = replace(column, cap=row_cap)
            if not column.settled:
                column = self._narrowed(column, index, totals)
                column = replace(column, settled=column.settled or left < spent)
            columns.append(column)
        if left > 1 and any(column.search.packed_queue or not column.settled for column in columns):
            question = _exploring(columns)
        else:
            columns = [replace(column, search=column.search.ended()) for column in columns]
            question = _measuring(survey, columns, row_cap)
        return replace(self, columns=tuple(columns), question=question, number=self.number + 1, row_cap=row_cap)

    def _narrowed(self, column: ColumnFindings, index: int, totals: Totals) -> ColumnFindings:
        bins = totals.of(index, "bins")
        if self.number > 1:
            edges, settled = ranges.next_range(self.question.columns[index].edges, bins, totals.noise)
            return replace(column, packed_edges=edges.tobytes(), settled=bool(settled))
        if (first := ranges.first_range(bins, totals.noise)) is None:
            return replace(column, settled=True)
        return replace(column, packed_edges=first.tobytes())

    def _searched(self, survey: Survey, totals: Totals) -> list[ColumnFindings]:
        columns = list(self.columns)
        searched = sum(column.kind != "numbers" for column in survey.columns)
        room = (MAX_STRINGS - sum(len(column.known) for column in survey.columns)) // max(searched, 1)
        for index, asked in enumerate(self.question.columns):
            if asked.prefixes:
                # No device adds more than 1 to a branch.
                branches = totals.of(index, "branches")
                level = self.threshold - 1 + ranges.clear_of(totals.noise, len(branches))
                most = min(room, MAX_CATEGORIES) if survey.columns[index].kind == "categories" else room
                columns[index] = replace(columns[index], search=columns[index].search.after(branches, level, most))
        return columns


def _survey(manifest: Manifest) -> Survey:
    assert manifest.survey
    return manifest.survey


def _next_prefixes(columns: list[ColumnFindings]) -> list[bytes]:
    """Packed for each column. The shortest queues come first, and leave what they do not need to the longer."""
    queues, room = [column.search.queue for column in columns], MAX_PREFIXES
    for left, queue in zip(range(len(queues), 0, -1), sorted(queues, key=len), strict=True):
        del queue[room // left :]
        room -= len(queue)
    return list(map(pack_prefixes, queues))


def _exact(survey: Survey, columns: list[ColumnFindings]) -> Question:
    asked = []
    for declared, column, prefixes in zip(survey.columns, columns, _next_prefixes(columns), strict=True):
        counted = declared.known if prefixes else declared.known + column.search.found
        asked.append(ColumnQuestion(column.packed_edges, counted, prefixes))
    return Question(tuple(asked))


def _exploring(columns: list[ColumnFindings]) -> Question:
    """Each device counts the same here, which takes the least noise."""
    asked = [
        ColumnQuestion(b"" if column.settled else column.packed_edges, (), prefixes, measures=False)
        for column, prefixes in zip(columns, _next_prefixes(columns), strict=True)
    ]
    return Question(tuple(asked), row_cap=None)


def _measuring(survey: Survey, columns: list[ColumnFindings], row_cap: int) -> Question:
    asked = [
        ColumnQuestion(column.packed_edges, declared.known + column.search.found, cap=column.cap)
        for declared, column in zip(survey.columns, columns, strict=True)
    ]
    return Question(tuple(asked), row_cap=row_cap)
