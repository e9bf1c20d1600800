import csv
import json
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import calwrap
from calwrap.cli import main
from calwrap.data.splits import complete_splits
from calwrap.inputs.images.sets import load
from calwrap.report.comparison import group_runs
from calwrap.report.study_figures import plot_study_figures
from calwrap.report.study_page import render_study_markdown
from calwrap.studies import study as runner
from calwrap.studies.migration import migrate_plan
from calwrap.studies.plan import Run, read_plan
from tests.samples import run_onnx

ARTIFACTS = Path(__file__).parents[2] / "artifacts"
STUDY = """
name = "A <b>small</b> study"
epochs = 2
track = "T1"
shift = "T1"
ood = ["gaussian"]
[[grid]]
plugin = "ce"
seed = [0, 1]
[[grid]]
plugin = "mixup:alpha=0.2 + focal"
"""


@pytest.fixture(scope="module", autouse=True)
def brief_rehearsals():
    """Digits get as few corrupted views as photos do, and not thousands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("calwrap.inputs.images.views.CHEAP_PIXELS", 0)
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory, homes):
    """Two machines' shares, in one folder."""
    file = tmp_path_factory.mktemp("study") / "s.toml"
    file.write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "write_outputs", lambda name, results, *rest: {"finished": len(results)})
        assert [runner.study(file, out=file.parent / "s-results", shard=f"{at}/2")["finished"] for at in (1, 2)] == [
            2,
            3,
        ]
    return file.parent


@pytest.fixture(scope="module")
def rerun(finished, tmp_path_factory):
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("rerun"), dirs_exist_ok=True)
    (folder / "s.toml").write_text(STUDY + '[[grid]]\ndata = "nowhere"')
    return folder, CliRunner().invoke(main, ["study", f"{folder}/s.toml", "--out", f"{folder}/s-results", "--json"])


def test_a_rerun_repeats_nothing_survives_a_failure_and_writes_every_table(rerun, monkeypatch):
    folder, result = rerun
    monkeypatch.chdir(folder)
    assert result.exit_code == 1 and "1 of the runs failed" in result.stderr
    document = json.loads(result.stdout)
    assert "epoch" not in result.stderr and (document["runs"], document["finished"]) == (4, 3)

    with Path("s-results/results.csv").open(newline="") as file:
        rows = {(row["plugin"], row["set"], row["stage"]): row for row in csv.DictReader(file)}
    stages = {"shipped": {}, "temperature": {"correction": "none"}}
    stages |= {
        "temperature_shifted": {"correction": "none", "shift": "T1"},
        "grid_shifted": {"temperature": "grid", "shift": "T1"},
    }
    for stage, options in stages.items():
        values = []
        for checkpoint in Path("s-results/runs").glob("digits-*-ce-seed*/model.pt"):
            calwrap.export(checkpoint, out="m.onnx", **options)
            values.append(calwrap.evaluate("m.onnx", shift="T1")["sets"]["T1"]["calibrated"]["ece"])
        found = [float(rows["ce", "T1", stage][key]) for key in ("ece", "ece_std")]
        assert found == pytest.approx([statistics.mean(values), statistics.stdev(values)], abs=1e-4)
    assert "| mixup:alpha=0.2 + focal | 1 |" in Path("s-results/results.md").read_text()
    assert {path.stem.rpartition("cnn-")[2] for path in Path("s-results/figures").iterdir()} >= {
        "epochs",
        "shifts",
        "density",
    }
    for picture in Path("s-results/figures").glob("*.png"):
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert r"\toprule" in Path("s-results/results.tex").read_text()
    labelled = [row for row in rows.values() if row["set"] != "gaussian"]
    assert all(float(row["adaptive_ece"]) > 0 and float(row["classwise_ece"]) > 0 for row in labelled)


