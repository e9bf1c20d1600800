"""python -m benchmarks.int8 FOLDER [untimed] [NAME…]: int8 files beside float ones, and beside torch.

The ResNets are pretrained, with a linear head for Office-Caltech's photos. DistilBERT is that of benchmarks.text.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression

import calwrap
from benchmarks.inference import against_torch
from benchmarks.shift import pixels
from benchmarks.shift_models import office
from benchmarks.subjects import MEAN, STD, photos
from benchmarks.text import against_pipeline, sentiment_file
from calwrap.data.images import fit, normalised
from calwrap.inputs.images.sets import load
from calwrap.schema.preprocessing import Preprocessing

STEPS = Preprocessing((224, 224), (256, 256), MEAN, STD)
TRAINING_ROWS, CALIBRATION_ROWS = 300, 1000  # the other 781 test


@torch.no_grad()
def with_head(name: str, images: np.ndarray, labels: np.ndarray) -> torch.nn.Module:
    network: Any = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    tensors = torch.from_numpy(normalised(np.stack([fit(each, STEPS) for each in images]), STEPS))
    fitted = LogisticRegression(max_iter=500).fit(torch.cat(list(map(network, tensors.split(4)))), labels)
    network.reset_classifier(10)
    network.fc.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    return torch.nn.Sequential(network).eval()  # so that timm's own preprocessing is not looked up


def resnet_files(name: str, folder: Path) -> tuple[torch.nn.Module, Path, Path, Any, Any]:
    domains = [load(office(name)).split("all") for name in ("caltech", "amazon")]
    images, labels = np.concatenate(list(map(pixels, domains))), np.concatenate([each.labels for each in domains])
    order = np.random.default_rng(0).permutation(len(labels))
    train, val, test = (
        (images[each], labels[each]) for each in np.split(order, np.cumsum([TRAINING_ROWS, CALIBRATION_ROWS]))
    )
    if not (weights := folder / f"{name}.module").exists():
        torch.save(with_head(name, *train), weights)
    network, file, small = (
        torch.load(weights, weights_only=False),
        folder / f"{name}.onnx",
        folder / f"{name}-int8.onnx",
    )
    if not file.exists():
        calwrap.export(network, data=val, size=224, resize=256, mean=MEAN, std=STD, rehearse="off", out=file)
    if not small.exists():
        calwrap.wrap(file, data=val, quantize="int8", rehearse="off", out=small)
    return network, file, small, val, test


def beside_float(name: str, file: Path, small: Path, test: Any) -> None:
    before, after = (calwrap.evaluate(each, data=test)["sets"]["T0"] for each in (file, small))
    old, new = before["calibrated"], after["calibrated"]
    changes = f"accuracy {old['accuracy']:.3f} to {new['accuracy']:.3f}, ECE {old['ece']:.3f} to {new['ece']:.3f}"
    print(f"{name}, float to int8 on {after['n']:,} test rows: {changes}", flush=True)


def resnet(name: str, folder: Path, timed: bool) -> None:
    network, file, small, _, test = resnet_files(name, folder)
    beside_float(name, file, small, test)
    if timed:
        print(against_torch(network, small, photos(folder / "photos", 48, (500, 375)), f"{name} in int8, JPEGs", 0.02))


def distilbert(name: str, folder: Path, timed: bool) -> None:
    file, small = sentiment_file(folder), folder / "sentiment-int8.onnx"
    if not small.exists():
        calwrap.wrap(file, data=folder / "imdb-val.csv", quantize="int8", out=small)
    beside_float(name, file, small, folder / "imdb-test.csv")
    if timed:
        print(against_pipeline(small, "DistilBERT in int8, sentences of mixed length"))


SUBJECTS = {"resnet18": resnet, "resnet50": resnet, "distilbert": distilbert}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for subject in [each for each in sys.argv[2:] if each in SUBJECTS] or SUBJECTS:
        SUBJECTS[subject](subject, Path(sys.argv[1]), "untimed" not in sys.argv)
