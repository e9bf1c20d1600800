"""A model card in Markdown: what a calibrated file is for, and how it fares. It holds figures and names, and no rows.

A promise is a statistical guarantee that a calibrated file records, such as a limit on the error among its answers.
"""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from calwrap import __version__
from calwrap.formatting.cascade_wording import describe_cascade
from calwrap.formatting.promise_wording import describe_promise_check
from calwrap.formatting.wording import (
    describe_adaptation,
    describe_class_mix,
    describe_class_promises,
    describe_group_count,
    describe_guarantee,
    describe_rehearsed_sets,
    explain_wide_intervals,
    format_figure,
    format_percent,
    split_labelled_and_ood,
    tabulate_abstentions,
    tabulate_classes,
    tabulate_groups,
    tabulate_ood_sets,
)
from calwrap.inputs.summaries import summarise_input
from calwrap.report.pages import Table, escape_markdown
from calwrap.schema.errors import join_names
from calwrap.schema.manifest import LEAST_NAMED
from calwrap.schema.results import DataJson, EvaluateResult, ManifestJson, ScoredData
from calwrap.system.outputs import OutputKind

SEAL = "\n<!-- calwrap model card, format 1, checksum "  # starts a card's last line


def _seal(text: str) -> str:
    """Return the text followed by a comment with its checksum, by which a later edit is noticed."""
    return f"{text}{SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def _read_edit_state(path: Path) -> bytes:
    """Return b"unedited" if a card still matches its checksum. One that people have added to is not replaced."""
    text = path.read_text("utf-8", "replace")
    return b"unedited" if _seal(text.rpartition(SEAL)[0]) == text else b""


CARD = OutputKind("a model card", b"unedited", _read_edit_state)


def render_model_card(name: str, checksum: str, result: EvaluateResult) -> str:
    """Return the model card of an evaluated file, in Markdown. `checksum` is the file's SHA-256."""
    model = result["model"]
    sections = {
        "What it is for": _describe_purpose(model, checksum),
        "Its data": _describe_data(result),
        "Its promises": _describe_promises(result),
        "Should it ship?": [_redact_verdict(result)],
    }
    parts = [f"# Model card: {escape_markdown(name)}"]
    for title, paragraphs in sections.items():
        parts += [f"## {title}", *map(escape_markdown, paragraphs)]
    parts += ["## Its figures", *(table.to_markdown().rstrip() for table in _make_tables(result) if table.rows)]
    return _seal("\n\n".join([*parts, f"Made by calwrap {__version__}.\n"]))


def _describe_purpose(model: ManifestJson, checksum: str) -> Iterator[str]:
    """Yield paragraphs on what the file takes and gives, when it abstains, and what it was made from."""
    classes = model["classes"]
    source = model["source"]
    choice = "says which of {} labels apply" if model["multi_label"] else "picks one of {} classes"
    yield f"For each input, it {choice.format(len(classes))}: {join_names(classes, 200)}."
    yield f"It takes {summarise_input(model)}."
    gate = "" if model["novelty_threshold"] is None else ", or where the input is unlike its calibration rows"
    yield (
        f"It says how sure it is, and abstains where it is too unsure{gate}. On inputs like its calibration rows, it "
        f"answers about {format_percent(model['expected_coverage'])}. Someone or something else must handle the rest."
    )
    if origin := source.get("arch") or source.get("module"):
        trained = f", trained with {' + '.join(source['plugins'])}" if "plugins" in source else ""
        yield f"It was made from the model {origin}{trained}."
    if model["quantization"]:
        yield f"It is quantised to int8, and was calibrated on {model['quantization']['processor']}."
    if model["cascade"]:
        yield f"It is a cascade, which begins with {model['cascade']['first']}. {describe_cascade(model['cascade'])}"
    yield f"The file's SHA-256 is {checksum}."


