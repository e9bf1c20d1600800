"""The verdict names the main cause first and once, never contradicts itself, and offers a command that mends it."""

import json

import numpy as np
import pytest

import calwrap
from tests.made_up_rows import CLASSES, draw_scores, draw_table, write_table_model
from tests.printed_commands import run_command


def judge(model, rows, **options):
    rows.to_csv("rows.csv", index=False)
    return calwrap.evaluate(model, data="rows.csv", **options)["verdict"]


@pytest.mark.parametrize("goal", [{}, {"max_error": 0.1}, {"max_miss": "late=0.1"}])
def test_novel_rows_come_first_and_the_command_answers_them(goal):
    write_table_model("their.onnx")
    calwrap.wrap("their.onnx", data=draw_table(1500, 0), classes=CLASSES, out="m.onnx", **goal)
    rows = draw_table(1500, 1, giants=0.4)
    rows.loc[rows["debt"] > 0, "height"] += 1000  # so that no row is answered as late
    verdict = judge("m.onnx", rows)
    novel = (rows["height"] > 500).mean()
    assert verdict["ship"] == "no" and verdict["text"].startswith(f"Not as it is. It refuses {novel:.0%}"[:-2])
    assert "as novel" in verdict["objections"][0] and len(verdict["objections"]) == 1

    assert run_command(verdict["mend"]["command"])["options"].keys() == goal.keys()
    assert "novel" not in judge("m.new.onnx", draw_table(1500, 2, giants=0.7))["text"]


def test_a_class_that_is_right_but_never_answered_has_not_collapsed():
    random = np.random.default_rng(0)
    labels = random.choice(3, 2000, p=[0.48, 0.48, 0.04])
    logits = random.normal(0, 0.1, (2000, 3)) + np.diag([5, 5, 1])[labels]
    calwrap.wrap(
        data={"logits": logits[:1000], "labels": labels[:1000]},
        classes=["cup", "pen", "mug"],
        temperature=1,
        out="m.onnx",
    )
    text = calwrap.evaluate("m.onnx", data={"logits": logits[1000:], "labels": labels[1000:]})["verdict"]["text"]
    assert "never gives the answer “mug” (it abstains on 100.0%" in text and "hardly ever" not in text


def test_groups_above_the_limit_share_one_sentence_and_one_command(cli):
    calwrap.wrap(data=draw_scores(4000, 0, flipped=0.9), classes=CLASSES, max_error=0.1, out="m.onnx")
    draw_scores(6000, 1, flipped=0.9).to_csv("rows.csv", index=False)
    evaluate = "evaluate", "m.onnx", "--data", "rows.csv", "--by", "sex,age"
    verdict = json.loads(cli(*evaluate, "--json").stdout)["verdict"]
    assert verdict["text"].count("promised only overall") == 1 and "--by" not in verdict["text"]
    assert verdict["text"].count("sex=m,") == verdict["text"].count("age=young,") == 1
    assert f"\n  {verdict['mend']['command']}\n" in cli(*evaluate).stdout

    assert run_command(verdict["mend"]["command"])["guarantee"]["by"] in ("sex", "age")
    assert judge("m.new.onnx", draw_scores(6000, 2, flipped=0.9), by="sex,age")["ship"] == "yes"
    by_two = "wrap", "m.onnx", "--same", "--data", "rows.csv", "--by", "sex,age"
    cli(*by_two, fails="one column, as in --by sex")


def test_a_limit_that_the_rows_cannot_certify_gives_way_to_a_looser_one():
    calwrap.wrap(data=draw_scores(3000, 0), classes=CLASSES, max_error=0.05, out="m.onnx")
    rows = draw_scores(1000, 1)
    rows.loc[::9, "label"] = rows["label"].map(dict(zip(CLASSES, CLASSES[::-1], strict=True)))
    verdict = judge("m.onnx", rows)
    assert verdict["text"].startswith("Not as it is. The promise that at most 5% of answers are wrong is broken")
    assert "would lose the promise that at most 5% of answers are wrong" in verdict["mend"]["text"]
    assert run_command(verdict["mend"]["command"])["guarantee"]["max_error"] > 0.1


def test_a_class_that_is_often_missed_is_named_once_with_a_command():
    random = np.random.default_rng(0)
    labels = (random.random(6000) < 0.15).astype(int)
    log_odds = 2 * random.normal(2 * labels - 1) + np.log(0.15 / 0.85)
    logits = np.column_stack([np.zeros(6000), log_odds])
    calwrap.wrap(data={"logits": logits[:2000], "labels": labels[:2000]}, classes=["well", "ill"], out="m.onnx")
    np.savez("rows.npz", logits=logits[2000:], labels=labels[2000:])
    verdict = calwrap.evaluate("m.onnx", data="rows.npz")["verdict"]
    assert verdict["text"].count("ill") == 1
    assert run_command(verdict["mend"]["command"])["options"] == {"max_miss": ["ill=0.1"]}


def test_swapped_classes_are_the_cause_of_all_else_and_a_good_file_needs_no_mend():
    calwrap.wrap(data=draw_scores(1000, 0), classes=CLASSES, out="m.onnx")
    rows = draw_scores(1000, 1)
    assert judge("m.onnx", rows)["mend"] is None
    verdict = judge("m.onnx", rows.rename(columns={"late": "prompt", "prompt": "late"}))
    assert verdict["objections"] == ["It is right less often than a guess would be."]
    assert verdict["mend"]["text"].startswith("Check the order of the classes")


def test_novel_rows_are_named_even_where_few_answers_were_expected():
    write_table_model("their.onnx")
    calwrap.wrap("their.onnx", data=draw_table(1500, 0), classes=CLASSES, coverage=0.3, out="m.onnx")
    verdict = judge("m.onnx", draw_table(1500, 1, giants=0.3))
    assert verdict["ship"] == "doubtful" and "as novel" in verdict["text"].split(". ")[1]
