import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torchvision
from sklearn.metrics import f1_score

import calwrap
from calwrap.data.named import NAMED
from calwrap.data.readers.wilds_sets import compute_official_metric
from calwrap.inputs.images.sets import load
from tests.layouts import write_torchvision, write_wilds


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CALWRAP_DATA", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "stl10"])
def test_torchvisions_own_layout(home, monkeypatch, name):
    images, labels = write_torchvision(name, home, monkeypatch)
    dataset = load(name)
    rows = dataset.split("test")
    np.testing.assert_array_equal(rows.source.images(rows.index, 3), images)
    assert rows.labels.tolist() == labels.tolist() and dataset.classes == ("red", "green")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("camelyon17", {"train": 24, "id_val": 12, "val": 12, "test": 12}),
        ("iwildcam", dict.fromkeys(["train", "val", "test", "id_val", "id_test"], 12)),
        ("fmow", dict.fromkeys(["train", "val", "test", "id_val", "id_test"], 12)),  # its timestamps are mixed
    ],
)
def test_wilds_has_its_official_splits_by_name_and_by_path(home, name, sizes):
    folder = write_wilds(name, home / name / NAMED[name].folder)
    for dataset in load(name), load(shutil.copytree(folder, "my copy")):
        assert dataset.name == name and {split: len(rows) for split, rows in dataset.splits.items()} == sizes
        assert dataset.split("test").shapes == {(32, 32, 3)}
    assert sys.modules["wilds.version"].check_outdated is None  # or it would have asked PyPI


def test_official_metrics():
    rows = load(write_wilds("fmow", Path("fmow"))).split("test")
    predicted = np.where(rows.groups == "Other", 5, rows.labels)
    predicted[np.flatnonzero(rows.groups == "Africa")[0]] = 7
    assert compute_official_metric("fmow", rows, predicted)["value"] == 0.75
    expected = f1_score(rows.labels, predicted, labels=np.unique(rows.labels), average="macro")
    assert compute_official_metric("iwildcam", rows, predicted)["value"] == pytest.approx(expected)


def test_evaluate_scores_the_shifted_and_the_unshifted_test_set(cli, home):
    write_wilds("fmow", home / "fmow/fmow_v1.1")
    calwrap.train(data="fmow", recipe="maxent-wilds", epochs=1)
    calwrap.export("model.pt")
    result = json.loads(cli("evaluate", "model.onnx", "--json", "--report", "r.html").stdout)
    assert list(result["sets"]) == ["T0", "shifted"] and result["data"]["split"] == "id_test"
    assert result["sets"]["shifted"]["official"]["name"] == "worst-region accuracy"


def test_a_large_download_states_its_size_and_needs_asking(cli):
    cli("train", "--data", "fmow", fails="53.9 GB. Pass --download")
    cli("train", "--data", "stl10", fails="2.6 GB. Pass --download")


def test_an_interrupted_download_is_never_taken_for_a_whole_one(cli, home, monkeypatch):
    archive = Path(shutil.make_archive("a", "gztar", write_wilds("camelyon17", Path("made")))).read_bytes()
    served = [archive[: len(archive) // 2], archive[:-4], archive]
    monkeypatch.setattr(
        torchvision.datasets.utils, "download_url", lambda url, to, name: (to / name).write_bytes(served.pop(0))
    )
    for _ in range(2):
        assert (
            "Downloading camelyon17 (10.7 GB)"
            in cli("train", "--data", "camelyon17", "--download", fails="Could not download").stderr
        )
        assert not list((home / "camelyon17").iterdir())
    assert len(load("camelyon17", allow_download=True).split("train")) == 24


def test_a_failed_wilds_download_says_that_its_host_is_down_and_where_a_copy_goes(cli, home, monkeypatch):
    def fail(url, to, name):
        raise OSError("HTTP Error 500")

    monkeypatch.setattr(torchvision.datasets.utils, "download_url", fail)
    message = cli("train", "--data", "camelyon17", "--download", fails="known to be down").stderr
    assert f"{home / 'camelyon17/camelyon17_v1.0'}, or point at its folder with --data" in message
    assert "Try again" not in message


def test_an_archives_member_cannot_leave_its_folder(cli, home, monkeypatch):
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    monkeypatch.setattr(
        torchvision.datasets.utils, "download_url", lambda url, to, name: shutil.copy("a.tar.gz", to / name)
    )
    cli("train", "--data", "camelyon17", "--download", fails="outside its folder")
    assert not list(home.rglob("outside"))
