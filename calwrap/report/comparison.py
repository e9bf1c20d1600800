"""A study's results, arranged for comparing: runs that differ only in plugin and seed form a group."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calwrap.formatting.wording import UNDEFINED, own_and_foreign

Result = Mapping[str, Any]
STAGES = {
    "raw": "uncalibrated",
    "temperature": "temperature",
    "shipped": "as exported",
    "grid_shifted": "grid, fitted under shift",
    "temperature_shifted": "temperature, fitted under shift",
}
SHIFTED_SETS = ("shifted", "T1", "T2", "T3")  # the first that a run has is "the" shifted set


@dataclass(frozen=True)
class Spread:
    """A mean over seeds, and the sample deviation if there are several."""

    mean: float | None
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Spread":
        if any(value is None for value in values):
            return cls(None, None)
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def text(self, divisor: float = 1) -> str:
        if self.mean is None:
            return UNDEFINED
        return f"{self.mean / divisor:.3f}" + ("" if self.deviation is None else f" ± {self.deviation / divisor:.3f}")


@dataclass(frozen=True)
class Group:
    title: str
    runs: dict[str, list[Result]]  # by plugin label, a result for each seed

    @property
    def first(self) -> Result:
        return next(iter(self.runs.values()))[0]

    @property
    def levels(self) -> list[str]:
        return list(own_and_foreign(self.first["evaluation"]["sets"])[0])

    @property
    def foreign(self) -> list[str]:
        return list(own_and_foreign(self.first["evaluation"]["sets"])[1])

    @property
    def shifted(self) -> str | None:
        return next((name for name in SHIFTED_SETS if name in self.levels), None)

    def figures(self, label: str, stage: str, level: str) -> list[Mapping[str, Any]]:
        """One stage's figures on one set, for each seed."""
        if stage not in ("raw", "shipped"):
            return [run["baselines"][stage]["sets"].get(level, {}) for run in self.runs[label]]
        sets = [run["evaluation"]["sets"][level] for run in self.runs[label]]
        return [each["raw"] if stage == "raw" else each | each["calibrated"] for each in sets]

    def resamples(self, label: str, stage: str, level: str) -> list[Mapping[str, list[float]]]:
        """The same on resamples of the rows, or nothing for a run that stored none."""
        if stage in ("raw", "shipped"):
            return [each.get("resampled", {}) for each in self.figures(label, stage, level)]
        return [run["baselines"][stage].get("resampled", {}).get(level, {}) for run in self.runs[label]]

    def spread(self, label: str, stage: str, level: str, key: str) -> Spread:
        return Spread.of([figures.get(key) for figures in self.figures(label, stage, level)])

    def validation_accuracy(self, label: str) -> Spread:
        return Spread.of([run["evaluation"]["model"]["calibration"]["raw"]["accuracy"] for run in self.runs[label]])

    def stages(self) -> list[str]:
        return [stage for stage in STAGES if stage in ("raw", "shipped", *self.first["baselines"])]


def groups(results: Sequence[Result]) -> list[Group]:
    found: dict[tuple, dict[str, list[Result]]] = {}
    for result in results:
        shared = {key: str(value) for key, value in (result["settings"] | result["scoring"]).items()}
        key = tuple((name, value) for name, value in shared.items() if name not in ("plugin", "seed"))
        found.setdefault(key, {}).setdefault(result["label"], []).append(result)
    return [Group(_title(dict(key), [dict(other) for other in found]), runs) for key, runs in found.items()]


def _title(own: dict[str, str], everyone: list[dict[str, str]]) -> str:
    """The data and the architecture, and whatever else tells this group from one that shares them."""
    twins = [other for other in everyone if (other["data"], other["arch"]) == (own["data"], own["arch"])]
    extras = [f"{key} {value}" for key, value in own.items() if any(other[key] != value for other in twins)]
    return ", ".join([own["data"], own["arch"], *extras])
