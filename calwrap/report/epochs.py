"""Figures of how calibration moves during training, from checkpoints' histories."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.report import plots
from calwrap.report.panels import Figure, coloured

History = Sequence[Mapping[str, Any]]
CURVES = {"accuracy": "accuracy", "ece": "ECE", "mce": "MCE", "brier": "Brier"}
DENSITY_EPOCHS = 4


def per_epoch(histories: Mapping[str, Sequence[History]]) -> Figure:
    """For each name, the mean over its runs, on the tracked shift if there is one."""
    level, colours = max(next(iter(histories.values()))[0][0]["sets"]), coloured(list(histories))

    def curve(name: str, key: str) -> np.ndarray:
        values = [[entry.get(key, entry["sets"][level].get(key)) for entry in run] for run in histories[name]]
        return np.array(values, float).mean(0)

    def panel(across: str, key: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {colours[name]: (curve(name, across), curve(name, key)) for name in histories}

    panels = [("Training accuracy", plots.lines(panel("epoch", "train_accuracy"), "epoch", "accuracy"))]
    panels += [(f"{word} on {level}", plots.lines(panel("epoch", key), "epoch", word)) for key, word in CURVES.items()]
    panels += [
        (f"Logit norm against ECE on {level}", plots.lines(panel("logit_norm", "ece"), "mean L2 norm", "ECE", "o"))
    ]
    caption = f"Uncalibrated, on the validation split under {level}. In the last panel each point is an epoch."
    return Figure("Epoch by epoch", caption, panels, list(colours.items()) if len(colours) > 1 else (), columns=3)


def densities(histories: Mapping[str, History]) -> Figure:
    panels = []
    for name, history in histories.items():
        shown = np.unique(np.linspace(0, len(history) - 1, DENSITY_EPOCHS).round().astype(int))
        for entry in (history[at] for at in shown):
            panels.append((f"{name}, epoch {entry['epoch']}", plots.density(entry["sets"]["T0"]["bins"])))
    caption = "Uncalibrated, on the validation split. Mass below the diagonal is overconfidence."
    return Figure("Density of accuracy against confidence", caption, panels, columns=len(panels) // len(histories))
