"""Describe a calibrated ONNX file in words, from its manifest, for `export`, `wrap` and `inspect`.

The manifest is the JSON record, inside a calibrated file, of its settings and of how it was made. A promise is a
statistical guarantee that a calibrated file records, such as a limit on the error among its answers. A gate is the part
of a calibrated file that abstains on inputs which are unlike the calibration rows. A rehearsal corrupts the calibration
images on purpose, to learn how far confidence should fall on such inputs.
"""

from collections.abc import Iterator, Sequence

from calwrap.formatting.cascade_wording import describe_cascade
from calwrap.formatting.change_wording import (
    describe_adapted_rows,
    describe_flagging,
    describe_learning,
    describe_relabelling,
    describe_turned_off,
)
from calwrap.formatting.plain_text import align_columns, escape_controls
from calwrap.formatting.wording import (
    describe_adaptation,
    describe_class_mix,
    describe_class_promises,
    describe_guarantee,
    format_figure,
    format_percent,
)
from calwrap.inputs.summaries import summarise_input
from calwrap.schema.errors import join_names
from calwrap.schema.manifest import CostTable, Quantization, Rehearsal
from calwrap.schema.results import ExportResult, ManifestJson, has_decision

Setting = tuple[str, str]  # a heading, and the words that stand beside it
# The corrections that are shown under other words than their names.
CORRECTIONS = {
    None: "none",
    "top-label": "top-label: the temperature is fitted to the confidence itself",
    "matrix": "matrix: one temperature was not enough",
    "per label": "each label has its own",
}


def summarise_result(result: ExportResult, with_alerts: bool = True) -> str:
    """Return the summary of a new file, what its options turned off, and where it was written."""
    paragraphs = [summarise_manifest(result["model"], result["left_out"], with_alerts)]
    if result["turned_off"]:
        paragraphs.append("\n".join(map(describe_turned_off, result["turned_off"])))
    paragraphs.append(f"Wrote {escape_controls(result['path'])}")
    return "\n\n".join(paragraphs)


def summarise_manifest(manifest: ManifestJson, left_out: Sequence[str] = (), with_alerts: bool = True) -> str:
    """Return a file's summary: any alerts, its settings, and its figures on the calibration rows.

    `left_out` names the columns that were not used.
    """
    paragraphs = []
    alerts = manifest["calibration"].get("alerts")
    if alerts and with_alerts:
        paragraphs.append("\n".join(alerts))
    settings = list(_list_settings(manifest, left_out))
    paragraphs.append("\n".join(align_columns(settings, text_columns=(0, 1))))
    if learning := manifest["learning"]:
        paragraphs.append(describe_learning(learning))
    if cascade := manifest["cascade"]:
        paragraphs.append(describe_cascade(cascade))
    paragraphs.append("\n".join([*_describe_calibration(manifest), *_describe_decisions(manifest)]))
    if rehearsal := manifest["rehearsal"]:
        paragraphs.append("\n".join(_describe_rehearsal(rehearsal)))
    if adaptation := manifest["adaptation"]:
        paragraphs.append(describe_adapted_rows(adaptation, manifest["expected_coverage"]))
    return escape_controls("\n\n".join(paragraphs))


def _describe_calibration(manifest: ManifestJson) -> Iterator[str]:
    """Yield lines with the metrics before and after calibration, the coverage, and the error among the answers."""
    figures = manifest["calibration"]
    yield f"On {_describe_calibration_rows(manifest)}:"
    stages = {"before": figures["raw"], "after": figures["calibrated"]}
    rows = [
        [
            name,
            format_figure(metrics["accuracy"]),
            format_figure(metrics["ece"]),
            format_figure(metrics["nll"]),
            format_figure(metrics["aurc"]),
        ]
        for name, metrics in stages.items()
    ]
    yield from align_columns([["", "accuracy", "ECE", "NLL", "AURC"], *rows])
    low, high = map(format_percent, figures["selective_error_interval"])
    ending = "." if manifest["guarantee"] else ": an estimate, not a guarantee."
    yield (
        f"Coverage is {format_percent(figures['coverage'])}, and the error among the answered is "
        f"{format_percent(figures['selective_error'])} (95% interval {low} to {high}){ending}"
    )


def _describe_decisions(manifest: ManifestJson) -> Iterator[str]:
    """Yield lines on where the file's answers depart from the model's own labels, and how accurate `decision` is."""
    if relabelling := describe_relabelling(manifest):
        yield relabelling
    if flagging := describe_flagging(manifest):
        yield flagging
    figures = manifest["calibration"]
    if "decision_accuracy" in figures:
        cost = f", and its mean cost {figures['cost']:.4g}" if "cost" in figures else ""
        yield f"The accuracy of `decision` is {figures['decision_accuracy']:.3f}{cost}."


