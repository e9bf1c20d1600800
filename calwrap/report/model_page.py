"""The report on one calibrated file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from calwrap.formatting.cascade_wording import tabulate_handovers
from calwrap.formatting.wording import (
    Sets,
    describe_adaptation,
    describe_class_mix,
    describe_class_promises,
    describe_guarantee,
    explain_wide_intervals,
    format_figure,
    format_percent,
    format_set_name,
    split_labelled_and_ood,
    tabulate_abstentions,
    tabulate_classes,
    tabulate_groups,
    tabulate_ood_sets,
)
from calwrap.report import epochs, plots
from calwrap.report.findings import list_findings
from calwrap.report.pages import Chooser, Section, Strips, Table, make_mistakes_strip, make_sample_strips, render
from calwrap.report.panels import COLOURS, Figure

STAGES = {"raw": COLOURS[1], "calibrated": COLOURS[0]}  # the colour of the figures before and after calibration
LEGEND = [("before calibration", STAGES["raw"]), ("after", STAGES["calibrated"])]


def render_model_page(name: str, document: Mapping[str, Any], targets: Chooser) -> str:
    """Return the HTML report on one file. `document` is its evaluation, as `with_details` gives it."""
    labelled, ood_sets = split_labelled_and_ood(document["sets"])
    blocks = list(_make_main_blocks(labelled, ood_sets, document["model"]["threshold"], targets))
    blocks.append(Section("More", [_plot_metrics_by_set(labelled), make_sample_strips(document["sets"])]))
    if history := document["history"]:
        figures = [epochs.plot_epochs({"this model": [history]}), epochs.plot_densities({"this model": history})]
        blocks.append(Section("During training", figures))
    answers = list_findings(labelled, ood_sets, document["verdict"])
    return render(f"Calibration report: {name}", _make_subtitle(document), answers, blocks)


def _make_subtitle(document: Mapping[str, Any]) -> str:
    """Return sentences on the file's settings, the data that it was scored on, and what it promises or assumes."""
    model = document["model"]
    data = document["data"]
    kind = "labels" if model["multi_label"] else f"classes, temperature {model['temperature']:.3g}"
    sentences = [
        f"{len(model['classes'])} {kind}, threshold {model['threshold']:.3f}.",
        f"Scored on {data['name'] or 'your data'}, split “{data['split']}”, with {document['bins']} bins.",
    ]
    if guarantee := model["guarantee"]:
        sentences.append(f"Certified for data like its calibration rows: {describe_guarantee(guarantee)}.")
    sentences += [f"{text[0].upper()}{text[1:]}." for text in describe_class_promises(model["promises"])]
    if prior := model["prior"]:
        sentences.append(f"Made for a class mix of {describe_class_mix(prior['class_mix'], model['classes'])}.")
    if adaptation := model["adaptation"]:
        sentences.append(f"Adapted {describe_adaptation(adaptation, model['classes'])}.")
    return " ".join(sentences)


def _plot_reliability(labelled: Sets) -> Figure:
    """Return a figure with a reliability diagram for each set, before and after calibration."""
    panels = []
    for name, figures in labelled.items():
        change = f"ECE {format_figure(figures['raw']['ece'])} → {format_figure(figures['calibrated']['ece'])}"
        series = {colour: figures[stage]["bins"] for stage, colour in STAGES.items()}
        panels.append((f"{format_set_name(name, figures)}: {change}", plots.plot_reliability(series)))
    caption = (
        "On the diagonal, confidence equals accuracy; below it, the model is too sure. Bars count each bin's rows."
    )
    return Figure("Reliability", caption, panels, LEGEND)


