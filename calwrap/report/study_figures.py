"""The plots for one group of a study's runs: those of the MaxEnt and Mixup papers, for whichever plugins ran."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.report import epochs, plots
from calwrap.report.comparison import RunGroup
from calwrap.report.model_page import LEGEND, STAGES
from calwrap.report.panels import COLOURS, Figure, assign_colours

RAW_OVER_SEEDS = "Uncalibrated. Whiskers are the deviation over seeds."
AXIS_LETTERS = 28  # how many fit side by side under a panel
BUILT_IN = re.compile(r"(ce|focal|poly|mixup|maxent_mean|maxent_var)\b")  # the start of such a plugin's label


def plot_study_figures(group: RunGroup) -> dict[str, Figure]:
    """Return a group's figures, each by a name fit for a file. A figure that the group has no runs for is left out."""
    return {name: figure for name, figure in _plot_all(group) if figure.panels}


def choose_main_labels(group: RunGroup) -> list[str]:
    """Return the label of every plugin setting, except most points of a sweep over Mixup's α.

    Such a sweep has a figure of its own, so only its points nearest to 0 and 0.3 are kept here.
    """
    alphas = _find_sweep(group, "mixup", "alpha")
    if len(alphas) <= 3:
        return list(group.runs)
    kept = {_find_nearest(alphas, alpha) for alpha in (0, 0.3)}
    return [label for label in group.runs if label not in alphas or label in kept]


def _find_nearest(sweep: Mapping[str, float], value: float) -> str:
    """Return the label in a sweep whose parameter is nearest to this value."""
    return min(sweep, key=lambda label: abs(sweep[label] - value))


def _find_sweep(group: RunGroup, plugin: str, parameter: str) -> dict[str, float]:
    """Return the value of a plugin's one parameter, in rising order, by each label that is that plugin alone.

    Plain cross-entropy (`ce`) counts as the value 0.
    """
    values = {}
    for label, runs in group.runs.items():
        specs = [spec for spec in runs[0]["settings"]["plugin"] if spec != "ce"]
        if not specs:
            values[label] = 0.0
        elif match := re.fullmatch(f"{plugin}:{parameter}=([^ ,]+)", " ".join(specs)):
            values[label] = float(match[1])
    return dict(sorted(values.items(), key=lambda item: item[1]))


def _pool_bins(seeds: Sequence[Mapping[str, Any]]) -> plots.Bins:
    """Return the reliability bins of several seeds, merged as if their rows were one set."""
    counts = np.array([seed["bins"]["count"] for seed in seeds])
    pooled = {"count": counts.sum(0)}
    for key in "confidence", "accuracy":
        totals = (counts * [seed["bins"][key] for seed in seeds]).sum(0)
        pooled[key] = totals / pooled["count"].clip(1)
    return pooled


def _average_curves(group: RunGroup, colours: Mapping[str, str], stage: str, level: str, key: str) -> dict[str, Any]:
    """Return the curve named `key`, averaged over seeds, for each plugin in `colours`, by that plugin's colour."""
    curves = {}
    for label, colour in colours.items():
        seeds = [seed[key] for seed in group.figures(label, stage, level)]
        curves[colour] = np.array(seeds, float).mean(0)
    return curves


def _collect_spreads(group: RunGroup, cells: Sequence[tuple[str, str]], key: str) -> tuple[list, list]:
    """Return the means and the deviations of an uncalibrated figure, for each pair of a plugin's label and a set."""
    spreads = [group.spread(label, "raw", level, key) for label, level in cells]
    return [spread.mean for spread in spreads], [spread.deviation for spread in spreads]


def _plot_metrics_by_set(group: RunGroup, title: str, labels: Sequence[str]) -> Figure:
    """Return bar charts of uncalibrated ECE, MCE and NLL on each set, with a bar for each of these plugins."""
    colours = assign_colours(labels)
    panels = []
    for levels in _cut_into_panels(group.levels):
        for key, word in ("ece", "ECE"), ("mce", "MCE"), ("nll", "NLL"):
            series = {}
            for label in labels:
                series[colours[label]] = _collect_spreads(group, [(label, level) for level in levels], key)
            panels.append((word, plots.plot_bars(levels, series, word)))
    return Figure(title, RAW_OVER_SEEDS, panels, list(colours.items()), columns=3)


def _cut_into_panels(levels: Sequence[str]) -> list[list[str]]:
    """Return the names of the sets in order, cut into runs that each fit under one panel without overlapping."""
    panels: list[list[str]] = [[]]
    for level in levels:
        together = [*panels[-1], level]
        if panels[-1] and len(together) * max(map(len, together)) > AXIS_LETTERS:
            panels.append([])
        panels[-1].append(level)
    return panels


