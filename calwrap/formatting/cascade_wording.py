"""A cascade's figures in words."""

from calwrap.formatting.wording import Sets, percent
from calwrap.schema.manifest import Cascade


def cascade_text(cascade: Cascade) -> str:
    text = (
        f"On {cascade['rows']:,} rows that did not choose its cut, the first model keeps {percent(cascade['kept'])}, "
        f"which {_points(cascade['accuracy_lost'])} of accuracy. The whole is {cascade['speed_up']:.2f} times as fast "
        f"as the large model alone, on {cascade['processor']}."
    )
    if missed := cascade["only_large_refuses"]:
        text += f" {percent(missed)} of the rows are kept, though the large model's gate would have refused them."
    return text


def _points(lost: float) -> str:
    return f"{'gains' if lost < 0 else 'costs'} {100 * abs(lost):.2f} points"


def handing_table(sets: Sets) -> tuple[list[str], list[list[str]]]:
    """It has no rows unless the file is a cascade."""
    rows = [
        [
            name,
            percent(each["handed_over"]),
            f"{100 * each['accuracy_lost']:+.2f} points" if "accuracy_lost" in each else "",
            percent(each["only_large_refuses"]),
        ]
        for name, each in sets.items()
        if "handed_over" in each
    ]
    return ["set", "handed over", "accuracy lost", "kept, but novel to the large model"], rows
