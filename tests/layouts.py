"""Tiny generated sets in the on-disk layouts of CIFAR, STL-10 and WILDS."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import torchvision
from PIL import Image

from calwrap.data.named import NAMED
from tests.samples import picture


def _checksums(folder, names):
    return [[name, hashlib.md5((folder / name).read_bytes()).hexdigest()] for name in names]


def write_torchvision(name, home, monkeypatch, count=40):
    """torchvision accepts only the real files' checksums, so those are replaced too."""
    folder, reader = home / name / NAMED[name].folder, getattr(torchvision.datasets, NAMED[name].torchvision)
    folder.mkdir(parents=True)
    random, labels, side = np.random.default_rng(0), np.arange(count) % 2, 96 if name == "stl10" else 32
    images = np.stack([picture(label, (side, side), random) for label in labels])
    for split in "train", "test":
        if name == "stl10":
            files = {
                f"{split}_X.bin": images.transpose(0, 3, 2, 1).tobytes(),
                f"{split}_y.bin": bytes((labels + 1).tolist()),
            }
        else:
            batch = {"data": images.transpose(0, 3, 1, 2).reshape(count, -1), "labels": labels.tolist()}
            files = {split: pickle.dumps(batch)}
        for file, content in files.items():
            (folder / file).write_bytes(content)
        monkeypatch.setattr(reader, f"{split}_list", _checksums(folder, files))
    (folder / "class_names.txt").write_text("red\ngreen\n")
    (folder / "meta").write_bytes(pickle.dumps({"names": ["red", "green"]}))
    monkeypatch.setattr(
        reader, "meta", {"filename": "meta", "key": "names", "md5": _checksums(folder, ["meta"])[0][1]}, raising=False
    )
    return images, labels


def write_wilds(name, folder, count=60):
    at = np.arange(count)
    labels, part = at % 2, at // 2 % 5
    if name == "camelyon17":  # centre 1 is val, centre 2 is test, and split 1 is id_val
        columns = {"patient": "004", "node": 4, "x_coord": at, "y_coord": 0, "tumor": labels, "slide": part}
        table = pd.DataFrame(columns | {"center": part, "split": (part == 4).astype(int)})
        files = [f"patches/patient_004_node_4/patch_patient_004_node_4_x_{x}_y_0.png" for x in at]
    elif name == "iwildcam":
        columns = {
            "y": labels,
            "location_remapped": part,
            "sequence_remapped": at,
            "filename": [f"{x}.jpg" for x in at],
        }
        splits = np.array(["train", "val", "test", "id_val", "id_test"])[part]
        table = pd.DataFrame(columns | {"split": splits, "datetime": "2013-05-01 10:00:00.000"})
        files = [f"train/{x}.jpg" for x in at]
    else:
        stamps = [
            "2011-02-07T02:48:56.643Z",
            "2013-10-05T02:27:17Z",
            "2016-10-05T02:27:17Z",
            "2010-01-01T00:00:00Z",
            "2009-01-01T00:00:00.5Z",
        ]
        columns = {
            "timestamp": np.array(stamps)[part],
            "split": np.array(["train", "val", "test", "val", "test"])[part],
        }
        places = np.array(["FRA", "KEN", "XXX"])[at // 10 % 3]
        table = pd.DataFrame(columns | {"category": np.array(["airport", "zoo"])[labels], "country_code": places})
        files = [f"images/rgb_img_{x}.png" for x in at]
    random = np.random.default_rng(0)
    for file, label in zip(files, labels, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(label, (32, 32), random)).save(folder / file)
    table.to_csv(folder / ("rgb_metadata.csv" if name == "fmow" else "metadata.csv"))
    (folder / "country_code_mapping.csv").write_text("alpha-3,region\nFRA,Europe\nKEN,Africa\n")
    (folder / f"RELEASE_{NAMED[name].folder.partition('_')[2]}.txt").touch()
    return folder