def _plot_risk_against_coverage(labelled: Sets) -> Figure:
    """Return a figure of each set's error against the share answered, with a dot for the file's own rule."""
    panels = []
    for name, figures in labelled.items():
        title = f"{format_set_name(name, figures)}: AURC {format_figure(figures['calibrated']['aurc'])}"
        curves = {colour: figures[stage]["risk"] for stage, colour in STAGES.items()}
        dot = {COLOURS[6]: (figures["coverage"], figures["selective_error"])}
        panels.append((title, plots.plot_risk_coverage(curves, dot)))
    caption = "The error if only the most confident rows were answered. The dot is the file's own rule."
    return Figure("Risk against coverage", caption, panels, LEGEND)


def _plot_ood_confidence(labelled: Sets, ood_sets: Sets, threshold: float) -> Figure:
    """Return a figure of the confidence on each out-of-distribution set, beside that on the first labelled set."""
    first_name, first = next(iter(labelled.items()))
    panels = []
    for name, figures in ood_sets.items():
        series = {COLOURS[0]: first["calibrated"]["histogram"], COLOURS[3]: figures["calibrated"]["histogram"]}
        panels.append((name, plots.plot_histograms(series, threshold)))
    legend = [(first_name, COLOURS[0]), ("out of distribution", COLOURS[3])]
    caption = "Calibrated. The dashed line is the threshold."
    return Figure("Confidence on out-of-distribution inputs", caption, panels, legend)


def _tabulate_confusions(name: str, confusions: Sequence[Mapping[str, Any]]) -> Table:
    """Return a table of the classes that are most often taken for each other, on the set with this name."""
    rows = [
        [pair["true"], pair["predicted"], f"{pair['rows']:,}", format_percent(pair["share"]), f"{pair['answered']:,}"]
        for pair in confusions
    ]
    header = ["truth", "taken for", "rows", "of that class", "answered so"]
    caption = f"On {name}. The file abstains on the rest of these rows."
    return Table("The usual confusions", caption, header, rows, text_columns=2)


def _make_main_blocks(labelled: Sets, ood_sets: Sets, threshold: float, targets: Chooser) -> Iterator[Any]:
    """Yield the tables and figures that are shown unfolded, in the page's order."""
    caption = (
        "What a service that obeys the abstain flag would see. A row is refused as unsure or as novel. "
        "AUROC is how well the file tells a set from T0."
    )
    yield Table("Answers and abstentions", caption, *tabulate_abstentions(labelled))
    caption = "The first model passes these rows to the large one, and the time of an answer rises with their share."
    yield Table("The cascade", caption, *tabulate_handovers({**labelled, **ood_sets}))
    yield targets
    yield _plot_reliability(labelled)
    yield _plot_risk_against_coverage(labelled)
    caption = "They belong to no class, so every answer is wrong."
    yield Table("Out-of-distribution inputs", caption, *tabulate_ood_sets(ood_sets))
    yield _plot_ood_confidence(labelled, ood_sets, threshold)

    name, first = next(iter(labelled.items()))
    caption = f"On {name}, the most missed first, with 95% intervals. A row is missed if it gets a wrong answer."
    classes = {figures["name"]: figures for figures in first["classes"]}
    yield Table("Class by class", f"{caption} {explain_wide_intervals(classes)}".rstrip(), *tabulate_classes(classes))
    caption = f"On {name}, the worst first, with 95% intervals."
    yield Table("Group by group", caption, *tabulate_groups(first.get("groups", {})))
    yield _tabulate_confusions(name, first["confusions"])
    caption = "Wrong labels in the data often show up here."
    yield Strips("The most confident mistakes", caption, {name: make_mistakes_strip(first["mistakes"])})


def _plot_metrics_by_set(labelled: Sets) -> Figure:
    """Return bar charts of four calibration metrics on each set, before and after calibration."""
    panels = []
    for key, word in ("ece", "ECE"), ("mce", "MCE"), ("nll", "NLL"), ("brier", "Brier"):
        series = {}
        for stage, colour in STAGES.items():
            heights = [figures[stage][key] for figures in labelled.values()]
            series[colour] = (heights,)
        panels.append((word, plots.plot_bars(list(labelled), series, word)))
    return Figure("Set by set", "Lower is better.", panels, LEGEND)
