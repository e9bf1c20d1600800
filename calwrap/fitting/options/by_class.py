"""Options that give a fraction for some classes: CLASS=0.1,OTHER=0.2."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from calwrap.data.classes import position_of
from calwrap.data.readers.folders import class_name
from calwrap.schema.errors import CalwrapError


@dataclass(frozen=True)
class ByClass:
    option: str
    plain: float | None  # a fraction that came with no class
    named: tuple[tuple[str, float], ...]

    @classmethod
    def parse(cls, option: str, given: object, closed: bool = False) -> "ByClass":
        """From a number, a mapping, or text. `closed` allows 0 and 1 themselves."""
        pairs: list[tuple[str | None, object]] = [(None, given)]
        if isinstance(given, Mapping):
            pairs = [(str(name), value) for name, value in given.items()]
        elif isinstance(given, str | list | tuple):
            pairs = _pairs(option, given if isinstance(given, str) else ",".join(map(str, given)))
            if isinstance(given, tuple) and all(name is None for name, _ in pairs):
                pairs = pairs[-1:] if len(pairs) == len(given) else pairs  # of a repeated flag, the last counts
        plain = [_fraction(option, value, closed) for name, value in pairs if name is None]
        if len(plain) > 1 or not pairs:
            raise CalwrapError(
                f"{option} takes one fraction, or CLASS=fraction for each of some classes, not {given!r}."
            )
        named = tuple((class_name(name), _fraction(option, value, closed)) for name, value in pairs if name is not None)
        return cls(option, plain[0] if plain else None, named)

    def by_position(self, classes: Sequence[str]) -> dict[int, float]:
        """Of the named classes."""
        found = {position_of(name, classes, self.option): value for name, value in self.named}
        if len(found) < len(self.named):
            raise CalwrapError(f"{self.option} names a class twice.")
        return dict(sorted(found.items()))

    def as_mix(self, classes: Sequence[str], calibration_mix: np.ndarray) -> np.ndarray:
        """The classes that are not named share the rest, in the proportions that they have."""
        given, mix = self.by_position(classes), calibration_mix.copy()
        mix[list(given)], total = 0, sum(given.values())
        if total > 1.01 or (not mix.any() and total < 0.99):
            raise CalwrapError(f"The shares of {self.option} add up to {total:g}, not 1.")
        mix *= max(0, 1 - total) / (mix.sum() or 1)
        mix[list(given)] = list(given.values())
        return mix / mix.sum()


def _pairs(option: str, text: str) -> list[tuple[str | None, object]]:
    """A class's name may hold commas and equals signs, as `<=50K` does."""
    pairs: list[tuple[str | None, object]] = []
    begun: list[str] = []
    for part in text.split(","):
        name, equals, value = part.rpartition("=")
        if not re.fullmatch(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*%?\s*", value) or (begun and not equals):
            begun.append(part)
        else:
            pairs.append((",".join([*begun, name]) if equals else None, value.strip()))
            begun = []
    if "".join(begun).strip():
        raise CalwrapError(f'{option} takes a fraction, or CLASS=fraction with commas between, not "{text[:80]}".')
    return pairs


def _fraction(option: str, given: object, closed: bool) -> float:
    try:
        value = (
            float(given)
            if isinstance(given, Real)
            else float(str(given).removesuffix("%")) / 100 ** str(given).endswith("%")
        )
    except ValueError:
        value = np.nan
    if not (0 <= value <= 1 if closed else 0 < value < 1):
        raise CalwrapError(f"{option} must be a fraction between 0 and 1, not {given}.")
    return value
