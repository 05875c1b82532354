import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.errors import DataError
from edge_tools.emulator import partition


def data(rows, classes=10):
    return np.arange(rows), np.arange(rows) % classes


def labels(population, devices):
    return [np.bincount(population.examples(device)[1], minlength=10) for device in range(devices)]


@given(
    st.integers(1, 300),
    st.integers(1, 40),
    st.sampled_from(["iid", "shards", "dirichlet:0.01", "Dirichlet: 5"]),
    st.floats(0, 5),
    st.integers(-5, 5),
)
def test_every_row_goes_to_exactly_one_device(rows, devices, scheme, imbalance, seed):
    dealt = partition(data(rows), devices, scheme, imbalance=imbalance, seed=seed)
    held = [dealt.examples(device)[0] for device in range(devices)]
    assert list(map(len, held)) == dealt.sizes.tolist()
    assert sorted(np.concatenate(held)) == list(range(rows))


@pytest.mark.parametrize("examples", [None, 200])
def test_schemes_differ_in_how_labels_are_spread(examples):
    def top_share(scheme):
        counts = labels(partition(data(10_000), 50, scheme, examples=examples), 50)
        return np.mean([one.max() / one.sum() for one in counts if one.sum()])

    assert top_share("iid") < 0.16 and top_share("dirichlet:100") < 0.17
    assert 0.25 < top_share("dirichlet:0.5") < 0.45 and top_share("dirichlet:0.02") > 0.75
    shards = partition(data(10_000), 50, "shards", examples=examples)
    assert set(shards.sizes) == {200} and max(map(np.count_nonzero, labels(shards, 50))) == 2


@pytest.mark.parametrize("examples", [None, 100])
def test_imbalance_is_the_spread_of_log_sizes(examples):
    sizes = partition(data(100_000), 1000, examples=examples, imbalance=1).sizes
    assert np.log(sizes).std() == pytest.approx(1, abs=0.1) and sizes.mean() == pytest.approx(100, abs=1)


def test_a_device_draws_the_same_rows_each_time():
    drawn = partition(data(1000), 10**5, "dirichlet:1", examples=20)
    assert np.array_equal(drawn.rows(99_999), drawn.rows(99_999)) and len(drawn.rows(7)) == 20
    assert not np.array_equal(drawn.rows(1), drawn.rows(2))


def test_owners_keep_their_rows():
    dealt = partition(data(5), None, "by:who", owners=np.array(["b", "a", "b", "c", "a"]))
    assert [dealt.rows(device).tolist() for device in range(3)] == [[1, 4], [0, 2], [3]]


@pytest.mark.parametrize(
    ("arguments", "keywords", "phrase"),
    [
        ((data(0), 3), {}, "no examples"),
        ((data(9), None), {}, "how many devices"),
        ((data(9), 0), {}, "from 1 to"),
        ((data(9), 10**12), {}, "from 1 to"),
        ((data(9), 3, "random"), {}, "must be iid, shards"),
        ((data(9), 3, "dirichlet"), {}, "positive concentration"),
        ((data(9), 3, "dirichlet:nan"), {}, "positive concentration"),
        (([np.zeros(9), np.zeros(9)], 3, "shards"), {}, "one class label"),
        ((data(9), 3), {"imbalance": -1}, "imbalance"),
        ((data(9), 3), {"examples": 0}, "examples must be"),
        ((data(9), 3), {"owners": np.arange(4)}, "each of the 9 rows"),
        ((data(9), 3), {"owners": np.arange(9), "examples": 2}, "leave out examples"),
    ],
)
def test_bad_partitions_are_refused(arguments, keywords, phrase):
    with pytest.raises(DataError, match=phrase):
        partition(*arguments, **keywords)
