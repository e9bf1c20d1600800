"""The `wrap` commands that a report offers, which read the same rows as the `evaluate` that wrote it."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from calwrap.evaluation.options import EvaluateOptions
from calwrap.formatting.commands import format_command

ROW_OPTIONS = ("data", "labels", "label", "id")  # the options of `evaluate` and `wrap` that say which rows


def select_row_keywords(options: EvaluateOptions) -> dict[str, Any]:
    """Return the keywords with which `wrap` reads the data that was evaluated."""
    return {name: getattr(options, name) for name in ROW_OPTIONS if getattr(options, name) is not None}


def format_wrap_command(options: EvaluateOptions, mode: str, goals: Mapping[str, Any]) -> str:
    """Return the command that wraps the evaluated file again, to a new name. `mode` is `same` or `threshold_only`."""
    out = PurePath(options.model).with_suffix(".new.onnx")
    return format_command("wrap", [options.model], {mode: True, **select_row_keywords(options), **goals, "out": out})
