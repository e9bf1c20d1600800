# Written from the declared options by `make docs`. Do not edit.
# ruff: noqa: E501

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from calwrap.plugin.contract import Calibrator, Plugin
from calwrap.schema.compare_results import CompareResult
from calwrap.schema.monitor_results import MonitorResult, ReviewResult
from calwrap.schema.results import EvaluateResult, ExportResult, TrainResult

def train(
    *,
    data: str | PathLike[str] | None = None,
    plugin: str | Plugin | Sequence[str | Plugin] | None = None,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    id: str | None = None,
    arch: str | None = None,
    pretrained: bool | None = None,
    size: int | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    track: str | None = None,
    seed: int | None = None,
    resume: bool = False,
    download: bool = False,
    device: str = "auto",
    out: str | PathLike[str] = "model.pt",
    distributed: bool = False,
) -> TrainResult:
    """Train a classifier of images or of texts, and write its checkpoint.

    With `resume`, a setting that is left out has the value that the interrupted run had.

    Args:
        data: A named set such as fashion-mnist, a folder of images, or a table of labelled texts. [default: digits]
        plugin: A loss, and any batch transforms, such as mixup:alpha=0.2. See `calwrap plugins`. Repeatable. [default: ce]
        text: The column of texts, or the two of a pair, where the headings do not show it.
        label: The column of labels. [default: label]
        id: Rows that share this column's value, such as a customer, stay in one split. A promise counts them as one.
        arch: The frozen encoder hf:NAME or, for images, small-cnn, a torchvision classifier or timm:NAME. [default: DINOv2 for photos, MiniLM for texts, and small-cnn for named sets and images under 64 pixels]
        pretrained: Start from the architecture's published weights.
        size: Resize the short side to this, and crop the centre.
        recipe: The optimiser and schedule: quick, maxent, maxent-wilds or mixup. [default: quick]
        epochs: Passes over the training rows. [default: the recipe's]
        lr: The learning rate. [default: the recipe's]
        batch_size: Rows in each step. [default: the recipe's]
        track: A shift level at which the validation rows are also scored, each epoch.
        seed: Seeds everything that is random, except the splits. [default: 0]
        resume: Continue an interrupted run.
        download: Allow a named set's download of over 1 GB.
        device: auto takes a GPU where there is one. [default: auto]
        out: The checkpoint to write. [default: model.pt]
        distributed: The ranks of a torchrun job share each batch.

    Returns:
        What `calwrap train --json` prints: the `path`, the `classes`, and the `history` of the epochs.

    Example:
        >>> calwrap.train(data="photos")["path"]
        'model.pt'
    """

