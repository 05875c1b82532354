"""An interpolated Kneser-Ney trigram model (Chen and Goodman, 1998), the keyboard's baseline."""

from collections import Counter, defaultdict

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.features.words import PADDING, START, Rows, Tokens

Counts = Counter[tuple[int, ...]]


class Order:
    """For each context: the words that followed it, their discounted shares, and the share left for a lower order."""

    def __init__(self, counts: Counts, discount: float | None) -> None:
        discounts = _estimated_discounts(counts) if discount is None else np.full(3, discount)
        followers = defaultdict(list)
        for gram, count in counts.items():
            followers[gram[:-1]].append((gram[-1], count))
        self._contexts: dict[tuple[int, ...], tuple[Array, Array, float]] = {}
        for context, pairs in followers.items():
            words, seen = np.array(pairs).T
            shares = np.maximum(seen - discounts[np.minimum(seen, 3) - 1], 0) / seen.sum()
            self._contexts[context] = words, shares, 1 - shares.sum()

    def refine(self, context: tuple[int, ...], lower: Floats) -> None:
        """Turn the lower order's probabilities into this one's."""
        if context in self._contexts:
            words, shares, rest = self._contexts[context]
            lower *= np.float32(rest)
            lower[words] += shares


def _estimated_discounts(counts: Counts) -> Array:
    """For counts of one, two, and three or more: the "modified" form."""
    n = Counter(counts.values())
    y = n[1] / (n[1] + 2 * n[2])
    return np.array([k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)])


class KneserNey:
    """Without a `discount`, each order estimates three from its counts."""

    def __init__(self, rows: Rows, words: int, discount: float | None = None) -> None:
        trigrams: Counts = Counter()
        openings: Counts = Counter()
        for x, y in zip(rows.x.tolist(), rows.y.tolist(), strict=True):
            trigrams.update(gram for gram in zip(x, x[1:], y[1:], strict=False) if gram[2] != PADDING)
            if x[0] == START:
                openings[START, y[0]] += 1
        # Lower orders count the different words that came before. Nothing comes before a sentence's start.
        bigrams = Counter(gram[1:] for gram in trigrams) + openings
        self._unigram = np.full(words, 1 / words, np.float32)
        Order(Counter(gram[1:] for gram in bigrams), discount).refine((), self._unigram)
        self._bigram, self._trigram = Order(bigrams, discount), Order(trigrams, discount)

    def predict(self, x: Tokens) -> Floats:
        """Probabilities [rows, length, words]; zeros after padding."""
        probabilities = np.zeros((*x.shape, len(self._unigram)), np.float32)
        for tokens, row in zip(x.tolist(), probabilities, strict=True):
            for at, token in enumerate(tokens):
                if token != PADDING:
                    row[at] = self._unigram
                    self._bigram.refine((token,), row[at])
                    self._trigram.refine((tokens[at - 1] if at else PADDING, token), row[at])
        return probabilities
