import csv
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import calwrap
from tests.samples import run_onnx


def test_every_kind_of_image_in_mixed_sizes_gets_the_files_own_answer(photo_model, photos):
    paths = [photos / "abc"[number % 3] / f"{number}.png" for number in range(10)]
    arrays = [np.asarray(Image.open(path)) for path in paths]
    expected = [run_onnx(photo_model, image=array[None])["logits"][0] for array in arrays]
    predictor = calwrap.Predictor(photo_model, batch_size=4)
    kinds = [paths, map(str, paths), map(Path.read_bytes, paths), map(Image.open, paths), arrays]
    with ThreadPoolExecutor(5) as pool:
        for out in pool.map(predictor.predict, kinds):
            np.testing.assert_allclose(out["logits"], expected, atol=1e-5)
    for single in paths[0], arrays[0], arrays[0][None]:
        np.testing.assert_allclose(predictor.predict(single)["logits"], expected[:1], atol=1e-5)


@pytest.mark.parametrize(("images", "message"), [(np.zeros((9, 9, 3)), "uint8"), ([], "no images"), ([3], "not int")])
def test_what_is_not_an_image_is_refused(photo_model, images, message):
    with pytest.raises(ValueError, match=message):
        calwrap.Predictor(photo_model).predict(images)


def test_predict_reports_an_unreadable_file_and_scores_the_rest(cli, photo_model, photos):
    shutil.copytree(photos / "b", "in")
    Path("in/3.png").write_bytes(Path("in/3.png").read_bytes()[:200])
    shutil.copy(photos / "c/0.png", "=SUM(A1).png")
    result = cli("predict", photo_model, "=SUM(A1).png", "in", "--json", "--csv", "out.csv", fails="1 of 61 files")
    records = {each["path"]: each for each in json.loads(result.stdout)["predictions"]}
    assert set(records.pop("in/3.png")) == {"path", "error"}
    assert all(
        set(each) == {"novelty", "path", "label", "class", "confidence", "abstain", "reason"}
        for each in records.values()
    )
    assert sum(each["class"] == "b" for each in records.values()) > 50
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 61 and (rows[0]["path"], rows[0]["class"]) == ("'=SUM(A1).png", "c")


def test_running_a_file_never_imports_torch(photo_model, photos):
    script = f"""
import sys
from calwrap.cli import main
model, folder = {str(photo_model)!r}, {str(photos)!r}
for arguments in ["--help"], ["inspect", model], ["predict", model, folder], ["evaluate", model, "--data", folder]:
    main(arguments, standalone_mode=False)
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