def export(
    model: Any,
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    labels: object = None,
    download: bool = False,
    coverage: float | None = None,
    max_error: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    max_miss: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    by: str | None = None,
    delta: float = 0.05,
    novelty_rate: float | None = None,
    set_coverage: float | None = None,
    per_class: bool = False,
    costs: str | PathLike[str] | Mapping[str, Mapping[str, float]] | None = None,
    prior: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    prior_from: object = None,
    temperature: str | float = "auto",
    correction: str | Calibrator = "auto",
    rehearse: str = "auto",
    adapt: object = None,
    learn: bool = False,
    shift: str = "T0",
    quantize: Literal["int8"] | None = None,
    first: str | PathLike[str] | None = None,
    max_loss: float = 0.005,
    text: str | Sequence[str] | None = None,
    classes: str | PathLike[str] | Iterable[object] | None = None,
    tokenizer: object = None,
    scores: str = "auto",
    size: float | str | Sequence[float] | None = None,
    resize: float | str | Sequence[float] | None = None,
    interpolation: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    distributed: bool = False,
    input: Literal["image", "tensor"] = "image",
    out: str | PathLike[str] | None = None,
) -> ExportResult:
    """Write a checkpoint, a torch module or a Hugging Face classifier as a calibrated ONNX file.

    A module needs `data`. A checkpoint brings its own data, classes and preprocessing.

    Args:
        model: The path of a checkpoint, a torch module, or "hf:NAME_OR_FOLDER".
        data: What to calibrate on. [default: the checkpoint's validation split]
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        label: The column of labels. Several mean multi-label. [default: label]
        id: Rows that share this column's value, such as a customer, are not independent. [default: the file's own]
        labels: A sheet from `review`, or a table of ids and labels, for the rows of data=. Repeatable.
        download: Allow a named set's download of over 1 GB.
        coverage: The share of inputs to answer. [default: 0.9]
        max_error: Instead of coverage=: certify this error among the answers, or among those that name a class.
        max_miss: Certify that at most this share of a class gets a wrong answer.
        by: Make max_error= hold within each group of this column too.
        delta: The chance that any max_error= or max_miss= is broken. [default: 0.05]
        novelty_rate: The share of familiar inputs refused as novel; 0 is off. [default: 0.02]
        set_coverage: Add prediction sets that hold the true class this often.
        per_class: Make set_coverage= hold for each class.
        costs: A row for each true class; a column for each decision, and perhaps abstain.
        prior: The class mix in production.
        prior_from: Estimate that mix from unlabelled rows.
        temperature: auto minimises NLL; adaptive also rises on unfamiliar inputs. [default: auto]
        correction: A calibrator from `calwrap plugins`. auto picks one where it beats one temperature. [default: auto]
        rehearse: auto learns from corrupted images how confidence should fall under shift. [default: auto]
        adapt: Recalibrate on unlabelled rows of a new domain. Assumes the calibration rows' class mix, or prior=.
        learn: Refit the model's last layer on data= first, and keep that if it is more accurate.
        shift: Calibrate on shifted images, at a cost on clean ones.
        quantize: Quantise the model for a CPU, and calibrate what will run.
        first: A cascade: this small model answers the rows that it is sure of. auto makes one.
        max_loss: The accuracy that first= may cost. [default: 0.005]
        text: The column of text, or the two of a pair. [default: text, and text_pair]
        classes: The model's classes, in its order. [default: its own, or the data's, sorted]
        tokenizer: A text model's tokenizer.json.
        scores: What the model puts out. [default: auto]
        size: The model's image size. With it, the file takes raw images.
        resize: Before the centre crop: N is the short side, HxW stretches.
        interpolation: How images are resized. [default: bilinear]
        mean: Subtracted from pixels that run from 0 to 1. [default: 0]
        std: What they are then divided by. [default: 1]
        distributed: The ranks of a torchrun job share the work.
        input: tensor leaves preprocessing to you. [default: image]
        out: The file to write. [default: the checkpoint's name ending in .onnx, or model.onnx]

    Returns:
        What `calwrap export --json` prints: the `path` that was written, and its manifest as `model`.

    Example:
        >>> calwrap.export("model.pt", max_error=0.05)["path"]
        'model.onnx'
    """