def _describe_data(result: EvaluateResult) -> Iterator[str]:
    """Yield paragraphs on the rows that the file was calibrated on, and on those that the figures come from."""
    model = result["model"]
    tested = next(iter(result["sets"].values()))
    data = model["data"]
    mix = (
        f" Their classes' shares were {describe_class_mix(data['class_mix'], model['classes'])}."
        if data["class_mix"]
        else ""
    )
    yield f"It was calibrated on {data['rows']:,} labelled rows{_describe_origin(data)}.{mix}"
    if trained := model["calibration"].get("out_of_fold_rows"):
        yield f"Its calibration rests on {trained:,} training rows, each scored by a fit that left it out."
    if model["calibration"].get("threshold_only"):
        yield f"Its threshold was then set on {model['calibration']['n']:,} other labelled rows."
    if model["adaptation"]:
        yield f"It was then adapted {describe_adaptation(model['adaptation'], model['classes'])}."
    if model["prior"]:
        yield f"It assumes a class mix of {describe_class_mix(model['prior']['class_mix'], model['classes'])}."
    yield f"The figures below come from {tested['n']:,} rows{_describe_origin(result['data'])}."
    if hidden := _find_tiny_groups(result):
        groups = describe_group_count(len(hidden))
        yield f"Those include {groups} of under {LEAST_NAMED} rows, which this card does not name."


def _find_tiny_groups(result: EvaluateResult) -> set[str]:
    """Return the groups that have so few rows that their names could identify someone."""
    tested = next(iter(result["sets"].values()))
    return {name for name, figures in tested.get("groups", {}).items() if figures["n"] < LEAST_NAMED}


def _redact_verdict(result: EvaluateResult) -> str:
    """Return the verdict, without the name of any group that a few rows could identify."""
    text = result["verdict"]["text"]
    for name in sorted(_find_tiny_groups(result), key=len, reverse=True):
        text = re.sub(rf"\b(group(?: is)?) {re.escape(name)},", r"\1 (too small to name),", text)
    return text


def _describe_origin(data: DataJson | ScoredData) -> str:
    """Return the words after "rows" that name their data set and their split, where those are known."""
    name = f" of {data['name']}" if data["name"] else ""
    split = "" if data["split"] == "all" else f", from the {data['split']} split"
    return name + split


def _describe_promises(result: EvaluateResult) -> Iterator[str]:
    """Yield paragraphs on what the file promises, when a promise is void, and whether each held on these rows."""
    model = result["model"]
    promises = [describe_guarantee(model["guarantee"])] if model["guarantee"] else []
    promises += describe_class_promises(model["promises"])
    if model["set_coverage"]:
        share = format_percent(model["set_coverage"])
        promises.append(f"prediction sets hold the true class {share} of the time, on average")
    yield from (f"{text[0].upper()}{text[1:]}." for text in promises)
    if not promises:
        yield "It promises nothing: its figures are estimates, and hold only for inputs like those below."
        return
    yield (
        "A promise holds only for inputs that are drawn like the calibration rows, and only if the model was not "
        "trained on those rows. It says nothing of any one answer, or of a class or group that it does not name."
    )
    yield from map(describe_promise_check, result["verdict"]["promises"])


def _make_tables(result: EvaluateResult) -> Iterator[Table]:
    """Yield the card's tables of figures, without any group that is too small to name."""
    labelled, ood_sets = split_labelled_and_ood(result["sets"])
    if len(labelled) > 1:
        caption = (
            f"T0 is the rows as they are, and T1 to T3 are ever more distorted. {describe_rehearsed_sets(labelled)}"
        )
    else:
        caption = "T0 is the rows as they are."
    yield Table("Answers and abstentions", caption, *tabulate_abstentions(labelled))
    rows = [
        [name, *(format_figure(figures["calibrated"][key]) for key in ("accuracy", "mean_confidence", "ece"))]
        for name, figures in labelled.items()
    ]
    caption = "Over all rows, answered or not. ECE is the mean gap between confidence and accuracy."
    yield Table("Accuracy and confidence", caption, ["set", "accuracy", "mean confidence", "ECE"], rows)
    name, first = next(iter(labelled.items()))
    caption = f"On {name}, the most missed first, with 95% intervals. A row is missed if it gets a wrong answer."
    caption = f"{caption} {explain_wide_intervals(first['classes'])}".rstrip()
    yield Table("Class by class", caption, *tabulate_classes(first["classes"]))
    hidden = _find_tiny_groups(result)
    shown = {group: figures for group, figures in first.get("groups", {}).items() if group not in hidden}
    yield Table("Group by group", "The worst first, with 95% intervals.", *tabulate_groups(shown))
    caption = "They belong to no class, so every answer is wrong."
    yield Table("Out-of-distribution inputs", caption, *tabulate_ood_sets(ood_sets))
