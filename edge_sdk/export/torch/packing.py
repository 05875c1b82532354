"""Packed sequences while tracing. Their size depends on the data, so they stay padded and carry their lengths."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.nn.utils.rnn import PackedSequence

from edge_sdk.export.torch.tracing import Tracer


@dataclass(frozen=True)
class _PackedData:
    """Stands in for `PackedSequence.data`. It is no tensor, so code that uses it as one is refused."""

    steps: torch.Tensor  # (length, rows, ...)
    lengths: torch.Tensor

    def real(self) -> torch.Tensor:
        flags = torch.arange(self.steps.shape[0])[:, None] < self.lengths
        return flags.view(*flags.shape, *[1] * (self.steps.ndim - 2))


@contextmanager
def padded_packing(tracer: Tracer) -> Iterator[None]:
    def pack(x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[_PackedData, torch.Tensor]:
        return _PackedData(x.transpose(0, 1) if batch_first else x, lengths), torch.empty(0)

    def pad(data: _PackedData, sizes: torch.Tensor, batch_first: bool, fill: float, length: Any) -> Any:
        if isinstance(length, int) and not length:
            tracer.refuse(
                "pad_packed_sequence would cut each batch to its longest row; give it total_length=x.shape[1]"
            )
            length = data.steps.shape[0]
        real = torch.where(data.real(), data.steps, fill)
        steps = torch.nn.functional.pad(real, (0, 0) * (real.ndim - 1) + (0, length - real.shape[0]), value=fill)
        return steps.transpose(0, 1) if batch_first else steps, data.lengths

    def accepting_packed(forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(layer: Any, input: Any, hx: Any = None) -> Any:
            if not isinstance(input, PackedSequence):
                return forward(layer, input, hx)
            data: Any = input.data
            rows = int(not layer.batch_first)
            first = None if hx is None else layer.permute_hidden(hx, input.sorted_indices)
            with mock.patch.object(tracer.findings, "real_steps", tracer.value(data.real().float())):
                steps, last = forward(layer, data.steps.movedim(1, rows), first)
            result: Any = _PackedData(steps.movedim(rows, 1), data.lengths)
            return input._replace(data=result), layer.permute_hidden(last, input.unsorted_indices)

        return run

    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(vars(torch._VF), _pack_padded_sequence=pack, _pad_packed_sequence=pad))
        for kind in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
            patches.enter_context(mock.patch.object(kind, "forward", accepting_packed(kind.forward)))
        yield
