"""python -m benchmarks.cascade_promise FOLDER [SETS]: how often a cascade breaks its promise, on simulated rows."""

import warnings
from pathlib import Path

import numpy as np

import calwrap
from benchmarks.quick import pick, start_run_in_folder
from samples.two_models import large_and_small, rows

MAX_ERROR = 0.1
DELTA = 0.05
CALIBRATION_ROWS = 1500
POPULATION = pick(100_000, quick=2000)


def main(folder: Path, sets: int) -> None:
    """Print the share of calibration sets whose cascade breaks its promise on the whole population."""
    (large, small) = large_and_small(folder)
    (inputs, labels) = rows(POPULATION, sets)
    found = []
    for seed in range(sets):
        data = rows(CALIBRATION_ROWS, seed)
        made = calwrap.wrap(large, data=data, first=small, max_error=MAX_ERROR, delta=DELTA, out=folder / "both.onnx")
        out = calwrap.Predictor(made["path"], batch_size=4096).predict(inputs)
        answered = ~out["abstain"]
        found.append(((out["label"] != labels)[answered].mean() > MAX_ERROR, answered.mean(), out["stage"].mean()))
    broken, answered, handed = np.mean(found, 0)
    print(f"Broken in {broken:.1%} of {sets:,} sets; {answered:.1%} answered, and {handed:.1%} handed over")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    work_folder, arguments = start_run_in_folder()
    main(work_folder, int(arguments[0]) if arguments else pick(1000, quick=2))
