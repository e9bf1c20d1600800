"""Tables, verdicts and LaTeX, from a stored result whose figures are edited."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from calwrap.report.comparison import group_runs
from calwrap.report.latex import render_latex
from calwrap.report.study_page import render_study_markdown
from calwrap.report.study_tables import make_tables
from calwrap.schema.errors import CalwrapError
from calwrap.schema.migrations.studies import add_missing_resamples
from calwrap.studies.outputs import check_output_folder

(STORED,) = (Path(__file__).parents[1] / "format_1/study-results/runs").glob("*/result.json")


def make_group(raw_eces):
    results = []
    for label, ece in raw_eces.items():
        result = json.loads(STORED.read_text()) | {"label": label}
        result["evaluation"]["sets"]["T0"]["raw"]["ece"] = ece
        result["evaluation"]["sets"]["T0"]["n"] = 10_000
        add_missing_resamples(result, 100)
        results.append(result)
    (group,) = group_runs(results)
    return group


@pytest.mark.parametrize(
    ("eces", "cells"),
    [
        ([0.0001, 0.0004], ["★ 0.00010", "≈ 0.00040"]),
        ([0.01231, 0.01234, 0.3], ["★ 0.01231", "≈ 0.01234", "0.30000"]),
        ([0, 0, 0.3], ["≈ 0.000", "≈ 0.000", "0.300"]),
    ],
)
def test_a_star_never_stands_among_cells_that_look_equal(eces, cells):
    table = make_tables(make_group(dict(zip("abc", eces, strict=False))))[0]
    assert [row[table.header.index("ECE: uncalibrated")] for row in table.rows] == cells


def test_the_verdict_opens_with_the_largest_gap():
    text = render_study_markdown("s", "", [make_group({"ce": 0.01, "focal": 0.1, "mine": 0.29})])
    assert "largest gaps. On T0, the uncalibrated ECE is 0.290 with mine, against 0.010 with ce." in text


def test_a_stored_run_has_a_dash_for_the_metrics_that_it_lacks():
    tables = {table.title: table for table in make_tables(make_group({"ce": 0.01}))}
    for title in "Adaptive ECE", "Classwise ECE":
        assert tables[title].rows == [["ce", "T0", "–", "–", "–"]]


def test_names_stay_text_in_latex():
    name = "[a]_b & 5% \\input{x} #$^~ é 猫"
    text = render_latex(name, "", [(name, make_tables(make_group({name: 0.1, "*": 0.2})))])
    assert r"{[}a{]}\_b \& 5\% \textbackslash{}input\{x\} \#\$" in text
    assert r"\toprule" in text
    if shutil.which("pdflatex"):
        Path("results.tex").write_text(text, "utf-8")
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-draftmode", "results.tex"], check=True, stdin=subprocess.DEVNULL
        )


def test_a_users_own_latex_file_is_not_replaced():
    Path("out/runs/a-seed0").mkdir(parents=True)
    Path("out/results.tex").write_text("My tables")
    with pytest.raises(CalwrapError, match=r"results\.tex, which no study wrote"):
        check_output_folder(Path("out"))
