"""A group's figures: those of both papers, for whichever plugins the study ran."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.report import epochs, plots
from calwrap.report.comparison import Group
from calwrap.report.model_page import LEGEND, STAGES
from calwrap.report.panels import COLOURS, Figure, coloured


def figures(group: Group) -> dict[str, Figure]:
    """By a name fit for a file. A figure that the group has no runs for is left out."""
    return {name: figure for name, figure in _figures(group) if figure.panels}


def main_labels(group: Group) -> list[str]:
    """Every plugin setting, except the points of a sweep over Mixup's α, which have a figure of their own."""
    alphas = _sweep(group, "mixup", "alpha")
    if len(alphas) <= 3:
        return list(group.runs)
    kept = {min(alphas, key=lambda label: abs(alphas[label] - alpha)) for alpha in (0, 0.3)}
    return [label for label in group.runs if label not in alphas or label in kept]


def _sweep(group: Group, plugin: str, parameter: str) -> dict[str, float]:
    """The value of a plugin's one parameter, for each label that is that plugin alone. Plain `ce` counts as 0."""
    values = {}
    for label, runs in group.runs.items():
        specs = [spec for spec in runs[0]["settings"]["plugin"] if spec != "ce"]
        if not specs:
            values[label] = 0.0
        elif found := re.fullmatch(f"{plugin}:{parameter}=([^ ,]+)", " ".join(specs)):
            values[label] = float(found[1])
    return dict(sorted(values.items(), key=lambda item: item[1]))


def _pooled(seeds: Sequence[Mapping[str, Any]]) -> plots.Bins:
    """The seeds' reliability bins as if their rows were one set."""
    counts = np.array([each["bins"]["count"] for each in seeds])
    means = {
        key: (counts * [each["bins"][key] for each in seeds]).sum(0) / counts.sum(0).clip(1)
        for key in ("confidence", "accuracy")
    }
    return means | {"count": counts.sum(0)}


def _mean(group: Group, label: str, stage: str, level: str, key: str) -> Any:
    return np.array([each[key] for each in group.figures(label, stage, level)], float).mean(0)


def _series(group: Group, cells: Sequence[tuple[str, str]], key: str) -> tuple[list, list]:
    spreads = [group.spread(label, "raw", level, key) for label, level in cells]
    return [each.mean for each in spreads], [each.deviation for each in spreads]


def _level_bars(group: Group, title: str, labels: Sequence[str]) -> Figure:
    colours, panels = coloured(labels), []
    for key, word in ("ece", "ECE"), ("mce", "MCE"), ("nll", "NLL"):
        series = {colours[label]: _series(group, [(label, level) for level in group.levels], key) for label in labels}
        panels.append((word, plots.bars(group.levels, series, word)))
    return Figure(title, "Uncalibrated. Whiskers are the deviation over seeds.", panels, list(colours.items()))


def _figures(group: Group) -> Iterator[tuple[str, Figure]]:
    labels, clean = main_labels(group), group.levels[0]
    colours, levels = coloured(labels), list(dict.fromkeys(filter(None, [clean, group.shifted])))
    legend = list(colours.items())

    stages = {"raw": STAGES["raw"], "shipped": STAGES["calibrated"]}
    panels = [
        (
            f"{label}, {level}",
            plots.reliability(
                {colour: _pooled(group.figures(label, stage, level)) for stage, colour in stages.items()}
            ),
        )
        for level in levels
        for label in labels
    ]
    yield (
        "reliability",
        Figure(
            "Reliability",
            "Before calibration and as exported. Bars count each bin's rows, over all seeds.",
            panels,
            LEGEND,
        ),
    )

    panels = [
        (
            f"{level}, {word}",
            plots.risk_coverage({colours[label]: _mean(group, label, stage, level, "risk") for label in labels}, {}),
        )
        for level in levels
        for stage, word in (("raw", "uncalibrated"), ("shipped", "as exported"))
    ]
    yield (
        "risk-coverage",
        Figure("Risk against coverage", "The error if only the most confident rows were answered.", panels, legend),
    )

    def strength(level: str) -> tuple[str, Any]:
        return level, plots.histograms(
            {colours[label]: _mean(group, label, "raw", level, "histogram") for label in labels}
        )

    caption = "The share of rows at each uncalibrated confidence."
    yield "bin-strength", Figure("Bin strength", caption, list(map(strength, levels)), legend)
    yield "foreign", Figure("Confidence on foreign inputs", caption, list(map(strength, group.foreign)), legend)
    histories = {label: [run["evaluation"]["history"] for run in group.runs[label]] for label in labels}
    yield "epochs", epochs.per_epoch(histories)
    yield "shifts", _level_bars(group, "Under growing shift", labels)

    gammas = _sweep(group, "focal", "gamma")
    if len(gammas) > 2:
        rivals = [label for label in ("maxent_mean", "maxent_var") if label in group.runs]
        yield "focal", _level_bars(group, "Focal loss by γ (ce is γ = 0)", [*gammas, *rivals])
    yield from _mixup_figures(group, clean)


def _mixup_figures(group: Group, clean: str) -> Iterator[tuple[str, Figure]]:
    alphas = _sweep(group, "mixup", "alpha")
    if len(alphas) > 2:
        panels = []
        for key, word in ("accuracy", "accuracy"), ("ece", "ECE"), ("oe", "OE"):
            series = (list(alphas.values()), *_series(group, [(label, clean) for label in alphas], key))
            panels.append((f"{word} on {clean}", plots.lines({COLOURS[0]: series}, "α", word, "o")))
        yield (
            "alpha",
            Figure("Mixup by α (ce is α = 0)", "Uncalibrated. Whiskers are the deviation over seeds.", panels),
        )
    # The paper's choice of α = 0, 0.3 and 1, and beside them any plugin that is not a built-in.
    nearest = [min(alphas, key=lambda label: abs(alphas[label] - alpha)) for alpha in (0, 0.3, 1) if alphas]
    others = [label for label in group.runs if not re.match(r"(ce|focal|poly|mixup|maxent_mean|maxent_var)\b", label)]
    shown = list(dict.fromkeys(nearest + others)) or list(group.runs)[:1]
    panels = [
        (label, plots.reliability({COLOURS[0]: _pooled(group.figures(label, "raw", clean))}, counts=False))
        for label in shown
    ]
    yield (
        "scatter",
        Figure(
            "Accuracy against confidence",
            f"Uncalibrated, on {clean}. A point's area is its bin's share of the rows.",
            panels,
        ),
    )
    yield "density", epochs.densities({label: group.runs[label][0]["evaluation"]["history"] for label in shown})
