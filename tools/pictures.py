"""python -m tools.pictures FOLDER: draw the manual's pictures. FOLDER holds its work.

It needs Chromium and the electricity data.
"""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import calwrap
from benchmarks.monitoring_rates import electricity_file

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
# These keep Chromium off the network.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def photograph_reports(folder: Path) -> None:
    """Write an evaluation report and a monitoring report, and save screenshots of their main parts."""
    checkpoint = calwrap.train(plugin="maxent_mean", resume=True, out=folder / "digits-maxent_mean.pt")["path"]
    digits = calwrap.export(checkpoint, out=folder / "model.onnx")["path"]
    calwrap.evaluate(digits, shift="T0,T1", ood="gaussian", report=folder / "report.html")
    file, _, later = electricity_file(folder, 0)
    labels = np.where(np.random.default_rng(0).random(len(later)) < 0.1, later["label"].astype(str), "")
    calwrap.monitor(file, data=later.assign(label=labels)[:12_000], report=folder / "monitor.html")
    # By the name of each picture: its report, the heading at which it starts, and the one at which it ends.
    parts = {
        "verdict": ("report.html", "Calibration report", "Answers and abstentions"),
        "reliability": ("report.html", "Reliability", "Risk against coverage"),
        "monitor": ("monitor.html", "Over time", "Columns that moved"),
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.set_viewport_size({"width": 760, "height": 4000})
        for name, (report, *headings) in parts.items():
            page.goto((folder / report).resolve().as_uri())
            boxes = (page.get_by_role("heading", name=heading).first.bounding_box() for heading in headings)
            top, bottom = (box["y"] - 10 for box in boxes if box)
            page.screenshot(
                path=PICTURES / f"{name}.png", clip={"x": 0, "y": top, "width": 760, "height": bottom - top}
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    PICTURES.mkdir(exist_ok=True)
    photograph_reports(Path(sys.argv[1]))
    for path in PICTURES.glob("*.png"):
        Image.open(path).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)
