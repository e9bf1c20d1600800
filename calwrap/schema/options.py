"""How an option is declared: once, as a dataclass field. Its flag, its keyword and its checks all follow from that.

The field is made by `option`. It holds its help, its section of `--help`, its check, whether `--same` repeats it, and
what it needs or clashes with. The flag, the Python keyword, the docstring and the reference pages are all made from it,
and so is `api/signatures.pyi`, the stub that editors read. `make docs` writes the last two. Conflicts that depend on
the options' values are checked by the dataclass itself. A message holds an option as a `Flag`, which is spelled for the
command line or for Python.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Literal

from calwrap.schema.errors import CalwrapError, check_choice, check_count
from calwrap.schema.flags import Flag

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None  # a list, or names with commas between them
Fractions = float | str | Mapping[str, float] | Mapping[int, float] | Sequence[str] | None
Numbers = float | str | Sequence[float] | None  # such as 224, (224, 160) or "224x160"

# The sections of --help, each the question that its options answer.
ROWS = "Which rows, and how are they read?"
MODEL = "What does the model take and give?"
TRAINING = "What is trained, and how?"
IMAGES = "How are images prepared?"
ANSWERS = "When should the file answer, and what does it promise?"
DECISIONS = "Do mistakes differ in cost, or will the class mix change?"
CONFIDENCE = "How is confidence fitted?"
FIGURES = "What is measured?"
RUNNING = "Where and how does it run?"
OUTPUT = "What is written?"
SECTIONS = (ROWS, MODEL, TRAINING, IMAGES, ANSWERS, DECISIONS, CONFIDENCE, FIGURES, RUNNING, OUTPUT)


@dataclass(frozen=True)
class Option:
    """What is declared about one option: its help, how it is parsed, and how it goes with the others."""

    section: str | None  # None for a keyword that has no flag
    help: str  # names another option in braces, as in {max_error}, so that each reader gets their own spelling
    metavar: str | None = None
    kind: Literal["text", "int", "float", "path", "switch", "repeatable"] = "text"  # on the command line
    choices: tuple[str, ...] = ()
    parse: Callable[[Flag, Any], Any] | None = None  # takes the flag and what was given, and checks it
    repeated: bool = False  # the file records the option, and `--same` repeats it
    vital: bool = False  # a file that is wrapped again without it has lost something
    single_label: bool = False  # the option needs a model that picks one class
    needs: tuple[str, ...] = ()  # at least one of these options must be given too
    clashes: Mapping[str, str] = field(default_factory=dict)  # the options that it cannot go with, and why
    displaces: tuple[str, ...] = ()  # others that `--same` does not repeat beside it


def option(default: Any, section: str | None, help: str, **details: Any) -> Any:
    """Return a dataclass field that declares an option. `details` are the other fields of `Option`."""
    return field(default=default, metadata={"option": Option(section, help, **details)})


def make_count_parser(least: int) -> Callable[[Flag | str, Any], int]:
    """Return a parser that accepts a whole number of at least `least`."""

    def parse(name: Flag | str, value: Any) -> int:
        check_count(name, value, least)
        return int(value)

    return parse


def make_share_parser(also: int | None = None) -> Callable[[Flag | str, Any], float]:
    """Return a parser that accepts a fraction strictly between 0 and 1, or the one end of that range in `also`."""

    def parse(name: Flag | str, value: Any) -> float:
        if not isinstance(value, Real) or not (0 < float(value) < 1 or value == also):
            end = "" if also is None else f" (or {also} itself)"
            raise CalwrapError(f"{name} must be a fraction between 0 and 1{end}, not {value!r}.")
        return float(value)

    return parse


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every call's options. Each field is declared with `option`, and is checked on construction."""

    @classmethod
    def list_declarations(cls) -> dict[str, Option]:
        """Return the declaration of each option, by its name."""
        return {entry.name: entry.metadata["option"] for entry in fields(cls)}

    def list_given(self) -> list[str]:
        """Return the names of the options that are not at their defaults."""
        return [entry.name for entry in fields(self) if not _is_default(getattr(self, entry.name), entry.default)]

    def __post_init__(self) -> None:
        self._parse_values()
        self._check_combinations()

    def _parse_values(self) -> None:
        """Check each value that was given, and replace it by what its parser makes of it."""
        declared = self.list_declarations()
        for name in self.list_given():
            if choices := declared[name].choices:
                check_choice(Flag(name), getattr(self, name), choices)
            if parse := declared[name].parse:
                object.__setattr__(self, name, parse(Flag(name), getattr(self, name)))

    def _check_combinations(self) -> None:
        """Raise an error if an option is given without another that it needs, or with one that it clashes with."""
        declared = self.list_declarations()
        given = self.list_given()
        for name in given:
            needs = declared[name].needs
            if needs and set(needs).isdisjoint(given):
                alternatives = " or ".join(str(Flag(needed)) for needed in needs)
                raise CalwrapError(f"{Flag(name)} needs {alternatives}.")
            for other, reason in declared[name].clashes.items():
                if other in given:
                    raise CalwrapError(f"Give {Flag(name)} or {Flag(other)}, not both: {reason}.")


def _is_default(value: object, default: object) -> bool:
    """Return whether a value is the default. The types are compared first, since the value may be an array."""
    return value is default or (type(value) is type(default) and value == default)


@dataclass(frozen=True, kw_only=True)
class ComputeOptions(Options):
    """The options of every call that runs a model."""

    device: str = option(
        "auto", RUNNING, "auto takes a GPU where there is one. [default: auto]", choices=("auto", "cpu", "cuda")
    )
    batch_size: int | None = option(None, RUNNING, "Rows at a time.", kind="int", parse=make_count_parser(1))
    seed: int = option(
        0,
        RUNNING,
        "Seeds everything that is random, except the splits. [default: 0]",
        kind="int",
        parse=make_count_parser(0),
        repeated=True,
    )


@dataclass(frozen=True, kw_only=True)
class RowOptions(ComputeOptions):
    """The options of every call that reads labelled rows."""

    label: Names = option(
        None, ROWS, "The column of labels. Several mean multi-label. [default: label]", metavar="COLUMN[,…]"
    )
    id: str | None = option(
        None,
        ROWS,
        "Rows that share this column's value, such as a customer, are not independent. [default: the file's own]",
        metavar="COLUMN",
    )
    labels: object = option(
        None,
        ROWS,
        "A sheet from `review`, or a table of ids and labels, for the rows of {data}. Repeatable.",
        metavar="FILE",
        kind="repeatable",
    )
    download: bool = option(False, ROWS, "Allow a named set's download of over 1 GB.", kind="switch")
