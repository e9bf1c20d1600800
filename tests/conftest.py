import gc
import os
import shutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import pytest
import torch
from click.testing import CliRunner

import calwrap
from calwrap.cli import main
from tests.graphs import text_model
from tests.samples import write_folders
from tests.shared_work import share_work
from tests.table_models import loan_model, loans, word_tokenizer, write_reviews

# torch, transformers and pandas keep a million objects alive, which the collector would visit again and again.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def shared_work():
    with pytest.MonkeyPatch.context() as patch:
        share_work(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def homes(tmp_path_factory):
    """No test reads or writes the user's own data or cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALWRAP_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CALWRAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_weights():
    """A test's untrained networks are the same, whichever tests ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def brief_rehearsal(exported, monkeypatch):
    """Tiny images get as few corrupted views as photos do, and not thousands. The shared file is made before that."""
    monkeypatch.setattr("calwrap.inputs.images.views.CHEAP_PIXELS", 0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache that holds no scores. It keeps converted graphs, which take seconds each."""
    folder = tmp_path / "cache"
    shutil.copytree(os.environ["CALWRAP_CACHE"], folder, ignore=shutil.ignore_patterns("*.h5"))
    monkeypatch.setenv("CALWRAP_CACHE", str(folder))
    return folder


@pytest.fixture
def cli():
    """Run the real command line, and insist on success or, with `fails`, on a short error that says this."""

    def run(*arguments, fails=None):
        result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        if fails is None:
            assert result.exit_code == 0, result.output
        else:
            assert result.exit_code != 0, result.output
            assert fails in result.stderr
            assert len(result.stderr.partition("Error:")[2]) < 700
        return result

    return run


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, homes):
    path = tmp_path_factory.mktemp("digits") / "model.pt"
    calwrap.train(plugin="maxent_mean:form=global", epochs=4, track="T1", out=path)
    return path


@pytest.fixture(scope="session")
def exported(checkpoint):
    calwrap.export(checkpoint)
    return checkpoint.with_suffix(".onnx")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders of colour images in mixed sizes, with no splits."""
    return write_folders(tmp_path_factory.mktemp("photos"), ["a", "b", "c"], 60, sizes=[(24, 30), (33, 20), (16, 16)])


@pytest.fixture(scope="session")
def photo_model(photos, tmp_path_factory, homes):
    path = tmp_path_factory.mktemp("photo_model") / "photos.pt"
    calwrap.train(data=photos, size=16, epochs=6, out=path)
    calwrap.export(path)
    return path.with_suffix(".onnx")


@pytest.fixture(scope="session")
def browser():
    """Chromium, from PATH."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="session")
def loan_files(tmp_path_factory, homes):
    """A forest behind a ColumnTransformer, and a folder with its ONNX file, that file wrapped, and its rows."""
    folder = tmp_path_factory.mktemp("loans")
    pipeline = loan_model(folder / "forest.onnx")
    loans(2000, 1).to_csv(folder / "val.csv", index=False)
    calwrap.wrap(folder / "forest.onnx", data=folder / "val.csv", id="customer", out=folder / "loans.onnx")
    return pipeline, folder


@pytest.fixture(scope="session")
def review_model(tmp_path_factory, homes):
    folder = tmp_path_factory.mktemp("reviews")
    onnx.save(text_model(), folder / "their.onnx")
    word_tokenizer().save(str(folder / "tokenizer.json"))
    data = write_reviews(folder / "val.csv", 600, 0)
    calwrap.wrap(folder / "their.onnx", data=data, tokenizer=folder, out=folder / "reviews.onnx")
    return folder / "reviews.onnx"
