"""A study's results, arranged for comparing: runs that differ only in plugin and seed form a group."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calwrap.formatting.wording import UNDEFINED, format_figure, split_labelled_and_ood

Result = Mapping[str, Any]  # what a study stores about one run
# A stage is one way of calibrating a run's model. Each has the words that head its column.
STAGES = {
    "raw": "uncalibrated",
    "temperature": "temperature",
    "shipped": "as exported",
    "grid_shifted": "grid, fitted under shift",
    "temperature_shifted": "temperature, fitted under shift",
}
SHIFTED_SETS = ("shifted", "T1", "T2", "T3")  # the first that a run has stands for them all, and is fitted under
LEAST_DIGITS = 3
MOST_DIGITS = 6


@dataclass(frozen=True)
class Spread:
    """A mean over seeds, and the sample deviation if there are several."""

    mean: float | None
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Spread":
        """Return the mean and deviation of one figure over seeds. Both are None if any seed lacks the figure."""
        if any(value is None for value in values):
            return cls(None, None)
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def text(self, digits: int = LEAST_DIGITS, divisor: float = 1) -> str:
        """Return the mean, and any deviation after a ±, both divided by `divisor`."""
        if self.mean is None:
            return UNDEFINED
        mean = f"{self.mean / divisor:.{digits}f}"
        return mean if self.deviation is None else f"{mean} ± {self.deviation / divisor:.{digits}f}"


@dataclass(frozen=True)
class RunGroup:
    """The runs of a study that differ only in their plugins and their seed, and so can be compared."""

    title: str
    runs: dict[str, list[Result]]  # by plugin label, a result for each seed

    @property
    def first(self) -> Result:
        """Return the result of the group's first run, for whatever all its runs share."""
        return next(iter(self.runs.values()))[0]

    @property
    def levels(self) -> list[str]:
        """Return the names of the labelled sets that were scored, with the clean one first."""
        return list(split_labelled_and_ood(self.first["evaluation"]["sets"])[0])

    @property
    def ood(self) -> list[str]:
        """Return the names of the out-of-distribution sets that were scored."""
        return list(split_labelled_and_ood(self.first["evaluation"]["sets"])[1])

    @property
    def test_on(self) -> list[str]:
        """Return the names of the sets that the study file's `test_on` gives."""
        return list(self.first["scoring"].get("test_on", {}))

    @property
    def main_shift(self) -> str | None:
        """Return the shift of the study's own data under which stages are fitted, or None if none was scored."""
        return next((name for name in SHIFTED_SETS if name in self.levels), None)

    @property
    def shifted(self) -> list[str]:
        """Return the names of the shifted sets that tables and figures show: the main shift, and all of `test_on`."""
        return [self.main_shift, *self.test_on] if self.main_shift else self.test_on

    @property
    def clean_and_shifted(self) -> list[str]:
        """Return the name of the clean set, and those of the shifted sets that are shown."""
        return [self.levels[0], *self.shifted]

    @property
    def unaltered(self) -> list[str]:
        """Return the names of the sets that are scored as they come: the clean one, and all of `test_on`."""
        return [self.levels[0], *self.test_on]

    @property
    def rehearses(self) -> bool:
        """Return whether the runs were exported with rehearsal. The first studies had none."""
        return self.first.get("head", {}).get("rehearse") == "auto"

    def figures(self, label: str, stage: str, level: str) -> list[Mapping[str, Any]]:
        """Return, for each seed of the plugin with this label, one stage's figures on the set named `level`."""
        if stage not in ("raw", "shipped"):
            return [run["baselines"][stage]["sets"].get(level, {}) for run in self.runs[label]]
        sets = [run["evaluation"]["sets"][level] for run in self.runs[label]]
        return [figures["raw"] if stage == "raw" else figures | figures["calibrated"] for figures in sets]

    def resamples(self, label: str, stage: str, level: str) -> list[Mapping[str, list[float]]]:
        """Return what `figures` does, but on bootstrap resamples of the rows. A run that stored none gives {}."""
        if stage in ("raw", "shipped"):
            return [figures.get("resampled", {}) for figures in self.figures(label, stage, level)]
        return [run["baselines"][stage].get("resampled", {}).get(level, {}) for run in self.runs[label]]

    def spread(self, label: str, stage: str, level: str, key: str) -> Spread:
        """Return the mean and deviation over seeds of the figure named `key`."""
        return Spread.of([figures.get(key) for figures in self.figures(label, stage, level)])

    def validation_accuracy(self, label: str) -> Spread:
        """Return a plugin's accuracy on the validation split, over its seeds."""
        return Spread.of([run["evaluation"]["model"]["calibration"]["raw"]["accuracy"] for run in self.runs[label]])

    def stages(self) -> list[str]:
        """Return the stages for which this group's runs have figures."""
        return [stage for stage in STAGES if stage in ("raw", "shipped", *self.first["baselines"])]


def choose_digits(means: Sequence[float | None], best: float | None = None) -> int:
    """Return how many decimals show two digits of the largest mean, and tell the `best` from each that differs."""
    defined = [mean for mean in means if mean is not None]
    largest = max(defined, default=0)
    rivals = [] if best is None else [mean for mean in defined if not look_equal(mean, best, MOST_DIGITS)]
    for digits in range(LEAST_DIGITS, MOST_DIGITS):
        shows_largest = largest == 0 or round(largest * 10**digits) >= 10
        if shows_largest and not any(look_equal(mean, best, digits) for mean in rivals):
            return digits
    return MOST_DIGITS


def look_equal(first: float | None, second: float | None, digits: int) -> bool:
    """Return whether two figures read the same with this many decimals."""
    return format_figure(first, digits) == format_figure(second, digits)


def group_runs(results: Sequence[Result]) -> list[RunGroup]:
    """Return the results in groups whose runs share every setting but their plugins and their seed."""
    by_settings: dict[tuple, dict[str, list[Result]]] = {}
    for result in results:
        settings = result["settings"] | {"rehearse": "auto"} | result["scoring"]
        test_on = settings.get("test_on", {})
        settings["test_on"] = " ".join(f"{name}={data}" for name, data in test_on.items()) or "none"
        shared = tuple((name, str(value)) for name, value in settings.items() if name not in ("plugin", "seed"))
        runs = by_settings.setdefault(shared, {})
        runs.setdefault(result["label"], []).append(result)
    all_settings = [dict(shared) for shared in by_settings]
    return [RunGroup(_make_title(dict(shared), all_settings), runs) for shared, runs in by_settings.items()]


def _make_title(settings: dict[str, str], all_settings: list[dict[str, str]]) -> str:
    """Return a group's title: its data, its architecture, and whatever tells it from groups that share those."""
    data_and_arch = [settings["data"], settings["arch"]]
    twins = [other for other in all_settings if [other["data"], other["arch"]] == data_and_arch]
    differences = [f"{key} {value}" for key, value in settings.items() if any(twin[key] != value for twin in twins)]
    return ", ".join(data_and_arch + differences)
