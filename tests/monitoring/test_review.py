"""Late labels, the rows that `review` picks, and their weights. The reference is the same rows with every label."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calwrap
from calwrap.calibration.sampling import chances_for
from calwrap.data.weighting import copies_for
from calwrap.monitoring.spot_checks import weighed_accuracy
from tests.table_models import loans

ROWS = loans(8000, 11)


@pytest.fixture(scope="module")
def model(loan_files):
    return loan_files[1] / "loans.onnx"


@pytest.fixture
def reviewed(model, cli):
    ROWS.drop(columns="label").to_csv("recent.csv", index=False)
    cli("review", model, "--data", "recent.csv", "--budget", 1500, "--csv", "review.csv")
    sheet = pd.read_csv("review.csv", dtype=str, keep_default_na=False)
    assert list(sheet.columns[[0, -4, -3, -2, -1]]) == ["id", "class", "confidence", "chance", "label"]
    assert {"age", "region"} < set(sheet.columns)
    cli("review", model, "--data", "recent.csv", "--budget", 1500, "--csv", "review.csv")  # it is still blank
    sheet["label"] = ROWS.set_index("customer")["label"][sheet["id"]].to_numpy()
    sheet.to_csv("review.csv", index=False, sep=";")
    return sheet


def test_reviewed_labels_are_weighed_in_every_estimate(model, reviewed, cli):
    cli("review", model, "--data", "recent.csv", "--csv", "review.csv", fails="still blank")
    truth = calwrap.evaluate(model, data=ROWS)["sets"]["T0"]
    accuracy = truth["calibrated"]["accuracy"]
    right, weights = reviewed["class"] == reviewed["label"], 1 / reviewed["chance"].astype(float)
    assert len(reviewed) == pytest.approx(1500, abs=120)
    assert right.mean() < accuracy - 0.04  # as the labels stand, they mislead

    low, high = calwrap.monitor(model, data="recent.csv", labels="review.csv")["overall"]["interval"]
    assert low < accuracy < high < low + 0.04
    for given in {"data": "recent.csv", "labels": "review.csv"}, {"data": "review.csv"}:
        found = calwrap.evaluate(model, **given, report="r.html")["sets"]["T0"]
        assert found["n"] == len(reviewed)
        assert found["calibrated"]["accuracy"] == pytest.approx(np.average(right, weights=weights), abs=1e-4)

    made = calwrap.wrap(model, same=True, data="recent.csv", labels="review.csv", out="new.onnx")["model"]
    assert made["data"]["rows"] == len(reviewed)
    assert made["calibration"]["calibrated"]["accuracy"] == pytest.approx(accuracy, abs=0.025)
    assert calwrap.evaluate("new.onnx", data=loans(8000, 12))["sets"]["T0"]["coverage"] == pytest.approx(0.9, abs=0.02)


def test_a_promise_is_made_on_an_even_sample(model, reviewed, cli):
    done = cli("wrap", model, "--data", "recent.csv", "--labels", "review.csv", "--max-error", 0.15, "--json")
    chance = reviewed["chance"].astype(float)
    assert json.loads(done.stdout)["model"]["guarantee"]["rows"] == pytest.approx(
        (chance.min() / chance).sum(), rel=0.1
    )


def test_unknown_and_doubled_ids_are_counted(model, cli):
    rows = ROWS[:400].drop(columns="label")
    pd.concat([rows, rows[:1].assign(age=30)]).to_csv("recent.csv", index=False)
    labels = ROWS[:300][["customer", "label"]]
    others = pd.DataFrame({"customer": ["x", "y"], "label": "paid"})
    flipped = labels[5:8].replace({"paid": "late", "late": "paid"})
    pd.concat([labels, others, labels[1:5], flipped]).sample(frac=1, random_state=0).to_csv("labels.csv", index=False)
    done = cli("evaluate", model, "--data", "recent.csv", "--labels", "labels.csv", "--json")
    for count, fault in (
        (2, "are unknown"),
        (1, "belong to several"),
        (4, "are doubled with the same"),
        (3, "are doubled with diff"),
    ):
        assert f"{count} ids in labels.csv {fault}" in done.stderr
    expected = calwrap.evaluate(model, data=ROWS[:300].drop([0, 5, 6, 7]))["sets"]["T0"]
    assert json.loads(done.stdout)["sets"]["T0"]["calibrated"] == pytest.approx(expected["calibrated"])
    others.to_csv("labels.csv", index=False)
    cli("monitor", model, "--data", "recent.csv", "--labels", "labels.csv", fails="match none of the rows")


def test_labels_of_the_abstained_rows_alone_are_refused(model, cli):
    abstains = calwrap.Predictor(model).predict(ROWS)["abstain"]
    ROWS.to_csv("all.csv", index=False)
    ROWS[abstains].to_csv("abstained.csv", index=False)
    for command in "monitor", "evaluate", "wrap":
        cli(command, model, "--data", "all.csv", "--labels", "abstained.csv", fails="calwrap review")
    cli("wrap", model, "--same", "--data", "abstained.csv", fails="on which the earlier file abstains")


def test_images_are_named_by_their_paths(photo_model, photos, cli):
    cli("review", photo_model, "--data", photos, "--budget", 60)
    sheet = pd.read_csv("review.csv")
    assert all(Path(each).is_file() for each in sheet["path"])
    sheet.assign(label=sheet["id"].str[0]).to_csv("review.csv", index=False)
    assert calwrap.monitor(photo_model, data=photos, labels="review.csv")["overall"]["labelled"] == len(sheet)


def test_the_weighed_interval_covers_where_confidence_is_wrong():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        sure = random.beta(5, 0.8, 2000)
        right = random.random(2000) < 0.8 * sure
        chance = chances_for(sure, 200)
        picked = random.random(2000) < chance
        low, high = weighed_accuracy(right[picked], sure[picked], sure, chance[picked])[1]
        covered.append(low <= right.mean() <= high)
    assert chance.sum() == pytest.approx(200)
    np.testing.assert_allclose(copies_for(chance) * chance, chance.max())
    assert np.mean(covered) >= 0.93


def test_the_monitoring_report_opens_with_the_verdict_and_its_commands_run(cli, browser, loan_files):
    calwrap.wrap(loan_files[1] / "loans.onnx", data=loan_files[1] / "val.csv", max_error=0.2, out="my loans.onnx")
    rows = loans(3000, 5).assign(customer=[f"c{each}" for each in range(3000)])
    rows.loc[1000:, "debt ratio"] = 0.3 * (1 - rows.loc[1000:, "debt ratio"])
    rows.drop(columns="label").to_csv("recent.csv", index=False)
    cli("monitor", "my loans.onnx", "--data", "recent.csv", "--report", "r.html")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(Path("r.html").resolve().as_uri())
    assert page.inner_text(".verdict dd").startswith("Only labels can tell. The rows have drifted since row 1,000.")
    picking, measuring, renewing = (shlex.split(each)[1:] for each in page.locator(".steps pre").all_inner_texts())
    cli(*picking)
    sheet = pd.read_csv("review.csv")
    sheet.assign(label=rows.set_index("customer")["label"][sheet["id"]].to_numpy()).to_csv("review.csv", index=False)
    measured = json.loads(cli(*measuring, "--report", "r.html", "--json").stdout)["overall"]
    assert measured["promises"][0]["rows"] <= measured["labelled"] == len(sheet)
    page.reload()
    assert page.inner_text(".verdict dd").startswith("No.")
    assert page.locator('img[alt$="Error among the answers"]').count() == 1
    page.evaluate("document.querySelector('.scroll').scrollLeft = 999")
    assert 0 <= page.locator("td").first.bounding_box()["x"] < 30  # a row's name stays in view
    cli(*renewing, "--coverage", 0.9)
