"""One calibrated file's figures, in plain words."""

from collections.abc import Mapping
from typing import Any

from calwrap.evaluation.concerns import ROUGH_ECE
from calwrap.formatting.wording import Sets, describe_rehearsed_sets, format_percent
from calwrap.schema.results import Verdict

TRUSTED_ECE = 0.03  # up to this, confidence can be read as a probability
FEW_ROWS = 1000  # with fewer, chance alone gives a noticeable ECE


def list_findings(labelled: Sets, ood_sets: Sets, verdict: Verdict) -> list[tuple[str, ...]]:
    """Return the questions that head a file's report, each with its answer and any command."""
    name, first = next(iter(labelled.items()))
    findings: list[tuple[str, ...]] = [("Should it ship?", verdict["text"])]
    if mend := verdict["mend"]:
        commands = [mend["command"]] if mend["command"] else []
        findings.append(("What would mend it?", mend["text"], *commands))
    return [
        *findings,
        ("How far can confidence be trusted?", _describe_trust(name, first)),
        ("Where does it fail?", _describe_failures(labelled, ood_sets)),
        ("What does abstention buy?", _describe_abstention(labelled)),
    ]


def _describe_trust(name: str, figures: Mapping[str, Any]) -> str:
    """Return a sentence on how closely confidence follows accuracy on one set."""
    before = figures["raw"]["ece"]
    after = figures["calibrated"]["ece"]
    where = "clean data" if name == "T0" else name
    if after <= TRUSTED_ECE:
        reading = "it can be read as a probability"
    elif after <= ROUGH_ECE:
        reading = "it is a rough guide"
    else:
        reading = "it should not be read as a probability"
    noise = f" With {figures['n']:,} rows, chance alone accounts for some of that." if figures["n"] < FEW_ROWS else ""
    return (
        f"On {where}, {reading}: it is {100 * after:.1f} points from the accuracy on average "
        f"({100 * before:.1f} before calibration).{noise}"
    )


def _describe_failures(labelled: Sets, ood_sets: Sets) -> str:
    """Return sentences on the worst set, on out-of-distribution inputs, and on what was not checked."""
    sentences = []
    unchecked = []
    if len(labelled) > 1:
        sentences.append(_describe_worst_set(labelled))
    else:
        unchecked.append("shifted (--shift)")
    if caution := describe_rehearsed_sets(labelled):
        sentences.append(caution)
    if ood_sets:
        shares = [f"{format_percent(figures['coverage'])} of the set “{name}”" for name, figures in ood_sets.items()]
        sentences.append(f"Of inputs that belong to no class, it answers {' and '.join(shares)}.")
    else:
        unchecked.append("out-of-distribution (--ood)")
    if unchecked:
        sentences.append(f"It was not checked on {' or '.join(unchecked)} data.")
    return " ".join(sentences)


def _describe_worst_set(labelled: Sets) -> str:
    """Return a sentence on the set with the highest ECE, or one that says that confidence holds on all."""
    name = max(labelled, key=lambda name: labelled[name]["calibrated"]["ece"])
    worst = labelled[name]["calibrated"]
    if worst["ece"] <= TRUSTED_ECE:
        return "Confidence holds on every set that was scored."
    confidence = format_percent(worst["mean_confidence"])
    return f"It is worst on {name}, where it is {confidence} sure and {format_percent(worst['accuracy'])} right."


def _describe_abstention(labelled: Sets) -> str:
    """Return a sentence for each of the first two sets, on how far abstaining lowers the error."""
    sentences = []
    for name, figures in list(labelled.items())[:2]:
        where = "On clean data" if name == "T0" else f"On {name}"
        if figures["selective_error"] is None:
            sentences.append(f"{where} it answers nothing.")
            continue
        accuracy = figures.get("decision_accuracy", figures["calibrated"]["accuracy"])
        sentences.append(
            f"{where} it answers {format_percent(figures['coverage'])} of inputs, and the error goes from "
            f"{format_percent(1 - accuracy)} to {format_percent(figures['selective_error'])}."
        )
    return " ".join(sentences)
