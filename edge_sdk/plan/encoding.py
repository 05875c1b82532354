"""From a privacy budget and an upload budget to the integers of an upload: how many, how wide, and how noisy.

Lengths here are in integer units, in which the clip norm is `radius`, so none depends on the round.
The formulas are those of Kairouz, Liu and Steinke (2021); docs/privacy.md states them.
"""

import math
from dataclasses import dataclass

from edge_sdk.errors import PlanError
from edge_sdk.plan.model import Model
from edge_sdk.plan.settings import Settings
from edge_sdk.privacy.accounting import rho_for
from edge_sdk.secure_sum.graph import Graph

METRICS = 18
"""The slots that begin a tally without noise; `edge_sdk.update.tally` fills them."""
NOISED_SLOTS = 16
_LENGTH_SLOTS = 2
MARK_LANES = 9
MARKS = 3 * MARK_LANES
"""The slots that end a tally without noise; `edge_sdk.update.marks` explains them."""
NOISED_TALLY_UNIT = 256
NOISED_TALLY_NORM = 2 * NOISED_TALLY_UNIT  # Four slots at once, each within one unit.

_DEVIATIONS = 6  # Of a summed coordinate, between zero and the edge of the ring.
_DEFAULT_BITS = 16
_MAX_BITS = 32
_ROUNDING_SHARE = 0.1  # The most that rounding may add to an update's squared norm, in a sum of ten.
_NOISED_ROUNDING_SHARE = 0.03  # Noise grows by the same share.
_TALLY_SHARE = 0.03  # Of the privacy budget.
_MIN_SIGMA = 3.0  # From here on, a sum of discrete Gaussians is one itself to within e^-88 a coordinate.
_MAX_SIGMA = 2.0**19  # Keeps the sampler's table within a device's memory.


def is_exact(settings: Settings) -> bool:
    """Named members know each other, so theirs is plain FedAvg: nothing is clipped, capped or damped unless asked."""
    return bool(settings.rounds.members) and settings.privacy.epsilon is None and settings.aggregation.combine == "mean"


@dataclass(frozen=True)
class Encoding:
    coordinates: int
    bits: int
    tally_slots: int
    radius: float
    sigma: float = 0.0
    """The noise that one party adds to each coordinate: a device or, under central noise, the server."""
    tally_sigma: float = 0.0
    honest: int = 1
    """How many parties' noise an opened sum is sure to hold."""

    @property
    def norm_limit(self) -> float:
        return _norm_limit(self.radius, self.coordinates)

    @property
    def cost(self) -> float:
        """What one upload costs its device in zero-concentrated DP, from the noise that is really added."""
        if not self.sigma:
            return math.inf
        return ((self.norm_limit / self.sigma) ** 2 + (NOISED_TALLY_NORM / self.tally_sigma) ** 2) / (2 * self.honest)

    @classmethod
    def of(cls, model: Model, settings: Settings) -> "Encoding":
        privacy = settings.privacy
        tally_slots = NOISED_SLOTS
        if privacy.epsilon is None:
            tally_slots = METRICS + _LENGTH_SLOTS + model.size("statistic", "counter") + MARKS
            coordinates, bits = _fit(model, settings, tally_slots, 0.0)
            return cls(coordinates, bits, tally_slots, _radius(coordinates, bits, settings.group_size, 0.0))
        if statistics := model.having("statistic"):
            raise PlanError(
                f"running statistics such as {statistics[0].name!r} would leave devices outside the noise: "
                "with epsilon, use GroupNorm or LayerNorm, or make the layer frozen or local"
            )
        honest = 1
        if privacy.noise == "distributed":
            honest = settings.group_minimum - math.floor(privacy.collusion * settings.group_size)
        # The margin keeps floating-point error from costing a device its last participation.
        rho = rho_for(privacy.epsilon, privacy.delta) / settings.participations * (1 - 1e-6)
        multiplier, tally_multiplier = (
            (2 * honest * rho * share) ** -0.5 for share in (1 - _TALLY_SHARE, _TALLY_SHARE)
        )
        in_ring = 0.0 if privacy.noise == "central" else multiplier
        coordinates, bits = _fit(model, settings, tally_slots, in_ring)
        radius = _radius(coordinates, bits, settings.group_size, in_ring)
        # A finer grid than this would only make the sampler's table longer.
        radius = min(radius, max(8 * math.sqrt(coordinates), 1024, _MIN_SIGMA / multiplier))
        sigma = max(_MIN_SIGMA, multiplier * _norm_limit(radius, coordinates))
        tally_sigma = max(_MIN_SIGMA, tally_multiplier * NOISED_TALLY_NORM)
        if max(sigma, tally_sigma) > _MAX_SIGMA:
            raise PlanError(_TOO_NOISY)
        return cls(coordinates, bits, tally_slots, radius, sigma, tally_sigma, honest)


