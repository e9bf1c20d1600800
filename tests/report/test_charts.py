"""Charts put their marks where their axes say, in both of the ways that they are drawn."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.ticker import MaxNLocator
from PIL import Image

from calwrap.report import plots
from calwrap.report.charts import Axis
from calwrap.report.panels import Figure
from calwrap.report.svg import draw_svg

SVG = "{http://www.w3.org/2000/svg}"


def test_ticks_are_those_that_matplotlib_would_choose():
    random = np.random.default_rng(0)
    for scale in 10.0 ** random.integers(-4, 5, 50):
        low, high = np.sort(random.normal(0, scale, 2))
        expected = MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(low, high)
        ticks = Axis.between("", low, high).ticks
        assert list(ticks) == pytest.approx(expected[(low <= expected) & (expected <= high)], abs=1e-9 * scale)
        assert [float(text.replace(",", "")) for text in ticks.values()] == pytest.approx(list(ticks))


@pytest.mark.parametrize("errors", [[0.0, 0.0], [np.nan, np.nan], [0.5, 0.5], [None, 0.5]])
def test_flat_and_missing_values_draw_without_a_gap_in_the_numbers(errors):
    chart = plots.plot_risk_coverage({"red": errors}, {"blue": (0.0, None)})
    svg = draw_svg("<b>\x00", chart)
    assert b"nan" not in svg and "<b>\\x00" in "".join(ElementTree.fromstring(svg).itertext())


def test_a_dot_lies_level_with_its_ticks_in_the_svg_and_appears_in_the_png():
    chart = plots.plot_risk_coverage({"#000000": [0.1, 0.3]}, {"#ff0000": (0.6, 0.2)})
    svg = ElementTree.fromstring(draw_svg("", chart))
    texts = {text.text: text for text in svg.iter(f"{SVG}text") if text.get("text-anchor") == "end"}
    texts |= {text.text: text for text in svg.iter(f"{SVG}text") if text.text == "0.6"}
    (dot,) = svg.iter(f"{SVG}circle")
    assert dot.get("cx") == texts["0.6"].get("x")
    assert float(dot.get("cy")) == pytest.approx(float(texts["0.2"].get("y")), abs=3.1)
    png = Figure("", "", [("", chart)]).draw_files(["png"])["png"]
    pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"))
    assert (pixels == [255, 0, 0]).all(2).any()
