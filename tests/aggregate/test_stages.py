import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.aggregate.rotation import rotate, rotate_back
from edge_sdk.aggregate.rounding import round_stochastically
from edge_sdk.keystream import Keystream
from edge_sdk.plan.model import Tensor
from edge_sdk.privacy.noise import discrete_gaussian
from edge_sdk.tasks.download import read_model, write_model
from edge_sdk.wire.part import Part
from tests.parties import bare_plan


def test_the_keystream_is_chacha20():
    # RFC 8439, appendix A.1, test vector 1.
    assert Keystream(bytes(32)).take(16, np.uint8).tobytes().hex() == "76b8e0ada0f13d90405d6ae55386bd28"


@given(st.integers(1, 5000) | st.sampled_from([1, 2, 4096, 199_210]), st.binary(max_size=8))
def test_rotation_keeps_the_norm_and_comes_back(size, seed):
    original = np.random.default_rng(size).normal(size=size).astype(np.float32)
    values = original.copy()
    rotate(values, seed)
    assert np.linalg.norm(values) == pytest.approx(np.linalg.norm(original), rel=1e-5)
    rotate_back(values, seed)
    np.testing.assert_allclose(values, original, atol=1e-5)


@pytest.mark.parametrize("hot", [slice(0, 1), slice(-1, None), slice(40_000, 40_100), slice(None)])
def test_rotation_spreads_any_update(hot):
    values = np.zeros(100_000, np.float32)
    values[hot] = 1
    values /= np.linalg.norm(values)
    rotate(values, b"seed")
    assert np.abs(values).max() < 5.5 / math.sqrt(65_536)


@pytest.mark.parametrize("value", [0.0, 0.01, -0.3, 2.5, -7.0, 3000.75])
def test_rounding_has_no_bias(value):
    rounded = round_stochastically(np.full(200_000, value, np.float32), Keystream(bytes(32)))
    assert set(rounded.tolist()) <= {math.floor(value), math.ceil(value)}
    assert rounded.mean() == pytest.approx(value, abs=0.004)


@pytest.mark.parametrize("sigma", [3.0, 47.5, 1500.0, 200_000.0])
def test_noise_passes_a_chi_squared_test_against_the_discrete_gaussian(sigma):
    count = 1_000_000
    noise = discrete_gaussian(count, sigma, Keystream(bytes(32)))
    support = np.arange(-int(12 * sigma), int(12 * sigma) + 1)
    chances = np.exp(-(support**2) / (2 * sigma**2))
    edges = np.unique(np.concatenate([[-np.inf, -0.5, 0.5, np.inf], np.floor(np.linspace(-4, 4, 81) * sigma) + 0.5]))
    expected = count * np.bincount(np.digitize(support, edges[1:-1]), chances) / chances.sum()
    observed = np.bincount(np.digitize(noise, edges[1:-1]), minlength=len(expected))
    freedom = len(expected) - 1
    assert ((observed - expected) ** 2 / expected).sum() < freedom + 4 * math.sqrt(2 * freedom)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.004
    assert np.mean(noise % 2) == pytest.approx(0.5, abs=0.002)


@pytest.mark.parametrize(("bits", "most_bytes"), [(8, 1.05), (14, 1.8), (32, 4.01)])
def test_a_download_is_small_and_close(bits, most_bytes):
    extra = [Tensor("bias", (3,)), Tensor("var", (2,), role="statistic"), Tensor("n", (), "int64", "counter")]
    manifest = bare_plan(100_001, extra, download_bits=bits).manifest
    weights = {"bias": np.float32([1e3, 1e-6, 0]), "var": np.float32([1e6, 1e-7]), "n": np.array(2**40 + 1)}
    weights["w"] = np.random.default_rng(0).uniform(-1, 1, 100_001).astype(np.float32)
    weights["w"][:512] = 0
    data = write_model(manifest, weights, None)
    received, selection = read_model(manifest, Part.of("model", data), data)
    assert selection is None and len(data) < most_bytes * 100_001
    assert np.abs(received["w"] - weights["w"]).max() <= (1.01 / 2**bits if bits < 32 else 0)
    assert not received["w"][:512].any()
    for name in ("bias", "var", "n"):
        np.testing.assert_array_equal(received[name], weights[name], strict=True)
