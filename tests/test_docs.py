"""Run each page's `sh` and `python` blocks, in order, on stand-in files. `console` blocks are only parsed."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import calwrap
from calwrap.cli import main
from samples.populations import miscalibrated, population, several_labels
from tests.graphs import cnn, text_model
from tests.samples import write_folders
from tests.table_models import loans, word_tokenizer, write_reviews
from tools.reference import render_reference_pages

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def stand_ins(tmp_path, exported, brief_rehearsal):
    for seed, folder in enumerate(["photos", "val", "test", "recent"]):
        write_folders(tmp_path / folder, ["cat", "dog", "fox"], 15, seed=seed)
    shutil.copy(exported, "model.onnx")
    shutil.copy(exported.with_suffix(".pt"), "model.pt")
    shutil.copy("val/cat/0.png", "photo.png")
    their = cnn()
    for dim in their.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "side"
    onnx.save(their, "their.onnx")
    onnx.save(text_model(), "sentiment.onnx")
    word_tokenizer().save("tokenizer.json")
    write_reviews("reviews.csv", 200, 0)
    for seed, part in enumerate(["train", "val", "test"]):
        loans(600, seed).to_csv(f"loans-{part}.csv", index=False)
    tokens = np.random.default_rng(0).integers(0, 50, (40, 8))
    np.savez("tokens.npz", input_ids=tokens, attention_mask=tokens >= 0, labels=tokens.mean(1) > 25)
    np.savez("logits.npz", **dict(zip(["logits", "labels"], miscalibrated(5000), strict=True)))
    np.savez("tags.npz", **dict(zip(["logits", "labels"], several_labels(800), strict=True)))
    for seed, name in enumerate(["payments.csv", "later.csv"]):
        logits, labels = population("rare", 10_000, seed)
        rows = zip(*logits.T, np.array(["normal", "fraud"])[labels], ["north", "south"] * 5000, strict=True)
        Path(name).write_text("normal,fraud,label,region\n" + "\n".join(",".join(map(str, row)) for row in rows))


def colour_module():
    """It names the brightest channel, which tells the stand-in pictures apart."""
    layer = torch.nn.Conv2d(3, 3, 1, bias=False)
    torch.nn.init.dirac_(layer.weight)
    return torch.nn.Sequential(layer, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_on_a_page_work(cli, request, page):
    text = page.read_text("utf-8")
    if re.search("^```(sh|python|console)", text, re.MULTILINE):
        request.getfixturevalue("stand_ins")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        commands = [
            shlex.split(line, comments=True) for line in re.findall(r"(?:^|-m )calwrap (.*)", block, re.MULTILINE)
        ]
        if language == "toml":
            Path("mine.toml").write_text(block)
        elif language == "csv":
            Path("costs.csv").write_text(block)
        elif language == "python":
            Path("block.py").write_text(block)
            runpy.run_path("block.py", {"module": colour_module()}, "__main__")
        for name, *arguments in commands if language in ("sh", "console") else []:
            if language == "sh":
                cli(name, *arguments)
            else:
                main.commands[name].make_context(name, arguments)
    for target in re.findall(r"\]\((?!https?:)([^)#]*)", text):
        assert (page.parent / target).exists(), target


def test_the_site_has_no_broken_link_loads_nothing_from_elsewhere_and_searches_from_a_folder(browser):
    build = [
        sys.executable,
        "-m",
        "mkdocs",
        "build",
        "--config-file",
        ROOT / "mkdocs.yml",
        "--site-dir",
        Path("site").resolve(),
    ]
    done = subprocess.run(build, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("site/tutorial.html").resolve().as_uri())
    searches = {
        "sklearn": "tables",
        "tabular": "tables",
        "What is ECE?": "glossary",
        "--max-error": "abstention",
        "limit misses of a rare class": "decisions",
        "false negatives": "decisions",
        "imbalanced": "decisions",
    }
    for query, name in searches.items():
        page.fill("#search", query)
        assert any(f"/{name}.html" in each.get_attribute("href") for each in page.locator("#found a").all()[:3]), query
    page.press("#search", "Enter")
    page.wait_for_url(re.compile("html#"))
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_the_reference_is_current():
    for path, text in render_reference_pages().items():
        assert path.read_text("utf-8") == text, "Run `make docs`."
    assert all(f"## calwrap.{name}\n" in (ROOT / "docs/api.md").read_text("utf-8") for name in calwrap.__all__)
