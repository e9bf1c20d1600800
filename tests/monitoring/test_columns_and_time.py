"""Drift by column, windows of time, and the exit status."""

import json
from pathlib import Path

import httpx
import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calwrap
from calwrap.monitoring.answers import TopProbabilities
from calwrap.monitoring.columns import TableSummary
from samples.servers import serving
from tests.table_models import loans


@pytest.fixture(scope="module")
def model(loan_files):
    return loan_files[1] / "loans.onnx"


def unlabelled(count, seed):
    return loans(count, seed).drop(columns="label")


@pytest.mark.parametrize(
    ("column", "altered", "change"),
    [
        ("income", lambda own: own / 12, "lower"),
        ("age", lambda own: own + 15, "higher"),
        ("debt ratio", lambda own: own.mask(own.index % 3 == 0), "missing"),
        ("region", lambda own: own.mask(own.index % 10 == 0, "Atlantis"), "new_categories"),
        ("region", lambda own: own.replace("NA", "EU"), "categories"),
    ],
)
def test_the_column_that_changed_is_named(model, column, altered, change):
    later = unlabelled(1000, 9)
    later[column] = altered(later[column])
    quiet, moved = calwrap.monitor(model, data=pd.concat([unlabelled(1000, 8), later]))["windows"]
    assert (quiet["columns"], quiet["drift"], moved["drift"]) == ([], False, True)
    assert [(each["column"], each["change"]) for each in moved["columns"]] == [(column, change)]


def test_the_size_is_the_distance_between_the_distributions(model):
    later = unlabelled(4000, 9)
    later["debt ratio"] += 0.25  # of a uniform column, so Kolmogorov and Smirnov's distance is 0.25
    (found,) = calwrap.monitor(model, data=later)["overall"]["columns"]
    assert found["size"] == pytest.approx(0.25, abs=0.04)


def test_the_summary_holds_no_rows_value(model, loan_files):
    notes = {each.key: each.value for each in onnx.load(model).metadata_props}
    edges = {edge for each in json.loads(notes["calwrap.expectation"])["table"]["columns"] for edge in each["edges"]}
    rows = pd.read_csv(loan_files[1] / "val.csv")
    assert len(edges) > 20
    assert all(edge % 5 == 0 for edge in edges if edge > 1000)  # incomes have cents
    assert edges.isdisjoint(rows["age"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.sampled_from([0.0, 1.0, -3.5, 1e-20, 1e30, np.nan, np.inf]) | st.floats(width=32), min_size=1, max_size=30
    )
)
def test_any_column_is_like_itself(values):
    column = [np.array(values * 20, np.float32)]
    summary = TableSummary.fit(column, [()], len(column[0]))
    assert summary.columns[0].is_whole
    assert summary.find_moves(summary.find_bins(column, [()]), len(column[0]), 3.3) == []


def test_windows_of_time_whatever_the_order(model, cli):
    rows = unlabelled(2300, 5)
    rows["when"] = pd.Timestamp("2025-03-03 09:00") + pd.to_timedelta(np.arange(2300) / 100, "D")
    rows.loc[rows["when"] >= "2025-03-17", "income"] *= 100
    rows.to_csv("in-order.csv", index=False)
    rows.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    command = "monitor", model, "--time", "when", "--window", "7d", "--data"
    found, again = (json.loads(cli(*command, name, "--json").stdout) for name in ("in-order.csv", "shuffled.csv"))
    assert found == again
    expected = rows.groupby(pd.Grouper(key="when", freq="168h")).size()
    assert [(each["time"][:10], each["n"]) for each in found["windows"]] == [
        (str(day.date()), n) for day, n in expected.items()
    ]
    assert [(each["drift"], each["whole"]) for each in found["windows"]] == [(False, True)] * 2 + [
        (True, True),
        (True, False),
    ]
    failed = cli(*command, "shuffled.csv", "--fail-on", "drift", "--report", "r.html", fails="")
    assert failed.exit_code == 3
    assert 'From 2025-03-17 UTC, in "income"' in failed.stdout
    assert "latest whole window" in failed.stdout
    assert "Columns that moved" in Path("r.html").read_text()
    cli(*command, "shuffled.csv", "--fail-on", "promise")
    cli("monitor", model, "--data", "shuffled.csv", "--window", "7d", fails="--time")
    cli("monitor", model, "--data", "shuffled.csv", "--time", "age", fails="which is no time")


