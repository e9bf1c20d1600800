"""python -m benchmarks.reports FOLDER [adult|photos|fashion…]: what `--report` adds to the time of `evaluate`.

Both are run as commands, each from an empty cache. The models are made once, and kept in FOLDER.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calwrap
from benchmarks.quick import pick, start_run_in_folder
from benchmarks.shift_models import NETWORK, split_domain
from benchmarks.table_models import MODELS, adult_splits
from benchmarks.timing import Row, time_ratios

PHOTO_SIDE = pick(128, quick=16)  # that of the photos themselves


@dataclass(frozen=True)
class Case:
    """A model to evaluate. `build` writes it to the given path, with any rows beside it."""

    title: str
    build: Callable[[Path], None]
    data: str
    rounds: int


def build_adult(out: Path) -> None:
    """Fit LightGBM on 30,000 rows of Adult, and calibrate it on 9,000 others."""
    splits = adult_splits(out.parent)
    words = make_column_selector(dtype_exclude="number")
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    pipeline = make_pipeline(make_column_transformer((encoder, words), remainder="passthrough"), MODELS["LightGBM"]())
    pipeline.fit(splits["train"].drop(columns="label"), splits["train"]["label"])
    calwrap.wrap(pipeline, data=splits["val"], out=out)


def build_photos(out: Path) -> None:
    """Fine-tune a ResNet-18 on Office-Caltech's `caltech`, and export it with every default stage."""
    photos = split_domain("caltech", out.parent / "caltech", without=())
    checkpoint = out.with_suffix(".pt")
    calwrap.train(data=photos, size=PHOTO_SIDE, epochs=pick(1, quick=3), out=checkpoint, **NETWORK)
    calwrap.export(checkpoint, out=out)


def build_fashion(out: Path) -> None:
    """Train the default network on Fashion-MNIST, and export it with every default stage."""
    checkpoint = out.with_suffix(".pt")
    calwrap.train(data="fashion-mnist", epochs=pick(1, quick=3), out=checkpoint)
    calwrap.export(checkpoint, out=out)


CASES = {
    "adult": Case("LightGBM on 9,842 rows of Adult", build_adult, "test.csv", rounds=5),
    "photos": Case("ResNet-18 on a folder of 225 photos", build_photos, "caltech/test", rounds=3),
    "fashion": Case("the default network on Fashion-MNIST's test split", build_fashion, "fashion-mnist", rounds=3),
}


def run_evaluate(model: Path, *arguments: str) -> None:
    """Run `calwrap evaluate` in the model's folder, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "calwrap", "evaluate", model.name, *arguments]
        environment = os.environ | {"CALWRAP_CACHE": cache, "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run(command, cwd=model.parent, env=environment, check=True, capture_output=True)


def measure_report(name: str, folder: Path) -> Row:
    """Return the time of `evaluate --report` over that of `evaluate`, for one of the cases."""
    case = CASES[name]
    model = folder / f"{name}.onnx"
    if not model.exists():
        case.build(model)
    ratios = time_ratios(
        lambda: run_evaluate(model, "--data", case.data, "--report", f"{name}.html"),
        lambda: run_evaluate(model, "--data", case.data),
        pick(case.rounds, quick=1),
    )
    return Row(f"`evaluate --report`, {case.title}", "`evaluate`", ratios)


if __name__ == "__main__":
    work_folder, names = start_run_in_folder()
    for case_name in names or CASES:
        print(measure_report(case_name, work_folder), flush=True)
