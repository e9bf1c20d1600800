"""A page is a verdict and then blocks: figures, tables, strips of pictures, and folded sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calwrap import __version__
from calwrap.formatting.wording import number


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # how many columns on the left are words, and not figures

    def markdown(self) -> str:
        rule = [":--" if column < self.text_columns else "--:" for column in range(len(self.header))]
        lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in (self.header, *self.rows)]
        lines.insert(1, "|" + "|".join(rule) + "|")
        return "\n".join([f"### {markdown_text(self.title)}", "", markdown_text(self.caption), "", *lines, ""])


@dataclass(frozen=True)
class Strips:
    title: str
    caption: str
    strips: Mapping[str, Sequence[tuple[str | None, Sequence[str]]]]  # name → (PNG in base64, lines under it)


@dataclass(frozen=True)
class Choice:
    name: str
    text: str
    table: Table
    command: str


@dataclass(frozen=True)
class Chooser:
    """A menu that shows one of its choices. Style rules do that, so the page needs no script."""

    title: str
    caption: str
    choices: Sequence[Choice]


@dataclass(frozen=True)
class Steps:
    """Things to do, each with its command."""

    title: str
    steps: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Any]
    open: bool = False


def markdown_text(text: str) -> str:
    return "".join("\\" + letter if letter in "\\`*[]<>|&" else letter for letter in " ".join(text.split()))


def mistakes_strip(mistakes: Sequence[Mapping[str, Any]]) -> list[tuple[str | None, list[str]]]:
    return [
        (
            each["picture"],
            [
                f"said: {each['predicted']}",
                f"truth: {each['true']}",
                number(each["confidence"]) + ("" if each["answered"] else ", abstained"),
                each["row"],
                *filter(None, [each.get("content")]),
            ],
        )
        for each in mistakes
    ]


def samples(sets: Mapping[str, Mapping[str, Any]]) -> Strips:
    strips = {name: [(picture, ()) for picture in each["samples"]] for name, each in sets.items() if each["samples"]}
    return Strips("Sample images", "Each set as the model sees it, after resizing and any shift.", strips)


def render(
    title: str, subtitle: str, verdict: Sequence[tuple[str, str]], blocks: Sequence[Any], glossary: bool = True
) -> str:
    import jinja2  # which calwrap-lite may lack, and a model card does not need

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calwrap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    template = environment.get_template("page.html")
    return template.render(
        title=title, subtitle=subtitle, verdict=verdict, blocks=blocks, glossary=glossary, version=__version__
    )
