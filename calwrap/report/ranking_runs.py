"""Which plugin is best by a figure, and which cannot be told from it: paired intervals over seeds and rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from calwrap.report.comparison import Group

BEST, TIED = "★", "≈"
LEVEL = 0.05  # shared by all pairs of plugins, since the best was picked by the same figures
LEGEND = (
    f"{BEST} is the best mean, and {TIED} cannot be told from it, by paired 95% intervals over seeds and test rows. "
    "± is the standard deviation over seeds, and not an interval."
)


@dataclass(frozen=True)
class Ranking:
    best: str
    tied: list[str]
    leads: dict[str, tuple[float, float]]  # the best's lead over each other plugin, and that lead's margin of error

    def mark(self, label: str) -> str:
        return f"{BEST} " if label == self.best else f"{TIED} " if label in self.tied else ""


def ranking(group: Group, stage: str, level: str, key: str) -> Ranking | None:
    sign = -1 if key == "accuracy" else 1
    means = {
        label: sign * mean for label in group.runs if (mean := group.spread(label, stage, level, key).mean) is not None
    }
    if len(means) < 2:
        return None
    best, pairs = min(means, key=means.__getitem__), math.comb(len(means), 2)
    leads = {
        label: (mean - means[best], _margin(group, (best, label), stage, level, key, LEVEL / pairs))
        for label, mean in means.items()
        if label != best
    }
    return Ranking(best, [label for label, (lead, margin) in leads.items() if lead <= margin], leads)


def _margin(group: Group, labels: tuple[str, str], stage: str, level: str, key: str, chance: float) -> float:
    """The variance from seeds and that from rows add up, with Satterthwaite's degrees of freedom."""
    first, second = (
        {
            run["settings"]["seed"]: figures[key]
            for run, figures in zip(group.runs[label], group.figures(label, stage, level), strict=True)
        }
        for label in labels
    )
    paired = first.keys() == second.keys()
    samples = (
        [[first[seed] - second[seed] for seed in first]]
        if paired
        else [list(each.values()) for each in (first, second)]
    )
    parts = [(np.var(each, ddof=1) / len(each), len(each) - 1) for each in samples if len(each) > 1]
    variance = sum(part for part, _ in parts) + _row_variance(group, labels, stage, level, key)
    freedom = variance**2 / max(sum(part**2 / degrees for part, degrees in parts), 1e-30)
    return float(stdtrit(np.clip(freedom, 1, 1e6), 1 - chance / 2) * math.sqrt(variance))


def _row_variance(group: Group, labels: tuple[str, str], stage: str, level: str, key: str) -> float:
    drawn = [[each.get(key) for each in group.resamples(label, stage, level)] for label in labels]
    if all(map(all, drawn)):
        return float(np.var(np.subtract(*(np.mean(np.array(each), 0) for each in drawn)), ddof=1))
    # The first studies stored no resamples. Taking the two as independent shares errs towards a tie.
    rows, share = group.first["evaluation"]["sets"][level]["n"], "accuracy" if key == "ece" else key
    shares = (((group.spread(label, stage, level, share).mean or 0) * rows + 2) / (rows + 4) for label in labels)
    return sum(each * (1 - each) / rows for each in shares)
