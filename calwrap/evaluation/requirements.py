"""`evaluate --require`: limits on the figures, such as T1.calibrated.ece<=0.05."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.results import Requirement

OPERATORS = {"<=": operator.le, "≤": operator.le, ">=": operator.ge, "≥": operator.ge, "==": operator.eq}
OPERATORS |= {"<": operator.lt, ">": operator.gt}
FORM = rf"\s*(.+?)\s*({'|'.join(OPERATORS)})\s*(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"


@dataclass(frozen=True)
class Limit:
    text: str
    path: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Limit":
        if len(str(text)) > 1000 or not (found := re.fullmatch(FORM, str(text))):
            raise CalwrapError(
                f'--require takes a figure, <= or >=, and a number, not "{text!s:.80}". '
                'Write it in quotes, as in "T0.calibrated.ece<=0.05", or the shell takes < and > for itself.'
            )
        return cls(text.strip(), found[1], found[2], float(found[3]) / (100 if found[4] else 1))

    def check(self, sets: Mapping[str, object]) -> Requirement:
        """A figure that is undefined meets no limit."""
        value = self._figure(sets, self.path)
        met = value is not None and OPERATORS[self.relation](value, self.bound)
        return Requirement(requirement=self.text, value=value, met=met)

    def _figure(self, holder: object, path: str) -> float | None:
        """The names of sets and classes may hold dots themselves, so the longest key that fits is taken."""
        if not path and (holder is None or isinstance(holder, int | float)):
            return holder
        inner = dict(enumerate(holder)) if isinstance(holder, list) else holder if isinstance(holder, Mapping) else {}
        keys = [key for key in inner if f"{path}.".startswith(f"{key}.") and path]
        if not keys:
            where = self.path.removesuffix(path).rstrip(".") or "sets"
            raise CalwrapError(
                f'--require "{self.text}" names no figure. Under {where} there is: {listing(inner, 20) or "nothing"}.'
            )
        key = max(keys, key=lambda each: len(str(each)))
        return self._figure(inner[key], path[len(str(key)) + 1 :])
