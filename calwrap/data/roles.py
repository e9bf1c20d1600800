"""The columns of a table, or the arrays of a file, that are not a model's inputs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from calwrap.data.tables.header import Header
from calwrap.schema.errors import CalwrapError
from calwrap.schema.options import Names
from calwrap.schema.reading import Reading

REVIEW_COLUMNS = ("chance", "confidence")
LABEL_WORDS = ("label", "labels", "class", "target", "y", "ytrue", "truelabel")


def column_names(given: Names) -> tuple[str, ...]:
    """From a list, or names with commas between them."""
    names = given.split(",") if isinstance(given, str) else given or ()
    return tuple(filter(None, (str(name).strip() for name in names)))


@dataclass(frozen=True)
class Roles:
    """What the user said. Where they said nothing, the file's record speaks, and then the usual names."""

    label: tuple[str, ...] = ()  # several mean multi-label
    id: str | None = None  # rows that share it are one case. "" says that there is none, whatever the record says
    by: tuple[str, ...] = ()  # the columns of groups
    text: tuple[str, ...] = ()  # the column of text, or the two of a pair
    time: str | None = None  # the column that says when each row came
    labelled: Literal["all", "some", "none"] = "all"  # which of the rows have labels that are wanted
    settling: bool = False  # a file is being made from these rows, and it will record how they were read

    def header_hints(self, record: Reading) -> list[Collection[str]]:
        labels: list[Collection[str]] = [(name,) for name in self.label or record.label_columns]
        if not self.label:
            labels[:1] = [(*record.label_columns[:1], *LABEL_WORDS)]
        others = self.id or record.id_column, self.time, *self.by, *self.text
        return [*labels, *((name,) for name in others if name)]


@dataclass(frozen=True)
class RoleColumns:
    """Positions under a header."""

    labels: list[int]
    id: int | None
    by: dict[str, int]
    split: int | None
    chance: int | None = None  # in a file that `review` wrote

    @classmethod
    def find(cls, header: Header, roles: Roles, record: Reading, inputs: Collection[str]) -> "RoleColumns":
        """`inputs` are the words of the model's own columns, which a usual name never claims."""
        reviewed = None if "chance" in inputs else header.all_of(REVIEW_COLUMNS)
        if reviewed and not roles.label and (label := header.find("label")) is not None:
            labels = [label]  # whatever the record says: its column "class" holds the file's own answers
        elif roles.label and roles.labelled != "none":
            labels = header.required(roles.label, " for --label")
        else:
            usual = header.first_of(word for word in LABEL_WORDS if word not in inputs)
            labels = header.all_of(roles.label or record.label_columns) or ([] if usual is None else [usual])
        if roles.id and roles.labelled != "none":
            id_column: int | None = header.required([roles.id], " for --id")[0]
        else:
            id_column = header.find((record.id_column or "") if roles.id is None else roles.id)
        by = dict(zip(roles.by, header.required(roles.by, " for --by"), strict=True))
        if record.group_column and (recorded := header.find(record.group_column)) is not None:
            by[record.group_column] = recorded
        if roles.time:
            (by[roles.time],) = header.required([roles.time], " for --time")
        split = None if "split" in inputs else header.find("split")
        return cls(labels, id_column, by, split, reviewed[0] if reviewed else None)

    @property
    def positions(self) -> list[int]:
        """The labels come first."""
        return [at for at in (*self.labels, self.id, self.split, self.chance, *self.by.values()) if at is not None]

    def check_labels(self, header: Header) -> None:
        if not self.labels:
            raise CalwrapError(f'{header.title} has no "label" column, only {header}. Name it with --label.')
