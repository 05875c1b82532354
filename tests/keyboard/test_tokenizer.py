import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.errors import DataError
from edge_sdk.features.words import PADDING, ROW_LENGTH, START, UNKNOWN, Vocabulary, sentences, split_typed

typed_text = st.text() | st.text("abé İ'’_.!\n-\u0301", max_size=200)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t go. DON'T!", [["don't", "go"], ["don't"]]),
        ("'Tis o'er--the lovers' _end_", [["tis", "o'er", "the", "lovers", "end"]]),
        ('He said "stop." Why?! Well… no', [["he", "said", "stop"], ["why"], ["well"], ["no"]]),
        ("see example.org now", [["see", "example", "org", "now"]]),
        ("one\r\ntwo", [["one"], ["two"]]),
        ("Cafe\u0301 CAFÉ ﬁn Привет", [["café", "café", "fin", "привет"]]),
        ("नमस्ते दुनिया। ठीक", [["नमस्ते", "दुनिया"], ["ठीक"]]),
        ("\ufeff ... 🙂 ''", []),
    ],
)
def test_sentences(text, expected):
    assert sentences(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ([], "")),
        ("Good my ", (["good", "my"], "")),
        ("Good my Lo", (["good", "my"], "lo")),
        ("Well,", (["well"], "")),
        ("Go. I don’", (["i"], "don'")),
        ("Go now.", ([], "")),
        ("say '", (["say"], "")),
    ],
)
def test_split_typed(text, expected):
    assert split_typed(text) == expected


def test_encode_shifts_by_one_word_and_pads():
    x, y = Vocabulary(["my", "lord"]).encode(["My good lord", "lord"])
    assert x.dtype == y.dtype == np.int64
    assert x[:, :4].tolist() == [[START, 3, UNKNOWN, PADDING], [START, PADDING, PADDING, PADDING]]
    assert y[:, :4].tolist() == [[3, UNKNOWN, 4, PADDING], [4, PADDING, PADDING, PADDING]]


@pytest.mark.parametrize(("length", "rows"), [(0, 0), (19, 1), (20, 1), (21, 2), (40, 2), (41, 3)])
def test_a_long_sentence_continues_in_further_rows(length, rows):
    words = [f"w{number}" for number in range(50)]
    x, y = Vocabulary(words).encode(" ".join(words[:length]))
    assert x.shape == y.shape == (rows, ROW_LENGTH)
    assert y[y != PADDING].tolist() == list(range(3, 3 + length))
    assert (x[1:, 0] == y[:-1, -1]).all()


@given(typed_text)
def test_any_text_comes_back_from_its_own_saved_vocabulary(text):
    vocabulary = Vocabulary.from_public_text([text, "word"], size=10_000)
    loaded = Vocabulary.from_bytes(vocabulary.to_bytes())
    assert loaded.words == vocabulary.words
    x, y = loaded.encode(text)
    assert ((x == PADDING) == (y == PADDING)).all()
    assert [loaded.words[token] for token in y[y != PADDING]] == [word for words in sentences(text) for word in words]


@given(typed_text)
def test_a_space_finishes_the_word_being_typed(text):
    finished, prefix = split_typed(text)
    assert split_typed(text + " ") == (finished + [prefix.rstrip("'")] * bool(prefix), "")


def test_vocabulary_keeps_the_commonest_words_and_breaks_ties_by_spelling():
    assert Vocabulary.from_public_text("z z c b a z b", size=6).words == ("<pad>", "<unk>", "<s>", "z", "b", "a")


def test_word_list_as_an_editor_saves_it(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffThe\r\n\r\n  don’t \r\nthe\r\n'tis".encode())
    assert Vocabulary.load(path).words[3:] == ("the", "don't", "tis")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"the\nof 120\n", "line 2 .* one word, not 'of 120'"),
        (b"caf\xe9", "not UTF-8"),
        (b"\n", "at least one word"),
        (None, "cannot read"),
    ],
)
def test_a_bad_word_list_is_refused_with_its_name(tmp_path, content, message):
    path = tmp_path / "words.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DataError, match=message) as refusal:
        Vocabulary.load(path)
    assert "words.txt" in str(refusal.value)


@given(st.binary() | typed_text.map(str.encode))
def test_any_bytes_give_a_usable_vocabulary_or_a_data_error(data):
    try:
        vocabulary = Vocabulary.from_bytes(data)
    except DataError:
        return
    assert vocabulary.encode(vocabulary.words[3:]).y[:, 0].tolist() == list(range(3, len(vocabulary)))


def test_bad_arguments():
    with pytest.raises(DataError, match="text 2 is NoneType"):
        sentences(["fine", None])
    with pytest.raises(DataError, match="text 1 is bytes"):
        sentences(b"raw")
    with pytest.raises(DataError, match="above 3"):
        Vocabulary.from_public_text("a b", size=3)
