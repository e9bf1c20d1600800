"""How earlier releases stored a MaxEnt loss that was given no form or weight. What they began goes on with that."""

import re
from collections.abc import Sequence


def earlier_specs(specs: Sequence[str]) -> list[tuple[str, ...]]:
    """Whole specs as format 2 would have stored them, with `form=global`, and as format 1, with `weight=1` too."""
    second = tuple(re.sub(r"^(maxent_(?:mean|var):.*form=)averaged$", r"\1global", each) for each in specs)
    first = tuple(re.sub(r"^(maxent_(?:mean|var):gamma=[^,]+),form=", r"\1,weight=1,form=", each) for each in second)
    return [second, first]


def earlier_labels(label: str) -> list[str]:
    """A study's short names for those. `form=global` went without saying, and in format 1 so did a weight of 1."""
    second = re.sub(r"(maxent_(?:mean|var)(?::.*)?)[:,]form=global$", r"\1", label)
    first = re.sub(r"(maxent_(?:mean|var):(?:gamma=[^,]+,)?)weight=1(?:,|$)", r"\1", second)
    return [second, first.rstrip(":,")]
