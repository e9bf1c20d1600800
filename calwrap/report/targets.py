"""What other targets would give, and the command that makes each file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from calwrap.formatting.commands import command
from calwrap.formatting.wording import percent
from calwrap.report.pages import Choice, Chooser, Table
from calwrap.system.files import PathLike


@dataclass(frozen=True)
class SetPreview:
    coverage: float
    error: float | None  # among the answers


@dataclass(frozen=True)
class Preview:
    keywords: Mapping[str, Any]  # of `wrap`, beside `same`
    threshold: float
    sets: Mapping[str, SetPreview]
    spends_rows: bool  # it calibrates on the rows that were evaluated


def chooser(model: PathLike, previews: Sequence[Preview]) -> Chooser:
    out = PurePath(model).with_suffix(".new.onnx")
    choices = [
        Choice(
            _title(each.keywords),
            f"The new file would abstain below a confidence of {each.threshold:.3f}."
            if each.threshold
            else "The new file would need no threshold.",
            Table("", "", ["set", "answered", "error if answered"], _rows(each.sets)),
            command("wrap", [model], {"same": True, **each.keywords, "out": out}),
        )
        for each in previews
    ]
    caption = "Each preview comes from the rule that its command will make. Targets out of reach are not offered. "
    if any(each.spends_rows for each in previews):
        caption += (
            "The command calibrates on the rows that this report scored, so they then stop being test rows: judge the "
            "new file on others. Their preview is the cross-fitted figure that the command will print."
        )
    else:
        caption += "The command calibrates on the validation split, so these rows stay test rows."
    return Chooser("Choose a target", caption, choices)


def _title(keywords: Mapping[str, Any]) -> str:
    if "coverage" in keywords:
        return f"{keywords['coverage']:.0%} answered"
    return f"at most {100 * keywords['max_error']:g}% error"


def _rows(sets: Mapping[str, SetPreview]) -> list[list[str]]:
    return [[name, percent(each.coverage), percent(each.error)] for name, each in sets.items()]
