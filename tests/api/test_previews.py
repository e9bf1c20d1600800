"""The report offers only targets within reach, says what each loses, and previews what its command gives."""

import html
import re
from pathlib import Path

import numpy as np
import onnx

import calwrap
from tests.graphs import IMAGE_OPTIONS, cnn, pictures
from tests.made_up_rows import CLASSES, draw_scores, draw_table, write_table_model
from tests.printed_commands import run_command


def read_targets(model, data):
    """Write a report, and return its text and each target's caution, figures and command."""
    calwrap.evaluate(model, data=data, report="r.html")
    page = Path("r.html").read_text("utf-8")
    names = re.findall(r'<option value="\d+">(.*?)</option>', page)
    targets = {}
    for name, choice in zip(names, re.findall(r'<div class="choice".*?</pre>', page, re.S), strict=True):
        targets[name] = {
            "caution": html.unescape("".join(re.findall("<strong>(.*?)</strong>", choice))),
            "figures": re.findall(r"([\d.]+%)</td>", choice),
            "command": html.unescape(re.findall("<pre>(.*)</pre>", choice)[0]),
        }
    return page, targets


def check_preview(target):
    made = run_command(target["command"])
    assert target["figures"] == [f"{made['calibration'][key]:.1%}" for key in ("coverage", "selective_error")]
    return made


def test_a_coverage_says_that_it_drops_the_guarantee_and_new_classes_count():
    calwrap.wrap(data=draw_scores(2000, 0), classes=CLASSES, max_error=0.1, out="m.onnx")
    rows = draw_scores(2000, 1)
    rows.loc[::100, "label"] = "fraud"
    rows.to_csv("rows.csv", index=False)
    page, targets = read_targets("m.onnx", "rows.csv")
    assert "stop being test rows" in page
    assert "lose the promise that at most 10% of answers are wrong" in targets["80% answered"]["caution"]
    assert "lose the promise" in targets["at most 20% error"]["caution"]
    assert not targets["at most 10% error"]["caution"]
    assert check_preview(targets["80% answered"])["guarantee"] is None
    assert check_preview(targets["at most 10% error"])["guarantee"]["max_error"] == 0.1


def test_a_new_head_on_few_rows_says_that_it_drops_the_gate():
    onnx.save(cnn(), "their.onnx")
    options = {"rehearse": "off", "prior": "0=0.4", **IMAGE_OPTIONS}  # with a prior, the whole head is fitted again
    assert calwrap.wrap("their.onnx", data=pictures(300), out="m.onnx", **options)["model"]["novelty_threshold"]
    images, labels = pictures(120, seed=1)
    np.savez("few.npz", images=images, labels=labels)
    target = read_targets("m.onnx", "few.npz")[1]["80% answered"]
    assert "lose the novelty gate" in target["caution"]
    assert check_preview(target)["novelty_threshold"] is None


def test_no_coverage_is_offered_beyond_what_the_gate_lets_through():
    write_table_model("their.onnx")
    calwrap.wrap("their.onnx", data=draw_table(1000, 0), classes=CLASSES, out="m.onnx")
    rows = draw_table(1000, 1)
    rows.loc[:529, "height"] += 1000
    rows.sample(frac=1, random_state=0).to_csv("rows.csv", index=False)
    page, targets = read_targets("m.onnx", "rows.csv")
    assert [name for name in targets if "answered" in name] == ["45% answered"]
    assert re.search(r"No threshold answers more than 4[67]\.\d% of these rows", page)
    assert check_preview(targets["45% answered"])["column_gate"]


def test_no_coverage_is_offered_that_tied_confidences_overshoot():
    def vote(seed):
        rows = draw_scores(1000, seed)
        late = np.select([rows["late"] > 0.7, rows["late"] < 0.3], [0.9, 0.1], 0.5)
        return rows.assign(late=late, prompt=np.round(1 - late, 1))

    calwrap.wrap(data=vote(0), classes=CLASSES, correction="none", out="m.onnx")
    targets = read_targets("m.onnx", vote(1))[1]
    assert "50% answered" not in targets and "at most 15% error" in targets
