"""A group's tables. Each cell is a mean over seeds, ± the deviation where there are several."""

from calwrap.report.comparison import STAGES, Group, Spread
from calwrap.report.pages import Table
from calwrap.report.ranking_runs import LEGEND, ranking


def tables(group: Group) -> list[Table]:
    return [_calibration(group), _abstention(group), *([_paper_table(group)] if group.shifted else [])]


def _cells(group: Group, stage: str, level: str, key: str) -> dict[str, str]:
    """By label. More answers on a model's own classes are neither better nor worse, and nor is more confidence."""
    ranked = key != "mean_confidence" and (key != "coverage" or level in group.foreign)
    found = ranking(group, stage, level, key) if ranked else None
    return {
        label: (found.mark(label) if found else "") + group.spread(label, stage, level, key).text()
        for label in group.runs
    }


def _calibration(group: Group) -> Table:
    clean, shifted = group.levels[0], group.shifted
    columns = [(clean, "raw", "accuracy"), *((clean, stage, "ece") for stage in ("raw", "temperature", "shipped"))]
    if shifted:
        columns += [
            (shifted, "raw", "accuracy"),
            *((shifted, stage, "ece") for stage in ("raw", "temperature", "shipped")),
        ]
        columns += [(level, "temperature_shifted", "ece") for level in dict.fromkeys([shifted, clean])]
    header = [
        f"{level} accuracy" if key == "accuracy" else f"{level} ECE: {STAGES[stage]}" for level, stage, key in columns
    ]
    cells = [_cells(group, stage, level, key) for level, stage, key in columns]
    rows = [
        [label, str(len(runs)), group.validation_accuracy(label).text()] + [each[label] for each in cells]
        for label, runs in group.runs.items()
    ]
    caption = (
        f"ECE in {group.first['scoring']['bins']} bins, on the test split. “Temperature” is plain scaling, fitted on "
        "the validation split; “as exported” adds the correction where one is needed"
    ) + (
        ", and rehearses damage like that of T1 to T3, so they are no test of an unseen shift."
        if group.first.get("head", {}).get("rehearse") == "auto"
        else "."
    )
    return Table("Calibration", f"{caption} {LEGEND}", ["plugin", "seeds", "validation accuracy", *header], rows)


def _abstention(group: Group) -> Table:
    clean = group.levels[0]
    columns = [(f"{clean} AURC: {STAGES[stage]}", stage, clean, "aurc") for stage in ("raw", "temperature", "shipped")]
    for level in dict.fromkeys(filter(None, [clean, group.shifted])):
        columns += [(f"{level} answered", "shipped", level, "coverage")]
        columns += [(f"{level} error if answered", "shipped", level, "selective_error")]
    for name in group.foreign:
        columns += [(f"{name} confidence: uncalibrated", "raw", name, "mean_confidence")]
        columns += [(f"{name} answered", "shipped", name, "coverage")]
    cells = [_cells(group, *column[1:]) for column in columns]
    rows = [[label, *(each[label] for each in cells)] for label in group.runs]
    header = ["plugin", *(column[0] for column in columns)]
    if "official" in (official := group.first["evaluation"]["sets"][group.shifted or clean]):
        header.append(f"official: {official['official']['name']}")
        for row in rows:
            seeds = group.figures(row[0], "shipped", group.shifted or clean)
            row.append(Spread.of([each["official"]["value"] for each in seeds]).text())
    return Table("Abstention", "Shares answered are those of the exported file, at its default settings.", header, rows)


def _paper_table(group: Group) -> Table:
    classes, level = len(group.first["evaluation"]["model"]["classes"]), str(group.shifted)
    divisors = {"accuracy": 1, "ece": 1, "mce": 1, "brier_wrong": classes, "nll_wrong": 1}
    rows = [
        [label if stage == "raw" else "", word]
        + [group.spread(label, stage, level, key).text(divisor) for key, divisor in divisors.items()]
        for label in group.runs
        for stage, word in (("raw", "Pre-T"), ("grid_shifted", "Post-T"))
    ]
    caption = (
        f"On {level}. Post-T is the best of 1.25, 1.5, 1.75 and 2 by NLL on shifted validation data. Brier and NLL "
        f"are over the misclassified rows, and Brier is divided by the {classes} classes, as the paper's appears to be."
    )
    header = ["plugin", "", "accuracy", "ECE", "MCE", "Brier", "NLL"]
    return Table("The MaxEnt paper's Table 1", caption, header, rows, text_columns=2)
