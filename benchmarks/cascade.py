"""python -m benchmarks.cascade FOLDER [minilm|distilbert|resnet50…]: int8 cascades beside torch, and beside plain int8.

MiniLM has a head for CLINC150 from `calwrap train`. DistilBERT is that of benchmarks.text.

FOLDER keeps the files and the figures of their quality, so a second run only times. The argument `untimed` leaves out
the timing, and `unjudged` the quality.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from torchvision import transforms

import calwrap
from benchmarks.photo_models import resnet_files
from benchmarks.pretrained import MINILM, SST2, find_text_model
from benchmarks.quick import pick, start_run_in_folder
from benchmarks.subjects import CROP, MEAN, RESIZE, STD
from benchmarks.table_models import data_file
from benchmarks.text import Intents, sentiment_file
from benchmarks.timing import Row, seconds, time_ratios
from calwrap.system.processor import describe_processor

ROUNDS = pick(3, quick=1)
PHOTO_SIDE = 400
TRIAL_SHARE = 1 / 6  # so many of the timed rows choose the peer's batch size, and so many hard rows are timed


@dataclass(frozen=True)
class Subject:
    """A model's files and data, and the peer that it is timed against."""

    file: Path  # in float
    small: Path  # in int8
    calibration: Any
    test: Any
    ood: Any
    inputs: list[Any]  # test rows, as a caller has them
    lengths: list[int]  # of each of those, as far as its time depends on that
    timed: int  # how many of them are timed
    peer_name: str
    peer: Callable[[Sequence[Any], int], object]
    batch_sizes: tuple[int, ...]


def in_int8(file: Path, data: Any) -> Path:
    """Return the int8 version of a file, and make it if it is not there."""
    if not (small := file.with_name(f"{file.stem}-int8.onnx")).exists():
        calwrap.wrap(file, data=data, quantize="int8", out=small)
    return small


def minilm(folder: Path) -> Subject:
    """Return MiniLM with a head for CLINC150, whose peer is transformers in torch."""
    splits = {name: pd.read_csv(data_file("clinc150", f"{name}.csv")) for name in ("train", "val", "test")}
    file = folder / "clinc.onnx"
    table = folder / "clinc.csv"
    if not file.exists():
        pd.concat(each.assign(split=name) for name, each in splits.items()).to_csv(table, index=False)
        trained = calwrap.train(data=table, arch=f"hf:{find_text_model(MINILM)}", out=folder / "clinc.pt")
        calwrap.export(trained["path"], out=file)
    module = Intents(150).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(find_text_model(MINILM))

    @torch.inference_mode()
    def peer(texts: Sequence[str], size: int) -> None:
        ordered = sorted(texts, key=len)  # as sentence-transformers does
        for at in range(0, len(ordered), size):
            tokens = tokenizer(ordered[at : at + size], padding=True, return_tensors="pt")
            module(tokens["input_ids"], tokens["attention_mask"]).softmax(1)

    texts = list(splits["test"]["text"].sample(frac=1, random_state=0))
    ood = data_file("clinc150", "out_of_scope.csv")
    small = in_int8(file, table)
    lengths = list(map(len, texts))
    return Subject(file, small, table, table, ood, texts, lengths, 3000, "transformers in torch", peer, (32, 128))


def distilbert(folder: Path) -> Subject:
    """Return the sentiment model, whose peer is transformers' `pipeline`."""
    file = folder / "sentiment.onnx"
    if not file.exists():
        sentiment_file(folder)
    val = folder / "imdb-val.csv"
    test = folder / "imdb-test.csv"
    pipeline: Any = transformers.pipeline("text-classification", find_text_model(SST2), device="cpu")

    def peer(texts: Sequence[str], size: int) -> None:
        pipeline(list(texts), batch_size=size, truncation=True)

    texts = list(pd.read_csv(test)["text"])
    ood = data_file("clinc150", "out_of_scope.csv")
    small = in_int8(file, val)
    lengths = list(map(len, texts))
    return Subject(file, small, val, test, ood, texts, lengths, 150, "transformers' `pipeline`", peer, (1, 2))