_TOO_NOISY = "this budget needs more noise than an upload can carry: raise epsilon or lower participations"


def _norm_limit(radius: float, coordinates: int) -> float:
    """A norm that stochastic rounding stays within at least four times in ten."""
    return math.sqrt(radius**2 + coordinates / 4 + radius + math.sqrt(coordinates) / 2)


def _radius(coordinates: int, bits: int, devices: int, multiplier: float) -> float:
    """The largest radius at which the sum stays inside the ring even if all devices push the same way."""
    block = 1 << (coordinates.bit_length() - 1)  # The rotation spreads a norm over this many coordinates.
    low, high = 0.0, 2.0**bits * math.sqrt(block)
    for _ in range(80):
        radius = (low + high) / 2
        sigma = max(_MIN_SIGMA, multiplier * _norm_limit(radius, coordinates)) if multiplier else 0.0
        spread = math.sqrt((devices * radius) ** 2 / block + devices / 4 + devices * sigma**2)
        low, high = (radius, high) if 2 * _DEVIATIONS * spread <= 2**bits else (low, radius)
    return low


def _fit(model: Model, settings: Settings, tally_slots: int, multiplier: float) -> tuple[int, int]:
    """Coordinates and ring width: all coordinates if they fit, or else the narrowest ring that is precise."""
    values, budget = model.size("shared"), settings.compression.upload_bits
    room, share = math.inf, _NOISED_ROUNDING_SHARE
    if settings.privacy.epsilon is None:  # Rounding error averages out over a larger sum.
        share = min(1.0, _ROUNDING_SHARE * math.sqrt(max(settings.group_size / 10, 1)))
    if budget is not None:
        overhead = _protocol_bytes(settings) + 8 * tally_slots
        room = (budget * values - 8 * overhead) / 1.002  # TLS adds 22 bytes to each 16 KiB.
        if room < _MAX_BITS:
            raise PlanError(
                f"upload_bits={budget:g} allows {budget * values / 8:,.0f} bytes for {values:,} shared parameters, "
                f"but the protocol alone takes up to {overhead:,}: raise upload_bits or leave it out"
            )
    preferred = _MAX_BITS if is_exact(settings) else _DEFAULT_BITS
    for bits in range(max(2, int(min(preferred, room / values))), _MAX_BITS + 1):
        coordinates = int(min(values, room / bits))
        radius = _radius(coordinates, bits, settings.group_size, multiplier)
        if _norm_limit(radius, coordinates) ** 2 <= (1 + share) * radius**2:
            return coordinates, bits
    raise PlanError(_TOO_NOISY)


def _protocol_bytes(settings: Settings) -> int:
    """An upper bound on what a device sends in a round besides its integers: TLS, HTTP, keys and shares."""
    adding = settings.aggregation
    if adding.aggregation != "pairwise":
        return 3500 + 160 * len(adding.shufflers)
    return 5000 + 112 * Graph.of(settings.group_size, settings.group_minimum, settings.privacy.collusion).degree
