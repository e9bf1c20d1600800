"""One file's figures, in plain words."""

from collections.abc import Mapping
from typing import Any

from calwrap.evaluation.verdict import ROUGH_ECE
from calwrap.formatting.wording import Sets, percent, rehearsed_text
from calwrap.schema.results import Verdict

TRUSTED_ECE = 0.03
FEW_ROWS = 1000


def findings(own: Sets, foreign: Sets, verdict: Verdict) -> list[tuple[str, str]]:
    name, first = next(iter(own.items()))
    return [
        ("Should it ship?", verdict["text"]),
        ("How far can confidence be trusted?", _trust(name, first)),
        ("Where does it fail?", _failures(own, foreign)),
        ("What does abstention buy?", _abstention(own)),
    ]


def _trust(name: str, figures: Mapping[str, Any]) -> str:
    before, after = figures["raw"]["ece"], figures["calibrated"]["ece"]
    where = "clean data" if name == "T0" else name
    reading = "it can be read as a probability" if after <= TRUSTED_ECE else "it is a rough guide"
    reading = reading if after <= ROUGH_ECE else "it should not be read as a probability"
    noise = f" With {figures['n']:,} rows, chance alone accounts for some of that." if figures["n"] < FEW_ROWS else ""
    return (
        f"On {where}, {reading}: it is {100 * after:.1f} points from the accuracy on average "
        f"({100 * before:.1f} before calibration).{noise}"
    )


def _failures(own: Sets, foreign: Sets) -> str:
    found = []
    name, worst = max(own.items(), key=lambda item: item[1]["calibrated"]["ece"])
    if len(own) > 1 and worst["calibrated"]["ece"] > TRUSTED_ECE:
        accuracy, confidence = (percent(worst["calibrated"][key]) for key in ("accuracy", "mean_confidence"))
        found.append(f"It is worst on {name}, where it is {confidence} sure and {accuracy} right.")
    elif len(own) > 1:
        found.append("Confidence holds on every set that was scored.")
    found += filter(None, [rehearsed_text(own)])
    if foreign:
        shares = " and ".join(f"{percent(each['coverage'])} of the set “{name}”" for name, each in foreign.items())
        found.append(f"Of inputs that belong to no class, it answers {shares}.")
    untested = [
        words for words, tested in (("shifted (--shift)", len(own) > 1), ("foreign (--ood)", foreign)) if not tested
    ]
    if untested:
        found.append(f"It was not checked on {' or '.join(untested)} data.")
    return " ".join(found)


def _abstention(own: Sets) -> str:
    sentences = []
    for name, figures in list(own.items())[:2]:
        where = "On clean data" if name == "T0" else f"On {name}"
        if figures["selective_error"] is None:
            sentences.append(f"{where} it answers nothing.")
            continue
        accuracy = figures.get("decision_accuracy", figures["calibrated"]["accuracy"])
        sentences.append(
            f"{where} it answers {percent(figures['coverage'])} of inputs, and the error goes from "
            f"{percent(1 - accuracy)} to {percent(figures['selective_error'])}."
        )
    return " ".join(sentences)
