"""The report on a study, as HTML and as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

from calwrap.formatting.wording import format_figure
from calwrap.report.comparison import RunGroup, Spread
from calwrap.report.pages import (
    Section,
    Strips,
    Table,
    escape_markdown,
    make_mistakes_strip,
    make_sample_strips,
    render,
)
from calwrap.report.panels import Figure
from calwrap.report.study_figures import choose_main_labels, plot_study_figures
from calwrap.report.study_tables import make_tables
from calwrap.report.study_verdict import describe_largest_gaps, judge_set


def render_study_page(name: str, status: str, groups: Sequence[RunGroup]) -> str:
    """Return the HTML report on a study: a verdict on each group of runs, and then a section for each."""
    verdicts = []
    for group in groups:
        verdicts.append((group.title, describe_largest_gaps(group)))
        for level in group.clean_and_shifted:
            heading = f"On {level}" if len(groups) == 1 else f"{group.title}, on {level}"
            verdicts.append((heading, judge_set(group, level)))
    sections = [Section(group.title, _make_blocks(group), open=len(groups) == 1) for group in groups]
    return render(name, status, verdicts, sections)


def _make_blocks(group: RunGroup) -> list[Table | Figure | Strips]:
    """Return one group's tables, figures and pictures, in the page's order."""
    labels = choose_main_labels(group)
    return [
        *make_tables(group),
        *plot_study_figures(group).values(),
        *(_tabulate_classes(group, labels, level) for level in group.unaltered),
        *(_show_mistakes(group, labels, level) for level in group.unaltered),
        make_sample_strips(group.first["evaluation"]["sets"]),
    ]


def _show_mistakes(group: RunGroup, labels: Sequence[str], level: str) -> Strips:
    """Return a strip of each plugin's most confident mistakes on one set."""
    mistakes = {}
    for label in labels:
        first_seed = group.figures(label, "shipped", level)[0]
        mistakes[label] = make_mistakes_strip(first_seed["mistakes"][:6])
    return Strips(f"The most confident mistakes on {level}", "As exported, for the first seed.", mistakes)


def render_study_markdown(name: str, status: str, groups: Sequence[RunGroup]) -> str:
    """Return a study's verdicts and tables as Markdown."""
    parts = [f"# {escape_markdown(name)}\n", escape_markdown(status) + "\n"]
    for group in groups:
        parts += [f"## {escape_markdown(group.title)}\n", escape_markdown(describe_largest_gaps(group)) + "\n"]
        parts += [escape_markdown(f"On {level}: {judge_set(group, level)}") + "\n" for level in group.clean_and_shifted]
        parts += [table.to_markdown() for table in make_tables(group)]
    return "\n".join(parts)


def _tabulate_classes(group: RunGroup, labels: Sequence[str], level: str) -> Table:
    """Return a table of each class's accuracy and coverage on one set, with a column for each plugin."""
    seeds = {label: group.figures(label, "shipped", level) for label in labels}
    classes = {label: [_list_tested_classes(seed) for seed in seeds[label]] for label in labels}

    def format_cell(label: str, position: int) -> str:
        accuracy = Spread.of([seed[position]["accuracy"] for seed in classes[label]]).mean
        coverage = Spread.of([seed[position]["coverage"] for seed in classes[label]]).mean
        return f"{format_figure(accuracy, 2)} / {format_figure(coverage, 2)}"

    rows = []
    for position, entry in enumerate(classes[labels[0]][0]):
        rows.append([entry["name"], *(format_cell(label, position) for label in labels)])
    return Table(f"Class by class on {level}", "Accuracy / share answered, as exported.", ["class", *labels], rows)


def _list_tested_classes(set_figures: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the figures of each class that has any rows in a set."""
    return [entry for entry in set_figures["classes"] if entry["n"]]
