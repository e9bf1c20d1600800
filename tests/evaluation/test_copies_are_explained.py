"""Copies of a row are spoken of where they change a result, and nowhere else."""

import re

import numpy as np
import pandas as pd
from scipy.stats import beta


def write_scores(path, seed, copies):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=1200)
    margin = 3 * (2 * labels - 1) + random.normal(size=1200) * np.where(labels, 0.3, 2)
    rows = pd.DataFrame({"ham": -margin, "spam": margin, "label": np.array(["ham", "spam"])[labels]})
    rows = pd.concat([rows, rows[labels == 1].iloc[[0] * copies]])
    rows.sample(frac=1, random_state=0).to_csv(path, index=False)


def test_two_copies_get_no_warning_and_hundreds_are_explained_beside_their_interval(cli):
    write_scores("few.csv", 0, copies=2)
    write_scores("many.csv", 1, copies=400)
    made = cli("wrap", "--data", "few.csv", "--max-error", 0.1, "--out", "model.onnx")
    assert not re.search("warning.*(clusters|equal another)", made.stderr, re.IGNORECASE)
    result = cli("evaluate", "model.onnx", "--data", "many.csv")
    assert "The largest has 401 rows" in result.stderr
    count = int(re.search(r'rows of "spam" count as (\d+)\.', result.stdout)[1])
    high = float(re.search(r"spam .* 0\.0% \(0\.0–([\d.]+)\)", result.stdout)[1]) / 100
    assert beta.ppf(0.975, 1, count) <= high + 0.001 and high <= beta.ppf(0.975, 1, count - 1) + 0.001
    assert 'of "ham" count as' not in result.stdout
