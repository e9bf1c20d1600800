"""The tables for one group of a study's runs. A cell is a mean over seeds, ± the deviation if there are several."""

from collections.abc import Sequence
from typing import NamedTuple

from calwrap.report.comparison import STAGES, RunGroup, Spread, choose_digits
from calwrap.report.pages import Table
from calwrap.report.ranking_runs import LEGEND, rank_plugins

MAIN_STAGES = ("raw", "temperature", "shipped")
# The figures that runs store resamples of, and of which more or less is plainly better. Only these get marks.
RANKED = ("accuracy", "ece", "aurc", "selective_error")
UNMARKED = "No best is marked, since runs keep no resamples of it. A dash stands for a run that predates this figure."

Cells = dict[str, str]  # one column's texts, by the plugin's label


class FigureColumn(NamedTuple):
    """A table's column: its heading, and the figure named `key` at one stage."""

    heading: str
    stage: str
    key: str


def make_tables(group: RunGroup) -> list[Table]:
    """Return a group's tables of calibration and of abstention, on the clean set and on each shifted one."""
    tables = [_tabulate_calibration(group, level) for level in group.clean_and_shifted]
    bins = group.first["scoring"]["bins"]
    adaptive = f"ECE in {bins} bins that hold equal numbers of rows."
    classwise = f"The mean over classes of the ECE of each class's probability, in {bins} bins."
    tables.append(_tabulate_stages(group, "adaptive_ece", "Adaptive ECE", adaptive))
    tables.append(_tabulate_stages(group, "classwise_ece", "Classwise ECE", classwise))
    tables.append(_tabulate_abstention(group))
    if group.ood:
        tables.append(_tabulate_ood(group))
    return tables + [_tabulate_scaling(group, level) for level in group.shifted]


def _format_column(group: RunGroup, column: FigureColumn, level: str) -> Cells:
    """Return each plugin's cell on one set, with a mark on the best and on those that tie with it.

    Confidence gets no marks, and nor does coverage of a labelled set: more of either is neither better nor worse.
    """
    _, stage, key = column
    has_best = key in RANKED or (key == "coverage" and level in group.ood)
    ranked = rank_plugins(group, stage, level, key) if has_best else None
    spreads = {label: group.spread(label, stage, level, key) for label in group.runs}
    if ranked:
        return {label: ranked.mark(label) + spread.text(ranked.digits) for label, spread in spreads.items()}
    digits = choose_digits([spread.mean for spread in spreads.values()])
    if key == "classwise_ece":  # it is several times smaller than the others
        digits = max(digits, 4)
    return {label: spread.text(digits) for label, spread in spreads.items()}


def _format_rows(group: RunGroup, columns: Sequence[FigureColumn], levels: Sequence[str]) -> list[list[str]]:
    """Return a row for each set and plugin: the plugin's label, the set's name, and a cell for each column."""
    rows = []
    for level in levels:
        cells = [_format_column(group, column, level) for column in columns]
        rows += [[label, level, *(by_label[label] for by_label in cells)] for label in group.runs]
    return rows


def _describe_set(group: RunGroup, level: str) -> str:
    """Return the words that say which rows a labelled set holds."""
    rows = group.first["evaluation"]["sets"][level]["n"]
    if level in group.test_on:
        return f"{rows:,} rows of {group.first['scoring']['test_on'][level]}, none of which was fitted on"
    return f"{rows:,} rows of the test split"


def _describe_shifted_validation(group: RunGroup) -> str:
    """Return the words that say on which rows the stages "under shift" were fitted."""
    if group.main_shift == "shifted":
        return "the validation split, which is shifted as it comes"
    return f"the validation split under {group.main_shift}"


def _describe_stages(group: RunGroup) -> str:
    """Return sentences that say how each of a group's stages was fitted."""
    text = (
        "“Temperature” is plain scaling, fitted on the validation split; “as exported” adds the correction where one "
        "is needed"
    )
    if group.rehearses:
        text += ", and rehearses corruptions like those of T1 to T3, so they are no test of an unseen shift."
    else:
        text += ", with rehearsal off."
    if group.main_shift:
        text += f" “Fitted under shift” is on {_describe_shifted_validation(group)}."
    return text