def _describe_calibration_rows(manifest: ManifestJson) -> str:
    """Return in words which rows the calibration figures come from, and whether the file was fitted on them."""
    data = manifest["data"]
    figures = manifest["calibration"]
    if figures.get("threshold_only"):
        return f"{figures['n']:,} new rows, which set only the threshold"
    where = [data["name"] or "", "" if data["split"] == "all" else data["split"]]
    if data["shift"] != "T0":
        where.append(f"under {data['shift']}")
    remarks = [" ".join(filter(None, where))]
    if "out_of_fold_rows" in figures:
        remarks.append(f"{figures['out_of_fold_rows']:,} are training rows, each scored by a fit that left it out")
    reference_rows = figures.get("reference_rows", data["rows"] - figures["n"])
    if reference_rows:
        remarks.append(f"the novelty gate learned from {reference_rows:,} more")
    text = f"{figures['n']:,} calibration rows"
    if any(remarks):
        text += f" ({'; '.join(filter(None, remarks))})"
    if manifest["prior"]:
        text += ", thinned to the prior"
    text += ", cross-fitted" if figures.get("cross_fitted") else ", which it was fitted on"
    return f"{text}, before adapting" if manifest["adaptation"] else text


def _list_reading_settings(manifest: ManifestJson, left_out: Sequence[str]) -> Iterator[Setting]:
    """Yield the settings that say how rows are read: their labels, their id, their numbers and unused columns."""
    reading = manifest["reading"]
    labels = [f"from {join_names(reading['label_columns'])}"] if reading["label_columns"] else []
    numbers = reading["label_numbers"]
    if numbers and list(map(str, numbers)) != manifest["classes"]:
        labels.append(f"numbered {join_names(numbers, 10)}")
    if labels:
        yield "True labels", ", ".join(labels)
    if reading["id_column"]:
        yield "Id", reading["id_column"]
    if reading["decimal"] == ",":
        yield "Numbers", "have a decimal comma"
    if left_out:
        yield "Left out", join_names(left_out, 20)


def _describe_rehearsal(rehearsal: Rehearsal) -> Iterator[str]:
    """Yield lines on how confidence fares on held-out corrupted images, with and without what rehearsal learned."""
    yield (
        f"On {rehearsal['held_out_views']:,} corrupted images, of families held out of the fit "
        f"({format_percent(rehearsal['accuracy'])} right):"
    )
    stages = {"not rehearsed": rehearsal["before"], "rehearsed": rehearsal["after"]}
    rows = [
        [
            name,
            format_figure(figures["mean_confidence"]),
            format_figure(figures["ece"]),
            format_figure(figures["brier"]),
        ]
        for name, figures in stages.items()
    ]
    yield from align_columns([["", "confidence", "ECE", "Brier"], *rows])
    if not rehearsal["kept"]:
        yield "That is no clear gain, once clean images count too, so the file leaves rehearsal out."


def _list_settings(manifest: ManifestJson, left_out: Sequence[str]) -> Iterator[Setting]:
    """Yield every setting of a file, in the order in which an input meets them."""
    yield from _list_model_settings(manifest, left_out)
    yield from _list_confidence_settings(manifest)
    yield from _list_decision_settings(manifest)
    yield "Threshold", _describe_threshold(manifest)
    yield "Novelty gate", _describe_novelty_gate(manifest)
    yield from _list_promises(manifest)


def _list_model_settings(manifest: ManifestJson, left_out: Sequence[str]) -> Iterator[Setting]:
    """Yield the settings that say what the model is, what it takes and gives, and how it was made faster."""
    source = manifest["source"]
    if source.get("plugins"):
        yield "Model", f"{source.get('arch')}, trained with {' + '.join(source['plugins'])}"
    elif source["kind"] == "estimator":
        yield "Model", f"your {source.get('module')}"
    elif "output" in source:
        yield "Model", f'your own, whose output "{source["output"]}" holds {source.get("scores")}'
    yield (
        "Labels" if manifest["multi_label"] else "Classes",
        f"{len(manifest['classes'])}: {join_names(manifest['classes'], 10)}",
    )
    yield "Input", summarise_input(manifest) + ("; run it one row at a time" if manifest["input"]["row_by_row"] else "")
    yield from _list_reading_settings(manifest, left_out)
    if quantization := manifest["quantization"]:
        yield from _list_quantization_settings(quantization, bool(manifest["guarantee"] or manifest["promises"]))
    if cascade := manifest["cascade"]:
        yield "Cascade", f"{cascade['first']} answers the familiar rows from a confidence of {cascade['cut']:.4f}"


