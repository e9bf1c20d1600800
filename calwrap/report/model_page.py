"""The report on one calibrated file."""

from collections.abc import Iterator, Mapping
from typing import Any

from calwrap.formatting.cascade_wording import handing_table
from calwrap.formatting.wording import (
    Sets,
    abstention_table,
    adaptation_text,
    class_table,
    foreign_table,
    group_table,
    guarantee_text,
    mix_text,
    number,
    own_and_foreign,
    percent,
    promise_texts,
    set_title,
)
from calwrap.report import epochs, plots
from calwrap.report.findings import findings
from calwrap.report.pages import Chooser, Section, Strips, Table, mistakes_strip, render, samples
from calwrap.report.panels import COLOURS, Figure

STAGES = {"raw": COLOURS[1], "calibrated": COLOURS[0]}
LEGEND = [("before calibration", STAGES["raw"]), ("after", STAGES["calibrated"])]


def model_page(name: str, document: Mapping[str, Any], targets: Chooser) -> str:
    own, foreign = own_and_foreign(document["sets"])
    model, data = document["model"], document["data"]
    kind = "labels" if model["multi_label"] else f"classes, temperature {model['temperature']:.3g}"
    subtitle = (
        f"{len(model['classes'])} {kind}, threshold {model['threshold']:.3f}. "
        f"Scored on {data['name'] or 'your data'}, split “{data['split']}”, with {document['bins']} bins."
    )
    if promise := model["guarantee"]:
        subtitle += f" Certified for data like its calibration rows: {guarantee_text(promise)}."
    if promises := promise_texts(model["promises"]):
        subtitle += "".join(f" {text[0].upper()}{text[1:]}." for text in promises)
    if prior := model["prior"]:
        subtitle += f" Made for a class mix of {mix_text(prior['class_mix'], model['classes'])}."
    if adaptation := model["adaptation"]:
        subtitle += f" Adapted {adaptation_text(adaptation, model['classes'])}."
    blocks = list(_blocks(own, foreign, model["threshold"], targets))
    blocks.append(Section("More", [_level_bars(own), samples(document["sets"])]))
    if history := document["history"]:
        figures = [epochs.per_epoch({"this model": [history]}), epochs.densities({"this model": history})]
        blocks.append(Section("During training", figures))
    return render(f"Calibration report: {name}", subtitle, findings(own, foreign, document["verdict"]), blocks)


def reliability_figure(own: Sets) -> Figure:
    panels = [
        (
            f"{set_title(name, each)}: ECE {number(each['raw']['ece'])} → {number(each['calibrated']['ece'])}",
            plots.reliability({colour: each[stage]["bins"] for stage, colour in STAGES.items()}),
        )
        for name, each in own.items()
    ]
    caption = (
        "On the diagonal, confidence equals accuracy; below it, the model is too sure. Bars count each bin's rows."
    )
    return Figure("Reliability", caption, panels, LEGEND)


def _blocks(own: Sets, foreign: Sets, threshold: float, targets: Chooser) -> Iterator[Any]:
    name, first = next(iter(own.items()))
    yield Table(
        "Answers and abstentions",
        "What a service that obeys the abstain flag would see. A row is refused as unsure or as novel. "
        "AUROC is how well the file tells a set from T0.",
        *abstention_table(own),
    )
    caption = "The first model passes these rows to the large one, and the time of an answer rises with their share."
    yield Table("The cascade", caption, *handing_table({**own, **foreign}))
    yield targets
    yield reliability_figure(own)
    panels = [
        (
            f"{set_title(level, each)}: AURC {number(each['calibrated']['aurc'])}",
            plots.risk_coverage(
                {colour: each[stage]["risk"] for stage, colour in STAGES.items()},
                {COLOURS[6]: (each["coverage"], each["selective_error"])},
            ),
        )
        for level, each in own.items()
    ]
    caption = "The error if only the most confident rows were answered. The dot is the file's own rule."
    yield Figure("Risk against coverage", caption, panels, LEGEND)
    yield Table("Foreign inputs", "They belong to no class, so every answer is wrong.", *foreign_table(foreign))
    panels = [
        (
            other,
            plots.histograms(
                {COLOURS[0]: first["calibrated"]["histogram"], COLOURS[3]: each["calibrated"]["histogram"]}, threshold
            ),
        )
        for other, each in foreign.items()
    ]
    legend = [(name, COLOURS[0]), ("foreign", COLOURS[3])]
    yield Figure("Confidence on foreign inputs", "Calibrated. The dashed line is the threshold.", panels, legend)
    caption = f"On {name}, the most missed first, with 95% intervals. A row is missed if it gets a wrong answer."
    yield Table("Class by class", caption, *class_table({each["name"]: each for each in first["classes"]}))
    yield Table(
        "Group by group", f"On {name}, the worst first, with 95% intervals.", *group_table(first.get("groups", {}))
    )
    rows = [
        [each["true"], each["predicted"], f"{each['rows']:,}", percent(each["share"]), f"{each['answered']:,}"]
        for each in first["confusions"]
    ]
    header = ["truth", "taken for", "rows", "of that class", "answered so"]
    yield Table("The usual confusions", f"On {name}. The file abstains on the rest of these rows.", header, rows, 2)
    caption = "Wrong labels in the data often show up here."
    yield Strips("The most confident mistakes", caption, {name: mistakes_strip(first["mistakes"])})


def _level_bars(own: Sets) -> Figure:
    panels = []
    for key, word in ("ece", "ECE"), ("mce", "MCE"), ("nll", "NLL"), ("brier", "Brier"):
        series = {colour: ([each[stage][key] for each in own.values()],) for stage, colour in STAGES.items()}
        panels.append((word, plots.bars(list(own), series, word)))
    return Figure("Set by set", "Lower is better.", panels, LEGEND)
