"""Putting recovered words in order, for any next-word model.

Moving the weights a little along an update raises a word's score most after the words that it was typed after. So two
forward passes rate every next word of a sentence, and a beam search strings them together.
"""

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.features.words import FIRST_WORD, PADDING, START
from edge_sdk.training import Trainer
from edge_tools.audit.view import Observation

PHRASE = 4
"""How many words in a row make a phrase."""

_MOST_SENTENCES = 600
_ROWS_AT_ONCE = 16
_STEP = 1e-3
_MATRIX_SHARE = 0.3  # Of the direction's effect, for each matrix beside the word tables.
_MEMORY = 0.5  # How much a sentence's earlier words count for its place in the beam.


def phrases(sentences: Array) -> set[tuple[int, ...]]:
    runs = np.lib.stride_tricks.sliding_window_view(sentences, PHRASE, axis=1).reshape(-1, PHRASE)
    return set(map(tuple, runs[(runs >= FIRST_WORD).all(axis=1)].tolist()))


def _whitened(matrix: Array) -> Array:
    """What all sentences share would otherwise drown what only one has."""
    left, sizes, right = np.linalg.svd(np.nan_to_num(matrix), full_matrices=False)
    return np.asarray(left * (sizes / (sizes + 0.01 * sizes[0] + 1e-30)) @ right)


def _scores(trainer: Trainer, x: Array, place: int, words: Array) -> Array:
    batches = (x[start : start + _ROWS_AT_ONCE] for start in range(0, len(x), _ROWS_AT_ONCE))
    return np.concatenate([trainer.predict(batch)[:, place, words] for batch in batches])


def rebuild_sentences(
    trainers: tuple[Trainer, Trainer], view: Observation, tables: Weights, bag: Array, widths: Array
) -> Array:
    """Rows of words from `bag`. `widths` says how many sentences reach each place."""
    still, moved = trainers
    still.load(view.weights)
    if not len(bag):
        return np.full((1, len(widths)), PADDING)
    directions = {
        name: _whitened(change) for name, change in view.change.items() if change.ndim == 2 and name not in tables
    }
    for name, table in tables.items():
        directions[name] = np.zeros_like(table)
        directions[name][bag] = table[bag] / (np.linalg.norm(table[bag], axis=1, keepdims=True) + np.float32(1e-30))

    def rise(x: Array, place: int) -> Array:
        change = _scores(moved, x, place, bag) - _scores(still, x, place, bag)
        return np.asarray(change - change.mean(axis=1, keepdims=True))

    probe, effects = np.resize(bag, (_ROWS_AT_ONCE, len(widths))), {}
    for name, direction in directions.items():
        moved.load(view.weights | {name: view.weights[name] + _STEP * direction})
        effects[name] = (rise(probe, len(widths) // 2).std() + 1e-12) / (1 if name in tables else _MATRIX_SHARE)
    least = min(effects.values())
    moved.load({name: view.weights[name] + _STEP * least / effects[name] * directions[name] for name in directions})

    widths = np.ceil(widths * min(1, _MOST_SENTENCES / widths[0])).astype(int)
    beam, merit, ended = np.full((1, len(widths) + 1), PADDING), np.zeros(1), []
    beam[:, 0] = START
    for place, width in enumerate(widths[widths > 0]):
        merits = (rise(beam[:, :-1], place) + _MEMORY * merit[:, None]).ravel()
        best = np.argpartition(-merits, min(width, len(merits)) - 1)[:width]
        parents, words = np.divmod(best, len(bag))
        ended.append(np.delete(beam, parents, axis=0))
        beam, merit = beam[parents], merits[best]
        beam[:, place + 1] = bag[words]
    return np.concatenate([beam, *reversed(ended)])[:, 1:]
