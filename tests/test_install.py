"""Installs into new environments, outside the checkout. They need a package index."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import httpx
import pytest

from tests.servers import serving

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.fixture
def scripts(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    run("git", "clone", "--quiet", ROOT, "clone")
    yield tmp_path / "env/bin"
    shutil.rmtree(tmp_path / "env")  # gigabytes


def test_a_wheel_and_a_git_url_each_run_the_first_example_and_a_plugin(scripts):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
    for source in next(Path().glob("*.whl")), f"git+{ROOT.as_uri()}":
        run(scripts / "pip", "install", source, "./clone/plugins/example")
        run(scripts / "calwrap", "train", "--plugin", "maxent_mean")
        run(scripts / "calwrap", "export", "--temperature", "auto", "model.pt")
        run(scripts / "calwrap", "evaluate", "model.onnx", "--report", "r.html")
        assert "Wrote" in run(scripts / "calwrap", "train", "--plugin", "smoothing", "--epochs", 1)
        for command, extra in (["serve", "model.onnx"], "serve"), (["train", "--arch", "timm:resnet18"], "timm"):
            assert (
                f'pip install ".[{extra}]"'
                in subprocess.run([scripts / "calwrap", *command], capture_output=True, text=True).stderr
            )
        run(scripts / "pip", "uninstall", "--yes", "calwrap")


def test_the_dockerfiles_install_serves_without_torch(scripts, photo_model, photos):
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        if line.startswith("RUN pip"):
            run(scripts / "pip", *line.split()[2:], cwd="clone")
    assert "torch" not in run(scripts / "pip", "list")
    assert "0.png" in run(scripts / "calwrap", "predict", photo_model, photos / "b/0.png")
    assert "No problems" in run(scripts / "calwrap", "doctor")
    with serving(photo_model, command=[scripts / "calwrap"]) as (_, url):
        answer = httpx.post(f"{url}/predict", files={"file": (photos / "b/0.png").read_bytes()}).json()
        assert answer["predictions"][0]["class"] == "b" and "Drop an image" in httpx.get(url).text