def test_the_report_fits_a_phone_and_keeps_the_name_as_text(rerun, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((rerun[0] / "s-results/report.html").as_uri())
    assert page.inner_text("h1") == "A <b>small</b> study"
    assert "Before and after a temperature, on T1" in page.inner_text("body")
    assert "paper" not in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_run_killed_after_training_is_scored_without_training_again(finished, tmp_path, monkeypatch, caplog):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    result = next(Path("s-results/runs").glob("*/result.json"))
    expected = json.loads(result.read_text())["baselines"]
    result.write_text(result.read_text()[:100])
    monkeypatch.setattr(runner, "write_outputs", lambda *given: {})
    monkeypatch.setattr("calwrap.training.loop.run_training", None)
    runner.study(Path("s.toml"))
    assert json.loads(result.read_text())["baselines"] == expected


def test_grids_that_differ_only_in_scoring_are_each_scored_from_one_training(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    Path("s.toml").write_text(
        STUDY + "".join(f"[[grid]]\n{line}\n" for line in ("bins = 5", "ood = []", 'shift = "T2"'))
    )
    monkeypatch.setattr(runner, "write_outputs", lambda name, results, failed, *rest: {"results": results})
    monkeypatch.setattr("calwrap.training.loop.run_training", None)
    results = runner.study(Path("s.toml"))["results"]
    assert len({each["id"] for each in results}) == 6
    assert [list(each["evaluation"]["sets"]) for each in results[4:]] == [["T0", "T1"], ["T0", "T2", "gaussian"]]
    assert results[3]["evaluation"]["bins"] == 5


def test_other_test_sets_are_scored_whole_from_the_checkpoint(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path / "study")
    splits = complete_splits(load("digits")).splits
    images = splits["test"].source.images(splits["test"].index, 1)[..., 0]
    labels = splits["test"].labels
    trained_on = splits["train"].source.images(splits["train"].index[:1], 1)[..., 0]
    np.savez("study/dim.npz", images=np.concatenate([images // 2, trained_on]), labels=[*labels, 0])
    some = np.flatnonzero(labels >= 8)  # two classes only, whose positions are not their names
    for row in some:
        folder = Path("study/flipped", "train" if row % 2 else "test", str(labels[row]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[row, ::-1]).save(folder / f"{row}.png")
    keys = 'rehearse = "off"\ntest_on = { flipped = "flipped", dim = "dim.npz" }'
    Path("study/s.toml").write_text(f"{STUDY.partition('[[grid]]')[0]}[[grid]]\n{keys}")
    monkeypatch.setattr(runner, "write_outputs", lambda name, results, *rest: {"results": results})
    monkeypatch.setattr("calwrap.training.loop.run_training", None)
    with pytest.warns(UserWarning, match="leaving out 1 of its 271 rows"):
        (result,) = runner.study(Path("study/s.toml"), out=Path("study/s-results"))["results"]

    assert result["evaluation"]["model"]["rehearsal"] is None
    model = Path("study/s-results/runs", result["id"], "model.onnx")
    for name, pixels, truth in ("dim", images // 2, labels), ("flipped", images[some, ::-1], labels[some]):
        logits = run_onnx(model, image=np.ascontiguousarray(pixels[..., None]))["logits"]
        assert result["evaluation"]["sets"][name]["n"] == len(truth)
        assert len(result["baselines"]) == 3
        for baseline in result["baselines"].values():
            expected = calwrap.metrics.summary(
                truth, logits=logits / baseline["temperature"], bins=result["scoring"]["bins"]
            )
            assert baseline["sets"][name] == pytest.approx(expected, abs=1e-4)
    (group,) = group_runs([result])
    text = render_study_markdown("s", "", [group])
    panels = dict(plot_study_figures(group)["reliability"].panels)
    for name in "T1", "dim", "flipped":
        assert f"On {name}: " in text and f"Calibration on {name}" in text and f"ce, {name}" in panels
    assert "rehearsal off" in text and "rehearses" not in text


def test_a_test_set_with_another_class_is_refused_before_any_run(cli, photos):
    Path("s.toml").write_text(f"test_on = {{ photos = '{photos}' }}")
    cli("study", "s.toml", fails="does not know")
    assert not Path("s-results").exists()


def test_only_keys_that_change_the_scoring_change_a_runs_id():
    def read_run(keys):
        Path("s.toml").write_text(f"epochs = 2\n{keys}")
        return read_plan(Path("s.toml")).runs[0]

    for keys in "", 'rehearse = "auto"\ntest_on = {}':
        assert read_run(keys).id == "digits-small-cnn-ce-seed0-3753968a-ab95a5"
    changed = [read_run(keys) for keys in ("", 'rehearse = "off"', 'test_on.a = "x"', 'test_on.a = "y"')]
    assert len({run.id for run in changed}) == 4
    assert len({run.training_id for run in changed}) == 1


@pytest.mark.parametrize(("name", "runs"), [("medium", 49), ("maxent", 171), ("mixup", 132)])
def test_the_committed_studies_plan_their_runs(name, runs):
    assert len(read_plan(ARTIFACTS / f"{name}.toml").runs) == runs
    trial = read_plan(ARTIFACTS / f"{name}.toml", overrides={"epochs": 1})
    assert {run.settings.epochs for run in trial.runs} == {1}
    assert "poly:j=2" in {run.label for run in read_plan(ARTIFACTS / f"{name}.toml", ["poly:j=2"]).runs}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", 'no key "epoch"'),
        ('epochs = "2"', "epochs must be a whole number, not '2'"),
        ("# nothing yet", "is empty"),
        ('[[grid]]\nplugin = "focl"', 'grid 1: There is no plugin "focl"'),
        ("[grid]\nseed = 1", "double brackets"),
        ("data = digits", "not TOML"),
        ('rehearse = "no"', "rehearse"),
        ('test_on = ["a"]', "test_on must be a table"),
        ('test_on = { t1 = "a" }', "that of a shift level"),
        ('ood = "./a"\ntest_on = { a = "b" }', "that of a set in ood"),
        ('test_on = { a = "nowhere" }', 'test_on "a"'),
        ('test_on = { a = "digits" }', "holds rows of the training data"),
        ("format = 2", "Upgrade calwrap"),
        (f"seed = {list(range(200))}\ndata = {[str(each) for each in range(200)]}", "over 10,000 runs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_study_file_is_refused_before_any_run(cli, text, message):
    Path("s.toml").write_text(text)
    cli("study", "s.toml", fails=message)
    assert not Path("s-results").exists()


def test_a_study_that_was_begun_without_rehearsal_goes_on_without_it(finished, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path, dirs_exist_ok=True)
    Path("study.toml").write_text(Path("study.toml").read_text() + "seed = [0, 1]")
    monkeypatch.setattr(runner, "write_outputs", lambda name, results, *rest: {"results": results})
    _, later = runner.study(Path("study.toml"))["results"]
    assert later["head"] == {"rehearse": "off"} and later["evaluation"]["model"]["rehearsal"] is None
    fresh = json.loads(next(finished.glob("s-results/runs/*/result.json")).read_text())
    assert fresh["head"] == {"rehearse": "auto"} and fresh["evaluation"]["sets"]["T1"]["rehearsed"]


@pytest.mark.parametrize(
    ("spec", "stored", "label"),
    [
        ("maxent_mean", "maxent_mean:gamma=1,weight=1,form=global", "maxent_mean"),
        ("maxent_mean", "maxent_mean:gamma=1,form=global", "maxent_mean"),
        ("maxent_var:gamma=2,form=global", "maxent_var:gamma=2,form=global", "maxent_var:gamma=2"),
        ("maxent_var:weight=1", "maxent_var:gamma=1,weight=1,form=global", "maxent_var"),
        ("maxent_var:weight=1,form=local", "maxent_var:gamma=1,weight=1,form=local", "maxent_var:form=local"),
    ],
)
def test_a_maxent_run_of_an_earlier_release_is_found_again(spec, stored, label):
    Path("old.toml").write_text(f'plugin = "{spec}"')
    plan = read_plan(Path("old.toml"))
    assert migrate_plan(plan, Path("runs")) == plan
    earlier = begin_as_an_earlier_release(plan.runs[0], stored, label)
    (migrated,) = migrate_plan(plan, Path("runs")).runs
    assert migrated.id == earlier.id and migrated.settings == earlier.settings
    assert stored.rpartition(",")[2] in migrated.label


def begin_as_an_earlier_release(run, stored, label):
    earlier = Run.from_settings(replace(run.settings, plugin=(stored,)), run.scoring, label, label)
    Path("runs", earlier.id).mkdir(parents=True)
    return earlier


def test_an_earlier_global_run_never_stands_for_one_that_asks_for_the_averaged_form():
    Path("old.toml").write_text('plugin = ["maxent_mean", "maxent_mean:form=averaged", "maxent_mean:form=global"]')
    plan = read_plan(Path("old.toml"))
    begin_as_an_earlier_release(plan.runs[0], "maxent_mean:gamma=1,form=global", "maxent_mean")
    assert {run.label: run.settings.plugin for run in migrate_plan(plan, Path("runs")).runs} == {
        "maxent_mean:form=global": ("maxent_mean:gamma=1,form=global",),
        "maxent_mean": ("maxent_mean:gamma=1,form=averaged",),
    }


def test_a_stored_run_is_ranked_beside_a_new_one_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr("calwrap.report.panels.Figure.draw_files", lambda *given: {})  # slow, and tested above
    shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path, dirs_exist_ok=True)
    (stored,) = Path("study-results/runs").glob("*/result.json")
    before = stored.read_bytes()
    summary = runner.study(Path("study.toml"), plugin=["focal"])["summary"]
    assert {(row["group"], row["plugin"]) for row in summary} == {
        ("set.npz, small-cnn", name) for name in ("ce", "focal")
    }
    assert "★ 0." in Path("study-results/results.md").read_text()
    assert stored.read_bytes() == before