def wrap(
    model: Any = None,
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    labels: object = None,
    download: bool = False,
    coverage: float | None = None,
    max_error: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    max_miss: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    by: str | None = None,
    delta: float = 0.05,
    novelty_rate: float | None = None,
    set_coverage: float | None = None,
    per_class: bool = False,
    costs: str | PathLike[str] | Mapping[str, Mapping[str, float]] | None = None,
    prior: float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None = None,
    prior_from: object = None,
    temperature: str | float = "auto",
    correction: str | Calibrator = "auto",
    rehearse: str = "auto",
    adapt: object = None,
    learn: bool = False,
    shift: str = "T0",
    quantize: Literal["int8"] | None = None,
    first: str | PathLike[str] | None = None,
    max_loss: float = 0.005,
    text: str | Sequence[str] | None = None,
    classes: str | PathLike[str] | Iterable[object] | None = None,
    tokenizer: object = None,
    scores: str = "auto",
    size: float | str | Sequence[float] | None = None,
    resize: float | str | Sequence[float] | None = None,
    interpolation: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    distributed: bool = False,
    same: bool = False,
    threshold_only: bool = False,
    source_output: str | None = None,
    out: str | PathLike[str] | None = None,
) -> ExportResult:
    """Calibrate an ONNX classifier, a fitted scikit-learn estimator or, with no model, the scores in `data`.

    `data` is a path, a DataFrame, a list of dicts, `(inputs, labels)`, a dict of arrays, a Dataset or a DataLoader.

    Args:
        model: The path of an ONNX classifier or a calwrap file, an `onnx.ModelProto`, or a fitted scikit-learn classifier or pipeline. With none, `data` holds saved scores.
        data: Labelled rows that the model was not trained on.
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        label: The column of labels. Several mean multi-label. [default: label]
        id: Rows that share this column's value, such as a customer, are not independent. [default: the file's own]
        labels: A sheet from `review`, or a table of ids and labels, for the rows of data=. Repeatable.
        download: Allow a named set's download of over 1 GB.
        coverage: The share of inputs to answer. [default: 0.9]
        max_error: Instead of coverage=: certify this error among the answers, or among those that name a class.
        max_miss: Certify that at most this share of a class gets a wrong answer.
        by: Make max_error= hold within each group of this column too.
        delta: The chance that any max_error= or max_miss= is broken. [default: 0.05]
        novelty_rate: The share of familiar inputs refused as novel; 0 is off. [default: 0.02]
        set_coverage: Add prediction sets that hold the true class this often.
        per_class: Make set_coverage= hold for each class.
        costs: A row for each true class; a column for each decision, and perhaps abstain.
        prior: The class mix in production.
        prior_from: Estimate that mix from unlabelled rows.
        temperature: auto minimises NLL; adaptive also rises on unfamiliar inputs. [default: auto]
        correction: A calibrator from `calwrap plugins`. auto picks one where it beats one temperature. [default: auto]
        rehearse: auto learns from corrupted images how confidence should fall under shift. [default: auto]
        adapt: Recalibrate on unlabelled rows of a new domain. Assumes the calibration rows' class mix, or prior=.
        learn: Refit the model's last layer on data= first, and keep that if it is more accurate.
        shift: Calibrate on shifted images, at a cost on clean ones.
        quantize: Quantise the model for a CPU, and calibrate what will run.
        first: A cascade: this small model answers the rows that it is sure of. auto makes one.
        max_loss: The accuracy that first= may cost. [default: 0.005]
        text: The column of text, or the two of a pair. [default: text, and text_pair]
        classes: The model's classes, in its order. [default: its own, or the data's, sorted]
        tokenizer: A text model's tokenizer.json.
        scores: What the model puts out. [default: auto]
        size: The model's image size. With it, the file takes raw images.
        resize: Before the centre crop: N is the short side, HxW stretches.
        interpolation: How images are resized. [default: bilinear]
        mean: Subtracted from pixels that run from 0 to 1. [default: 0]
        std: What they are then divided by. [default: 1]
        distributed: The ranks of a torchrun job share the work.
        same: Start from the options that this calwrap file was made with.
        threshold_only: Keep all of this calwrap file but its threshold, and set that on data=.
        source_output: The output that holds the class scores.
        out: The file to write. [default: MODEL's name, ending in .calibrated.onnx]

    Returns:
        What `calwrap wrap --json` prints: the `path` that was written, and its manifest as `model`. It prints as
        the command's summary.

    Example:
        >>> result = calwrap.wrap(pipeline, data=validation_frame, max_error=0.05)
        >>> result["path"]
        'model.calibrated.onnx'
    """

def evaluate(
    model: str | PathLike[str],
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    labels: object = None,
    download: bool = False,
    split: str | None = None,
    shift: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    ood: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    by: str | Sequence[str] | None = None,
    bins: int = 15,
    require: str | Sequence[str] = (),
    report: str | PathLike[str] | None = None,
    card: str | PathLike[str] | None = None,
    distributed: bool = False,
) -> EvaluateResult:
    """Score a calibrated file on clean, shifted and out-of-distribution data.

    A requirement that fails raises nothing: look at `met` under `requirements`.

    Args:
        model: A calibrated file.
        data: Labelled rows. [default: the named set that the file was calibrated on]
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        label: The column of labels. Several mean multi-label. [default: label]
        id: Rows that share this column's value, such as a customer, are not independent. [default: the file's own]
        labels: A sheet from `review`, or a table of ids and labels, for the rows of data=. Repeatable.
        download: Allow a named set's download of over 1 GB.
        split: Score this split, even if it was fitted on. [default: test]
        shift: Shift levels, from clean (T0) to severe (T3). [default: T0]
        ood: Out-of-distribution sets, on which the file should abstain.
        by: Also give the figures for each group of these columns. Numbers are banded.
        bins: Groups of confidence, for ECE. [default: 15]
        require: Exit with 3 unless this holds. Repeatable.
        report: Also write a report.
        card: Also write a model card, which holds no rows.
        distributed: The ranks of a torchrun job share the work.

    Returns:
        What `calwrap evaluate --json` prints, with each set's figures under `sets`.

    Example:
        >>> result = calwrap.evaluate("model.onnx", data="test.csv")
        >>> result["sets"]["T0"]["calibrated"]["ece"]
        0.011
    """

