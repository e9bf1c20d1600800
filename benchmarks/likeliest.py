"""python -m benchmarks.likeliest FOLDER: the default file's test accuracy, against that of the model it was made from.

It takes the pairs of benchmarks.calibrators. One whose network or data is not at hand is listed as not run.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

import calwrap
from benchmarks import real_scores

DRAWS = {300: 5, 5000: 2}


def gain(scored: real_scores.Scored, rows: int, folder: Path) -> float:
    probabilities, labels = scored
    gains = []
    for draw in range(DRAWS[rows]):
        given, test = np.split(np.random.default_rng(draw).permutation(len(labels)), [rows])
        data = {"probabilities": probabilities[given], "labels": labels[given]}
        file = calwrap.wrap(data=data, out=folder / "likeliest.onnx")["path"]
        said = calwrap.Predictor(file).predict(probabilities[test])["label"]
        gains.append((said == labels[test]).mean() - (probabilities[test].argmax(1) == labels[test]).mean())
    return float(np.mean(gains))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    scratch = Path(sys.argv[1])
    print("| Data and model | 300 rows | 5,000 rows |\n|---|--:|--:|")
    for name in real_scores.DEVELOPMENT if sys.argv[2:] == ["development"] else real_scores.FINAL:
        try:
            pair = real_scores.scored(name, scratch)
        except calwrap.CalwrapError:
            print(f"| {name} | not run | not run |")
            continue
        print(f"| {name} | {' | '.join(f'{gain(pair, rows, scratch):+.4f}' for rows in DRAWS)} |", flush=True)
