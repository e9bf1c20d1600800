"""Write tables as a LaTeX document, from which each can be copied into a paper. Users' names stay text."""

import re
import textwrap
from collections.abc import Sequence

from calwrap.report.pages import Table

FIRST_LINE = "% Written by calwrap study, which writes it again each time that it runs."
PREAMBLE = r"""% To use a table in a paper, copy it and load booktabs and graphicx.
\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}"""
HEADING_LETTERS = 14  # a longer heading of a column of figures is broken into lines
ESCAPES = {
    **{letter: "\\" + letter for letter in "#$%&_{}"},
    **{letter: "{" + letter + "}" for letter in "[]*"},  # at the start of a row, they would be arguments of \\
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "“": "``",
    "”": "''",
    "±": r"$\pm$",
    "★": r"$\star$",
    "≈": r"$\approx$",
    "α": r"$\alpha$",
    "γ": r"$\gamma$",
}


def render_latex(title: str, subtitle: str, sections: Sequence[tuple[str, Sequence[Table]]]) -> str:
    """Return a whole document, with a section for each pair of a heading and its tables."""
    lines = [rf"\section*{{{_escape(title)}}}", _escape(subtitle)]
    for heading, tables in sections:
        lines += ["", rf"\subsection*{{{_escape(heading)}}}"]
        for table in tables:
            lines += ["", *_format_table(table, heading)]
        lines.append(r"\clearpage")
    body = "\n".join(lines)
    return "\n".join([FIRST_LINE, PREAMBLE, *_declare_letters(body), r"\begin{document}", body, r"\end{document}", ""])


def _escape(text: str) -> str:
    """Return the text on one line, with every character escaped that LaTeX would read as markup or as a ligature."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    escaped = "".join(ESCAPES.get(letter, letter) for letter in " ".join(printable.split()))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)


def _declare_letters(body: str) -> list[str]:
    """Return lines with which pdfLaTeX prints the code point of a letter that it lacks, where it would have stopped."""
    return [
        rf"\ifdefined\pdftexversion\ifcsname u8:\detokenize{{{letter}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{ord(letter):04X}}}{{(U+{ord(letter):04X})}}\fi\fi"
        for letter in sorted(set(body))
        if not letter.isascii()
    ]


def _format_table(table: Table, section: str) -> list[str]:
    """Return the lines of one booktabs table, which is scaled down if it is wider than the page."""
    alignment = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    return [
        r"\begin{table}[!htbp]",
        r"\centering\small",
        rf"\caption{{{_escape(f'{table.title} ({section}). {table.caption}')}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(map(_format_heading, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_escape, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]


def _format_heading(heading: str) -> str:
    """Return a column's heading, on several lines if it is long."""
    lines = textwrap.wrap(heading, HEADING_LETTERS, break_long_words=False)
    if len(lines) < 2:
        return _escape(heading)
    return r"\begin{tabular}[b]{@{}r@{}}" + r"\\".join(map(_escape, lines)) + r"\end{tabular}"