def resnet50(folder: Path) -> Subject:
    """Return a ResNet-50 for Office-Caltech's photos, whose peer is torchvision and eager torch."""
    network, file, small, val, test = resnet_files("resnet50", folder)
    (folder / "jpegs").mkdir(exist_ok=True)
    paths = [folder / "jpegs" / f"{number}.jpg" for number in range(len(test[0]))]
    for path, pixels in zip(paths, test[0], strict=True):  # enlarged, so that decoding takes as long as a photo's
        if not path.exists():
            Image.fromarray(pixels).resize((PHOTO_SIDE, PHOTO_SIDE), Image.Resampling.BICUBIC).save(path, quality=90)
    steps = [
        transforms.Resize(RESIZE),
        transforms.CenterCrop(CROP),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    prepare = transforms.Compose(steps)
    network = network.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def peer(photos: Sequence[Path], size: int) -> None:
        for at in range(0, len(photos), size):
            tensors = torch.stack([prepare(Image.open(each).convert("RGB")) for each in photos[at : at + size]])
            network(tensors.contiguous(memory_format=torch.channels_last))

    lengths = [1] * len(paths)
    return Subject(file, small, val, test, "gaussian", paths, lengths, 160, "torchvision and eager torch", peer, (1, 4))


def make_cascade(subject: Subject, out: Path) -> Path:
    """Return the cascade of the subject's int8 file, and make it if it is not there."""
    if not out.exists():
        calwrap.wrap(subject.small, data=subject.calibration, same=True, first="auto", out=out)
    return out


def judge_quality(name: str, subject: Subject, cascade: Path) -> Iterator[str]:
    """Yield a line on the accuracy, calibration and refusals of the float file, the int8 file and the cascade."""
    for title, file in ("float", subject.file), ("int8", subject.small), ("int8 cascade", cascade):
        kept = file.with_suffix(".quality.txt")
        if not is_up_to_date(kept, file):
            own, other = calwrap.evaluate(file, data=subject.test, ood=subject.ood)["sets"].values()
            figures = own["calibrated"]
            kept.write_text(
                f"accuracy {figures['accuracy']:.4f}, ECE {figures['ece']:.3f}, "
                f"handed over {own.get('handed_over', 1):.3f}, error among answers {own['selective_error']:.3f}, "
                f"out-of-distribution rows refused {1 - other['coverage']:.3f}"
            )
        yield f"{name}, {title}: {kept.read_text()}"


def is_up_to_date(result: Path, file: Path) -> bool:
    """Return whether a result has been kept since the file was last made."""
    return result.exists() and result.stat().st_mtime_ns >= file.stat().st_mtime_ns


def find_handed_rows(subject: Subject, cascade: Path) -> np.ndarray:
    """Return a mask of the inputs that the cascade hands over to its large model."""
    kept = cascade.with_suffix(".handed.npy")
    if not is_up_to_date(kept, cascade):
        np.save(kept, calwrap.Predictor(cascade, device="cpu").predict(subject.inputs)["stage"] == 1)
    return np.load(kept)


def choose_timed_rows(subject: Subject, handed: np.ndarray) -> np.ndarray:
    """Return the positions of some inputs that are as long as all of them, and as often handed over.

    They are spaced evenly through the inputs in the order of those two, since a few at random may flatter a cascade.
    """
    order = np.lexsort([np.array(subject.lengths), handed])
    count = min(subject.timed, len(order))
    places = ((np.arange(count) + 0.5) * len(order) / count).astype(int)
    return np.sort(order[places])


def measure_speed(name: str, subject: Subject, cascade: Path, handed: np.ndarray) -> Iterator[Row | str]:
    """Yield how fast the int8 file and the cascade are, beside the peer and beside each other."""
    plain = calwrap.Predictor(subject.small, device="cpu")
    both = calwrap.Predictor(cascade, device="cpu")
    timed_rows = choose_timed_rows(subject, handed)
    inputs = [subject.inputs[row] for row in timed_rows]
    trial_count = round(TRIAL_SHARE * len(inputs))
    hard = [subject.inputs[row] for row in np.flatnonzero(handed)[:trial_count]]
    yield (
        f"{name}: {handed[timed_rows].mean():.1%} of the {len(inputs):,} timed rows are handed over, "
        f"and {handed.mean():.1%} of all {len(handed):,}"
    )

    plain.predict(inputs[:4])
    both.predict(hard[:4])
    subject.peer(inputs[:4], 1)
    size = min(subject.batch_sizes, key=lambda each: seconds(lambda: subject.peer(inputs[:trial_count], each)))
    works: list[Callable[[], object]] = [
        functools.partial(subject.peer, inputs, size),
        functools.partial(plain.predict, inputs),
        functools.partial(both.predict, inputs),
    ]
    peer, small, ours = np.transpose([list(map(seconds, works)) for _ in range(ROUNDS)])
    yield Row(f"{name}, int8", f"{subject.peer_name}, batch {size}", list(peer / small), speed_up=True)
    yield Row(f"{name}, int8 cascade", f"{subject.peer_name}, batch {size}", list(peer / ours), speed_up=True)
    yield Row(f"{name}, int8 cascade", "its int8 file", list(small / ours), speed_up=True)
    ratios = time_ratios(lambda: both.predict(hard), lambda: plain.predict(hard), ROUNDS)
    yield Row(f"{name}, rows that are all handed over", "its int8 file", ratios)


SUBJECTS = {"minilm": minilm, "distilbert": distilbert, "resnet50": resnet50}


def main() -> None:
    """Build, judge and time the models that the command line names, or all of them."""
    warnings.simplefilter("ignore")
    folder, arguments = start_run_in_folder()
    print(describe_processor())
    for name in [argument for argument in arguments if argument in SUBJECTS] or SUBJECTS:
        subject = SUBJECTS[name](folder)
        cascade = make_cascade(subject, folder / f"{name}-cascade.onnx")
        print(calwrap.Predictor(cascade, device="cpu").manifest["cascade"], flush=True)
        handed = find_handed_rows(subject, cascade)
        if "unjudged" not in arguments:
            print(*judge_quality(name, subject, cascade), sep="\n", flush=True)
        if "untimed" not in arguments:
            print(*measure_speed(name, subject, cascade, handed), sep="\n", flush=True)


if __name__ == "__main__":
    main()
