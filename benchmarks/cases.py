"""python -m benchmarks.cases [SETS]: promises and intervals on rows that come in cases, through the whole of `wrap`.

It needs tabular/electricity.csv in $CALWRAP_DATA. Each file is judged on a population of its own kind of rows.
"""

import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import calwrap
from tests import case_populations as drawn

DELTA, DAY = 0.05, 48
ERROR = {"max_error": 0.1}


@dataclass(frozen=True)
class Setting:
    draw: Callable[..., pd.DataFrame]  # from a random generator, and how many times the usual size
    options: Mapping[str, Any]
    model: Callable[[Path], Path] | None = None  # None for saved scores


@dataclass
class Tally:
    broken: list[bool] = field(default_factory=list)  # for each file that was written
    answered: list[float] = field(default_factory=list)
    wrap_covers: list[bool] = field(default_factory=list)  # whether its interval holds the true error
    evaluate_covers: list[bool] = field(default_factory=list)


@functools.cache
def _electricity() -> pd.DataFrame:
    """Boosting's scores on the days that it was not trained on."""
    rows = pd.read_csv(Path(os.environ["CALWRAP_DATA"]) / "tabular/electricity.csv")
    trained = np.arange(len(rows)) // DAY % 4 == 0
    inputs = rows.drop(columns="label")
    model = HistGradientBoostingClassifier(random_state=0).fit(inputs[trained], rows["label"][trained])
    return pd.DataFrame({"logit": model.decision_function(inputs[~trained]), "label": rows["label"][~trained]})


def whole_days(random: np.random.Generator, scale: int = 1) -> pd.DataFrame:
    rows = _electricity()
    days = np.sort(random.permutation(len(rows) // DAY)[: 100 * scale])
    return rows.iloc[(DAY * days[:, None] + np.arange(DAY)).ravel()]


SETTINGS = {
    "Independent rows": Setting(drawn.independent, ERROR),
    "One customer in twenty sends twenty hard rows, with `--id`": Setting(drawn.unequal_cases, ERROR | {"id": "who"}),
    "600 rows, five times each": Setting(drawn.five_copies, ERROR),
    "Copies, log-normal in number": Setting(drawn.lognormal_copies, ERROR),
    "A table of 125 distinct inputs, under `--max-miss`": Setting(
        drawn.few_inputs, {"max_miss": "1=0.1"}, drawn.save_code_model
    ),
    "Each group, with `--by`": Setting(drawn.groups, ERROR | {"by": "site"}),
    "100 whole days of electricity, at 15%": Setting(whole_days, {"max_error": 0.15}),
}


def simulate(setting: Setting, sets: int, folder: Path) -> Tally:
    random = np.random.default_rng(1)
    population = setting.draw(random, 60)
    labels = population["label"].to_numpy()
    model = setting.model(folder / "their.onnx") if setting.model else None
    file = folder / "m.onnx"
    tally = Tally()
    for _ in range(sets):
        try:
            made = calwrap.wrap(model, data=setting.draw(random), delta=DELTA, out=file, **setting.options)["model"]
        except calwrap.CalwrapError:
            continue
        out = calwrap.Predictor(file).predict(population)
        answered, wrong = ~out["abstain"], out["label"] != labels
        error = wrong[answered].mean()
        if guarantee := made["guarantee"]:
            parts = [answered, *(answered & (population["site"] == name) for name in guarantee.get("groups", ()))]
            tally.broken.append(max(wrong[each].mean() for each in parts) > guarantee["max_error"])
        else:
            tally.broken.append((wrong & answered)[labels == 1].mean() > made["promises"][0]["level"])
        tally.answered.append(answered.mean())
        low, high = made["calibration"]["selective_error_interval"]
        tally.wrap_covers.append(low <= error <= high)
        figures = calwrap.evaluate(file, data=setting.draw(random), split="all")["sets"]["T0"]
        low, high = figures["intervals"]["selective_error"]
        tally.evaluate_covers.append(low <= error <= high)
    return tally


def quiet_alarms(runs: int, folder: Path, with_id: bool) -> tuple[float, float]:
    """With 20 rows to a customer: the windows that are flagged, and the runs that call a kept promise broken."""
    random = np.random.default_rng(2)
    columns = ["logit", "label", *(["who"] if with_id else [])]
    population = drawn.customers(random, 10_000)
    flagged, broken = [], []
    for _ in range(runs):
        rows = drawn.customers(random, 600)[columns]
        file = calwrap.wrap(data=rows, id="who" if with_id else None, max_error=0.12, out=folder / "m.onnx")["path"]
        out = calwrap.Predictor(file).predict(population)
        windows = calwrap.monitor(file, data=drawn.customers(random, 500)[columns])["windows"]
        flagged += [each["drift"] for each in windows]
        if (out["label"] != population["label"])[~out["abstain"]].mean() <= 0.12:
            broken.append(any(each["guarantee_broken"] for each in windows))
    return float(np.mean(flagged)), float(np.mean(broken))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("| Rows | Files written | Broken | Answered | `wrap` covers | `evaluate` covers |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"CALWRAP_CACHE": scratch, "CALWRAP_CACHE_GB": "0.001"}
        for name, chosen in SETTINGS.items():
            found = simulate(chosen, count, Path(scratch))
            means = [np.mean(each) for each in (found.answered, found.wrap_covers, found.evaluate_covers)]
            shares = len(found.broken) / count, sum(found.broken) / count, *means
            print(f"| {name} | {' | '.join(f'{each:.1%}' for each in shares)} |", flush=True)
        for named in True, False:
            alarms = quiet_alarms(max(1, count // 5), Path(scratch), named)
            print(
                "monitor, {} --id: {:.2%} of quiet windows flagged, {:.1%} of runs call a kept promise broken".format(
                    "with" if named else "without", *alarms
                ),
                flush=True,
            )
