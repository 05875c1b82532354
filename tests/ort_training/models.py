"""Small PyTorch models with data, and their `.onnx` files."""

import warnings

import torch
from torch import nn


def classifier():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)), torch.randn(20, 6), torch.randint(3, (20,))


def convolutional():
    layers = nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, 3)), torch.randn(20, 1, 6, 6), torch.randint(3, (20,))


def tagger():
    model = nn.Sequential(nn.Embedding(9, 4), nn.LayerNorm(4), nn.Tanh(), nn.LayerNorm(4), nn.Linear(4, 3))
    return model, torch.randint(9, (20, 5)), torch.randint(3, (20, 5))


def regressor():
    model, x, _ = classifier()
    return model, x, torch.rand(20, 3)


def save_onnx(model, x, path, *, dynamic=True, **options):
    axes = {"input": {0: "batch"}, "scores": {0: "batch"}} if dynamic else None
    names = {"input_names": ["input"], "output_names": ["scores"], "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), path, dynamo=False, do_constant_folding=False, **names, **options)
