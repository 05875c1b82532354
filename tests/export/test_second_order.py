"""Gradients that the model or the loss asks for, and that are differentiated again."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edge_sdk.errors import ExportError
from tests.export.helpers import Wrapped, assert_trains_alike, export, labelled
from tests.export.test_operators import CASES


def with_input_gradient(network):
    def forward(self, x):
        x = x.clone().requires_grad_()
        scores = self.network(x)
        return scores, *torch.autograd.grad(scores.sin().sum(), x, create_graph=True)

    return Wrapped(forward, network=network)


def penalised(output, y):
    return F.cross_entropy(output[0], y) + (output[1].flatten(1).norm(dim=1) - 1).square().mean()


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x * x.sigmoid()
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, g):
        x, result = ctx.saved_tensors
        return g * (result + x.sigmoid() * (1 - result))


LAYERS = {
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "layer norm": lambda: nn.LayerNorm(4),
    "batch norm": lambda: nn.BatchNorm2d(2),
    "group norm": lambda: nn.GroupNorm(1, 2),
    "convolutions": lambda: nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.ELU(), nn.ConvTranspose2d(3, 2, 2, 2)),
    "pooling": lambda: nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=4), nn.Softplus(), nn.AvgPool2d(2)),
    "custom function": lambda: Wrapped(lambda self, x: Swish.apply(x)),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_penalty_on_the_inputs_gradient(layer):
    layers = [nn.Linear(4, 32), nn.Unflatten(1, (2, 4, 4)), LAYERS[layer](), nn.Flatten(), nn.Linear(32, 3)]
    assert_trains_alike(with_input_gradient(nn.Sequential(*layers)), labelled((4,)), penalised, tolerance=2e-5)


@pytest.mark.parametrize("case", ["trigonometry", "powers", "norms", "cumsum", "slices", "loss for each position"])
def test_second_derivatives_of_operators(case):
    network = Wrapped(lambda self, x: CASES[case](self.first(x).view(-1, 4, 6)), first=nn.Linear(5, 24))
    batches = [(torch.randn(rows, 5),) for rows in (3, 2)]
    assert_trains_alike(with_input_gradient(network), batches, lambda out: out[1].sin().mean(), targets=0)


def test_the_gradient_of_a_hidden_tensor_that_is_only_reshaped_or_copied():
    def forward(self, x):
        hidden = self.first(x.view(-1, 2, 2))
        twin = hidden.clone()
        scores = self.last(twin).tanh().sum(1) + hidden.sum(1)[:, :3].sin()
        slopes = torch.autograd.grad(scores.square().sum(), [hidden, twin], create_graph=True)
        return scores, slopes[0] + 2 * slopes[1]

    model = Wrapped(forward, first=nn.Linear(2, 4), last=nn.Linear(4, 3))
    assert_trains_alike(model, labelled((4,)), penalised, torch.optim.SGD(model.parameters(), 0.002), tolerance=1e-6)


def test_a_penalty_on_the_weights_gradients():
    layers = [nn.Conv1d(2, 8, 3, 2, 1), nn.Tanh(), nn.Conv1d(8, 3, 3, padding=1), nn.Flatten(), nn.Linear(9, 3)]
    model = nn.Sequential(*layers)

    def loss(scores, y):
        plain = F.cross_entropy(scores, y)
        slopes = torch.autograd.grad(plain, list(model.parameters()), create_graph=True)
        return plain + 0.3 * sum(slope.square().sum() for slope in slopes)

    assert_trains_alike(model, labelled((2, 6)), loss, tolerance=1e-5)


SCALE = torch.ones((), requires_grad=True)


@pytest.mark.parametrize("make_scale", [lambda: SCALE, lambda: torch.ones((), requires_grad=True)])
def test_invariant_risk_minimisation(make_scale):
    def loss(scores, y):
        scale = make_scale()
        risk = F.cross_entropy(scores * scale, y)
        return risk + torch.autograd.grad(risk, scale, create_graph=True)[0].square()

    assert_trains_alike(nn.Linear(4, 3), labelled((4,)), loss, tolerance=1e-5)


def test_adversarial_training_takes_a_gradient_as_a_constant():
    def forward(self, x):
        x.requires_grad = True
        (slope,) = torch.autograd.grad(self.network(x).logsumexp(1).sum(), x)
        return self.network(x + slope)

    network = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    model = Wrapped(lambda self, x: forward(self, x.clone()), network=network)
    assert_trains_alike(model, labelled((4,)), tolerance=1e-5)


def calls_backward(self, x):
    self.linear(x).sum().backward()
    return self.linear(x)


def hooks_if_it_can(self, x):
    scores = self.linear(x)
    if scores.requires_grad:
        scores.register_hook(lambda g: g.clamp(-100, 100))
    return scores


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (calls_backward, r"it calls backward\(\)"),
        (hooks_if_it_can, "gradient hook"),
        (lambda self, x: torch.func.grad(lambda z: self.linear(z).tanh().sum())(x), r"torch\.func"),
    ],
)
def test_other_ways_into_autograd_are_refused(forward, message):
    with pytest.raises(ExportError, match=message):
        export(Wrapped(forward, linear=nn.Linear(4, 3)), labelled((4,))[0])


def test_a_second_derivative_through_a_recurrent_layer_is_refused():
    network = Wrapped(lambda self, x: self.gru(x)[0][:, -1], gru=nn.GRU(4, 3, batch_first=True))
    with pytest.raises(ExportError, match=r"torch\.autograd\.grad .* through an RNN, GRU or LSTM"):
        export(with_input_gradient(network), labelled((5, 4))[0], penalised)
