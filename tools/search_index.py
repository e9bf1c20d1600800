"""A hook for MkDocs, which writes each section's words as a script, so that search needs no server."""

import html
import json
import re
from pathlib import Path
from typing import Any

HEADING = re.compile(r'<h[1-3] id="([^"]*)">(.*?)</h[1-3]>', re.DOTALL)
SECTIONS: dict[str, list[dict[str, str]]] = {}  # by page


def _plain(markup: str) -> str:
    markup = re.sub(r"</(p|td|th|li|pre)>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("¶", "").split())


def on_page_content(content: str, page: Any, **others: Any) -> None:
    parts = HEADING.split(content)[1:]
    SECTIONS[page.url] = [
        {"url": f"{page.url}#{anchor}", "page": _plain(parts[1]), "title": _plain(title), "text": _plain(text)}
        for anchor, title, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def on_post_build(config: Any) -> None:
    sections = [each for page in SECTIONS.values() for each in page]
    Path(config["site_dir"], "search_index.js").write_text(f"const SECTIONS = {json.dumps(sections)};\n")
