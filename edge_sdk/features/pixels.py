"""From a picture as people have it to pixels of one size, and the random changes that training makes to them.

Pixels here are floats from 0 to 1, shaped (channels, height, width).
"""

import io
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.errors import DataError
from edge_sdk.features.extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
"""Pillow knows more, and hands some of them to other programs."""
MAX_PIXELS = 50_000_000
"""The most that are decoded for one picture. A large JPEG is decoded at a fraction of its size."""

_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
"""What undoes each EXIF orientation."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.


def read_pixels(picture: Any, shape: tuple[int, int, int], *, stretch: bool) -> Floats:
    """`picture` is a path, a file's bytes, an array or a Pillow image. Unless stretched, its middle is cut out."""
    if isinstance(picture, np.ndarray | list):
        picture = _as_levels(picture)
        if picture.shape == (*shape[1:], shape[0]):  # This needs no Pillow, which a phone may lack.
            return _scaled(picture)
    pillow = require("PIL.Image", "images")
    if not isinstance(picture, bytes | str | os.PathLike | np.ndarray | pillow.Image):
        raise DataError(f"a picture is a path, a file's bytes or an array, not {picture!r:.60}")
    try:
        if isinstance(picture, np.ndarray):
            return _fitted(_from_levels(picture), shape, stretch)
        if isinstance(picture, pillow.Image):
            return _fitted(picture, shape, stretch)
        with pillow.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=FORMATS) as image:
            # Twice the size that is wanted leaves the last step to a proper filter.
            image.draft(None, (2 * max(shape[1:]),) * 2)
            return _fitted(image, shape, stretch)
    except pillow.UnidentifiedImageError:
        raise DataError(f"it is not a picture in any of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise errors of many types on damaged files.
        raise DataError(f"{getattr(error, 'strerror', None) or error!s:.150}") from None


def _as_levels(values: Any) -> Array:
    """An array of (height, width, channels), in 8 or 16 bits or as fractions."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError("its rows of pixels differ in length") from None
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3 and array.shape[2] > 4:
        array = np.moveaxis(array, 0, 2)
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "biuf":
        raise DataError(f"a picture's array holds numbers by height, width and up to 4 channels, not {array.shape}")
    if array.dtype == np.uint16:
        return array
    is_whole = array.dtype.kind in "iu"
    if not (array.min() >= 0 and array.max() <= (255 if is_whole else 1)):
        raise DataError(
            f"its {array.dtype} pixels run from {array.min():g} to {array.max():g}: "
            "give whole numbers from 0 to 255, uint16, or floats from 0 to 1"
        )
    return array.astype(np.uint8 if is_whole else np.float32, copy=False)


def _scaled(levels: Array) -> Floats:
    white = 1 if levels.dtype.kind == "f" else np.iinfo(levels.dtype).max
    return np.moveaxis(np.atleast_3d(levels), 2, 0).astype(np.float32) / np.float32(white)


def _from_levels(levels: Array) -> "Image":
    """Pillow has 16 bits for grey only."""
    from PIL import Image

    is_grey = levels.shape[2] == 1
    if levels.dtype != np.uint8:
        depth = np.uint16 if is_grey else np.uint8
        levels = np.moveaxis(np.rint(_scaled(levels) * np.iinfo(depth).max), 0, 2).astype(depth)
    return Image.fromarray(levels[:, :, 0] if is_grey else levels)


def _fitted(image: "Image", shape: tuple[int, int, int], stretch: bool) -> Floats:
    from PIL import ExifTags, Image, ImageOps

    channels, height, width = shape
    if image.width * image.height > MAX_PIXELS:
        raise DataError(f"it has {image.width:,} by {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all")
    if image.mode in ("I", "F"):
        raise DataError("its pixels have 32 bits, which do not say what is white: save it with 8 or 16")
    image.load()  # This turns a TIFF, and removes its tag.
    # Pillow's own call for this also rewrites the other tags, and fails on those that some cameras get wrong.
    if turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
        image = image.transpose(Image.Transpose[turn])
    is_deep = image.mode.startswith("I;16")
    if is_deep:
        mode = "F"  # Pillow's own way to 8 bits would turn all above 255 into white.
    elif image.has_transparency_data:
        mode = "RGBA"
    else:
        mode = "L" if channels == 1 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if stretch:
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    else:
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    pixels = _scaled(np.asarray(image))
    if is_deep:
        pixels /= np.iinfo(np.uint16).max
    if mode == "RGBA":
        colours, opacity = pixels[:3], pixels[3]
        pixels = colours * opacity + (1 - opacity)  # On white, as viewers show it.
    return np.broadcast_to(_grey(pixels) if channels == 1 else pixels, shape)


def _grey(pixels: Floats) -> Floats:
    return pixels if len(pixels) == 1 else np.einsum("c,chw->hw", _LUMA, pixels)[None]


def crop_at_random(pixels: Floats, least: float, rng: np.random.Generator) -> Floats:
    """A part that keeps at least the share `least` of each side, enlarged to the whole by bilinear interpolation."""
    share = rng.uniform(least, 1)
    for axis in (2, 1):
        side = pixels.shape[axis]
        start = rng.uniform(0, side * (1 - share))
        centres = np.clip(start + share * (np.arange(side) + 0.5) - 0.5, 0, side - 1)
        before = centres.astype(np.intp)
        weights = (centres - before).astype(np.float32)
        first, second = pixels.take(before, axis), pixels.take(before + 1, axis, mode="clip")
        pixels = first + (second - first) * (weights if axis == 2 else weights[:, None])
    return pixels


def jitter_at_random(pixels: Floats, amount: float, rng: np.random.Generator) -> Floats:
    """Brightness, contrast and saturation, each multiplied by a factor within `amount` of 1."""
    brightness, contrast, saturation = rng.uniform(1 - amount, 1 + amount, 3).astype(np.float32)
    pixels = np.clip(pixels * brightness, 0, 1)
    pixels = np.clip(contrast * pixels + (1 - contrast) * _grey(pixels).mean(), 0, 1)
    return np.asarray(np.clip(saturation * pixels + (1 - saturation) * _grey(pixels), 0, 1))
