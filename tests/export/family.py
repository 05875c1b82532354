"""A seeded family of models, losses and optimisers."""

import random
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from tests.export.helpers import Wrapped

CLASSES, WORDS = 4, 11
ACTIVATIONS = [
    *(nn.ReLU, partial(nn.ReLU, inplace=True), nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU),
    *(partial(nn.GELU, "tanh"), nn.SiLU, nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Hardswish, nn.Hardsigmoid),
]


def activation(rng):
    return rng.choice(ACTIVATIONS)()


def residual(inner):
    return Wrapped(lambda self, x: x + self.inner(x), inner=inner)


def forked(left, right):
    return Wrapped(lambda self, x: torch.cat([self.left(x), self.right(x)], 1), left=left, right=right)


def grid_layer(rng, rank, channels):
    """One block for inputs of shape (rows, channels, ...) with `rank` more axes."""

    def layer(name):
        return getattr(nn, f"{name}{rank}d")

    def sizes(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    width, groups = rng.choice([4, 8, 12]), rng.choice([1, 1, 2])
    sliding = {"stride": sizes(1, 1, 2), "padding": sizes(0, 1, 2), "dilation": sizes(1, 1, 2)}
    pooling = rng.choice([(2,), (3, 2, 1), (2, 1), (3, 3)])
    kinds = [
        lambda: layer("Conv")(channels, width, sizes(1, 2, 3), groups=groups, bias=rng.random() < 0.7, **sliding),
        lambda: layer("Conv")(channels, channels * rng.choice([1, 1, 2]), 3, groups=channels, **sliding),
        lambda: layer("ConvTranspose")(channels, width, sizes(2, 3), 2, sizes(0, 1), sizes(0, 1), groups),
        lambda: layer("MaxPool")(*pooling, ceil_mode=rng.random() < 0.3),
        lambda: layer("AvgPool")(*pooling, ceil_mode=rng.random() < 0.3, count_include_pad=rng.random() < 0.5),
        lambda: layer(rng.choice(["AdaptiveAvgPool", "AdaptiveMaxPool"]))(sizes(3, 4, 5)),
        lambda: nn.Sequential(layer("Conv")(channels, width, 3, padding=1, bias=False), layer("BatchNorm")(width)),
        lambda: nn.GroupNorm(2, channels),
        lambda: residual(nn.Sequential(layer("Conv")(channels, channels, 3, padding="same"), activation(rng))),
        lambda: forked(layer("Conv")(channels, 4, 1), layer("Conv")(channels, 4, 3, padding=1, padding_mode="reflect")),
    ]
    return rng.choice(kinds)()


def grid_model(rng, rank):
    shape = (2, *(rng.randint(10, 14) for _ in range(rank)))
    layers = [getattr(nn, f"Conv{rank}d")(2, 8, 3, padding=1), activation(rng)]
    with torch.no_grad():
        for _ in range(4):
            seen = nn.Sequential(*layers).eval()(torch.zeros(2, *shape))
            if min(seen.shape[2:]) < 5:
                break
            layers += [grid_layer(rng, rank, seen.shape[1]), *([activation(rng)] if rng.random() < 0.5 else [])]
        features = nn.Sequential(*layers).eval()(torch.zeros(2, *shape))[0].numel()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, CLASSES)).train()
    return model, lambda rows, length: (torch.randn(rows, *shape),)


def sequence_layer(rng, width):
    """One block from and to (rows, length, width)."""
    kind = rng.choice(["RNN", "GRU", "LSTM", "attention", "encoder", "decoder", "norm", "convolution"])
    if kind in ("RNN", "GRU", "LSTM"):
        both = rng.random() < 0.5
        options = {"nonlinearity": rng.choice(["tanh", "relu"])} if kind == "RNN" else {"bias": rng.random() < 0.8}
        inner = getattr(nn, kind)(width, width // (1 + both), rng.choice([1, 2]), bidirectional=both, **options)
        return Wrapped(lambda self, x: self.inner(x.transpose(0, 1))[0].transpose(0, 1), inner=inner)
    if kind == "attention":
        inner = nn.MultiheadAttention(width, 2, batch_first=True, bias=False)
        return Wrapped(lambda self, x: self.inner(x, x, x)[0], inner=inner)
    options = {"activation": rng.choice(["relu", "gelu"]), "norm_first": rng.random() < 0.5, "batch_first": True}
    if kind == "encoder":
        return nn.TransformerEncoderLayer(width, 2, 12, 0.0, **options)
    if kind == "decoder":
        inner = nn.TransformerDecoderLayer(width, 2, 12, 0.0, **options)
        causal = nn.Transformer.generate_square_subsequent_mask
        return Wrapped(lambda self, x: self.inner(x, x, causal(x.shape[1]), tgt_is_causal=True), inner=inner)
    if kind == "norm":
        return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), activation(rng))
    inner = nn.Conv1d(width, width, 3, padding=1)
    return Wrapped(lambda self, x: self.inner(x.mT).mT, inner=inner)


