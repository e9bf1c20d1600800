"""Write a study's tables, figures and report from the runs that have finished."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from calwrap.formatting.spreadsheets import format_safe_csv
from calwrap.report.comparison import Result, RunGroup, group_runs
from calwrap.report.latex import FIRST_LINE, render_latex
from calwrap.report.study_figures import plot_study_figures
from calwrap.report.study_page import render_study_markdown, render_study_page
from calwrap.report.study_tables import make_tables
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.schema.flags import Flag
from calwrap.system.outputs import write_atomically

METRICS = ("accuracy", "ece", "mce", "oe", "brier", "nll", "brier_wrong", "nll_wrong", "mean_confidence", "aurc")
KEYS = (*METRICS, "coverage", "selective_error", "auroc", "auroc_confidence", "adaptive_ece", "classwise_ece")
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
    """What results.json holds. `failed` has the error of each run that failed, by its id."""

    format: int
    name: str
    runs: int
    finished: int
    failed: dict[str, str]
    summary: list[SummaryRow]
    path: NotRequired[str]


def check_output_folder(out: Path) -> None:
    """Raise an error for a folder in which the study's tables would replace files that no study wrote."""
    taken = [name for name in ("results.json", "results.csv", "results.md", "report.html") if (out / name).exists()]
    tables = out / "results.json"
    is_a_study = any(out.glob("runs/*-seed*")) or (tables.is_file() and b'"finished":' in tables.read_bytes())
    if is_a_study:
        taken = []
    latex = out / "results.tex"  # a user may have written one beside the results of an earlier release
    if latex.is_file() and not latex.read_bytes().startswith(FIRST_LINE.encode()):
        taken.append(latex.name)
    if taken:
        raise CalwrapError(
            f"{out} holds {join_names(taken)}, which no study wrote. Choose another folder with {Flag('out')}."
        )


def write_outputs(name: str, results: Sequence[Result], failed: dict[str, str], total: int, out: Path) -> StudyResult:
    """Write the tables, the report and the figures into `out`, and return what results.json holds."""
    grouped = group_runs(results)
    rows = [row for group in grouped for row in _summarise_group(group)]
    document: StudyResult = {
        "format": 1,
        "name": name,
        "runs": total,
        "finished": len(results),
        "failed": failed,
        "summary": rows,
    }
    status = f"{len(results)} of {total} runs have finished."
    if failed:
        status += f" These failed: {', '.join(failed)}."
    write_atomically(out / "results.json", json.dumps(document, indent=1, allow_nan=False))
    write_atomically(out / "results.csv", format_safe_csv(COLUMNS, rows))
    write_atomically(out / "results.md", render_study_markdown(name, status, grouped))
    tables = [(group.title, make_tables(group)) for group in grouped]
    write_atomically(out / "results.tex", render_latex(name, status, tables))
    write_atomically(out / "report.html", render_study_page(name, status, grouped))
    for group in grouped:
        for kind, figure in plot_study_figures(group).items():
            stem = re.sub(r"[^\w]+", "-", group.title).strip("-")[-150:]
            for suffix, content in figure.draw_files(["png", "pdf"]).items():
                write_atomically(out / "figures" / f"{stem}-{kind}.{suffix}", content)
    return document


def _summarise_group(group: RunGroup) -> list[SummaryRow]:
    """Return a row for each plugin, test set and stage, with each figure's mean and deviation over the seeds."""
    settings = group.first["settings"]
    cells = [(level, stage) for level in group.levels for stage in group.stages()]
    cells += [(name, stage) for name in group.ood for stage in ("raw", "shipped")]
    rows = []
    for label, runs in group.runs.items():
        for level, stage in cells:
            row = {"group": group.title, "data": settings["data"], "arch": settings["arch"], "plugin": label}
            row |= {"set": level, "stage": stage, "seeds": len(runs)}
            for key in KEYS:
                spread = group.spread(label, stage, level, key)
                row[key] = None if spread.mean is None else round(spread.mean, 5)
                row[f"{key}_std"] = None if spread.deviation is None else round(spread.deviation, 5)
            rows.append(row)
    return rows
