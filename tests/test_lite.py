"""calwrap-lite is the same package with fewer dependencies. tests/test_install.py installs it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx

from tests.graphs import cnn, pictures

ROOT = Path(__file__).parents[1]
WITHOUT = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name in ("torch", "torchvision", "onnxscript", "sklearn", "matplotlib", "jinja2"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
import calwrap
assert calwrap.wrap("their.onnx", data="rows.npz", size=16, quantize="int8", out="a.onnx")["model"]["rehearsal"]
calwrap.evaluate("a.onnx", data="rows.npz", split="all", shift="T0,T3")
calwrap.compare("a.onnx", "a.onnx", data="rows.npz", split="all")
calwrap.monitor("a.onnx", data="rows.npz")
calwrap.train()
"""


def test_it_asks_for_the_same_versions_and_registers_the_same_calibrators():
    whole, lite = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "lite"))
    shared = {each.partition(";")[0] for each in whole["dependencies"]}
    assert {*lite["dependencies"], *lite["optional-dependencies"]["report"]} <= shared
    assert lite["optional-dependencies"]["serve"] == whole["optional-dependencies"]["serve"]
    assert lite["entry-points"].items() < whole["entry-points"].items() and lite["scripts"] == whole["scripts"]


def test_all_but_training_works_without_what_it_leaves_out():
    onnx.save(cnn(), "their.onnx")
    np.savez("rows.npz", **dict(zip(["images", "labels"], pictures(300), strict=True)))
    last = subprocess.run([sys.executable, "-c", WITHOUT], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "needs torch" in last and "pip install ." in last