def sequence_model(rng, per_token):
    width = 8
    embedding = nn.Embedding(WORDS, width, padding_idx=rng.choice([0, None]))
    body = nn.Sequential(embedding, *(sequence_layer(rng, width) for _ in range(2)))
    head = nn.Linear(width, WORDS if per_token else CLASSES)
    if per_token and rng.random() < 0.6:
        head.weight = embedding.weight
    pool = (lambda x: x) if per_token else rng.choice([lambda x: x.mean(1), lambda x: x[:, -1], lambda x: x.max(1)[0]])
    model = Wrapped(lambda self, x: self.head(pool(self.body(x))), body=body, head=head)
    return model, lambda rows, length: (torch.randint(WORDS, (rows, length)),)


def table_model(rng):
    def forward(self, numbers, category):
        return self.head(torch.cat([self.dense(numbers), self.kinds(category)], -1))

    norm = rng.choice([nn.BatchNorm1d, nn.LayerNorm])(10)
    dense = nn.Sequential(nn.Linear(7, 10, bias=False), norm, activation(rng), residual(nn.Linear(10, 10)))
    model = Wrapped(forward, dense=dense, kinds=nn.Embedding(5, 3), head=nn.Linear(13, CLASSES))
    return model, lambda rows, length: (torch.randn(rows, 7), torch.randint(5, (rows,)))


def row_loss(rng):
    """A loss, and a maker of its targets."""
    weight = torch.rand(CLASSES) + 0.5

    def labels(rows):
        return torch.randint(CLASSES, (rows,))

    def numbers(rows):
        return torch.randn(rows, CLASSES)

    def flags(rows):
        return torch.randint(2, (rows, CLASSES)).float()

    def focal(scores, y):
        logs = scores.log_softmax(1).gather(1, y[:, None])
        return -((1 - logs.exp()) ** 2 * logs).mean()

    return rng.choice(
        [
            (F.cross_entropy, labels),
            (nn.CrossEntropyLoss(weight, label_smoothing=rng.choice([0, 0.1])), labels),
            (lambda scores, y: F.nll_loss(scores.log_softmax(1), y, weight), labels),
            (F.cross_entropy, lambda rows: numbers(rows).softmax(1)),
            (focal, labels),
            (rng.choice([F.mse_loss, F.smooth_l1_loss, nn.HuberLoss(delta=0.5)]), numbers),
            (nn.BCEWithLogitsLoss(pos_weight=weight), flags),
            (lambda scores, y: F.binary_cross_entropy(scores.sigmoid(), y), flags),
        ]
    )


def optimizer_for(rng, model):
    parameters = list(model.parameters())
    groups = [{"params": parameters[:1], "lr": 0.003, "weight_decay": 0.0}, {"params": parameters[1:]}]
    chosen = rng.choice([parameters, groups])
    decay = rng.choice([0.0, 0.05])
    # A larger eps than the default: where a gradient is zero in theory, Adam would magnify its rounding noise.
    adam = {"lr": 0.003, "eps": 1e-4, "weight_decay": decay, "amsgrad": rng.random() < 0.3}
    momentum = rng.choice([{"nesterov": True}, {"dampening": 0.2}, {}])
    return rng.choice(
        [
            partial(torch.optim.SGD, lr=0.02, weight_decay=decay),
            partial(torch.optim.SGD, lr=0.01, weight_decay=decay, momentum=0.9, **momentum),
            partial(torch.optim.Adam, **adam),
            partial(torch.optim.AdamW, betas=(0.8, 0.95), **adam),
        ]
    )(chosen)


def member(seed):
    """A model, five batches, a loss, an optimiser and export's options."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kind = ["image", "signal", "text", "tokens", "image", "table"][seed % 6]
    if kind in ("image", "signal"):
        model, inputs = grid_model(rng, 2 if kind == "image" else 1)
    else:
        model, inputs = table_model(rng) if kind == "table" else sequence_model(rng, kind == "tokens")
    sizes = [(5, 6), (5, 9), (3 if kind == "table" else 1, 4), (4, 2), (5, 6)]
    if kind == "tokens":
        criterion = nn.CrossEntropyLoss(ignore_index=0, label_smoothing=rng.choice([0, 0, 0.1]))
        batches = [(*inputs(*size), torch.randint(1, WORDS, size).tril(2)) for size in sizes]

        def loss(scores, y):
            return criterion(scores.transpose(1, 2), y)
    else:
        loss, targets = row_loss(rng)
        batches = [(*inputs(*size), targets(size[0])) for size in sizes]
    options = {"grad_clip": rng.choice([None, None, 0.5]), "proximal": rng.choice([0.0, 0.0, 0.5])}
    return model, batches, loss, optimizer_for(rng, model), options
