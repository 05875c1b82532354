"""Where a traced tensor keeps its value, so that a write shows in every view of the same memory."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from edge_sdk.export.ir.arrange import arange, flat, put_elements, reshape
from edge_sdk.export.ir.graph import Value, in_place_of


@dataclass(eq=False)
class Slot:
    """A tensor's current value. A view also knows its parent and how to derive itself again, after a write.

    A view that `reshapes` holds all of its parent's elements in order. One that is `detached`, as `.data` is, changes
    its parent's content and not its place in the chain of gradients.
    """

    tensor: torch.Tensor
    value: Value
    parent: "Slot | None" = None
    derive: Callable[[Value], Value] = lambda value: value
    derived_from: Value | None = None
    reshapes: bool = False
    detached: bool = False
    written: bool = False

    @property
    def root(self) -> "Slot":
        return self.parent.root if self.parent else self

    def read(self) -> Value:
        if self.parent and (current := self.parent.read()) is not self.derived_from:
            self.value, self.derived_from = self.derive(current), current
        return self.value

    def write(self, value: Value) -> None:
        if self.parent:
            whole = self.parent.read()
            changed = value
            if not self.reshapes:
                places = reshape(self.derive(reshape(arange(whole.size), whole.shape)), (value.size,))
                changed = put_elements(flat(whole), 0, places, flat(value))
            changed = reshape(changed, whole.shape)
            self.parent.write(in_place_of(whole, changed) if self.detached else changed)
            self.derived_from = self.parent.read()
        self.value, self.written = value, True
