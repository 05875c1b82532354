"""Writes that hide from autograd: through `.data`, through `detach()`, and by `torch._foreach_*`."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edge_sdk.errors import ExportError
from tests.export.helpers import Wrapped, assert_trains_alike, export, labelled


def assign(teacher, student):
    teacher.data = teacher.data * 0.9 + student.data * 0.1


def assign_a_slice(teacher, student):
    teacher.data[:1] = student.data[:1]


def add_to_data(teacher, student):
    teacher.data += 0.1 * (student - teacher)


def assign_twice(teacher, student):
    teacher.data = student.data.clone()
    teacher.data.mul_(0.9)


FOLLOWING = [
    assign,
    assign_a_slice,
    add_to_data,
    assign_twice,
    lambda teacher, student: teacher.data.mul_(0.9).add_(student.data, alpha=0.1),
    lambda teacher, student: teacher.detach().copy_(student.detach()),
    lambda teacher, student: torch.lerp(teacher.data, student.data, 0.1, out=teacher.data),
    lambda teacher, student: torch._foreach_lerp_([teacher.data], [student.data], 0.1),
    lambda teacher, student: torch._foreach_add_([teacher.data], [student.data - teacher.data], alpha=0.1),
]


@pytest.mark.parametrize("follow", FOLLOWING)
def test_a_teacher_that_starts_as_its_student(follow):
    def forward(self, x):
        if self.training:
            for teacher, student in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                follow(teacher, student)
        return self.student(x), self.teacher(x)

    student = nn.Linear(4, 3)
    model = Wrapped(forward, student=student, teacher=copy.deepcopy(student).requires_grad_(False))
    start = student.weight.detach().clone()
    assert_trains_alike(model, labelled((4,)), lambda out, y: F.cross_entropy(out[0], y) + F.mse_loss(*out))
    assert (model.teacher.weight - start).abs().max() > 1e-3


def limit_norm(weight):
    weight.data = torch.renorm(weight.data, 2, 0, 0.5)


def prune(weight):
    weight.data[weight.data.abs() < 0.1] = 0


@pytest.mark.parametrize("constrain", [limit_norm, prune, lambda weight: weight.data.clamp_(-0.2, 0.2)])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_a_trained_weight_that_forward_constrains(constrain, kind):
    def forward(self, x):
        constrain(self.last.weight)
        return self.last(self.first(x).tanh())

    model = Wrapped(forward, first=nn.Linear(4, 5), last=nn.Linear(5, 3))
    assert_trains_alike(model, labelled((4,)), optimizer=kind(model.parameters(), 0.05, weight_decay=0.1))


def test_rounding_that_the_gradient_passes_straight_through():
    def forward(self, x):
        hidden = self.first(x) * 3
        hidden.data = hidden.data.round()
        return self.last(hidden)

    assert_trains_alike(Wrapped(forward, first=nn.Linear(4, 5), last=nn.Linear(5, 3)), labelled((4,)))


def test_a_loss_that_updates_the_models_buffers():
    model = nn.Linear(4, 3)
    model.register_buffer("centre", torch.zeros(3))
    model.register_buffer("steps", torch.tensor(0))

    def loss(scores, y):
        model.steps.data = model.steps.data + 1
        model.centre = 0.9 * model.centre + 0.1 * scores.detach().mean(0)
        return F.cross_entropy(scores - model.centre, y) * (model.steps / 3).clamp(max=1)

    assert assert_trains_alike(model, labelled((4,)), loss).weights()["steps"] == 5


def clamp_after_use(self, x):
    scores = self.last(self.first(x))
    self.last.weight.data.clamp_(-100, 100)
    return scores


def assign_after_use(self, x):
    scores = self.last(self.first(x) * self.first.bias)
    self.first.bias.data = self.first.bias.data.clamp(-100, 100)
    return scores


def share(self, x):
    self.earlier.data = self.last.bias.data
    return self.last(self.first(x))


def keep_on_the_tensor(self, x):
    if not hasattr(self.last.weight, "real_values"):
        self.last.weight.real_values = self.last.weight.data.clone()
    return self.last(self.first(x))


def resize(self, x):
    self.earlier.data = x.data[0]
    return self.last(self.first(x))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (clamp_after_use, r"last\.weight: it is changed through \.data after a use"),
        (assign_after_use, r"first\.bias: it is changed through \.data after a use"),
        (share, r"earlier and last\.bias: an assignment to \.data"),
        (keep_on_the_tensor, r"last\.weight\.real_values: it is state kept in Python"),
        (resize, r"another shape or type to \.data"),
    ],
)
def test_what_a_graph_cannot_follow_is_refused_though_it_changes_nothing_yet(forward, message):
    model = Wrapped(forward, first=nn.Linear(4, 5), last=nn.Linear(5, 3))
    model.register_buffer("earlier", model.last.bias.detach().clone())
    with pytest.raises(ExportError, match=message):
        export(model, labelled((4,))[0])
