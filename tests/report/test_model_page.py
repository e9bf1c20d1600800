from pathlib import Path

import pytest

import calwrap
from tests.graphs import pictures

NAMES = ["<script>alert(1)</script>", "crème & $\\frac$", '"><img src=x onerror=alert(1)>']
TRAINED = Path(__file__).parents[1] / "format_4" / "photos.onnx"  # which holds the history of its training


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    calwrap.wrap(TRAINED, data=pictures(150), classes=NAMES, set_coverage=0.9, rehearse="off", out=folder / "m.onnx")
    options = {"shift": "T0,T1", "ood": "gaussian", "report": folder / "r.html"}
    return folder / "r.html", calwrap.evaluate(folder / "m.onnx", data=pictures(150, seed=1), **options)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_is_offline_fits_the_screen_and_keeps_names_as_text(browser, report, width):
    path, result = report
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true })")
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every((each) => each.naturalWidth > 0)")
    text = page.inner_text("body")
    assert all(name in text for name in NAMES) and page.locator("script").count() == 0
    assert page.locator(".verdict").bounding_box()["y"] < 250
    assert f"answers {result['sets']['T1']['coverage']:.1%} of inputs" in page.inner_text(".verdict")
    for heading in "Reliability", "Risk against coverage", "most confident mistakes", "Epoch by epoch", "set coverage":
        assert heading in text
