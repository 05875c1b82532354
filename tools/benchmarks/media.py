"""Learning from folders of recordings and pictures, and the speed of reading them.

python -m benchmarks.media digits DATA     the Free Spoken Digit Dataset as SPEAKER/DIGIT/ and test/DIGIT/, or its ZIP
python -m benchmarks.media fashion DATA    Fashion-MNIST's four gzipped IDX files
python -m benchmarks.media speed
"""

import argparse
import io
import runpy
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import cross_entropy

from benchmarks.digits import read_mnist
from edge_models import reference
from edge_sdk.export import export_plan
from edge_sdk.features import Audio, Images
from edge_sdk.plan import Plan
from edge_tools.emulator import simulate

EXAMPLES = Path(__file__).parents[2] / "examples"
CLOTHES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
FASHION_DEVICES = 100


def final_accuracy(plan: Plan, devices: list[Any], test: Any, seed: int) -> float:
    *_, last = simulate(plan, devices, test=test, test_every=plan.settings.rounds.rounds, seed=seed, workers=1)
    return float(last.test_accuracy)


def show(title: str, accuracies: list[float]) -> None:
    print(f"{title}: {np.mean(accuracies):.1%} ({', '.join(f'{value:.1%}' for value in accuracies)})", flush=True)


def digits(data: Path, work: Path, seeds: range) -> None:
    """The plan of examples/audio.py, with one speaker a device."""
    if data.is_file():
        shutil.unpack_archive(data, work)
        data = work
    words_plan = runpy.run_path(str(EXAMPLES / "audio.py"))["words_plan"]
    speakers = sorted(folder for folder in data.iterdir() if folder.is_dir() and folder.name != "test")
    accuracies = [final_accuracy(words_plan(list("0123456789"), seed), speakers, data / "test", seed) for seed in seeds]
    show(f"spoken digits from WAV folders, {len(speakers)} speakers", accuracies)


def fashion(data: Path, work: Path, seeds: range) -> None:
    """The same model, start and devices: once from PNG files, and once from arrays that are scaled by hand."""
    (x, y), test = read_mnist(data), read_mnist(data, "t10k")
    parts = [(x[start::FASHION_DEVICES], y[start::FASHION_DEVICES]) for start in range(FASHION_DEVICES)] + [test]
    folders = [work / str(number) for number in range(len(parts))]
    for folder, (pictures, labels) in zip(folders, parts, strict=True):
        for name in CLOTHES:
            (folder / name).mkdir(parents=True)
        for number, levels in enumerate(np.rint(255 * pictures).astype(np.uint8).reshape(-1, 28, 28)):
            Image.fromarray(levels).save(folder / CLOTHES[labels[number]] / f"{number}.png")
    arrays = [((pictures.reshape(-1, 1, 28, 28) - 0.5) / 0.25, labels) for pictures, labels in parts]
    ways = {
        "PNG folders": (folders, {"features": Images(CLOTHES, size=28, grey=True)}),
        "arrays": (arrays, {"example": tuple(array[:10] for array in arrays[0])}),
    }
    for title, (sources, options) in ways.items():
        accuracies = []
        for seed in seeds:
            torch.manual_seed(seed)
            model = torch.nn.Sequential(torch.nn.Flatten(), reference.mlp())
            training = {"loss": cross_entropy, "optimizer": torch.optim.SGD(model.parameters(), 0.05)}
            plan = export_plan(model, name="fashion", batch_size=10, cohort=10, rounds=50, **training, **options)
            accuracies.append(final_accuracy(plan, sources[:-1], sources[-1], seed))
        show(f"Fashion-MNIST from {title}", accuracies)


def camera_photo(seed: int) -> bytes:
    """A JPEG of 12 megapixels and about 3 MB: soft shapes, with a sensor's noise."""
    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(20, 230, (30, 40, 3), np.uint8)).resize((4000, 3000))
    noisy = np.asarray(shapes) + rng.integers(0, 16, (3000, 4000, 1), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # Held upright.
    Image.fromarray(noisy).save(content := io.BytesIO(), "JPEG", quality=90, exif=exif)
    return content.getvalue()


def speed() -> None:
    """Beside the same steps as they are usually written, taking turns."""
    import scipy.signal
    import soundfile
    from transformers import audio_utils

    def by_pillow(content: bytes) -> object:
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
        return np.asarray(ImageOps.fit(upright, (224, 224), Image.Resampling.BILINEAR))

    filters = audio_utils.mel_filter_bank(257, 40, 0, 8000, 16_000)
    window = audio_utils.window_function(400)

    def by_transformers(content: bytes) -> object:
        samples = scipy.signal.resample_poly(soundfile.read(io.BytesIO(content))[0], 160, 441)
        return audio_utils.spectrogram(samples, window, 400, 160, 512, 2.0, mel_filters=filters, log_mel="dB")

    soundfile.write(sound := io.BytesIO(), np.random.default_rng(0).normal(0, 0.1, 44_100), 44_100, format="WAV")
    cases = {
        "a photo of 12 megapixels to 224 pixels": (camera_photo(0), Images(CLOTHES, size=224), by_pillow),
        "a second at 44.1 kHz to log-mel at 16 kHz": (sound.getvalue(), Audio(CLOTHES), by_transformers),
    }
    for title, (content, features, peer) in cases.items():
        ours, theirs = np.median([[_seconds(read, content) for read in (features.decode, peer)] for _ in range(21)], 0)
        print(f"{title}: {1e3 * ours:.1f} ms, and {1e3 * theirs:.1f} ms {peer.__name__}: {theirs / ours:.1f} times")


def _seconds(read: Callable[[bytes], object], content: bytes) -> float:
    start = time.process_time()
    read(content)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=("digits", "fashion", "speed"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.case == "speed":
        speed()
    elif options.data is None:
        parser.error(f"{options.case} needs the path of its data")
    else:
        with tempfile.TemporaryDirectory() as work:
            {"digits": digits, "fashion": fashion}[options.case](options.data, Path(work), range(options.seeds))


if __name__ == "__main__":
    main()
