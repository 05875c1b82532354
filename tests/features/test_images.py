import dataclasses
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from edge_sdk import Plan
from edge_sdk.errors import DataError, MissingLibrary, PlanError
from edge_sdk.features import Images, pixels
from tests.features.media import encoded, picture_plan

# Smooth, so that a lossy format keeps it, and with no symmetry.
ROWS, COLUMNS = np.mgrid[:48, :64]
SCENE = np.stack([5 * ROWS, 4 * COLUMNS, 2 * (ROWS + COLUMNS)], axis=2).astype(np.uint8)
GREY = np.asarray(Image.fromarray(SCENE).convert("L"))


def plain(**options):
    return Images(["a", "b"], **{"size": (48, 64), "mean": 0, "deviation": 1} | options)


def seen(features, *pictures, rng=None):
    """What the model gets, from 0 to 255 and with the channels last."""
    arrays, faults = features.prepare({"images": pictures}, labelled=False)
    assert not faults
    [tensor] = features.tensors(arrays, rng)
    assert tensor.dtype == np.float32 and tensor.shape[1:] == features.shape
    return 255 * np.moveaxis(tensor, 1, 3)


def converted(mode):
    return Image.fromarray(SCENE).convert(mode)


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize(
    ("picture", "tolerance"),
    [
        *((encoded(SCENE, format), 0) for format in ("PNG", "BMP", "TIFF")),
        (encoded(SCENE, "WEBP", lossless=True), 0),
        (encoded(SCENE, "JPEG", quality=95), 2),
        (encoded(SCENE, "JPEG", quality=95, progressive=True), 2),
        (encoded(converted("CMYK"), "JPEG", quality=95), 2),
        (encoded(converted("RGBA")), 0),
        (encoded(converted("RGB").quantize()), 5),
        (encoded(converted("RGB").quantize(), "GIF"), 5),
        (converted("RGB"), 0),
        (SCENE, 0),
        (SCENE.tolist(), 0),
        (SCENE / 255, 0),
        (SCENE.astype(np.uint16) * 257, 0),
        (np.moveaxis(SCENE, 2, 0), 0),
        (np.asarray(converted("RGBA")), 0),
        (SCENE.repeat(3, 0).repeat(3, 1) / 255, 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_form_of_a_picture_gives_its_pixels(picture, tolerance, grey):
    expected = GREY[:, :, None] if grey else SCENE
    assert np.abs(seen(plain(grey=grey), picture)[0] - expected).mean() <= tolerance + 0.3 * grey + 1e-4


@pytest.mark.parametrize("grey", [False, True])
def test_grey_in_any_depth(grey):
    deep = GREY.astype(np.uint16) * 257
    big_endian = Image.frombytes("I;16B", (64, 48), deep.astype(">u2").tobytes())
    forms = encoded(GREY), encoded(deep), encoded(big_endian, "TIFF"), encoded(converted("LA")), GREY, deep
    for result in seen(plain(grey=grey), *forms):
        np.testing.assert_allclose(result, np.broadcast_to(GREY[:, :, None], result.shape), atol=0.01)
    np.testing.assert_allclose(seen(plain(grey=grey), encoded(GREY > 99))[0, :, :, 0], 255 * (GREY > 99), atol=0.01)


def test_a_scan_that_uses_few_of_its_16_bits_keeps_them():
    scan = (ROWS + COLUMNS).astype(np.uint16)
    np.testing.assert_allclose(seen(plain(grey=True), encoded(scan))[0, :, :, 0] * 257, scan, atol=0.01)


def test_what_is_transparent_is_white():
    ink = np.zeros((48, 64, 4), np.uint8)
    ink[:, :32, 3], ink[:, 32:48, 3] = 255, 51
    palette = Image.fromarray((COLUMNS > 31).astype(np.uint8)).convert("P")
    palette.putpalette([0, 0, 0, 9, 9, 9])
    drawing, indexed = seen(plain(), encoded(ink), encoded(palette, transparency=1))
    np.testing.assert_allclose(drawing[0, [0, 40, 60], 0], [0, 204, 255], atol=0.01)
    np.testing.assert_allclose(indexed[0, [0, 60], 0], [0, 255], atol=0.01)


# How a camera stores an upright scene under each value of the EXIF tag.
STORED = [
    SCENE,
    SCENE[:, ::-1],
    SCENE[::-1, ::-1],
    SCENE[::-1],
    SCENE.swapaxes(0, 1),
    np.rot90(SCENE),
    SCENE[::-1, ::-1].swapaxes(0, 1),
    np.rot90(SCENE, -1),
]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_photos_are_turned_upright(format):
    for orientation, stored in enumerate(STORED, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo = encoded(stored.repeat(8, 0).repeat(8, 1), format, exif=exif)
        assert np.abs(seen(plain(), photo)[0] - SCENE).mean() < 2, orientation


def test_a_faulty_tag_beside_the_orientation_does_no_harm():
    turned, resolution_as_text = b"\x01\x12\0\x03\0\0\0\x01\0\x06\0\0", b"\x01\x1a\0\x02\0\0\0\x03ab\0\0"
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + turned + resolution_as_text + bytes(4)
    assert np.abs(seen(plain(), encoded(np.rot90(SCENE), "JPEG", exif=exif))[0] - SCENE).mean() < 2


@pytest.mark.parametrize("stretch", [False, True])
def test_resizing_and_normalising_equal_pytorchs(stretch):
    noise = np.random.default_rng(0).integers(256, size=(60, 100, 3), dtype=np.uint8)
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    features = Images(["a", "b"], size=20, stretch=stretch, mean=mean, deviation=deviation)
    size = (20, 20) if stretch else (20, 40)
    noise = noise if stretch else np.pad(noise, ((0, 0), (10, 10), (0, 0)))
    whole = torch.tensor(noise).permute(2, 0, 1)[None] / 255
    resized = torch.nn.functional.interpolate(whole, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    expected = ((resized if stretch else resized[:, 10:30]) - mean) / deviation
    np.testing.assert_allclose(seen(features, encoded(noise))[0] / 255, expected, atol=0.02)


class Fixed:
    """In place of a generator: `uniform` gives these values in turn."""

    def __init__(self, *values):
        self.values = iter(values)

    def uniform(self, *_):
        return next(self.values)


def test_a_crop_equals_pytorchs_and_jitter_pillows():
    scene = np.moveaxis(SCENE, 2, 0) / np.float32(255)
    part = torch.tensor(scene[None, :, 6:30, 20:52])
    expected = torch.nn.functional.interpolate(part, (48, 64), mode="bilinear")[0]
    cropped = pixels.crop_at_random(scene, 0.5, Fixed(0.5, 20, 6))
    np.testing.assert_allclose(cropped[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-6)

    image = Image.fromarray(SCENE)
    for change, factor in ((ImageEnhance.Brightness, 1.3), (ImageEnhance.Contrast, 0.7), (ImageEnhance.Color, 1.2)):
        image = change(image).enhance(factor)
    jittered = pixels.jitter_at_random(scene, 0.3, Fixed(np.array([1.3, 0.7, 1.2])))
    np.testing.assert_allclose(255 * np.moveaxis(jittered, 0, 2), np.asarray(image), atol=3)


@pytest.mark.parametrize("change", [{"flip": True}, {"crop": 0.7}, {"jitter": 0.3}], ids=str)
def test_pictures_change_only_in_training_and_by_its_seed(change):
    features, copies = plain(**change), [SCENE] * 40
    np.testing.assert_allclose(seen(features, *copies), copies, atol=1e-4)
    first, again, other = (seen(features, *copies, rng=np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.min() >= 0 and first.max() <= 255
    if "flip" in change:
        mirrored = [np.allclose(picture, SCENE[:, ::-1], atol=1e-4) for picture in first]
        assert 10 < sum(mirrored) < 30 and np.allclose(first[~np.array(mirrored)], SCENE, atol=1e-4)
    else:
        assert len(np.unique(first, axis=0)) == 40


def test_bad_pictures_and_labels_are_left_out_with_their_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 10_000)
    bad = {
        "not a picture in": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
        "truncated": encoded(SCENE, "JPEG")[:-150],
        "No such file": tmp_path / "gone.png",
        "from 0 to 255: give whole numbers": np.array([[0.0, 255.0]]),
        "to nan": np.full((9, 9), np.nan),
        "not (5,)": np.zeros(5),
        "differ in length": [[1, 2], [3]],
        "not None": None,
        "32 bits": encoded(GREY.astype(np.float32), "TIFF"),
        "the limit is 10,000": encoded(np.zeros((101, 100), np.uint8)),
    }
    raw = {"images": [SCENE, *bad.values(), SCENE, SCENE], "label": [" B", *"a" * len(bad), 0, "a"]}
    (pictures, labels), faults = plain().prepare(raw)
    assert labels.tolist() == [1, 0] and np.array_equal(pictures, [np.moveaxis(SCENE, 2, 0)] * 2)
    for row, cause in enumerate([*bad, "label '0' is none of the plan's classes, a, b"], 1):
        assert cause in faults[row]


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(pixels.FORMATS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255))), st.integers(0))
def test_a_damaged_file_gives_pixels_or_a_data_error(format, changes, end):
    content = bytearray(encoded(SCENE[:12, :12], format))
    for at, value in changes:
        content[at % len(content)] = value
    try:
        assert plain().decode(bytes(content[: len(content) - end % 50])).shape == (3, 48, 64)
    except DataError as error:
        assert str(error)


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 200 * 150)
    photo = encoded(SCENE.repeat(25, 0).repeat(25, 1), "JPEG")
    assert np.abs(seen(plain(), photo)[0] - SCENE).mean() < 2


def test_without_pillow_arrays_of_the_right_size_work_and_files_name_the_extra(monkeypatch):
    content = encoded(SCENE)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    np.testing.assert_allclose(seen(plain(), SCENE)[0], SCENE, atol=1e-4)
    with pytest.raises(MissingLibrary, match=r"edgefed\[images\]"):
        seen(plain(), content)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": "photos/"}, "a list"),
        ({"classes": {"a", "b"}}, "a list"),
        ({"classes": ["cat"]}, "2 to"),
        ({"classes": ["cat", "Cat "]}, "2 classes are named 'cat'"),
        ({"classes": ["cat", "a\nb"]}, "printable"),
        ({"size": 0}, "size"),
        ({"size": (3, 28, 28)}, "height and a width"),
        ({"size": 2.5}, "number of pixels"),
        ({"mean": 127.5}, "with 1 for white"),
        ({"mean": (0.4, 0.4, 0.4), "grey": True}, "three for pictures in colour"),
        ({"deviation": 0}, "deviation"),
        ({"crop": 24}, "share of each side"),
        ({"jitter": float("nan")}, "jitter"),
    ],
)
def test_steps_that_cannot_work_are_refused(options, cause):
    with pytest.raises(PlanError, match=cause):
        Images(**{"classes": ["a", "b"]} | options)


def test_the_steps_travel_in_the_plan_within_limits():
    features = Plan.from_bytes(picture_plan().to_bytes()).features
    assert features.steps == picture_plan().features.steps and features.classes == ("Red", "green", "blue")
    assert features.describe()["in training"] == "flips, crops to 80%, jitter of 10%"
    with pytest.raises(PlanError, match="2048"):
        dataclasses.replace(features.steps, width=10**6)