def compare(
    old: str | PathLike[str],
    new: str | PathLike[str],
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    labels: object = None,
    download: bool = False,
    split: str | None = None,
    shift: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    ood: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    margin: float = 0.005,
) -> CompareResult:
    """Score two files on the same rows, and say whether the new one would serve worse.

    Args:
        old: The file that is deployed.
        new: The file that may take its place.
        data: Labelled rows. [default: the named set that the file was calibrated on]
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        label: The column of labels. Several mean multi-label. [default: label]
        id: Rows that share this column's value, such as a customer, are not independent. [default: the file's own]
        labels: A sheet from `review`, or a table of ids and labels, for the rows of data=. Repeatable.
        download: Allow a named set's download of over 1 GB.
        split: Score this split, even if it was fitted on. [default: test]
        shift: Shift levels, from clean (T0) to severe (T3). [default: T0]
        ood: Out-of-distribution sets, on which the file should abstain.
        margin: How much worse a figure may be, however surely. [default: 0.005]

    Returns:
        What `calwrap compare --json` prints. `worse` is the verdict, and `reasons` says why.

    Example:
        >>> calwrap.compare("live.onnx", "new.onnx", data="test.csv")["worse"]
        False
    """

def monitor(
    model: str | PathLike[str],
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    time: str | None = None,
    since: int | str | None = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    labels: object = None,
    download: bool = False,
    window: int | str = 1000,
    fail_on: str | None = None,
    report: str | PathLike[str] | None = None,
) -> MonitorResult:
    """Estimate accuracy and look for drift, window by window.

    Labels are used where rows have them, and those must be a random sample, such as `review` draws.
    `fail_on` raises nothing: look at `failed`.

    Args:
        model: A calibrated file.
        data: Rows in the order of time, or a log from `calwrap serve --log`.
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        time: The column that says when each row came.
        since: Only the rows from a date on, those of the last 30d or 3M, or those from a row's number on.
        label: The column of labels. Several mean multi-label. [default: label]
        id: Rows that share this column's value, such as a customer, are not independent. [default: the file's own]
        labels: A sheet from `review`, or a table of ids and labels, for the rows of data=. Repeatable.
        download: Allow a named set's download of over 1 GB.
        window: Rows in each window, or a time such as 12h or 7d. [default: 1000]
        fail_on: Exit with 3 if any window has drifted, or has broken a promise.
        report: Also write a report.

    Returns:
        What `calwrap monitor --json` prints: the verdict `still_right`, and the figures of each of the `windows`, of
        the `recent_labels`, and `overall`.

    Example:
        >>> result = calwrap.monitor("model.onnx", data="answers.jsonl")
        >>> result["overall"]["estimated_accuracy"]
        0.91
    """

def review(
    model: str | PathLike[str],
    *,
    data: object = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    time: str | None = None,
    since: int | str | None = None,
    id: str | None = None,
    labels: object = None,
    budget: int = 200,
    csv: str | PathLike[str] = "review.csv",
) -> ReviewResult:
    """Draw a plain random sample of the rows, and write it as a sheet to label.

    Once its `label` column is filled in, the sheet is what `labels=` takes in `monitor`, `evaluate`, `compare` and
    `wrap`. Given the earlier sheets as `labels=`, this draws the next round, of other rows.

    Args:
        model: A calibrated file.
        data: Rows that the file has met, or a log from `calwrap serve --log`.
        device: auto takes a GPU where there is one. [default: auto]
        batch_size: Rows at a time.
        seed: Seeds everything that is random, except the splits. [default: 0]
        time: The column that says when each row came.
        since: Only the rows from a date on, those of the last 30d or 3M, or those from a row's number on.
        id: The column that names the rows. [default: the file's own, or id]
        labels: An earlier sheet, to draw the next round, of other rows. Repeatable.
        budget: How many rows to draw. [default: 200]
        csv: The file to write. [default: review.csv]

    Returns:
        What `calwrap review --json` prints: the `path` that was written, its `round`, and how many of the `rows` were
        `picked`.

    Example:
        >>> calwrap.review("model.onnx", data="recent.csv", budget=200, csv="review.csv")["picked"]
        200
    """