def _tabulate_calibration(group: RunGroup, level: str) -> Table:
    """Return a table of each plugin's accuracy on one set, and its ECE there at each stage."""
    columns = [FigureColumn("accuracy", "raw", "accuracy")]
    columns += [FigureColumn(f"ECE: {STAGES[stage]}", stage, "ece") for stage in group.stages()]
    cells = {"seeds": {label: str(len(runs)) for label, runs in group.runs.items()}}
    caption = f"ECE in {group.first['scoring']['bins']} bins, on {_describe_set(group, level)}."
    if level == group.levels[0]:
        cells["validation accuracy"] = {label: group.validation_accuracy(label).text() for label in group.runs}
        caption += f" {_describe_stages(group)} {LEGEND}"
    elif group.main_shift:
        caption += f" “Fitted under shift” is on {_describe_shifted_validation(group)}."
    cells |= {column.heading: _format_column(group, column, level) for column in columns}
    rows = [[label, *(by_label[label] for by_label in cells.values())] for label in group.runs]
    return Table(f"Calibration on {level}", caption, ["plugin", *cells], rows)


def _tabulate_stages(group: RunGroup, key: str, title: str, meaning: str) -> Table:
    """Return a table of one figure at every stage, for each set and plugin."""
    columns = [FigureColumn(STAGES[stage], stage, key) for stage in group.stages()]
    header = ["plugin", "set", *(column.heading for column in columns)]
    rows = _format_rows(group, columns, group.clean_and_shifted)
    return Table(title, f"{meaning} {UNMARKED}", header, rows, text_columns=2)


def _describe_export(group: RunGroup) -> str:
    """Return a sentence that says which file the shares answered are of, and what a mark compares."""
    settings = "at its default settings" if group.rehearses else "at its default settings but with rehearsal off"
    return f"Shares answered are those of the exported file, {settings}. Marks compare the plugins within a set."


def _tabulate_abstention(group: RunGroup) -> Table:
    """Return a table of how well each plugin's file abstains, on the clean set and on each shifted one."""
    columns = [FigureColumn(f"AURC: {STAGES[stage]}", stage, "aurc") for stage in MAIN_STAGES]
    columns.append(FigureColumn("answered", "shipped", "coverage"))
    columns.append(FigureColumn("error if answered", "shipped", "selective_error"))
    header = ["plugin", "set", *(column.heading for column in columns)]
    rows = _format_rows(group, columns, group.clean_and_shifted)
    official = group.first["evaluation"]["sets"][group.main_shift or group.levels[0]].get("official")
    if official:
        header.append(f"official: {official['name']}")
        for row in rows:
            seeds = group.figures(label=row[0], stage="shipped", level=row[1])
            row.append(Spread.of([seed.get("official", {}).get("value") for seed in seeds]).text())
    return Table("Abstention", _describe_export(group), header, rows, text_columns=2)


def _tabulate_ood(group: RunGroup) -> Table:
    """Return a table of how sure each plugin is of out-of-distribution rows, and how many its file answers."""
    columns = [
        FigureColumn("confidence: uncalibrated", "raw", "mean_confidence"),
        FigureColumn("answered", "shipped", "coverage"),
    ]
    header = ["plugin", "set", *(column.heading for column in columns)]
    rows = _format_rows(group, columns, group.ood)
    return Table("Out-of-distribution inputs", _describe_export(group), header, rows, text_columns=2)


def _tabulate_scaling(group: RunGroup, level: str) -> Table:
    """Return a table of one shifted set before and after a temperature, laid out as Table 1 of the MaxEnt paper."""
    classes = len(group.first["evaluation"]["model"]["classes"])
    divisors = {"accuracy": 1, "ece": 1, "mce": 1, "brier_wrong": classes, "nll_wrong": 1}
    if group.main_shift:
        scaled_stage = "grid_shifted"
        fitted = f"the best of 1.25, 1.5, 1.75 and 2 by NLL on {_describe_shifted_validation(group)}"
    else:
        scaled_stage = "temperature"
        fitted = "fitted on the validation split"
    rows = []
    for label in group.runs:
        for stage, word in ("raw", "before"), (scaled_stage, "after"):
            spreads = {key: group.spread(label, stage, level, key) for key in divisors}
            cells = [spread.text(divisor=divisors[key]) for key, spread in spreads.items()]
            rows.append([label if stage == "raw" else "", word, *cells])
    caption = (
        f"The temperature is {fitted}. Brier and NLL are over the misclassified rows, and Brier is divided by the "
        f"{classes} classes."
    )
    header = ["plugin", "", "accuracy", "ECE", "MCE", "Brier", "NLL"]
    return Table(f"Before and after a temperature, on {level}", caption, header, rows, text_columns=2)
