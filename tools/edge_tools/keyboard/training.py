"""Where a keyboard's vocabulary and training text come from. The two never mix: a vocabulary is public."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_models.keyboard import Rows, Vocabulary, load_shakespeare
from edge_sdk.device.data import read_examples
from edge_sdk.errors import DataError, PlanError
from edge_sdk.features.words import PADDING, UNKNOWN
from edge_sdk.plan import Plan
from edge_sdk.release import Release
from edge_sdk.tasks.holdout import held_out

_TEST_SHARE = 0.1
_MIN_KNOWN = 0.5


def check_output(out: Path, kind: type[Plan | Release]) -> None:
    """Before any long work. Only a file of the same kind is overwritten, so a forgotten argument loses nothing."""
    if not out.parent.is_dir():
        raise DataError(f"cannot write {out}: there is no folder {out.parent}")
    try:
        if out.exists():
            kind.load(out)
    except PlanError:
        raise DataError(f"{out} exists and is not a {kind.__name__.lower()}: name another file to write") from None


def public_vocabulary(size: int, word_list: Path | None, public_text: Path | None) -> Vocabulary:
    """At most `size` tokens: the first of a word list, or the commonest of a public text or of Shakespeare."""
    if word_list:
        return Vocabulary(Vocabulary.load(word_list).words[:size])
    if not public_text:
        return load_shakespeare(size).vocabulary
    try:
        with public_text.open(encoding="utf-8-sig") as lines:
            return Vocabulary.from_public_text(lines, size)
    except UnicodeDecodeError:
        raise DataError(f"{public_text} is not UTF-8 text: save it again with that encoding") from None


def fleet_text(plan: Plan, paths: Sequence[Path] | None, devices: int | None) -> tuple[list[Rows], Rows]:
    """Each emulated device's rows, and held-out ones. A device gets one stretch of the text."""
    vocabulary = Vocabulary.from_plan(plan)
    if not paths:
        if devices is not None:
            raise DataError("--devices goes with --text: in Shakespeare, each speaking role is a device")
        corpus = load_shakespeare(vocabulary)
        return list(corpus.train.values()), corpus.test
    x, y = map(np.concatenate, zip(*(read_examples(path, plan).arrays for path in paths), strict=True))
    aside, settings = held_out(plan.model, (x, y), _TEST_SHARE), plan.settings
    rows, cohort = np.flatnonzero(~aside), settings.rounds.cohort
    if (known := 1 - int((y == UNKNOWN).sum()) / max(int((y != PADDING).sum()), 1)) < _MIN_KNOWN:
        raise DataError(
            f"the plan's vocabulary holds only {known:.0%} of the text's words: "
            "make one that fits with `edgefed keyboard plan --vocabulary` or `--public-text`"
        )
    if len(rows) < cohort or not aside.any():
        raise DataError(f"the text has {len(x):,} sentences, too few to train {cohort} devices and test the result")
    if devices is None:
        devices = max(cohort, len(rows) // (settings.training.max_examples or len(rows)))
    if not 1 <= devices <= len(rows):
        raise DataError(f"--devices must be from 1 to the text's {len(rows):,} training sentences, not {devices}")
    return [Rows(x[own], y[own]) for own in np.array_split(rows, devices)], Rows(x[aside], y[aside])