def test_each_column_is_dated_by_the_window_in_which_it_first_moved(model, browser):
    rows = unlabelled(1500, 5).assign(when=pd.date_range("2025-01-01", periods=1500, freq="144min"))
    rows.loc[rows["when"] >= "2025-02-01", "income"] /= 12
    rows.loc[rows["when"] >= "2025-04-01", "age"] += 25
    rows.loc[rows["when"].dt.month == 3, "region"] = "EU"
    calwrap.monitor(model, data=rows, time="when", window="1M", report="report.html")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(Path("report.html").resolve().as_uri())
    findings = page.inner_text(".verdict")
    table = page.locator("section", has=page.get_by_role("heading", name="What moved"))
    lines = [" ".join(line.split()) for line in table.locator("tbody tr").all_inner_texts()]
    for column, date in ("income", "2025-02-01"), ("region", "2025-03-01"), ("age", "2025-04-01"):
        assert f'From {date} UTC, in "{column}"' in findings
        (line,) = (line for line in lines if f'In "{column}"' in line)
        assert line.startswith(date) and line.endswith("no longer seen.") == (column == "region")
    assert table.locator("td").last.bounding_box()["width"] > 250
    page.close()


def test_labels_are_asked_for_only_where_they_are_lacking(model, monkeypatch):
    monkeypatch.setattr("calwrap.report.panels.Figure.render_panels", lambda figure: [])
    for rows, asks in (loans(150, 8), False), (unlabelled(150, 8), True):
        assert calwrap.monitor(model, data=rows, report="report.html")["still_right"] == "yes"
        assert ("fill in their labels" in Path("report.html").read_text()) == asks


def test_a_window_of_one_month_is_a_calendar_month(model):
    rows = unlabelled(900, 5).assign(when=pd.date_range("2025-01-01", periods=900, freq="144min"))
    windows = calwrap.monitor(model, data=rows, time="when", window="1M")["windows"]
    found = [(each["time"][:10], each["n"]) for each in windows]
    assert found == [("2025-01-01", 310), ("2025-02-01", 280), ("2025-03-01", 310)]


def test_a_long_log_of_many_classes_stays_sparse():
    classes = np.random.default_rng(0).permuted(np.tile(np.arange(1000, dtype=np.int16), (5000, 1)), axis=1)[:, :10]
    log = TopProbabilities(classes, np.full((5000, 10), 0.09, np.float32), 1000)
    assert isinstance(log[:], TopProbabilities)
    np.testing.assert_allclose(log[:1000].sum(1), 1, rtol=1e-4)
    np.testing.assert_allclose(log[:, 0][:1000], log[:1000][:, 0])


def test_the_server_names_the_column_and_logs_only_the_id(model):
    rows = unlabelled(200, 6).assign(age=77)
    with serving(model, "--log", "log.jsonl") as (_, url):
        httpx.post(f"{url}/predict", json={"rows": json.loads(rows.to_json(orient="records"))}).raise_for_status()
        lines = httpx.get(f"{url}/metrics").text.splitlines()
    sizes = {line.split('"')[1]: float(line.split()[-1]) for line in lines if line.startswith("calwrap_column_drift")}
    assert [name for name, size in sizes.items() if size] == ["age"]
    log = pd.read_json("log.jsonl", lines=True, dtype={"id": str})
    assert log["id"].tolist() == rows["customer"].tolist()
    assert "Ivoire" not in Path("log.jsonl").read_text()
    labels = loans(200, 6).rename(columns={"customer": "id"})[["id", "label"]]
    from_log = calwrap.monitor(model, data="log.jsonl", labels=labels)["overall"]
    from_rows = calwrap.monitor(model, data=rows, labels=labels)["overall"]
    assert from_log["labelled"] == 200
    assert from_log["estimated_accuracy"] == pytest.approx(from_rows["estimated_accuracy"], abs=1e-4)
    assert calwrap.review(model, data="log.jsonl", budget=50)["rows"] == 200
    assert set(pd.read_csv("review.csv", dtype=str)["id"]) < set(rows["customer"])
