"""python -m benchmarks.medium_sets [TRAINING_ROWS]: write the sets that artifacts/medium.toml trains on.

Each is a stratified sample of a named set's training, validation and test splits. Office-Caltech is copied whole.
"""

import shutil
from pathlib import Path

from benchmarks.quick import QUICK, make_scratch_folder, pick, start_run
from benchmarks.shift_models import DOMAINS, office
from calwrap.data.images import to_pillow
from calwrap.data.splits import complete_splits, draw_stratified_rows
from calwrap.inputs.images.sets import load

ARTIFACTS = make_scratch_folder() if QUICK else Path(__file__).parents[1] / "artifacts"
FOLDER = ARTIFACTS / "sampled"
CHANNELS = {"fashion-mnist": 1, "cifar10": 3, "cifar100": 3}
TRAINING_ROWS = pick(5000, quick=100)
VALIDATION_ROWS = pick(2000, quick=100)
TEST_ROWS = pick(5000, quick=50)


def write_sample(name: str, training_rows: int) -> None:
    """Write a stratified sample of each split of a named set, as PNG files in class folders."""
    dataset = complete_splits(load(name))
    classes = [each.replace("/", " or ") for each in dataset.class_names()]
    for split, count in ("train", training_rows), ("val", VALIDATION_ROWS), ("test", TEST_ROWS):
        rows = dataset.split(split)
        rows = rows.take(draw_stratified_rows(rows, count))
        images = rows.source.images(rows.index, CHANNELS[name])
        for number, (pixels, label) in enumerate(zip(images, rows.labels, strict=True)):
            # MaxEnt depends on the order of the classes, and folders are read in sorted order.
            path = FOLDER / name / split / f"{label:02} {classes[label]}" / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            to_pillow(pixels).save(path)
        print(f"{name}, {split}: {len(rows):,} images")


if __name__ == "__main__":
    arguments = start_run()
    for each in CHANNELS:
        write_sample(each, int(arguments[0]) if arguments else TRAINING_ROWS)
    for domain in DOMAINS:
        shutil.copytree(office(domain), FOLDER / "office" / domain, dirs_exist_ok=True)
