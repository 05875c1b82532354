"""A write through `.data` hides from autograd, so PyTorch's backward pass may read a value that forward never saw.

A graph keeps the old value. The two agree wherever the write changes nothing, so this looks at writes, not at numbers.
"""

import weakref
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from edge_sdk.export.torch.job import Job

_Tensor: Any = torch.Tensor


class _VisibleWrites(TorchFunctionMode):
    """Makes writes through `.data` count in a tensor's version, and lists the tensors whose `.data` is assigned."""

    def __init__(self) -> None:
        super().__init__()
        self.assigned: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _Tensor.data.__get__:
            return args[0].detach()
        if func == _Tensor.data.__set__:
            self.assigned.append(args[0])
        return func(*args, **(kwargs or {}))


def overwriting_problems(job: Job) -> list[str]:
    writes = _VisibleWrites()
    overwritten: list[str] = []

    def save(tensor: torch.Tensor) -> Any:
        return tensor.detach(), tensor._version, weakref.ref(tensor), len(writes.assigned)

    def load(saved: Any) -> Any:
        content, version, tensor, earlier = saved
        if content._version != version or any(target is tensor() for target in writes.assigned[earlier:]):
            overwritten.append(names.get(content.untyped_storage().data_ptr(), "a tensor of the model"))
        return content

    # Code that PyTorch cannot train at all is reported by the comparison with PyTorch.
    with suppress(Exception), job.untraced(), writes, torch.autograd.graph.saved_tensors_hooks(save, load):
        memories = {name: tensor.untyped_storage() for name, tensor in job.originals.items()}
        names = {memory.data_ptr(): name for name, memory in memories.items()}
        _, loss = job.run([column.clone() for column in job.example.values()])
        torch.autograd.grad(loss, [job.originals[name] for name in job.trained], allow_unused=True)
    return [
        f"{name}: it is changed through .data after a use whose gradient needs it; "
        "change it before that use, or use a clone() there"
        for name in overwritten
    ]
