"""How the clip norm and the weight cap follow the votes inside each sum, and how long a mean may be."""

import math

import numpy as np

from edge_sdk.arrays import Floats, Weights
from edge_sdk.plan import Manifest
from edge_sdk.plan.settings import CLIP_RANGE, MAX_WEIGHT_CAP
from edge_server.rounds.coordinates import noise_gain

_ADAPTATION = 0.5
_NOISED_ADAPTATION = 0.2
_NOISE_PER_WEIGHT = 3.0
_SMALLEST_SCALE = 0.02  # For models that start at zero.
_REMEMBERED, _FEWEST_REMEMBERED = 9, 3
_USUAL_HEADROOM = 1.5
_ALWAYS_USUAL = 0.1  # In clip norms.


def weight_scale(shared: Floats) -> float:
    return max(float(np.sqrt(np.square(shared).mean(dtype=np.float64))), _SMALLEST_SCALE)


def clip_norm_for(manifest: Manifest, number: int, last: float, vote: float, scale: float) -> float:
    """The clip norm of round `number`, from that of the round before and its vote."""
    privacy = manifest.settings.privacy
    if not privacy.adaptive_clip:
        return privacy.clip_norm
    if privacy.epsilon is None:
        return _adapted(last, vote, number, *CLIP_RANGE)
    highest = max(_noise_ceiling(manifest, number, scale), CLIP_RANGE[0])
    return min(max(last * 2 ** (_NOISED_ADAPTATION * vote), CLIP_RANGE[0]), highest)


def weight_cap_for(manifest: Manifest, number: int, last: float, vote: float) -> float:
    return manifest.settings.privacy.weight_cap or _adapted(last, vote, number, 1, MAX_WEIGHT_CAP)


def longest_usual(manifest: Manifest, clip_norm: float, memory: Weights) -> float:
    """The longest mean that is taken in full. Under noise, lengths say nothing about devices."""
    privacy, lengths = manifest.settings.privacy, memory.get("lengths", ())
    if privacy.epsilon is not None or not privacy.adaptive_clip or len(lengths) < _FEWEST_REMEMBERED:
        return math.inf
    return max(_USUAL_HEADROOM * float(np.median(lengths)), _ALWAYS_USUAL * clip_norm)


def damp_outlier(manifest: Manifest, mean: Floats, clip_norm: float, memory: Weights) -> tuple[Floats, Weights]:
    """The mean to apply, and what to remember.

    Honest updates mostly cancel, so one device that skips clipping can be most of a sum that is still possible. Such a
    mean is far longer than recent ones, and the longer it is, the shorter its step.
    """
    length, longest = math.sqrt(mean @ mean), longest_usual(manifest, clip_norm, memory)
    lengths = np.append(memory.get("lengths", ()), length)[-_REMEMBERED:].astype(np.float32)
    return mean * np.float32((longest / length) ** 2) if length > longest else mean, {"lengths": lengths}


def _adapted(bound: float, vote: float, number: int, low: float, high: float) -> float:
    """The first vote corrects a blind guess in one move. After it, a bound at most doubles or halves."""
    if number > 2:
        vote = min(max(vote * _ADAPTATION, -1), 1)
    return float(min(max(bound * 2**vote, low), high))


def _noise_ceiling(manifest: Manifest, number: int, scale: float) -> float:
    """Noise grows with the clip norm, and a noisy model makes updates longer, so following them alone runs away.

    Under this ceiling the whole run's noise stays within a few times the starting weights' size `scale`. It falls
    towards the end, when no later round can make up for noise.
    """
    settings, encoding, server = manifest.settings, manifest.encoding, manifest.settings.server
    cohort, rounds = settings.rounds.cohort, settings.rounds.rounds
    parties = settings.groups if settings.privacy.noise == "central" else cohort
    noise = encoding.sigma / encoding.radius * math.sqrt(parties) / cohort * noise_gain(manifest)
    if server.server_optimizer != "adam":  # Adam's steps do not grow with the clip norm.
        noise *= server.server_rate or 1.0
    if server.server_optimizer == "momentum":
        noise /= 1 - server.server_momentum
    share = 2 * max(rounds - number + 1, 1) / (rounds * (rounds + 1))
    return _NOISE_PER_WEIGHT * scale * math.sqrt(share) / noise
