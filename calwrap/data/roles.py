"""The columns of a table, or the arrays of a file, that are not a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from calwrap.data.intake import Intake


@dataclass(frozen=True)
class Roles:
    label: tuple[str, ...] = ()  # none leaves it to the usual names. Several mean multi-label
    id: str | None = None  # rows that share it are one case
    by: str | None = None  # the groups to report on
    scores: bool | None = field(default=None, compare=False)  # whether the other columns are class scores, if known
    intake: Intake | None = field(default=None, compare=False)  # they are a model's inputs

    @classmethod
    def of(cls, label: str | Sequence[str] | None, id: str | None, by: str | None = None) -> "Roles":
        names = label.split(",") if isinstance(label, str) else label or ()
        return cls(tuple(filter(None, (str(name).strip() for name in names))), id, by)


NO_ROLES = Roles()
