"""From a recording as people have it to a clip of one length and rate, and from that to its log-mel spectrogram."""

import io
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.errors import DataError
from edge_sdk.features.extras import require

MAX_RATE = 768_000
QUIETEST_POWER = 1e-10

_CHUNK_VALUES = 1 << 18
_LARGEST_SAMPLE = 1e12
_STEPS = 50
"""The loudest stretch is placed to this fraction of its length."""

Reader = Callable[[int, int], Array]
"""Up to so many frames from a position on, as floats shaped (frames, channels)."""


def read_clip(recording: Any, rate: int, length: int) -> Floats:
    """`length` samples at `rate`, mixed to one channel: a short recording amid silence, or a long one's loudest part.

    `recording` is a path, a file's bytes, or an array of samples at `rate`.
    """
    if isinstance(recording, np.ndarray | list):
        samples = _as_fractions(recording)
        frames, channels = samples.shape
        return _clip(lambda start, count: samples[start : start + count], frames, channels, length)
    soundfile = require("soundfile", "audio")
    if not isinstance(recording, bytes | str | os.PathLike):
        raise DataError(f"a recording is a path, a file's bytes or an array, not {recording!r:.60}")
    try:
        # Python opens the file, because libsndfile does not say why it cannot.
        content = io.BytesIO(recording) if isinstance(recording, bytes) else Path(recording).open("rb")  # noqa: SIM115
        with content, soundfile.SoundFile(content) as file:
            if file.samplerate > MAX_RATE:
                raise DataError(f"it has {file.samplerate:,} samples a second, and the limit is {MAX_RATE:,}")

            def read(start: int, count: int) -> Array:
                file.seek(start)
                return np.asarray(file.read(count, "float32", always_2d=True))

            own_length = max(1, round(length * file.samplerate / rate))
            return resample(_clip(read, file.frames, file.channels, own_length), length)
    except soundfile.LibsndfileError as error:
        raise DataError(f"it is damaged, or not a recording: {error.error_string}") from None
    except OSError as error:
        raise DataError(error.strerror or str(error)) from None


def _as_fractions(values: Any) -> Array:
    """Samples by frame and channel, with 1 for full scale."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError("its channels differ in length") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "iuf":
        raise DataError(f"a recording's array holds numbers by sample and channel, not {array.dtype} {array.shape}")
    if array.ndim == 1:
        array = array[:, None]
    elif array.shape[1] > array.shape[0]:
        array = array.T
    if array.dtype.kind == "f":
        return array
    if array.dtype not in (np.uint8, np.int16, np.int32):
        raise DataError(f"{array.dtype} samples do not say what is full scale: give int16, or floats from -1 to 1")
    if array.dtype == np.uint8:
        return np.asarray(array / np.float32(128) - 1)
    return np.asarray(array / np.float32(-np.iinfo(array.dtype).min), np.float32)


def _clip(read: Reader, frames: int, channels: int, length: int) -> Floats:
    if not frames * channels:
        raise DataError("it holds no samples")

    def mono(start: int, stop: int, size: int) -> Iterator[Array]:
        for at in range(start, stop, size):
            chunk = read(at, min(size, stop - at))
            if not len(chunk):
                raise DataError("it ends before its header says")
            if not np.abs(chunk).max() < _LARGEST_SAMPLE:
                raise DataError("it holds samples that are huge or not finite")
            yield chunk.mean(axis=1, dtype=np.float64)

    step, size = max(1, length // _STEPS), max(1, _CHUNK_VALUES // channels)
    chunks = mono(0, frames, max(1, size // step) * step)
    energies = [np.add.reduceat((chunk - chunk.mean()) ** 2, np.arange(0, len(chunk), step)) for chunk in chunks]
    taper = np.hanning(length // step + 2)
    loudest = int(np.convolve(np.concatenate(energies), taper).argmax()) - (len(taper) - 1) / 2
    # The loudest part goes in the middle, as far as that loses no sound and adds no silence.
    earliest, latest = sorted((0, frames - length))
    start = min(max(round((loudest + 0.5) * step - length / 2), earliest), latest)
    samples = np.concatenate(list(mono(max(start, 0), min(frames, start + length), size)))
    samples -= samples.mean()  # Many small microphones add a constant, which would meet the silence in a step.
    before = max(-start, 0)
    return np.pad(samples.astype(np.float32), (before, length - len(samples) - before))


def resample(samples: Floats, length: int) -> Floats:
    """The same stretch of time in `length` samples, by the Fourier method: what the new rate cannot hold is removed."""
    if len(samples) == length:
        return samples
    below_nyquist = (min(len(samples), length) + 1) // 2
    spectrum = np.fft.rfft(samples, norm="forward")[:below_nyquist]
    return np.fft.irfft(spectrum, length, norm="forward").astype(np.float32)


@lru_cache(maxsize=4)
def mel_filters(rate: int, size: int, bands: int) -> Array:
    """Triangles of height 1, evenly spaced on HTK's mel scale up to half the rate, over an FFT of `size` samples."""
    highest = np.log1p(rate / 2 / 700)
    corners = 700 * np.expm1(np.linspace(0, highest, bands + 2))
    frequencies = np.fft.rfftfreq(size, 1 / rate)
    return np.array([np.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(bands)])


def log_mel(samples: Floats, filters: Array, window: int, step: int, depth: float) -> Floats:
    """Decibels by band and frame, down to `depth` below the loudest. Frame `n` is centred on sample `n * step`."""
    padded = np.pad(samples, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::step]
    spectrum = np.fft.rfft(frames * np.hanning(window + 1)[:-1], 2 * (filters.shape[1] - 1))
    power = filters @ (spectrum.real**2 + spectrum.imag**2).T
    decibels = 10 * np.log10(np.maximum(power, QUIETEST_POWER))
    return np.asarray(np.maximum(decibels, decibels.max() - depth), np.float32)
