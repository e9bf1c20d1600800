"""A manifest in words, for `export`, `wrap` and `inspect`."""

from collections.abc import Iterator

import click

from calwrap.cli.output import print_alerts, print_json, print_pairs, print_table, printable
from calwrap.formatting.wording import adaptation_text, guarantee_text, mix_text, number, percent, promise_texts
from calwrap.schema.errors import listing
from calwrap.schema.manifest import CostTable, Quantization, Rehearsal
from calwrap.schema.results import ExportResult, ManifestJson, has_decision

CORRECTIONS = {
    None: "none",
    "top-label": "top-label: the temperature is fitted to the confidence itself",
    "matrix": "matrix: one temperature was not enough",
    "per label": "each label has its own",
}
ROWS_PER_WEIGHT = 10
FULL_MATRIX_CLASSES = 100  # beyond, the matrix is diagonal


def print_written(result: ExportResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_manifest(result["model"], warned=True)
        click.echo(f"\nWrote {printable(result['path'])}")


def print_manifest(manifest: ManifestJson, warned: bool = False) -> None:
    print_alerts(manifest["calibration"].get("alerts", []), warned)
    print_pairs(_settings(manifest))
    data, figures = manifest["data"], manifest["calibration"]
    words = data["name"], data["split"] * (data["split"] != "all"), f"under {data['shift']}" * (data["shift"] != "T0")
    where, learned = " ".join(filter(None, words)), figures.get("reference_rows", data["rows"] - figures["n"])
    remarks = "; ".join(filter(None, [where, f"the novelty gate learned from {learned:,} more" if learned else ""]))
    how = (
        ", thinned to the prior" * bool(manifest["prior"])
        + ", cross-fitted" * figures.get("cross_fitted", False)
        + ", before adapting" * bool(manifest["adaptation"])
    )
    click.echo(f"\nOn {figures['n']:,} calibration rows{remarks and f' ({printable(remarks)})'}{how}:")
    stages = {"before": figures["raw"], "after": figures["calibrated"]}
    rows = [
        [name, *(number(figure) for figure in (stage["accuracy"], stage["ece"], stage["nll"], stage["aurc"]))]
        for name, stage in stages.items()
    ]
    print_table(["", "accuracy", "ECE", "NLL", "AURC"], rows)
    low, high = map(percent, figures["selective_error_interval"])
    click.echo(
        f"Coverage is {percent(figures['coverage'])}, and the error among the answered is "
        f"{percent(figures['selective_error'])} (95% interval {low} to {high})"
        + ("." if manifest["guarantee"] else ": an estimate, not a guarantee.")
    )
    if "decision_accuracy" in figures:
        cost = f", and its mean cost {figures['cost']:.4g}" if "cost" in figures else ""
        click.echo(f"The accuracy of `decision` is {figures['decision_accuracy']:.3f}{cost}.")
    if (
        not figures.get("cross_fitted")
        and manifest["correction"] == "matrix"
        and _rows_per_weight(manifest) < ROWS_PER_WEIGHT
    ):
        click.echo("A matrix fitted on so few rows flatters these figures. `calwrap evaluate` measures on other rows.")
    if manifest["rehearsal"]:
        _print_rehearsal(manifest["rehearsal"])
    if adaptation := manifest["adaptation"]:
        click.echo(
            f"\nOf the rows that it was adapted on, the file answers {percent(manifest['expected_coverage'])}, and "
            f"`decision` overrules `label` on {percent(adaptation['overruled'])}. Only labels can show its error."
        )


def _print_rehearsal(rehearsal: Rehearsal) -> None:
    click.echo(
        f"\nOn {rehearsal['held_out_views']:,} damaged images, of families held out of the fit "
        f"({percent(rehearsal['accuracy'])} right):"
    )
    stages = {"not rehearsed": rehearsal["before"], "rehearsed": rehearsal["after"]}
    rows = [
        [name, *map(number, (each["mean_confidence"], each["ece"], each["brier"]))] for name, each in stages.items()
    ]
    print_table(["", "confidence", "ECE", "Brier"], rows)
    if not rehearsal["kept"]:
        click.echo("That is no clear gain, once clean images count too, so the file keeps the plain head.")


def _rows_per_weight(manifest: ManifestJson) -> float:
    """Of the matrix correction: the rows that fitted it, which are those that no promise kept aside."""
    rows, classes, guarantee = manifest["data"]["rows"], len(manifest["classes"]), manifest["guarantee"]
    fitted = rows - guarantee["tested_rows"] if guarantee else rows // 2 if manifest["set_coverage"] else rows
    return fitted / (classes + (classes**2 if classes <= FULL_MATRIX_CLASSES else classes))


def _settings(manifest: ManifestJson) -> Iterator[tuple[str, str]]:
    source, input_spec = manifest["source"], manifest["input"]
    if source.get("plugins"):
        yield "Model", f"{source.get('arch')}, trained with {' + '.join(source['plugins'])}"
    elif "output" in source:
        yield "Model", f'your own, whose output "{source["output"]}" holds {source.get("scores")}'
    yield (
        "Labels" if manifest["multi_label"] else "Classes",
        f"{len(manifest['classes'])}: {listing(manifest['classes'], 10)}",
    )
    yield "Input", _input(manifest) + ("; run it one row at a time" if input_spec["row_by_row"] else "")
    if quantization := manifest["quantization"]:
        yield from _quantized(quantization, bool(manifest["guarantee"] or manifest["promises"]))
    if not manifest["multi_label"]:
        yield "Temperature", f"{manifest['temperature']:.4g} ({manifest['calibration']['method']})"
    yield "Correction", CORRECTIONS.get(manifest["correction"], str(manifest["correction"]))
    if rehearsal := manifest["rehearsal"]:
        learned = f"confidence falls with distance, as {rehearsal['views']:,} damaged images showed"
        yield "Rehearsal", learned if rehearsal["kept"] else "not kept"
    if adaptation := manifest["adaptation"]:
        yield "Adapted", adaptation_text(adaptation, manifest["classes"])
    if prior := manifest["prior"]:
        origin = f", estimated from {prior['estimated_from']:,} unlabelled rows" if prior["estimated_from"] else ""
        yield (
            "Prior",
            f"{mix_text(prior['class_mix'], manifest['classes'])}{origin}; assumes that each class looks as it did",
        )
    if costs := manifest["costs"]:
        yield "Costs", _costs(costs, manifest["classes"])
    sureness = "probability of `decision`" if has_decision(manifest) else "confidence"
    sureness = "probability, for any label," if manifest["multi_label"] else sureness
    yield (
        "Threshold",
        f"abstains below a {sureness} of {manifest['threshold']:.4f}"
        if manifest["threshold"]
        else "none on all answers",
    )
    gate = manifest["novelty_threshold"]
    reads = [f"{manifest['taps']} taps"] * bool(manifest["taps"]) + ["each column's values"] * manifest["column_gate"]
    yield "Novelty gate", "off" if gate is None else f"abstains above a novelty of {gate:.2f} ({' and '.join(reads)})"
    if manifest["guarantee"]:
        yield "Guarantee", guarantee_text(manifest["guarantee"]) + "; void if inputs drift"
    for place, text in enumerate(promise_texts(manifest["promises"])):
        yield "" if place else "Promises", text
    if manifest["set_coverage"]:
        size = number(manifest["calibration"].get("set_size"), 2)
        yield ("Sets", f"hold the true class {percent(manifest['set_coverage'])} of the time; mean size {size}")


def _quantized(record: Quantization, promises: bool) -> Iterator[tuple[str, str]]:
    speed = f"{record['speed_up']:.2f} times as fast as float where it was made"
    yield "Quantised", f"int8 with {record['method']} ranges, {speed}"
    changed, points = percent(record["labels_changed"]), 100 * record["accuracy_change"]
    yield "", f"on {record['compared_rows']:,} rows, {changed} of labels changed, and accuracy by {points:+.1f} points"
    remedy = "its promises hold there, so wrap it again on another" if promises else "results on another may differ"
    yield "Processor", f"{record['processor']}; {remedy}"


def _costs(costs: CostTable, classes: list[str]) -> str:
    """The dearest mistake, by which a table that was read the wrong way round stands out."""
    cells = (
        (cost, true, said)
        for true, row in zip(classes, costs["decisions"], strict=True)
        for said, cost in zip(classes, row, strict=True)
    )
    cost, true, said = max(cells, key=lambda cell: cell[0])
    return (
        f"the dearest is to decide {said} when the truth is {true}: {cost:g}"
        + "; abstains where that is cheaper" * bool(costs["abstain"])
    )


def _input(manifest: ManifestJson) -> str:
    input_spec, source, columns = manifest["input"], manifest["source"], manifest["data"]["columns"]
    preprocessing = input_spec["preprocessing"]
    if input_spec["most_tokens"]:
        return f"text, of which the first {input_spec['most_tokens']:,} tokens are read; the tokenizer is in the file"
    if columns:
        return (
            f"{len(columns):,} columns, by name: {listing(columns, 20)}" if columns[1:] else f"the column {columns[0]}"
        )
    if preprocessing is None:
        return (
            "the model's own inputs"
            if input_spec["kind"] == "own"
            else f"scores: float32, holding {source.get('scores')}"
        )
    (height, width), channels = preprocessing["size"], len(preprocessing["mean"])
    if input_spec["kind"] == "tensor":
        mean, std = (
            ", ".join(f"{value:.4f}" for value in each) for each in (preprocessing["mean"], preprocessing["std"])
        )
        return f"input: float32 [N, {channels}, {height}, {width}], as (pixel / 255 − [{mean}]) / [{std}]"
    return f"image: uint8 [N, H, W, {channels}] of any size, brought to {width}×{height} inside the file" + (
        "" if input_spec["float_resize"] else "; wrap it again before it runs on a GPU without calwrap"
    )
