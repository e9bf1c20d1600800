"""python -m tools.reference: write the manual's reference pages, and the editors' stub, from the code."""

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
from calwrap.cli.flags import SectionedCommand
from tools.signatures import STUB, render_stub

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
    "criterion",
    "Predictor",
    "CalwrapError",
    "CalwrapWarning",
)
WIDTH = 100  # of a signature's lines
TYPE_WORDS = {
    "PathLike": "path",
    "Sequence": "list",
    "Iterable": "list",
    "Mapping": "dict",
    "Any": "several",
    "object": "several",
}


def format_commands_page() -> Iterator[str]:
    """Yield the paragraphs of docs/commands.md: each command's help, its usage and tables of its flags."""
    yield "# Commands"
    yield "The exit status is 0 on success, 1 for bad input, 2 for a wrong option, and 3 where a release check says no."
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"calwrap {name}")
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield f"## calwrap {name}"
        yield inspect.cleandoc(command.help or "")
        yield f"```text\n{usage}\n```"
        for heading, records in _group_flags(command, context).items():
            rows = [
                f"| {_format_code(flag)} | {_format_cell(text)} |" for flag, text in records if "--help" not in flag
            ]
            if rows:
                yield "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows])


def _group_flags(command: click.Command, context: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Return each of a command's flags with its help, by the heading under which --help lists it."""
    if isinstance(command, SectionedCommand):
        return command.sections(context)
    records = [option.get_help_record(context) for option in command.params if isinstance(option, click.Option)]
    return {"Option": [record for record in records if record]}


def _format_cell(text: str) -> str:
    """Return a help text as the cell of a Markdown table, with click's remarks in brackets made into sentences."""
    text = re.sub(r"\s*\[default: (.*?)\]", r" The default is \1.", text).replace("[required]", "It is required.")
    return re.sub(r"([<>|*])", lambda match: f"&#{ord(match[1])};", " ".join(text.split()))


def _format_code(text: str) -> str:
    """Return text as code in a table's cell.

    It is HTML, since a bar would end the cell, and renderers disagree on how one is escaped between backticks.
    """
    return f"<code>{text.replace('|', '&#124;')}</code>"


def format_api_page() -> Iterator[str]:
    """Yield the paragraphs of docs/api.md: each public call, class and module."""
    yield "# Python API"
    yield (
        "These are all the public names. A call's keywords are its [command's](commands.md) flags, with underscores, "
        "and it returns a dictionary with the keys of that command's [JSON](formats.md#json). Where a parameter takes "
        "rows, they may be a path or any of [these forms](data.md#forms-of-a-table)."
    )
    for name in CALLS:
        yield from _describe_member(f"## calwrap.{name}", name, getattr(calwrap, name))
    for module in calwrap.sklearn, calwrap.spark, calwrap.mlflow, calwrap.metrics, calwrap.plugin:
        yield f"## {module.__name__}"
        yield inspect.getdoc(module) or ""
        for name in module.__all__:
            member = getattr(module, name)
            if not name.startswith("_") and (inspect.isfunction(member) or inspect.isclass(member)):
                yield from _describe_member(f"### {name}", name, member)


def _describe_member(heading: str, name: str, member: Any) -> Iterator[str]:
    """Yield the paragraphs about one function or class: its signature, its docstring, and any methods."""
    yield heading
    if inspect.isfunction(member) or "__init__" in vars(member):
        yield _format_signature(name, member)
    if member.__doc__ and not member.__doc__.startswith(f"{name}("):  # a dataclass makes up such a docstring
        yield from _format_docstring(member.__doc__, member)
    if inspect.isclass(member):
        yield from _describe_methods(name, member)


def _describe_methods(class_name: str, cls: type) -> Iterator[str]:
    """Yield the paragraphs about each public method and property of a class that has a docstring."""
    for name, attribute in vars(cls).items():
        is_method = inspect.isfunction(attribute)
        if name.startswith("_") or not (is_method or isinstance(attribute, property)) or not attribute.__doc__:
            continue
        full_name = f"{class_name}.{name}"
        yield _format_signature(full_name, attribute) if is_method else f"**{full_name}**"
        yield from _format_docstring(attribute.__doc__, attribute)


def _format_docstring(text: str, member: Any) -> Iterator[str]:
    """Yield a docstring in Google's style as paragraphs of Markdown."""
    intro, *parts = re.split(r"^(Args|Returns|Example):\n", inspect.cleandoc(text), flags=re.MULTILINE)
    yield intro.strip()
    for section, indented_body in zip(parts[::2], parts[1::2], strict=True):
        body = inspect.cleandoc("\n" + indented_body)
        if section == "Args":
            yield _format_parameters(body, member)
        elif section == "Example":
            yield f"```pycon\n{body}\n```"
        else:
            yield f"Returns {body[0].lower()}{body[1:]}"


def _format_parameters(args_section: str, member: Any) -> str:
    """Return the lines of a docstring's `Args:` section as a table, with each parameter's type."""
    parameters = inspect.signature(member).parameters
    lines = ["| Parameter | Type | Meaning |", "|---|---|---|"]
    for line in args_section.splitlines():
        name, _, meaning = line.partition(": ")
        lines.append(f"| `{name}` | {_describe_type(parameters[name].annotation)} | {_format_cell(meaning)} |")
    return "\n".join(lines)


def _describe_type(annotation: Any) -> str:
    """Return a type annotation in words, which are the same in every version of Python."""
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if annotation == ArrayLike or (origin is Union and set(get_args(ArrayLike)) <= set(parts)):
        return "array"
    if origin in (Union, UnionType):
        return ", ".join(dict.fromkeys(_describe_type(part) for part in parts if part is not NoneType))
    if origin is Literal:
        return ", ".join(f'`"{value}"`' for value in parts)
    if isinstance(annotation, str):
        return annotation
    name = (origin or annotation).__name__
    return TYPE_WORDS.get(name, name)


def _format_signature(name: str, member: Any) -> str:
    """Return a signature as a wrapped block of code. It has no types, since the table of parameters gives those."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    first_word, *words = f"{name}{inspect.Signature(parameters)}".split(" ")
    lines = [first_word]
    for word in words:
        if len(lines[-1] + word) < WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return "\n".join(["```text", *lines, "```"])


def render_reference_pages() -> dict[Path, str]:
    """Return the text of each reference page, by its path."""
    texts = {}
    for name, (title, *paragraphs) in {"commands.md": format_commands_page(), "api.md": format_api_page()}.items():
        texts[DOCS / name] = "\n\n".join([title, NOTICE, *paragraphs]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in render_reference_pages().items():
        path.write_text(text, "utf-8")
    STUB.write_text(render_stub(), "utf-8")