def _list_confidence_settings(manifest: ManifestJson) -> Iterator[Setting]:
    """Yield the settings that say how confidence was fitted."""
    if not manifest["multi_label"]:
        yield "Temperature", f"{manifest['temperature']:.4g} ({manifest['calibration']['method']})"
    yield "Correction", CORRECTIONS.get(manifest["correction"], str(manifest["correction"]))
    if rehearsal := manifest["rehearsal"]:
        learned = f"confidence falls with distance, as {rehearsal['views']:,} corrupted images showed"
        yield "Rehearsal", learned if rehearsal["kept"] else "not kept"
    if adaptation := manifest["adaptation"]:
        yield "Adapted", describe_adaptation(adaptation, manifest["classes"])


def _list_decision_settings(manifest: ManifestJson) -> Iterator[Setting]:
    """Yield the settings that can make the decision differ from the likeliest class."""
    if prior := manifest["prior"]:
        origin = f", estimated from {prior['estimated_from']:,} unlabelled rows" if prior["estimated_from"] else ""
        mix = describe_class_mix(prior["class_mix"], manifest["classes"])
        yield "Prior", f"{mix}{origin}; assumes that each class looks as it did"
    if costs := manifest["costs"]:
        yield "Costs", _describe_costs(costs, manifest["classes"])
    tuned = manifest["tuned_threshold"]
    if tuned and "balanced_by" in tuned:
        yield "Decision", f"the estimator's own choice of class, which {tuned['balanced_by']} balanced"
    elif tuned:
        yield "Decision", f"{tuned['class']} from a score of {tuned['score']:.4g}, the estimator's own threshold"


def _describe_threshold(manifest: ManifestJson) -> str:
    """Return in words how unsure the file must be before it abstains."""
    if not manifest["threshold"]:
        return "none on all answers"
    if manifest["multi_label"]:
        measure = "probability, for any label,"
    elif has_decision(manifest):
        measure = "probability of `decision`"
    else:
        measure = "confidence"
    return f"abstains below a {measure} of {manifest['threshold']:.4f}"


def _describe_novelty_gate(manifest: ManifestJson) -> str:
    """Return in words how novel an input must be before the file abstains, and what the novelty score reads."""
    gate = manifest["novelty_threshold"]
    if gate is None:
        return "off"
    reads = []
    if layers := manifest["taps"]:
        reads.append("1 inner layer" if layers == 1 else f"{layers} inner layers")
    if manifest["column_gate"]:
        reads.append("each column's values")
    reads = reads or ["the share of a text's words that the model knows"]
    return f"abstains above a novelty of {gate:.2f} ({' and '.join(reads)})"


def _list_promises(manifest: ManifestJson) -> Iterator[Setting]:
    """Yield what the file promises of all its answers, of single classes, and of its prediction sets."""
    if manifest["guarantee"]:
        yield "Guarantee", describe_guarantee(manifest["guarantee"]) + "; void if inputs drift"
    for place, text in enumerate(describe_class_promises(manifest["promises"])):
        yield "" if place else "Promises", text
    if manifest["set_coverage"]:
        size = format_figure(manifest["calibration"].get("set_size"), 2)
        yield "Sets", f"hold the true class {format_percent(manifest['set_coverage'])} of the time; mean size {size}"


def _list_quantization_settings(record: Quantization, has_promises: bool) -> Iterator[Setting]:
    """Yield what quantising did to speed and accuracy, and the processor on which the file was calibrated."""
    speed = f"{record['speed_up']:.2f} times as fast as float where it was made"
    yield "Quantised", f"int8 with {record['method']} ranges, {speed}"
    changed = format_percent(record["labels_changed"])
    points = 100 * record["accuracy_change"]
    yield "", f"on {record['compared_rows']:,} rows, {changed} of labels changed, and accuracy by {points:+.1f} points"
    remedy = "its promises hold there, so wrap it again on another" if has_promises else "results on another may differ"
    yield "Processor", f"{record['processor']}; {remedy}"


def _describe_costs(costs: CostTable, classes: list[str]) -> str:
    """Return the dearest mistake in words, by which a table that was read the wrong way round stands out."""
    cells = (
        (cost, true, said)
        for true, row in zip(classes, costs["decisions"], strict=True)
        for said, cost in zip(classes, row, strict=True)
    )
    cost, true, said = max(cells, key=lambda cell: cell[0])
    text = f"the dearest is to decide {said} when the truth is {true}: {cost:g}"
    return f"{text}; abstains where that is cheaper" if costs["abstain"] else text
