"""Every script in benchmarks/ still runs as a program, and prints its figures."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RATIO = r"\| [\d.e+-]+× as"
# For each command, a pattern for one of the last figures that it prints.
FIGURES = {
    "accuracy_estimates": r"\| electricity_ungated \| \d+ \| 0\.\d+",
    "calibrated_classifier": rf"(?s)The mean ratio is \d.*{RATIO}.*With groups: \d of 2 fits",
    "calibrators": r"Mean rank: .*calwrap \d",
    "cascade minilm": rf"handed over \| its int8 file {RATIO}",
    "cascade distilbert": rf"handed over \| its int8 file {RATIO}",
    "cascade resnet50": rf"handed over \| its int8 file {RATIO}",
    "cascade_promise": r"Broken in [\d.]+% of 2 sets",
    "cases": r"without --id: [\d.]+% of quiet windows flagged",
    "column_drift": r"Of \d+ quiet windows, \d+ name a column",
    "criteria": rf"`maxent_var:form=local` \| [\d.]+ {RATIO}",
    "decisions": r"(?s)ECE with it \| 0\.\d+.*`auto` ÷ `none`: \d",
    "estimators": r"\| CLINC150 \| .* \| \d+ of \d+ \|",
    "guarantee": r"\| 81% accurate \| 1,000 \| bonferroni \| \d",
    "install_size": r"calwrap-lite takes \d+ MB",
    "learning": rf"`wrap --same` {RATIO}",
    "likeliest": r"\| CLINC150, naive Bayes \| [+-]0\.\d+",
    "logprobs": r"accuracy on \d+ new tweets: \d",
    "medium_sets": r"cifar10, test: 50 images",
    "medium_shifts": r"\| `ce` \| \d?\.\d+",
    "monitoring_rates": r"worse in \d+ of \d+ draws",
    "photo_gate": r"\| Mean of 3 pairs \| \d",
    "photo_speed": rf"(?s)cascade: \d+ MB, accuracy \d.*photo model, cascade \| .* {RATIO}",
    "photo_training": rf"(?s)Accuracy on webcam: \d.*fits and exports {RATIO}",
    "out_of_fold": r"Out-of-fold logits answer [+-]\d",
    "out_of_fold_promise": r"Broken in [\d.]+% of 3 sets",
    "promises": r"\| Four labels: .* \| 600 \| 100\.0%",
    "random_pipelines": r"Of [1-9][\d,]* made-up rows",
    "renewal": r"Replaced in \d+",
    "reports": rf"Fashion-MNIST.* {RATIO}",
    "serving": r"[1-9][\d,]* answers, all 200",
    "sheets": r"topped up +\d+ +\d+ +\d+",
    "shift": r"(?s)Seconds of a first export.*= \d",
    "shift_models": r"6 checkpoints",
    "short_texts": r"CLINC150's queries: [\d.]+% novel",
    "spark": r"400 of 400 answers are those of `predict`",
    "speed inference predictor cache": rf"the first {RATIO}",
    "speed temperature metrics": rf"torchmetrics {RATIO}",
    "speed training gpu": rf"number of workers {RATIO}",
    "speed serve start": rf"importing torch {RATIO}",
    "speed memory": rf"JPEGs: time \| a tenth of the rows {RATIO}",
    "speed sparse": rf"scikit-learn {RATIO}",
    "table_speed": rf"rows as a DataFrame, LightGBM .* {RATIO}",
    "tables": rf"Its peak memory .* {RATIO}",
    "text": rf"DistilBERT, sentences of mixed length .* {RATIO}",
    "text_training": r"calwrap: accuracy \d",
    "training_rows": r"scaler and logistic( +\d+)+",
}


def test_every_script_has_a_quick_run():
    scripts = {path.stem for path in ROOT.glob("benchmarks/*.py") if "__main__" in path.read_text("utf-8")}
    assert scripts == {command.split()[0] for command in FIGURES}


@pytest.mark.slow
@pytest.mark.parametrize("command", FIGURES)
def test_a_quick_run_prints_its_figures(command):
    script, *arguments = command.split()
    if script == "spark" and not shutil.which("java"):
        pytest.skip("Spark needs Java")
    program = [sys.executable, "-m", f"benchmarks.{script}", "--quick", *arguments]
    done = subprocess.run(program, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert re.search(FIGURES[command], done.stdout), done.stdout
