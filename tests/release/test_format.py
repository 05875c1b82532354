import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk import Trainer
from edge_sdk.errors import PlanError, ProtocolError
from edge_sdk.identity import Signer
from edge_sdk.release import Order, Release, answer, describe, reissue
from edge_sdk.wire import messages as m
from tests import toy

KEY = Signer()


@pytest.fixture(scope="module")
def trained():
    trainer = Trainer(toy.plan(hidden=400))
    trainer.fit(toy.examples(200), range(200))
    return trainer


def test_a_file_gives_back_the_exact_weights(trained, tmp_path):
    Release.build(trained.plan, trained.weights(), publisher=KEY, sequence=4, round=9).save(tmp_path / "r")
    release = Release.load(tmp_path / "r", KEY.public)
    assert (release.sequence, release.round) == (4, 9)
    x, _ = toy.examples(20, seed=1)
    np.testing.assert_array_equal(Trainer(release.plan, weights=release.weights()).predict(x), trained.predict(x))


def test_int8_is_small_and_within_half_a_step_of_each_row(trained):
    weights = trained.weights()
    weights["0.weight"][0] = 0
    weights["0.weight"][1] *= 1e6
    exact, small = (Release.build(trained.plan, weights, int8=int8) for int8 in (False, True))
    assert len(small.parts["released.bin"]) < 0.4 * len(exact.parts["released.bin"])
    for name, value in small.weights().items():
        step = np.abs(weights[name]).max(axis=-1, keepdims=True) / 127 if value.ndim > 1 else 0
        assert value.dtype == np.float32
        assert (np.abs(value - weights[name]) <= 0.505 * step).all()


def test_only_the_weights_are_new_to_a_device_that_holds_the_plan(trained):
    release = Release.build(trained.plan, trained.weights())
    new = release.by_hash().keys() - {part.sha256 for part in trained.plan.manifest.parts}
    assert [release.by_hash()[sha256] for sha256 in new] == [release.parts["released.bin"]]


def test_only_the_publisher_can_raise_the_sequence(trained):
    first = Release.build(trained.plan, trained.weights(), publisher=KEY)
    again = reissue(first.signed, KEY, 3)
    assert describe(again, KEY.public) == first.description
    assert answer(m.ReleaseQuery(2), again, Order(0, again.sequence)) == again
    assert (
        answer(m.ReleaseQuery(3), again, Order(0, again.sequence))
        == answer(m.ReleaseQuery(0), None, Order())
        == m.NoNewRelease()
    )
    with pytest.raises(ProtocolError, match="signature"):
        describe(dataclasses.replace(first.signed, sequence=3), KEY.public)
    with pytest.raises(ProtocolError, match="another publisher"):
        describe(Release.build(trained.plan, trained.weights()).signed, KEY.public)


def test_bad_weights_are_not_released(trained):
    weights = trained.weights()
    with pytest.raises(PlanError, match=r"0\.bias holds a value that is not finite"):
        Release.build(trained.plan, weights | {"0.bias": weights["0.bias"] * np.nan})
    with pytest.raises(PlanError, match=r"lack 0\.weight"):
        Release.build(trained.plan, {})


def test_the_wrong_file_is_named(trained, tmp_path):
    trained.plan.save(tmp_path / "plan")
    Release.build(trained.plan, trained.weights()).save(tmp_path / "foreign")
    for name, message in {"plan": "this is a plan", "foreign": "another publisher", "none": "cannot read"}.items():
        with pytest.raises(PlanError, match=message):
            Release.load(tmp_path / name, KEY.public)


def test_a_damaged_file_is_refused_or_unchanged(tmp_path):
    release, path = Release.build(toy.plan(), toy.plan().weights(), publisher=KEY), tmp_path / "r"
    release.save(path)
    whole = path.read_bytes()

    @settings(max_examples=150, derandomize=True, deadline=None)
    @given(st.integers(0, len(whole) - 1), st.binary(max_size=4), st.booleans())
    def check(at, patch, cut):
        path.write_bytes(whole[:at] + patch + (b"" if cut else whole[at + len(patch) :]))
        try:
            assert Release.load(path, KEY.public) == release
        except PlanError as error:
            assert str(path) in str(error)

    check()
