"""python -m benchmarks.photo_speed FOLDER [quality|speed…]: the default photo model beside transformers in torch.

It is timed from JPEG files to answers: in float, in int8, and as an int8 cascade. The photos are drawn at random from
Office-Caltech's `caltech` and `amazon`. The files that are built stay in FOLDER, and a later run uses them again.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

import calwrap
from benchmarks.photo_training import choose_arch
from benchmarks.pretrained import DINOV2, find_image_encoder
from benchmarks.quick import pick, start_run_in_folder
from benchmarks.shift_models import office
from benchmarks.subjects import MEAN, RESIZE, STD
from benchmarks.timing import Row, seconds
from calwrap.system.processor import describe_processor

PHOTO_SIDE = pick(400, quick=64)  # the photos are stored at 128 pixels, which would decode too quickly
TRAINING_PHOTOS = pick(500, quick=160)  # `train` splits these, as it would any folder
TEST_PHOTOS = pick(400, quick=40)
NOISE_IMAGES = pick(64, quick=4)  # `--ood gaussian` has 1,024, which would take minutes for each file
TIMED_PHOTOS = pick(32, quick=4)
ROUNDS = pick(3, quick=1)
BATCH_SIZES = (1, 4, 16)  # the peer is timed at each in every round, and its best time counts
EXPORTS: dict[str, dict[str, Any]] = {
    "float": {},
    "int8": {"quantize": "int8"},
    "cascade": {"quantize": "int8", "first": "auto"},
}


def write_photos(folder: Path) -> None:
    """Write enlarged photos into `photos` and `test` in the folder, unless they are there."""
    if (folder / "test").exists():
        return
    paths = sorted(path for domain in ("caltech", "amazon") for path in office(domain).glob("*/*"))
    drawn = np.random.default_rng(0).permutation(len(paths))[: TRAINING_PHOTOS + TEST_PHOTOS]
    for number, position in enumerate(drawn):
        path = paths[position]
        class_folder = folder / ("photos" if number < TRAINING_PHOTOS else "test") / path.parent.name
        class_folder.mkdir(parents=True, exist_ok=True)
        enlarged = Image.open(path).convert("RGB").resize((PHOTO_SIDE, PHOTO_SIDE), Image.Resampling.BICUBIC)
        enlarged.save(class_folder / f"{number:04}.jpg", quality=90)


def write_noise(folder: Path) -> None:
    """Write images of Gaussian noise into `noise` in the folder, at a size that the encoder crops without resizing."""
    (folder / "noise").mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(MEAN, STD, (NOISE_IMAGES, RESIZE, RESIZE, 3))
    for number, pixels in enumerate(np.rint(255 * noise.clip(0, 1)).astype(np.uint8)):
        Image.fromarray(pixels).save(folder / "noise" / f"{number}.png")


def build_files(folder: Path) -> dict[str, Path]:
    """Train with the defaults, and export each kind of file that the folder lacks. Return the files by their kind."""
    checkpoint = folder / "photos.pt"
    if not checkpoint.exists():
        calwrap.train(data=folder / "photos", arch=choose_arch(), size=pick(None, quick=84), out=checkpoint)
    files = {kind: folder / f"{kind}.onnx" for kind in EXPORTS}
    for kind, file in files.items():
        if not file.exists():
            calwrap.export(checkpoint, out=file, **EXPORTS[kind])
    return files


def measure_quality(folder: Path, files: Mapping[str, Path]) -> None:
    """Print each file's size, accuracy, calibration and refusals, on photos that nothing was chosen on."""
    write_noise(folder)
    for kind, file in files.items():
        photos, noise = calwrap.evaluate(file, data=folder / "test", ood=str(folder / "noise"))["sets"].values()
        figures = photos["calibrated"]
        print(
            f"{kind}: {file.stat().st_size / 1e6:.0f} MB, accuracy {figures['accuracy']:.4f}, "
            f"ECE {figures['ece']:.3f}, handed over {photos.get('handed_over', 1):.3f}, "
            f"answered {photos['coverage']:.3f}, error among answers {photos['selective_error']:.3f}, "
            f"noise refused {1 - noise['coverage']:.3f}",
            flush=True,
        )


def load_peer() -> Callable[[Sequence[Path], int], None]:
    """Return a function that classifies photos in batches of a given size, with transformers' processor and model."""
    name = find_image_encoder(DINOV2)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    encoder = transformers.AutoModel.from_pretrained(name).eval()
    last_layer = torch.nn.Linear(encoder.config.hidden_size, 10)

    @torch.inference_mode()
    def classify(paths: Sequence[Path], batch_size: int) -> None:
        for start in range(0, len(paths), batch_size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + batch_size]]
            embeddings = encoder(processor(images, return_tensors="pt").pixel_values).pooler_output
            last_layer(torch.nn.functional.normalize(embeddings)).softmax(1)

    return classify


def measure_speed(folder: Path, files: Mapping[str, Path]) -> None:
    """Print how fast each file is beside the peer.

    The cascade's time depends on the photos, so it is timed on all of them. The others take as long for any photo.
    """
    paths = sorted((folder / "test").glob("*/*"), key=lambda path: path.name)
    few = paths[:TIMED_PHOTOS]
    peer = load_peer()
    peer(few[:2], 1)
    predictors = {kind: calwrap.Predictor(file, device="cpu") for kind, file in files.items()}
    for predictor in predictors.values():
        predictor.predict(few[:4])

    ratios: dict[str, list[float]] = {kind: [] for kind in files}
    for _ in range(ROUNDS):
        peer_seconds = min(seconds(functools.partial(peer, few, size)) for size in BATCH_SIZES) / len(few)
        for kind, predictor in predictors.items():
            timed = paths if kind == "cascade" else few
            ratios[kind].append(peer_seconds * len(timed) / seconds(functools.partial(predictor.predict, timed)))
    against = f"transformers in torch, at its best batch size, {torch.get_num_threads()} threads"
    for kind, measured in ratios.items():
        print(Row(f"The default photo model, {kind}", against, measured, speed_up=True), flush=True)


PARTS = {"quality": measure_quality, "speed": measure_speed}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    work_folder, parts = start_run_in_folder()
    print(describe_processor())
    write_photos(work_folder)
    built = build_files(work_folder)
    print(calwrap.Predictor(built["cascade"]).manifest["cascade"])
    for part in parts or PARTS:
        PARTS[part](work_folder, built)
