"""Rewrites of a finished graph that change its speed and not its results."""

from collections import Counter
from collections.abc import Callable, Sequence

from edge_sdk.export.graph import Value, node, ordered

Rewrite = Callable[[Value, Callable[[Value], bool]], Value]


def tuned(roots: Sequence[Value]) -> list[Value]:
    for rewrite in (_without_alias, _as_gemm):
        roots = _apply(rewrite, roots)
    return list(roots)


def _apply(rewrite: Rewrite, roots: Sequence[Value]) -> list[Value]:
    """Rebuild the graph from its inputs up. A rewrite gets each value, and can ask which values have one user."""
    order = ordered(roots)
    uses = Counter([*roots, *(x for value in order for x in value.inputs)])
    new: dict[Value, Value] = {}
    new_uses: Counter[Value] = Counter()
    for value in order:
        inputs = [new[x] for x in value.inputs]
        rebuilt = node(value.op, inputs, value.shape, value.dtype, **value.attributes) if inputs else value
        new[value] = rewrite(rebuilt, lambda x: new_uses[x] <= 1)
        new_uses[new[value]] += uses[value]
    return [new[root] for root in roots]


def _without_alias(value: Value, used_once: Callable[[Value], bool]) -> Value:
    return value.inputs[0] if value.op == "Alias" else value


def _as_gemm(value: Value, used_once: Callable[[Value], bool]) -> Value:
    """Gemm transposes its operands and adds to its result without further passes over memory."""
    if value.op == "MatMul" and value.rank == 2:
        flags = [int(x.op == "Transpose") for x in value.inputs]
        inputs = [x.inputs[0] if x.op == "Transpose" else x for x in value.inputs]
        return node("Gemm", inputs, value.shape, transA=flags[0], transB=flags[1])
    if value.op == "Add":
        for product, other in (value.inputs, value.inputs[::-1]):
            if (
                product.op == "Gemm"
                and len(product.inputs) == 2
                and product.shape == value.shape
                and used_once(product)
            ):
                return node("Gemm", (*product.inputs, other), value.shape, **product.attributes)
    return value
