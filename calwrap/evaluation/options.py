"""What `evaluate` and `compare` take."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, MISSING, dataclass

from calwrap.schema.options import FIGURES, OUTPUT, ROWS, Names, PathLike, RowOptions, option

Sets = PathLike | Sequence[PathLike] | None  # a list, or names with commas between them


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(RowOptions):
    data: object = option(
        None, ROWS, "Labelled rows. [default: the named set that the file was calibrated on]", metavar="NAME|PATH"
    )
    split: str | None = option(None, ROWS, "Score this split, even if it was fitted on. [default: test]")
    shift: Sets = option(
        None, ROWS, "Shift levels, from clean (T0) to severe (T3). [default: T0]", metavar="T0,T1,…", kind="repeatable"
    )
    ood: Sets = option(
        None, ROWS, "Foreign sets, on which the file should abstain.", metavar="mnist,gaussian,PATH", kind="repeatable"
    )


@dataclass(frozen=True)
class EvaluateOptions(ScoringOptions):
    model: PathLike = option(MISSING, None, "A calibrated file.")
    _: KW_ONLY
    by: Names = option(
        None,
        FIGURES,
        "Also give the figures for each group of these columns. Numbers are banded.",
        metavar="COLUMN[,…]",
        kind="repeatable",
    )
    bins: int = option(15, FIGURES, "Groups of confidence, for ECE. [default: 15]", kind="int")
    require: str | Sequence[str] = option(
        (),
        FIGURES,
        "Exit with 3 unless this holds. Repeatable.",
        metavar='"T0.calibrated.ece<=0.05"',
        kind="repeatable",
    )
    report: PathLike | None = option(None, OUTPUT, "Also write a report.", metavar="FILE.html", kind="path")
    distributed: bool = option(False, None, "The ranks of a torchrun job share the work.")


@dataclass(frozen=True)
class CompareOptions(ScoringOptions):
    old: PathLike = option(MISSING, None, "The file that is deployed.")
    new: PathLike = option(MISSING, None, "The file that may take its place.")


@dataclass(frozen=True)
class MonitorOptions(RowOptions):
    model: PathLike = option(MISSING, None, "A calibrated file.")
    _: KW_ONLY
    data: object = option(None, ROWS, "Rows in the order of time, or a log from serve --log.", metavar="NAME|PATH")
    window: int = option(1000, FIGURES, "Rows in each window. [default: 1000]", metavar="ROWS", kind="int")
    report: PathLike | None = option(None, OUTPUT, "Also write a report.", metavar="FILE.html", kind="path")
