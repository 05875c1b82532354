import numpy as np
import pytest

from edge_models.keyboard import Score, Vocabulary, score, suggest
from edge_sdk.errors import DataError

VOCABULARY = Vocabulary(["lord", "love", "lady", "my", "don't"])


def constant(*logits):
    return lambda x: np.broadcast_to(np.float32(logits), (*x.shape, len(logits)))


def repeat_last_word(x):
    return np.eye(len(VOCABULARY))[x]


LIKES_SPECIAL_TOKENS = constant(9, 9, 9, 5, 4, 3, 2, 1)


def test_an_unknown_word_is_a_miss_even_when_predicted():
    assert score(LIKES_SPECIAL_TOKENS, *VOCABULARY.encode("lord stranger lady my")) == Score(0.25, 0.5, 4)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_model_without_an_opinion_scores_nothing(value):
    assert score(constant(*[value] * 8), *VOCABULARY.encode("lord love")) == Score(0, 0, 2)


def test_score_agrees_with_what_a_typist_is_offered():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(8, 8))
    typed = [list(rng.choice([*VOCABULARY.words[3:], "stranger"], rng.integers(1, 30))) for _ in range(40)]
    offers = [
        (word, suggest(table.__getitem__, VOCABULARY, " ".join(words[:place]) + " "))
        for words in typed
        for place, word in enumerate(words)
    ]
    top1, top3 = (np.mean([word in offered[:k] for word, offered in offers]) for k in (1, 3))
    assert score(table.__getitem__, *VOCABULARY.encode_sentences(typed)) == Score(top1, top3, len(offers))


@pytest.mark.parametrize(
    ("text", "k", "expected"),
    [
        ("", 3, ["lord", "love", "lady"]),
        ("my ", 9, ["lord", "love", "lady", "my", "don't"]),
        ("My LO", 3, ["lord", "love"]),
        ("I don’", 3, ["don't"]),
        ("my x", 3, []),
    ],
)
def test_suggestions_and_completions(text, k, expected):
    assert suggest(LIKES_SPECIAL_TOKENS, VOCABULARY, text, k) == expected


def test_a_long_sentence_keeps_its_latest_words():
    assert suggest(repeat_last_word, VOCABULARY, "my " * 30 + "lady ", k=1) == ["lady"]


def test_bad_arguments():
    x, y = VOCABULARY.encode("my lord")
    with pytest.raises(DataError, match="no words"):
        score(repeat_last_word, *VOCABULARY.encode(""))
    with pytest.raises(DataError, match="x and y"):
        score(repeat_last_word, x, y[:, :5])
    with pytest.raises(DataError, match="predict must turn"):
        score(lambda x: x, x, y)
    with pytest.raises(DataError, match="use its vocabulary"):
        score(constant(1, 2, 3, 4), x, y)
    with pytest.raises(DataError, match="4 words and the vocabulary 8"):
        suggest(constant(1, 2, 3, 4), VOCABULARY, "")
    with pytest.raises(DataError, match="k must"):
        suggest(repeat_last_word, VOCABULARY, "", k=0)
