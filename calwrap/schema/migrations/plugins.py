"""The first release stored `weight=1` for a MaxEnt loss that was given none. What it began goes on with that."""

import re
from collections.abc import Sequence

SAME_UP_TO = 10  # classes, where today's default is 1 too


def with_first_defaults(specs: Sequence[str]) -> tuple[str, ...]:
    """Whole specs, as the first release would have stored them."""
    return tuple(re.sub(r"^(maxent_(?:mean|var):gamma=[^,]+),form=", r"\1,weight=1,form=", each) for each in specs)


def first_label(label: str) -> str:
    """A study's short name for some plugins, in which a weight of 1 went without saying."""
    label = re.sub(r"(maxent_(?:mean|var):(?:gamma=[^,]+,)?)weight=1(?:,|$)", r"\1", label)
    return label.rstrip(":,")
