"""PyTorch's optimisers as graphs, with gradient clipping and FedProx."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import torch

from edge_sdk.export.ir import arithmetic as m
from edge_sdk.export.ir.graph import Value, constant, node, placeholder
from edge_sdk.training.names import RATE, STATE

Group = Mapping[str, Any]

KINDS: dict[type, Literal["sgd", "adam", "adamw"]] = {
    torch.optim.SGD: "sgd",
    torch.optim.Adam: "adam",
    torch.optim.AdamW: "adamw",
}


def optimizer_problems(optimizer: object, tensors: Iterable[torch.Tensor]) -> list[str]:
    if not isinstance(optimizer, torch.optim.Optimizer) or type(optimizer) not in KINDS:
        return [f"the optimiser: {type(optimizer).__name__} is not supported; use torch.optim.SGD, Adam or AdamW"]
    problems = []
    if {id(p) for group in optimizer.param_groups for p in group["params"]} - set(map(id, tensors)):
        problems.append("the optimiser: it holds parameters that are not the model's; build it from model.parameters()")
    if any("initial_lr" in group for group in optimizer.param_groups):
        problems.append(
            "the optimiser: it has a scheduler, which would not run on devices; "
            "remove it and use the setting learning_rate_decay"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        problems.append("the optimiser: its step hooks would not run on devices; remove them")
    return problems


def base_rate(optimizer: torch.optim.Optimizer) -> float:
    """The rate that the plan's learning rate stands for: the first that is not zero."""
    return next((float(group["lr"]) for group in optimizer.param_groups if group["lr"]), 0.0)


def clipping_factor(gradients: list[Value], limit: float) -> Value:
    """What `torch.nn.utils.clip_grad_norm_` multiplies by."""
    squares = [node("ReduceSumSquare", (gradient,), (), keepdims=0) for gradient in gradients]
    return m.clip(m.div(limit, m.add(m.sqrt(reduce(m.add, squares)), 1e-6)), 0, 1)


@dataclass
class OptimizerStep:
    """Builds each parameter's next value, and collects the optimiser's state with its own next values."""

    base_rate: float
    state: dict[Value, Value] = field(default_factory=dict)
    _rate: Value = field(default_factory=lambda: placeholder(RATE, ()))
    _steps_taken: Value = field(default_factory=lambda: placeholder(STATE + "steps", ()))

    def next_value(self, name: str, weight: Value, gradient: Value, factor: Value | None, group: Group) -> Value:
        """`factor` scales the gradient first."""
        rate = m.mul(self._rate, float(group["lr"]) / self.base_rate if self.base_rate else 1)
        sign, decay = -1 if group["maximize"] else 1, float(group["weight_decay"])
        if group.get("momentum") == 0:
            # Plain SGD is linear in the gradient, so the update can join the product that computes it.
            step = m.mul(rate, -sign)
            change = m.scaled(gradient, step) if factor is None else m.mul(gradient, m.mul(step, factor))
            return m.accumulated(m.mul(weight, m.sub(1, m.mul(rate, decay))) if decay else weight, change)
        gradient = m.mul(gradient, sign if factor is None else m.mul(factor, sign))
        if decay and group.get("decoupled_weight_decay"):
            weight = m.mul(weight, m.sub(1, m.mul(rate, decay)))
        elif decay:
            gradient = m.add(gradient, m.mul(weight, decay))
        direction = self._momentum if "momentum" in group else self._adam
        return m.sub(weight, direction(name, gradient, rate, group))

    def _step_number(self) -> Value:
        return self.state.setdefault(self._steps_taken, m.add(self._steps_taken, 1))

    def _momentum(self, name: str, gradient: Value, rate: Value, group: Group) -> Value:
        previous = placeholder(f"{STATE}momentum/{name}", gradient.shape)
        momentum, fresh = float(group["momentum"]), gradient
        if group["dampening"]:
            fresh = m.mul(gradient, m.where(m.compare("Equal", self._step_number(), 1), 1, 1 - group["dampening"]))
        velocity = self.state[previous] = m.add(m.mul(previous, momentum), fresh)
        return m.mul(m.add(gradient, m.mul(velocity, momentum)) if group["nesterov"] else velocity, rate)

    def _adam(self, name: str, gradient: Value, rate: Value, group: Group) -> Value:
        mean_beta, square_beta = map(float, group["betas"])
        mean, mean_correction = self._moment(f"mean/{name}", gradient, mean_beta)
        square, square_correction = self._moment(f"square/{name}", m.mul(gradient, gradient), square_beta)
        if group["amsgrad"]:
            largest = placeholder(f"{STATE}largest/{name}", gradient.shape)
            square = self.state[largest] = m.binary("Max", largest, square)
        root = m.sqrt(square_correction)
        spread = m.add(m.sqrt(square), m.mul(root, group["eps"]))
        return m.mul(m.div(mean, spread), m.div(m.mul(rate, root), mean_correction))

    def _moment(self, slot: str, sample: Value, beta: float) -> tuple[Value, Value]:
        """A moving average, and its bias correction."""
        previous = placeholder(STATE + slot, sample.shape)
        self.state[previous] = m.add(m.mul(previous, beta), m.mul(sample, 1 - beta))
        return self.state[previous], self._bias_correction(beta)

    def _bias_correction(self, beta: float) -> Value:
        """In float64, because 1 - 0.999 has few digits left in float32."""
        steps = node("Cast", (self._step_number(),), (), "float64")
        return node("Cast", (m.sub(1, m.binary("Pow", constant(beta, "float64"), steps)),), (), "float32")
