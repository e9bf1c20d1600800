"""The manual's search, in Chromium, over a small index."""

import json
from pathlib import Path

import pytest

PAGES = {
    "misses": ("Limit the misses of a rare class", "A miss, or false negative, gets the answer of another class."),
    "errors": ("Fewer wrong answers", "Pass --max-error to certify a limit on the error. Abstain is false otherwise."),
    "tables": ("Tables", "A scikit-learn pipeline is calibrated. A negative age is novel, as is a rare category."),
    "int8": ("Quantise a file", "The max of each tensor sets its scale, and the error is small in every class."),
    "labels": ("Labelled rows", "Classes may have <b>any</b> name."),
}


@pytest.fixture(scope="module")
def search(browser, tmp_path_factory):
    sections = [
        {"url": f"{name}.html", "page": title, "title": title, "text": text} for name, (title, text) in PAGES.items()
    ]
    script = Path(__file__).parents[1] / "docs/search.js"
    path = tmp_path_factory.mktemp("search") / "index.html"
    path.write_text(
        f'<meta charset="utf-8"><div class="md-header__inner"></div><script>const SECTIONS = {json.dumps(sections)}'
        f'</script><script src="{script.as_uri()}"></script>'
    )
    page = browser.new_page()
    page.goto(path.as_uri())

    def find(query):
        page.fill("#search", query)
        links = page.locator("#found a").evaluate_all("links => links.map(link => link.href)")
        assert not page.locator("#found b").count()
        return [Path(link).stem for link in links]

    yield find
    page.close()


def test_the_best_match_comes_first(search):
    expected = {
        "limit misses of a rare class": "misses",
        "limiting missed rare classes": "misses",
        "false negatives": "misses",
        "imbalanced": "misses",
        "too many false negatives in production": "misses",
        "--max-error": "errors",
        "sklearn": "tables",
        "calibration": "tables",
        "calibrat": "tables",
        "quantization": "int8",
        "labeling": "labels",
    }
    assert {query: search(query)[0] for query in expected} == expected


def test_a_query_that_matches_nothing_finds_nothing(search):
    assert [search(query) for query in ("zebra", "the", "(*[", "constructor")] == [[]] * 4
