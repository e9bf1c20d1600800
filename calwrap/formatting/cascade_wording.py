"""A cascade's figures in words. In a cascade, a small first model answers what it can, and a large one the rest."""

from calwrap.formatting.wording import Sets, format_percent
from calwrap.schema.manifest import Cascade


def describe_cascade(cascade: Cascade) -> str:
    """Return sentences on how many rows a cascade's first model keeps, and the effect on accuracy and speed."""
    text = (
        f"On {cascade['rows']:,} rows that did not choose its cut, the first model keeps "
        f"{format_percent(cascade['kept'])}, "
        f"which {_describe_loss(cascade['accuracy_lost'])} of accuracy. {_describe_gain(cascade)}"
    )
    if missed := cascade["only_large_refuses"]:
        text += (
            f" {format_percent(missed)} of the rows are kept, though the large model's gate would have refused them."
        )
    return text


def _describe_gain(cascade: Cascade) -> str:
    """Return a sentence on what a cascade saves, in operations or in time, whichever its file records."""
    speed_up = cascade["speed_up"]
    if cascade.get("counted"):
        return f"The whole takes {1 / max(speed_up, 0.01):.0%} of the operations of the large model alone."
    return f"The whole is {speed_up:.2f} times as fast as the large model alone, on {cascade['processor']}."


def _describe_loss(lost: float) -> str:
    """Return a loss of accuracy as words such as "costs 0.20 points", or as a gain if it is negative."""
    return f"{'gains' if lost < 0 else 'costs'} {100 * abs(lost):.2f} points"


def tabulate_handovers(sets: Sets) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of what a cascade hands to its large model. Other files give no rows."""
    rows = [
        [
            name,
            format_percent(figures["handed_over"]),
            f"{100 * figures['accuracy_lost']:+.2f} points" if "accuracy_lost" in figures else "",
            format_percent(figures["only_large_refuses"]),
        ]
        for name, figures in sets.items()
        if "handed_over" in figures
    ]
    return ["set", "handed over", "accuracy lost", "kept, but novel to the large model"], rows
