"""Write a study's tables, figures and report from the runs that have finished."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from calwrap.formatting.spreadsheets import csv_text
from calwrap.report.comparison import Group, Result, groups
from calwrap.report.study_figures import figures
from calwrap.report.study_page import study_markdown, study_page
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.outputs import write_atomically

METRICS = ("accuracy", "ece", "mce", "oe", "brier", "nll", "brier_wrong", "nll_wrong", "mean_confidence", "aurc")
KEYS = (*METRICS, "coverage", "selective_error", "auroc", "auroc_confidence")
COLUMNS = (
    "group",
    "data",
    "arch",
    "plugin",
    "set",
    "stage",
    "seeds",
    *(key + end for key in KEYS for end in ("", "_std")),
)
SummaryRow = dict[str, str | float | None]  # by COLUMNS


class StudyResult(TypedDict):
    format: int
    name: str
    runs: int
    finished: int
    failed: dict[str, str]
    summary: list[SummaryRow]
    path: NotRequired[str]


def check_output_folder(out: Path) -> None:
    """A study replaces its own tables, and nobody else's files of the same names."""
    taken = [name for name in ("results.json", "results.csv", "results.md", "report.html") if (out / name).exists()]
    tables = out / "results.json"
    is_a_study = any(out.glob("runs/*-seed*")) or (tables.is_file() and b'"finished":' in tables.read_bytes())
    if taken and not is_a_study:
        raise CalwrapError(f"{out} holds {listing(taken)}, which no study wrote. Choose another folder with --out.")


def write_outputs(name: str, results: Sequence[Result], failed: dict[str, str], total: int, out: Path) -> StudyResult:
    grouped = groups(results)
    rows = [row for group in grouped for row in _rows(group)]
    document: StudyResult = {
        "format": 1,
        "name": name,
        "runs": total,
        "finished": len(results),
        "failed": failed,
        "summary": rows,
    }
    status = f"{len(results)} of {total} runs have finished." + (
        f" These failed: {', '.join(failed)}." if failed else ""
    )
    write_atomically(out / "results.json", json.dumps(document, indent=1, allow_nan=False))
    write_atomically(out / "results.csv", csv_text(COLUMNS, rows))
    write_atomically(out / "results.md", study_markdown(name, status, grouped))
    write_atomically(out / "report.html", study_page(name, status, grouped))
    for group in grouped:
        for kind, figure in figures(group).items():
            stem = re.sub(r"[^\w]+", "-", group.title).strip("-")[-150:]
            write_atomically(out / "figures" / f"{stem}-{kind}.png", figure.png())
    return document


def _rows(group: Group) -> list[SummaryRow]:
    settings, rows = group.first["settings"], []
    cells = [(level, stage) for level in group.levels for stage in group.stages()]
    cells += [(name, stage) for name in group.foreign for stage in ("raw", "shipped")]
    for label, runs in group.runs.items():
        for level, stage in cells:
            row = {"group": group.title, "data": settings["data"], "arch": settings["arch"], "plugin": label}
            row |= {"set": level, "stage": stage, "seeds": len(runs)}
            for key in KEYS:
                spread = group.spread(label, stage, level, key)
                for end, value in ("", spread.mean), ("_std", spread.deviation):
                    row[key + end] = None if value is None else round(value, 5)
            rows.append(row)
    return rows
