import numpy as np
import pytest

from edge_models.keyboard import Vocabulary
from tools.benchmarks.kneser_ney import KneserNey


def test_against_a_worked_example():
    words = Vocabulary("abc")
    model = KneserNey(words.encode(["a b c", "a b b", "c b c"]), len(words), discount=0.5)
    probabilities = model.predict(words.encode("a b c").x)[0, :3]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    # Of six different bigrams, two end in c; three words end any, and there are six tokens.
    unigram = (2 - 0.5) / 6 + 0.5 * 3 / 6 / 6
    # "b c" comes after two different words, and "b b" after one.
    bigram = (2 - 0.5) / 3 + 0.5 * 2 / 3 * unigram
    assert probabilities[2, words.words.index("c")] == pytest.approx((1 - 0.5) / 2 + 0.5 * 2 / 2 * bigram)
