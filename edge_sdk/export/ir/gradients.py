"""Reverse-mode differentiation, which joins the terms of each gradient into as few operations as it can."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from edge_sdk.export.ir.arithmetic import accumulated, matmul
from edge_sdk.export.ir.arrange import add_elements, concat, full, is_zero, replaced, reshape, sum_over, swap, transpose
from edge_sdk.export.ir.graph import Value, content, node, ordered, typical


def gradients(seeds: Sequence[tuple[Value, Value]], wanted: Sequence[Value]) -> list[Value | None]:
    """The gradient of each wanted value, given pairs of a result and its gradient; None where nothing flows."""
    order = ordered([result for result, _ in seeds], lambda value: value.sources)
    active = set(wanted)
    for value in order:
        if not active.isdisjoint(value.sources):
            active.add(value)
    terms: dict[Value, list[Value]] = defaultdict(list)
    for result, gradient in seeds:
        terms[result].append(gradient)
    for value in reversed(order):
        if value in terms and value.backward and not active.isdisjoint(value.sources):
            for source, term in zip(value.sources, value.backward(total(terms[value])), strict=False):
                if term is not None and source in active:
                    terms[source].append(term)
    return [total(terms[value]) if value in terms else None for value in wanted]


def total(terms: list[Value]) -> Value:
    """The sum of a gradient's terms. A loop over time steps gives many of a kind, which become one operation."""
    if terms[0].op == "Part":
        return node("Parts", terms, ())
    kinds: dict[tuple[object, ...], list[Value]] = defaultdict(list)
    for index, term in enumerate(terms):
        kinds[_kind(term) or ("", index)].append(term)
    joined = [alike[0] if len(alike) == 1 else _joined(alike) for alike in kinds.values()]
    return reduce(accumulated, sorted(joined, key=lambda term: term.op == "ScatterElements"))


def _kind(term: Value) -> tuple[object, ...] | None:
    if term.op == "Transpose":
        return term.op, term.attributes["perm"]
    if term.op == "Pad":
        return term.op, term.attributes["_at"][0]
    if term.op == "MatMul" and term.rank == 2 and sum(typical(x.size) for x in term.inputs) < 2 * typical(term.size):
        return (term.op,)
    if term.op == "ScatterElements" and is_zero(term.inputs[0]) and "reduction" in term.attributes:
        axis = term.attributes["axis"]
        return term.op, axis, replaced(term.inputs[1].shape, axis)
    if term.op == "Reshape" and _is_row_sum(term.inputs[0]):
        return term.op, term.inputs[0].shape
    return None


def _is_row_sum(x: Value) -> bool:
    return x.op == "ReduceSum" and x.rank == 2 and content(x.inputs[1]).tolist() == [0]


def _joined(terms: list[Value]) -> Value:
    first = terms[0]
    if first.op == "Transpose":
        return transpose(total([term.inputs[0] for term in terms]), first.attributes["perm"])
    if first.op == "MatMul":
        left = swap(concat([swap(term.inputs[0]) for term in terms], 0))
        return matmul(left, concat([term.inputs[1] for term in terms], 0))
    if first.op == "ScatterElements":
        axis = first.attributes["axis"]
        indices, values = (concat([term.inputs[i] for term in terms], axis) for i in (1, 2))
        return add_elements(first.inputs[0], axis, indices, values)
    if first.op == "Reshape":
        rows = sum_over(concat([term.inputs[0].inputs[0] for term in terms], 0), [0])
        return reshape(rows, first.shape)
    return _side_by_side(terms)


def _side_by_side(pads: list[Value]) -> Value:
    """The sum of padded slices: one concatenation, if they do not overlap."""
    axis, shape = pads[0].attributes["_at"][0], pads[0].shape
    places = [(pad.attributes["_at"][1], pad.inputs[0].shape[axis]) for pad in pads]
    if not all(isinstance(n, int) for place in places for n in place):
        return reduce(accumulated, pads)
    parts, end = [], 0
    for start, length in sorted(set(places)):
        if start < end:
            return reduce(accumulated, pads)
        if start > end:
            parts.append(full(replaced(shape, axis, start - end), 0))
        parts.append(total([pad.inputs[0] for pad, at in zip(pads, places, strict=True) if at == (start, length)]))
        end = start + length
    if end != shape[axis]:
        parts.append(full(replaced(shape, axis, shape[axis] - end), 0))
    return concat(parts, axis)
