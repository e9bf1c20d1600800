"""python -m benchmarks.medium_shifts FOLDER: add what a study does not measure to the results of medium.toml.

That is each run's accuracy on its training images, and its ECE under shifts that no file rehearses. They are kept in
extra.json beside each result, so that a run's model is needed only once. It prints a table for each data set.
"""

import json
import warnings
from pathlib import Path

import numpy as np
from scipy.special import softmax

import calwrap
from benchmarks import shift_bank
from benchmarks.medium_sets import CHANNELS, FOLDER, TRAINING_ROWS, write_sample
from benchmarks.quick import QUICK, start_run_in_folder
from benchmarks.shift import pixels
from calwrap.inputs.images.sets import load
from calwrap.metrics import ece
from calwrap.report.comparison import Result, RunGroup, group_runs
from calwrap.studies.study import study

SHIFTED_ROWS = 1000
STAGES = {"raw": "raw", "temperature": "one temperature", "shipped": "as shipped"}
UNREHEARSED = "Unrehearsed"


def measure_run(result: Result, model: Path) -> dict[str, float]:
    """Return a run's accuracy on its training images, and its mean accuracy and ECEs under the unrehearsed shifts."""
    name = Path(result["settings"]["data"]).name
    predictor = calwrap.Predictor(model, batch_size=256)
    dataset = load(FOLDER / name)
    temperature = result["baselines"]["temperature"]["temperature"]
    training = dataset.split("train")
    test = dataset.split("test").sample(SHIFTED_ROWS)
    images = pixels(test, CHANNELS[name])
    found = []
    for family in shift_bank.FINAL:
        for strength in shift_bank.STRENGTHS:
            out = predictor.predict({"image": shift_bank.apply_shift(images, family, strength)})
            right = out["label"] == test.labels
            plain = (softmax(out["logits"] / t, 1).max(1) for t in (1, temperature))
            found.append(
                [right.mean(), *(ece(each, right, result["scoring"]["bins"]) for each in (*plain, out["confidence"]))]
            )
    fitted = predictor.predict({"image": pixels(training, CHANNELS[name])})["label"] == training.labels
    means = dict(zip(["accuracy", *STAGES], np.mean(found, 0).round(5).tolist(), strict=True))
    return means | {"training_accuracy": float(fitted.mean())}


def extra(result: Result, folder: Path) -> dict[str, float]:
    """Return a run's extra figures, which are measured once and then read from its extra.json."""
    path = folder / "runs" / result["id"] / "extra.json"
    if not path.exists():
        path.write_text(json.dumps({"format": 1} | measure_run(result, path.with_name("model.onnx"))))
    return json.loads(path.read_text())


def collect_cells(group: RunGroup, label: str, folder: Path) -> dict[str, list[float | None]]:
    """Return one loss's figures by the heading of their column. Office-Caltech has real shifts, and no extra ones."""
    shown = group.clean_and_shifted
    cells = {f"Accuracy {' / '.join(shown)}": [group.spread(label, "raw", level, "accuracy").mean for level in shown]}
    for level in shown:
        cells[level] = [group.spread(label, stage, level, "ece").mean for stage in STAGES]
    if group.test_on:
        return cells
    extras = [extra(result, folder) for result in group.runs[label]]
    means = {key: float(np.mean([each[key] for each in extras])) for key in extras[0]}
    return {"Fitted": [means["training_accuracy"]], **cells, UNREHEARSED: [means[stage] for stage in STAGES]}


def print_table(group: RunGroup, folder: Path) -> None:
    """Print the table of one data set, with a row for each loss."""
    print(f"\n{group.title}. ECE is {' / '.join(STAGES.values())}.\n")
    rows = {label: collect_cells(group, label, folder) for label in group.runs}
    headings = list(next(iter(rows.values())))
    print(f"| Loss | {' | '.join(headings)} |\n|---|" + "--:|" * len(headings))
    for label, cells in rows.items():
        texts = (" / ".join(f"{each:.3f}".lstrip("0") for each in cell) for cell in cells.values())
        print(f"| `{label}` | {' | '.join(texts)} |")


def run_tiny_study(folder: Path) -> None:
    """Write the results of a study of one short run, which stand in for those of medium.toml."""
    write_sample("cifar10", TRAINING_ROWS)
    plan = folder / "tiny.toml"
    plan.write_text('name = "Tiny"\nepochs = 3\nshift = ["T1"]\n[[grid]]\ndata = "sampled/cifar10"\nplugin = ["ce"]\n')
    study(plan, out=folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    out, _ = start_run_in_folder()
    if QUICK:
        run_tiny_study(out)
    for each in group_runs([json.loads(path.read_text()) for path in sorted(out.glob("runs/*/result.json"))]):
        print_table(each, out)
