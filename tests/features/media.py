"""Small pictures, recordings, folders of them, and plans for them."""

import io
from functools import cache

import numpy as np
import soundfile
import torch
from PIL import Image

from edge_sdk import Release, Trainer
from edge_sdk.export import export_plan
from edge_sdk.features import Audio, Images

COLOURS = {"Red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
PITCHES = {"low": 300, "high": 1500}


def encoded(picture, format="PNG", **options):
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def wav(samples, rate, subtype="PCM_16", format="WAV"):
    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=format)
    return content.getvalue()


def coloured(name, seed=0, size=(12, 16)):
    noise = np.random.default_rng(seed).integers(-30, 30, (*size, 3))
    return (np.array(COLOURS[name]) + noise).astype(np.uint8)


def tone(hertz, rate, seconds):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def picture_folder(root, count=4, classes=COLOURS):
    for name in classes:
        for number in range(count):
            write(root / name / f"{number}.png", encoded(coloured(name, number)))
    return root


def linear_plan(features, rate=0.02, **settings):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(features.width, len(features.classes)))
    optimizer, loss = torch.optim.SGD(model.parameters(), rate), torch.nn.functional.cross_entropy
    return export_plan(model, name="media", features=features, loss=loss, optimizer=optimizer, batch_size=4, **settings)


@cache
def picture_plan():
    return linear_plan(Images(COLOURS, size=8, flip=True, crop=0.8, jitter=0.1))


@cache
def sound_plan():
    return linear_plan(Audio(PITCHES, rate=8000, seconds=0.2, bands=12))


@cache
def trained_on_colours():
    plan, names = picture_plan(), [*COLOURS] * 20
    arrays, _ = plan.features.prepare({"images": list(map(coloured, names, range(60))), "label": names})
    trainer = Trainer(plan)
    trainer.fit(plan.features.tensors(arrays), range(60))
    return Release.build(plan, trainer.weights())
