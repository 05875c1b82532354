"""Which buffers are variances, and which are counters."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.export.helpers import Wrapped, assert_trains_alike, labelled


def with_buffers(forward, **buffers):
    model = Wrapped(forward, linear=nn.Linear(4, 3))
    for name, tensor in buffers.items():
        model.register_buffer(name, tensor)
    return model


def variances(model):
    plan = assert_trains_alike(model, labelled((4,), rows=(6, 3, 6))).plan
    return {tensor.name: tensor.variance for tensor in plan.model.having("statistic")}


class HandWrittenNorm(nn.BatchNorm1d):
    def forward(self, x):
        if self.training:
            self.running_mean.lerp_(x.detach().mean((0, 2)), 0.1)
            self.running_var.lerp_(x.detach().var((0, 2)), 0.1)
        return (x - self.running_mean[:, None]) / self.running_var[:, None].sqrt() * self.weight[0] + self.bias[0]


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.InstanceNorm1d, HandWrittenNorm])
def test_a_layers_variance(kind):
    model = nn.Sequential(nn.Unflatten(1, (2, 2)), kind(2, track_running_stats=True), nn.Flatten(), nn.Linear(4, 3))
    assert variances(model) == {"1.running_mean": False, "1.running_var": True}


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x, mean, variance, training: F.batch_norm(x, mean, variance, training=training),
        lambda x, mean, variance, training: F.instance_norm(x, mean, variance, use_input_stats=training),
    ],
)
def test_an_operators_variance_whatever_its_name(normalise):
    def forward(self, x):
        if self.training:
            self.log_var.lerp_(x.square().mean().log(), 0.1)
        return self.linear(normalise(x.view(-1, 2, 2), self.covariate, self.spread, self.training).flatten(1))

    model = with_buffers(forward, covariate=torch.zeros(2), spread=torch.ones(2), log_var=torch.tensor(-2.0))
    assert variances(model) == {"covariate": False, "spread": True, "log_var": False}


def test_only_integers_that_change_are_counters_and_steps_advance_them():
    def forward(self, x):
        if self.training:
            self.steps += 1
            self.rows = self.rows + x.shape[0]
            self.place[0] = (self.place[0] + 2) % 7
        with torch.no_grad():
            self.order.copy_(self.order.to(x.device))
        return self.linear(x[:, self.order]) * (self.steps / 3).clamp(max=1)

    counters = {"steps": torch.tensor(0), "rows": torch.tensor(0), "place": torch.tensor([0])}
    model = with_buffers(forward, order=torch.tensor([2, 0, 3, 1]), **counters)
    trainer = assert_trains_alike(model, labelled((4,)))
    assert [tensor.name for tensor in trainer.plan.model.having("counter")] == list(counters)
    assert [trainer.weights()[name].item() for name in counters] == [5, 23, 3]
