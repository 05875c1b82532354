"""Dropout and other random operators, from the 16-bit draws that the device supplies."""

import math
from typing import Any

from edge_sdk.export.ir import arithmetic as m
from edge_sdk.export.ir.arrange import full
from edge_sdk.export.ir.graph import Value
from edge_sdk.export.lowering.registry import Call, Findings, lowers

LOWEST_EXPONENTIAL = 2.0**-17  # Not zero, because Gumbel noise takes its logarithm.


def _keep_mask(drawn: Value, probability: float) -> Value:
    """1 with the given probability, else 0. The lowest draw always gives 1, which export's own check relies on."""
    return m.clip(m.sub(round(probability * 65536) - 32768, drawn), 0, 1)


@lowers("rand", "rand_like")
def _uniform(call: Call, *shape: Any, **placement: Any) -> Value:
    return m.mul(m.add(call.findings.draw(call.shape), 32768), 1 / 65536)


@lowers("bernoulli")
def _bernoulli(call: Call, x: Value, p: Any = None, generator: Any = None) -> Value:
    if isinstance(p, int | float):
        return _keep_mask(call.findings.draw(call.shape), p)
    return m.compare("Less", _uniform(call), x if p is None else p)


def dropout(findings: Findings, x: Value, p: float) -> tuple[Value, Value]:
    """The result and its mask."""
    kept = _keep_mask(findings.draw(x.shape), 1 - p)
    return m.mul(x, m.mul(kept, 1 / (1 - p) if p < 1 else 1)), kept


@lowers("native_dropout")
def _dropout(call: Call, x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    return (x, full(x.shape, 1)) if train is False else dropout(call.findings, x, p)


@lowers("uniform")
def _uniform_between(call: Call, x: Value, low: float = 0, high: float = 1, generator: Any = None) -> Value:
    return m.add(m.mul(_uniform(call), high - low), low)


@lowers("randn", "randn_like")
def _randn(call: Call, *shape: Any, **placement: Any) -> Value:
    """Box and Muller's transform."""
    radius = m.sqrt(m.mul(m.log(m.sub(1, _uniform(call))), -2))
    return m.mul(radius, m.unary("Cos", m.mul(_uniform(call), 2 * math.pi)))


@lowers("normal_")
def _normal(call: Call, x: Value, mean: float = 0, deviation: float = 1, generator: Any = None) -> Value:
    return m.add(m.mul(_randn(call), deviation), mean)


@lowers("exponential")
def _exponential(call: Call, x: Value, rate: float = 1, generator: Any = None) -> Value:
    return m.div(m.sub(LOWEST_EXPONENTIAL, m.log(m.sub(1, _uniform(call)))), rate)
