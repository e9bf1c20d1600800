"""python -m tools.reference: write the manual's reference pages from the code. A test holds them current."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click
from numpy.typing import ArrayLike

import calwrap
from calwrap.cli import main
from calwrap.cli.flags import InSections

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written from the code by `make docs`. Do not edit. -->"
CALLS = (
    "train",
    "export",
    "wrap",
    "evaluate",
    "compare",
    "monitor",
    "review",
    "Predictor",
    "CalwrapError",
    "CalwrapWarning",
)
WIDTH = 100
TYPE_WORDS = {"PathLike": "path", "Sequence": "list", "Iterable": "list", "Mapping": "dict", "Any": "several"}
TYPE_WORDS |= {"object": "several"}


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "The exit status is 0 on success, 1 for bad input, 2 for a wrong option, and 3 where a release check says no."
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"calwrap {name}")
        yield f"## calwrap {name}"
        yield inspect.cleandoc(command.help or "")
        yield f"```text\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
        for heading, records in _sections(command, context).items():
            if rows := [f"| {_code(flag)} | {_cell(meaning)} |" for flag, meaning in records if "--help" not in flag]:
                yield "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows])


def _sections(command: click.Command, context: click.Context) -> dict[str, list[tuple[str, str]]]:
    if isinstance(command, InSections):
        return command.sections(context)
    records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    return {"Option": list(filter(None, records))}


def _cell(text: str) -> str:
    text = re.sub(r"\s*\[default: (.*?)\]", r" The default is \1.", text).replace("[required]", "It is required.")
    return re.sub(r"([<>|*])", lambda found: f"&#{ord(found[1])};", " ".join(text.split()))


def _code(text: str) -> str:
    """A bar would end the cell, and renderers disagree on how one is escaped between backticks."""
    return f"<code>{text.replace('|', '&#124;')}</code>"


def api_page() -> Iterator[str]:
    yield "# Python API"
    yield (
        "These are all the public names. A call's keywords are its [command's](commands.md) flags, with underscores, "
        "and it returns a dictionary with the keys of that command's [JSON](formats.md#json). Where a parameter takes "
        "rows, they may be a path or any of [these forms](reading.md#forms-of-a-table)."
    )
    for name in CALLS:
        yield from _described(f"## calwrap.{name}", name, getattr(calwrap, name))
    for module in calwrap.spark, calwrap.mlflow, calwrap.metrics, calwrap.plugin:
        yield f"## {module.__name__}"
        yield inspect.getdoc(module) or ""
        for name in (each for each in module.__all__ if not each.startswith("_")):
            if inspect.isfunction(member := getattr(module, name)) or inspect.isclass(member):
                yield from _described(f"### {name}", name, member)


def _described(heading: str, name: str, member: Any) -> Iterator[str]:
    yield heading
    if inspect.isfunction(member) or "__init__" in vars(member):
        yield _signature(name, member)
    if member.__doc__ and not member.__doc__.startswith(f"{name}("):  # as a dataclass makes up
        yield from _docstring(member.__doc__, member)
    for own, value in vars(member).items() if inspect.isclass(member) else ():
        if not own.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)) and value.__doc__:
            yield f"**{name}.{own}**" if isinstance(value, property) else _signature(f"{name}.{own}", value)
            yield from _docstring(value.__doc__, value)


def _docstring(text: str, member: Any) -> Iterator[str]:
    """Google's sections, in Markdown."""
    intro, *parts = re.split(r"^(Args|Returns|Example):\n", inspect.cleandoc(text), flags=re.MULTILINE)
    yield intro.strip()
    for section, body in zip(parts[::2], map(inspect.cleandoc, ("\n" + each for each in parts[1::2])), strict=True):
        if section == "Args":
            pairs = (line.partition(": ")[::2] for line in body.splitlines())
            parameters = inspect.signature(member).parameters
            rows = (f"| `{name}` | {_type(parameters[name].annotation)} | {_cell(text)} |" for name, text in pairs)
            yield "\n".join(["| Parameter | Type | Meaning |", "|---|---|---|", *rows])
        else:
            yield f"```pycon\n{body}\n```" if section == "Example" else f"Returns {body[0].lower()}{body[1:]}"


def _type(annotation: Any) -> str:
    """In words, which are the same in every version of Python."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation == ArrayLike or (origin is Union and set(get_args(ArrayLike)) <= set(parts)):
        return "array"
    if origin in (Union, UnionType):
        return ", ".join(dict.fromkeys(_type(each) for each in parts if each is not NoneType))
    if origin is Literal:
        return ", ".join(f'`"{each}"`' for each in parts)
    if isinstance(annotation, str):
        return annotation
    return TYPE_WORDS.get(name := (origin or annotation).__name__, name)


def _signature(name: str, member: Any) -> str:
    """The table of parameters has the types."""
    parameters = (each for each in inspect.signature(member).parameters.values() if each.name != "self")
    first, *others = f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}".split(
        " "
    )
    lines = [first]
    for word in others:
        lines[-1:] = [f"{lines[-1]} {word}"] if len(lines[-1] + word) < WIDTH else [lines[-1], f"    {word}"]
    return "\n".join(["```text", *lines, "```"])


def pages() -> dict[Path, str]:
    written = {"commands.md": commands_page(), "api.md": api_page()}
    return {DOCS / name: "\n\n".join([next(parts), NOTICE, *parts]) + "\n" for name, parts in written.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