def _plot_all(group: RunGroup) -> Iterator[tuple[str, Figure]]:
    """Yield each of a group's figures with its name, in the report's order."""
    labels = choose_main_labels(group)
    levels = group.clean_and_shifted
    yield "reliability", _plot_reliability(group, labels, levels)
    yield "risk-coverage", _plot_risk_against_coverage(group, labels, levels)
    yield "bin-strength", _plot_confidence(group, "Bin strength", labels, levels)
    yield "foreign", _plot_confidence(group, "Confidence on out-of-distribution inputs", labels, group.ood)
    histories = {label: [run["evaluation"]["history"] for run in group.runs[label]] for label in labels}
    yield "epochs", epochs.plot_epochs(histories)
    yield "shifts", _plot_metrics_by_set(group, "Set by set" if group.test_on else "Under growing shift", labels)

    gammas = _find_sweep(group, "focal", "gamma")
    if len(gammas) > 2:
        rivals = [label for label in group.runs if label.startswith("maxent_")]
        yield "focal", _plot_metrics_by_set(group, "Focal loss by γ (ce is γ = 0)", [*gammas, *rivals])
    yield from _plot_mixup_figures(group)


def _plot_reliability(group: RunGroup, labels: Sequence[str], levels: Sequence[str]) -> Figure:
    """Return a reliability diagram for each plugin on each set, before calibration and as exported."""
    stages = {"raw": STAGES["raw"], "shipped": STAGES["calibrated"]}
    panels = []
    for level in levels:
        for label in labels:
            series = {colour: _pool_bins(group.figures(label, stage, level)) for stage, colour in stages.items()}
            panels.append((f"{label}, {level}", plots.plot_reliability(series)))
    caption = "Before calibration and as exported. Bars count each bin's rows, over all seeds."
    return Figure("Reliability", caption, panels, LEGEND, columns=_choose_columns(len(labels)))


def _choose_columns(plugins: int) -> int:
    """Return the number of panels side by side that starts each set on a new row, where the plugins allow it."""
    return plugins if 1 < plugins <= 6 else 4


def _plot_risk_against_coverage(group: RunGroup, labels: Sequence[str], levels: Sequence[str]) -> Figure:
    """Return each plugin's error against the share answered on each set, before calibration and as exported."""
    colours = assign_colours(labels)
    panels = []
    for level in levels:
        for stage, word in ("raw", "uncalibrated"), ("shipped", "as exported"):
            curves = _average_curves(group, colours, stage, level, "risk")
            panels.append((f"{level}, {word}", plots.plot_risk_coverage(curves, points={})))
    caption = "The error if only the most confident rows were answered."
    return Figure("Risk against coverage", caption, panels, list(colours.items()))


def _plot_confidence(group: RunGroup, title: str, labels: Sequence[str], sets: Sequence[str]) -> Figure:
    """Return histograms of each plugin's uncalibrated confidence, with a panel for each of these sets."""
    colours = assign_colours(labels)
    panels = [(name, plots.plot_histograms(_average_curves(group, colours, "raw", name, "histogram"))) for name in sets]
    return Figure(title, "The share of rows at each uncalibrated confidence.", panels, list(colours.items()))


def _plot_mixup_figures(group: RunGroup) -> Iterator[tuple[str, Figure]]:
    """Yield the figures of the Mixup paper, each with its name."""
    alphas = _find_sweep(group, "mixup", "alpha")
    if len(alphas) > 2:
        yield "alpha", _plot_alpha_sweep(group, alphas)
    # The paper's choice of α = 0, 0.3 and 1, and beside them any plugin that is not a built-in.
    nearest = [_find_nearest(alphas, alpha) for alpha in (0, 0.3, 1)] if alphas else []
    others = [label for label in group.runs if not BUILT_IN.match(label)]
    shown = list(dict.fromkeys(nearest + others)) or list(group.runs)[:1]
    panels = []
    for level in group.unaltered:
        for label in shown:
            bins = _pool_bins(group.figures(label, "raw", level))
            panels.append((f"{label}, {level}", plots.plot_reliability({COLOURS[0]: bins}, counts=False)))
    caption = "Uncalibrated. A point's area is its bin's share of the rows."
    yield "scatter", Figure("Accuracy against confidence", caption, panels, columns=_choose_columns(len(shown)))
    yield "density", epochs.plot_densities({label: group.runs[label][0]["evaluation"]["history"] for label in shown})


def _plot_alpha_sweep(group: RunGroup, alphas: Mapping[str, float]) -> Figure:
    """Return accuracy, ECE and overconfidence against Mixup's α, on the clean set and on those of `test_on`."""
    panels = []
    for level in group.unaltered:
        for key, word in ("accuracy", "accuracy"), ("ece", "ECE"), ("oe", "OE"):
            means, deviations = _collect_spreads(group, [(label, level) for label in alphas], key)
            series = {COLOURS[0]: (list(alphas.values()), means, deviations)}
            panels.append((f"{word} on {level}", plots.plot_lines(series, "α", word, marker="o")))
    return Figure("Mixup by α (ce is α = 0)", RAW_OVER_SEEDS, panels, columns=3)
