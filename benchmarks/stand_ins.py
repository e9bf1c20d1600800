"""Generate small data sets that have the names, layouts and kinds of column of the real ones in $CALWRAP_DATA."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

SHRINKAGE = 10  # Adult and electricity have this many times as many rows as their stand-ins
WORDS = [f"word{number}" for number in range(60)]  # the vocabulary of all the texts
INTENTS = ("balance", "timer", "translate", "weather")
SENTIMENTS = ("NEGATIVE", "POSITIVE")
OBJECTS = ("backpack", "bike", "calculator", "headphones", "keyboard", "laptop", "monitor", "mouse", "mug", "projector")
IMAGE_SIDE = 16


def write_data_sets(root: Path) -> None:
    """Write a stand-in for every data set that a benchmark reads."""
    random = np.random.default_rng(0)
    tables = {
        "tabular/adult": _draw_adult(random, 48_842 // SHRINKAGE),
        "tabular/electricity": _draw_electricity(random, 20_000 // SHRINKAGE),
        "tabular/mammography": _draw_mammography(random, 1500),
        "clinc150/train": _draw_texts(random, INTENTS, 600),
        "clinc150/val": _draw_texts(random, INTENTS, 300),
        "clinc150/test": _draw_texts(random, INTENTS, 200),
        "clinc150/out_of_scope": _draw_texts(random, ["other"], 50).drop(columns="label"),
        "sentiment/imdb": _draw_texts(random, SENTIMENTS, 400),
        "sentiment/tweets": _draw_texts(random, SENTIMENTS, 200),
    }
    for name, table in tables.items():
        path = root / f"{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)
    for domain in "amazon", "caltech", "dslr", "webcam":
        _write_images(random, root / "office_caltech10" / domain, "RGB", 20)
    for name, mode in ("fashion-mnist", "L"), ("cifar10", "RGB"), ("cifar100", "RGB"):
        _write_images(random, root / name / "train", mode, 60)
        _write_images(random, root / name / "test", mode, 60)
    _write_images(random, root / "mnist" / "train", "L", 2)
    _write_images(random, root / "mnist" / "test", "L", 2)


def _draw_adult(random: np.random.Generator, count: int) -> pd.DataFrame:
    """Return columns of numbers and of words, some with empty cells, and an income class."""
    rows = pd.DataFrame(
        {
            "age": random.integers(17, 80, count),
            "workclass": random.choice(["Private", "State-gov", "Self-emp", ""], count),
            "education_num": random.integers(1, 17, count),
            "sex": random.choice(["Female", "Male"], count),
            "hours_per_week": random.integers(10, 70, count),
        }
    )
    log_odds = rows["age"] / 10 + rows["education_num"] + (rows["workclass"] == "Private") - 16
    return rows.assign(label=np.where(log_odds > random.logistic(size=count), ">50K", "<=50K"))


def _draw_electricity(random: np.random.Generator, count: int) -> pd.DataFrame:
    """Return rows in time order, in whose last quarter the demand has risen."""
    columns = ["period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]
    rows = pd.DataFrame(random.random((count, len(columns))).round(4), columns=columns)
    rows.loc[count * 3 // 4 :, "nswdemand"] += 0.5
    return rows.assign(label=(rows["nswprice"] + random.normal(0, 0.03, count) > 0.5).astype(int))


def _draw_mammography(random: np.random.Generator, count: int) -> pd.DataFrame:
    """Return six measurements. A fifth of the rows are calcified, so that there are enough to limit the misses."""
    is_calcified = random.random(count) < 0.2
    rows = pd.DataFrame(random.normal(is_calcified[:, None], 1, (count, 6))).add_prefix("x")
    return rows.assign(label=np.where(is_calcified, "calcified", "normal"))


def _draw_texts(random: np.random.Generator, classes: Sequence[str], count: int) -> pd.DataFrame:
    """Return texts in which most words come from five that belong to the text's class."""
    labels = random.integers(len(classes), size=count)
    texts = []
    for label in labels:
        words = [*random.choice(WORDS[5 * label : 5 * label + 5], 5), *random.choice(WORDS, random.integers(2, 6))]
        texts.append(" ".join(random.permutation(words)))
    return pd.DataFrame({"text": texts, "label": np.array(classes)[labels]})


def _write_images(random: np.random.Generator, folder: Path, mode: str, per_class: int) -> None:
    """Write ten class folders of noisy images, in which each class has its own colour."""
    colours = np.random.default_rng(1).integers(30, 226, (len(OBJECTS), 3))
    for name, colour in zip(OBJECTS, colours, strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            pixels = random.normal(colour + random.normal(0, 10, 3), 20, (IMAGE_SIDE, IMAGE_SIDE, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.convert(mode).save(folder / name / f"{number}.png")
