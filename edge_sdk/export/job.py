"""The author's model and loss, and how export calls them without leaving a mark."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_leaves

from edge_sdk.export.python_code import StandIns, plain_attention
from edge_sdk.export.python_state import PythonState


@dataclass(frozen=True)
class Job:
    """A model, its loss, and an example batch by column name, whose last `targets` are targets.

    `originals` are the model's own tensors by name. The optimiser steps those in `trained`; `frozen` are the names that
    the author froze. The model is not a copy, because a loss may read what `forward` has left on it.
    """

    model: torch.nn.Module
    loss: Callable[..., torch.Tensor]
    example: Mapping[str, torch.Tensor]
    targets: int
    batch_size: int
    originals: Mapping[str, torch.Tensor]
    trained: Sequence[str]
    frozen: Collection[str]
    python: PythonState

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model in training mode, except for layers whose statistics are frozen or that the author set apart."""
        with self.python.borrowed(), torch.random.fork_rng(devices=[]), torch.enable_grad():
            if not self.model.training:
                self.model.train()
            for name, layer in self.model.named_modules():
                if f"{name}.running_mean" in self.frozen:
                    layer.eval()
                for key in layer._non_persistent_buffers_set:
                    if (buffer := layer._buffers.get(key)) is not None:
                        layer._buffers[key] = buffer.cpu()
            yield

    @contextmanager
    def using(self, state: dict[str, torch.Tensor]) -> Iterator[None]:
        """`state` takes the place of the model's tensors. Afterwards it holds the buffers that were assigned."""
        for name, stand_in in state.items():
            _take_attributes(stand_in, self.originals[name])
        stand_ins = StandIns(self.originals, state)
        with plain_attention(), _reparametrize_module(self.model, state, True), stand_ins.everywhere():
            yield

    def copied_state(self) -> dict[str, torch.Tensor]:
        return {name: x.detach().cpu().clone().requires_grad_(x.requires_grad) for name, x in self.originals.items()}

    def run(self, batch: Sequence[torch.Tensor]) -> tuple[Any, torch.Tensor]:
        """The output and the loss."""
        split = len(batch) - self.targets
        output = self.model(*batch[:split])
        return output, self.loss_of(output, batch[split:])

    def loss_of(self, output: Any, targets: Sequence[torch.Tensor]) -> torch.Tensor:
        """The loss finds the model's own parameters in it, since it may look them up in a set or a dictionary."""
        held = self.model.named_parameters(remove_duplicate=False)
        own = {id(tensor): self.originals[name] for name, tensor in held if name in self.originals}
        tables: list[dict[str, Any]] = [layer._parameters for layer in self.model.modules()]
        places = [(table, key, tensor) for table in tables for key, tensor in table.items() if id(tensor) in own]
        for table, key, tensor in places:
            table[key] = own[id(tensor)]
        try:
            return self.loss(output, *targets)
        finally:
            for table, key, tensor in places:
                if table.get(key) is own[id(tensor)]:
                    table[key] = tensor


def _take_attributes(stand_in: torch.Tensor, original: torch.Tensor) -> None:
    """Code may ask whether a tensor is a parameter, or read a mark that the author has put on it."""
    marks = {"_is_param": True} if isinstance(original, torch.nn.Parameter) else {}
    for name, value in (vars(original) | marks).items():
        vars(stand_in).setdefault(name, value)


def prediction(output: Any) -> torch.Tensor | None:
    """What `predict` returns of a model's output: its first tensor."""
    return next((leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)), None)
