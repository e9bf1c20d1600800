"""A page is a verdict and then blocks: figures, tables, strips of pictures, and folded sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calwrap import __version__
from calwrap.formatting.wording import format_figure


@dataclass(frozen=True)
class Table:
    """A table of texts, with a title and a caption. A page leaves out a table that has no rows."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # how many columns on the left are words, and not figures

    def to_markdown(self) -> str:
        """Return the table in Markdown, under its title and caption."""
        rule = [":--" if column < self.text_columns else "--:" for column in range(len(self.header))]
        lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in (self.header, *self.rows)]
        lines.insert(1, "|" + "|".join(rule) + "|")
        return "\n".join([f"### {escape_markdown(self.title)}", "", escape_markdown(self.caption), "", *lines, ""])


@dataclass(frozen=True)
class Strips:
    """Named rows of small pictures, each picture with some lines of text under it."""

    title: str
    caption: str
    strips: Mapping[str, Sequence[tuple[str | None, Sequence[str]]]]  # name → (PNG in base64, lines under it)


@dataclass(frozen=True)
class MenuEntry:
    """One entry of a `Chooser`: its name in the menu, what it would give, and the command that makes it."""

    name: str
    text: str
    caution: str  # what the choice would lose, if anything
    table: Table
    command: str


@dataclass(frozen=True)
class Chooser:
    """A menu that shows one of its choices. Style rules do that, so the page needs no script."""

    title: str
    caption: str
    choices: Sequence[MenuEntry]


@dataclass(frozen=True)
class Steps:
    """A numbered list of things to do, each in words and as a command."""

    title: str
    steps: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Section:
    """Blocks that are folded under a title until the reader opens them."""

    title: str
    blocks: Sequence[Any]
    open: bool = False


def escape_markdown(text: str) -> str:
    """Return the text on one line, with every character escaped that Markdown would read as markup."""
    return "".join("\\" + letter if letter in "\\`*[]<>|&" else letter for letter in " ".join(text.split()))


def make_mistakes_strip(mistakes: Sequence[Mapping[str, Any]]) -> list[tuple[str | None, list[str]]]:
    """Return a strip of misclassified rows: each one's picture, if it has one, and the lines that describe it."""
    strip = []
    for mistake in mistakes:
        confidence = format_figure(mistake["confidence"])
        if not mistake["answered"]:
            confidence += ", abstained"
        lines = [f"said: {mistake['predicted']}", f"truth: {mistake['true']}", confidence, mistake["row"]]
        if content := mistake.get("content"):
            lines.append(content)
        strip.append((mistake["picture"], lines))
    return strip


def make_sample_strips(sets: Mapping[str, Mapping[str, Any]]) -> Strips:
    """Return a strip of sample images for each set that has any."""
    strips = {}
    for name, figures in sets.items():
        if figures["samples"]:
            strips[name] = [(picture, ()) for picture in figures["samples"]]
    return Strips("Sample images", "Each set as the model sees it, after resizing and any shift.", strips)


def render(
    title: str, subtitle: str, verdict: Sequence[tuple[str, ...]], blocks: Sequence[Any], glossary: bool = True
) -> str:
    """Return a whole HTML page that needs no network.

    `verdict` holds the questions at its top, each with its answer and then any commands.
    """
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
