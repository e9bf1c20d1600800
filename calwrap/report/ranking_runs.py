"""Which plugin is best by a figure, and which cannot be told from it: paired intervals over seeds and rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from calwrap.report.comparison import MOST_DIGITS, RunGroup, choose_digits, look_equal

BEST = "★"
TIED = "≈"
LEVEL = 0.05  # shared by all pairs of plugins, since the best was picked by the same figures
LEGEND = (
    f"{BEST} is the best mean, and {TIED} cannot be told from it, by paired 95% intervals over seeds and test rows. "
    f"Where several share the best mean, all have {TIED}. ± is the standard deviation over seeds, and not an interval."
)


@dataclass(frozen=True)
class Ranking:
    """The plugin with the best mean of one figure, and the plugins that cannot be told from it."""

    best: str
    tied: list[str]
    leads: dict[str, tuple[float, float]]  # the best's lead over each other plugin, and that lead's margin of error
    digits: int  # the decimals that tell the best mean from the others
    is_shared: bool  # another plugin has the best mean too

    def find_worst(self) -> str | None:
        """Return the plugin that is furthest behind, of those that can be told from the best, if there are any."""
        behind = [label for label in self.leads if label not in self.tied]
        return max(behind, key=self.leads.__getitem__, default=None)

    def mark(self, label: str) -> str:
        """Return the sign that stands before a plugin's figure in a table, if it is the best or tied with it."""
        if label == self.best:
            return f"{TIED} " if self.is_shared else f"{BEST} "
        return f"{TIED} " if label in self.tied else ""


def rank_plugins(group: RunGroup, stage: str, level: str, key: str) -> Ranking | None:
    """Rank a group's plugins by one figure on one test set. Return None if fewer than two have that figure."""
    sign = -1 if key == "accuracy" else 1  # so that lower is always better
    means = {}
    for label in group.runs:
        mean = group.spread(label, stage, level, key).mean
        if mean is not None:
            means[label] = sign * mean
    if len(means) < 2:
        return None
    best = min(means, key=means.__getitem__)
    alpha = LEVEL / math.comb(len(means), 2)
    leads = {
        label: (mean - means[best], _compute_margin(group, (best, label), stage, level, key, alpha))
        for label, mean in means.items()
        if label != best
    }
    equals = [label for label in leads if look_equal(means[label], means[best], MOST_DIGITS)]
    tied = [label for label, (lead, margin) in leads.items() if lead <= margin or label in equals]
    digits = choose_digits([sign * mean for mean in means.values()], sign * means[best])
    return Ranking(best, tied, leads, digits, is_shared=bool(equals))


def _compute_margin(group: RunGroup, labels: tuple[str, str], stage: str, level: str, key: str, alpha: float) -> float:
    """Return the margin of error of the difference between two plugins' means, at the significance level `alpha`.

    The variance from seeds and that from rows add up, with Satterthwaite's degrees of freedom. Runs are paired by
    seed if both plugins have the same seeds.
    """
    first = _collect_by_seed(group, labels[0], stage, level, key)
    second = _collect_by_seed(group, labels[1], stage, level, key)
    if first.keys() == second.keys():
        samples = [[first[seed] - second[seed] for seed in first]]
    else:
        samples = [list(first.values()), list(second.values())]
    parts = [(np.var(sample, ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    variance = sum(part for part, _ in parts) + _compute_row_variance(group, labels, stage, level, key)
    freedom = variance**2 / max(sum(part**2 / degrees for part, degrees in parts), 1e-30)
    return float(stdtrit(np.clip(freedom, 1, 1e6), 1 - alpha / 2) * math.sqrt(variance))


def _collect_by_seed(group: RunGroup, label: str, stage: str, level: str, key: str) -> dict[int, float]:
    """Return one plugin's value of a figure for each of its seeds."""
    runs = zip(group.runs[label], group.figures(label, stage, level), strict=True)
    return {run["settings"]["seed"]: figures[key] for run, figures in runs}


def _compute_row_variance(group: RunGroup, labels: tuple[str, str], stage: str, level: str, key: str) -> float:
    """Return the variance of the difference between two plugins' means, over bootstrap resamples of the test rows."""
    means = []
    for label in labels:
        by_seed = [resamples[key] for resamples in group.resamples(label, stage, level)]
        means.append(np.mean(by_seed, axis=0))
    return float(np.var(means[0] - means[1], ddof=1))
