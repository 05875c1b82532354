import io
import sys
import tracemalloc
import wave

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import audio_utils

from edge_sdk import Plan
from edge_sdk.errors import DataError, MissingLibrary, PlanError
from edge_sdk.features import Audio
from tests.features.media import sound_plan, tone, wav


def samples_of(recording, rate=8000, seconds=0.5):
    return Audio(["a", "b"], rate=rate, seconds=seconds, bands=0, normalise=False).decode(recording)[0]


def chirp(rate, seconds=0.5):
    times = np.arange(round(rate * seconds)) / rate
    return 0.5 * scipy.signal.chirp(times, 100, seconds, 2500) * np.sin(np.pi * times / seconds) ** 2


@pytest.mark.parametrize(
    ("rate", "window", "step", "bands"),
    [(16_000, 0.025, 0.01, 40), (8000, 0.032, 0.016, 24), (22_050, 0.025, 0.01, 64)],
)
def test_log_mel_equals_pytorchs_transform_with_the_filters_of_transformers(rate, window, step, bands):
    frames = {"window": window, "step": step, "bands": bands}
    features = Audio(["a", "b"], rate=rate, seconds=0.5, decibels=80, normalise=False, **frames)
    sound = chirp(rate) + np.random.default_rng(0).normal(0, 1e-4, rate // 2)
    window, step = round(window * rate), round(step * rate)
    size = audio_utils.optimal_fft_length(window)
    taper = torch.hann_window(window, dtype=torch.float64)
    # PyTorch rounds the other way when it centres a window of odd length.
    moved = np.roll(sound, -(window % 2))
    spectrum = torch.stft(torch.tensor(moved), size, step, window, taper, pad_mode="constant", return_complex=True)
    filters = audio_utils.mel_filter_bank(size // 2 + 1, bands, 0, rate / 2, rate, mel_scale="htk")
    expected = audio_utils.power_to_db(filters.T @ spectrum.abs().numpy() ** 2, db_range=80)
    assert features.shape == expected.shape and np.ptp(expected) == pytest.approx(80)
    np.testing.assert_allclose(features.decode(sound)[:, 2:-2], expected[:, 2:-2], atol=0.01)


@pytest.mark.parametrize("rate", [6000, 11_025, 16_000, 44_100, 48_000, 96_001])
def test_any_rate_gives_the_sound_as_if_recorded_at_the_plans(rate):
    np.testing.assert_allclose(samples_of(wav(chirp(rate, 1), rate, "FLOAT"), seconds=1), chirp(8000, 1), atol=1e-4)


def test_resampling_equals_scipys_and_does_not_alias():
    noise = np.random.default_rng(0).normal(0, 0.1, 22_050)
    sound = scipy.signal.sosfilt(scipy.signal.butter(12, 2500, fs=44_100, output="sos"), noise)
    sound += tone(7000, 44_100, 0.5)
    expected = scipy.signal.resample_poly(sound, 80, 441, window=("kaiser", 10))
    np.testing.assert_allclose(samples_of(wav(sound, 44_100, "FLOAT"))[200:-200], expected[200:-200], atol=1e-3)


def test_any_width_and_number_of_channels():
    sound, whole = chirp(8000), np.rint(chirp(8000) * 32768).astype(np.int16)
    with wave.open(by_python := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(whole.tobytes())
    stereo = np.stack([1.5 * sound, 0.5 * sound], axis=1)
    exact = [wav(sound, 8000, subtype) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")]
    exact += [by_python.getvalue(), wav(stereo, 8000), wav(np.tile(stereo, 3), 8000, format="WAVEX")]
    exact += [wav(sound, 8000, format="FLAC"), sound, sound.tolist(), whole, whole.astype(np.int32) << 16]
    for recording in (*exact, stereo, stereo.T):
        np.testing.assert_allclose(samples_of(recording), sound, atol=1e-4)
    for coarse in (wav(sound, 8000, "PCM_U8"), wav(sound, 8000, "ULAW"), np.rint(128 + 128 * sound).astype(np.uint8)):
        np.testing.assert_allclose(samples_of(coarse), sound, atol=0.02)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0.1, 0), (0.3, 2), (4, 0.3)])
@pytest.mark.parametrize("offset", [0, 0.3])
def test_a_sound_lands_in_the_middle_whatever_silence_surrounds_it(before, after, offset):
    sound = np.pad(chirp(16_000, 0.25), (int(16_000 * before), int(16_000 * after)))
    energy = samples_of(wav(sound + offset, 16_000)) ** 2
    assert energy.sum() == pytest.approx((sound**2).sum() / 2, rel=1e-3)
    assert abs(np.average(np.arange(4000), weights=energy) - 2000) < 100


def test_a_long_recording_is_not_held_in_memory(tmp_path):
    (tmp_path / "long.wav").write_bytes(wav(np.pad(chirp(8000), (8000 * 600, 0)), 8000))
    tracemalloc.start()
    clip = samples_of(tmp_path / "long.wav")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose((clip**2).sum(), (chirp(8000) ** 2).sum(), rtol=1e-2)
    assert peak < 12e6


def test_loudness_does_not_count_and_silence_is_finite():
    features = Audio(["a", "b"])
    loud, quiet, silent = map(features.decode, (chirp(16_000), chirp(16_000) / 100, np.zeros(9)))
    np.testing.assert_allclose(loud, quiet, atol=1e-3)
    assert (loud.mean(), loud.std()) == pytest.approx((0, 1), abs=1e-5) and not silent.any()


def test_shifts_happen_only_in_training():
    features = Audio(["a", "b"], rate=8000, shift=0.03)
    [clips], _ = features.prepare({"audio": [chirp(8000)] * 60}, labelled=False)
    assert np.array_equal(features.tensors([clips])[0], clips)
    [shifted] = features.tensors([clips], np.random.default_rng(0))
    options = {np.roll(clips[0], frames, axis=1).tobytes() for frames in range(-3, 4)}
    assert {clip.tobytes() for clip in shifted} == options


def test_bad_recordings_are_left_out_with_their_cause(tmp_path):
    bad = {
        "not a recording": b"RIFF and then nothing",
        "no samples": wav(np.zeros(0), 8000),
        "not finite": wav(np.array([0, np.nan]), 8000, "FLOAT"),
        "No such file": tmp_path / "gone.wav",
        "the limit is 768,000": wav(np.zeros(9), 10**9),
        "give int16": [1, 2, 3],
        "by sample and channel": np.zeros((2, 2, 2)),
        "not 3": 3,
    }
    (clips,), faults = Audio(["a", "b"]).prepare({"audio": [*bad.values(), chirp(16_000)]}, labelled=False)
    assert len(clips) == 1
    for row, cause in enumerate(bad):
        assert cause in faults[row]


@given(
    st.sampled_from([("PCM_16", "WAV"), ("FLOAT", "WAV"), ("PCM_16", "FLAC")]),
    st.lists(st.tuples(st.integers(0, 120), st.integers(0, 255)), max_size=4),
    st.integers(0, 3000),
)
def test_a_damaged_file_gives_a_finite_clip_or_a_data_error(form, changes, end):
    content = bytearray(wav(chirp(8000, 0.3), 8000, *form))
    for at, value in changes:
        content[at] = value
    try:
        assert np.isfinite(sound_plan().features.decode(bytes(content[: len(content) - end]))).all()
    except DataError as error:
        assert str(error)


def test_without_soundfile_arrays_work_and_files_name_the_extra(monkeypatch):
    content = wav(chirp(8000), 8000)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert samples_of(chirp(8000)).any()
    with pytest.raises(MissingLibrary, match=r"edgefed\[audio\]"):
        samples_of(content)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": 16}, "rate"),
        ({"rate": 44.1}, "whole number"),
        ({"seconds": 500}, "seconds times rate"),
        ({"window": 25}, "window"),
        ({"step": 0}, "step"),
        ({"seconds": 60, "step": 0.001}, "take a longer step"),
        ({"bands": 200}, "cannot fill 200 bands"),
        ({"shift": 0.9}, "shift"),
    ],
    ids=str,
)
def test_steps_that_cannot_work_are_refused(options, cause):
    with pytest.raises(PlanError, match=cause):
        Audio(["a", "b"], **options)


def test_the_steps_travel_in_the_plan():
    features = Plan.from_bytes(sound_plan().to_bytes()).features
    assert features.steps == sound_plan().features.steps
    assert features.describe()["audio"] == "0.2 s at 8,000 Hz, as 12 log-mel bands by 21 frames"
