"""With real MLflow and a store in a local folder."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import calwrap
from tests.table_models import loans

LOAD = """
import sys, mlflow.pyfunc, pandas
print(len(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv("rows.csv"))), sys.modules["calwrap"].__file__)
print(*sorted({name.partition(".")[0] for name in sys.modules}))
"""


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a model puts its code first
    import mlflow

    return mlflow


def test_a_table_model_is_logged_with_its_figures_and_answers_a_frame(mlflow, loan_files):
    folder = loan_files[1]
    made = calwrap.wrap(folder / "forest.onnx", data=folder / "val.csv", id="customer", max_error=0.15, out="m.onnx")
    with mlflow.start_run() as run:
        info = calwrap.mlflow.log_model("m.onnx", name="loans")
    logged = mlflow.get_run(run.info.run_id).data
    assert logged.metrics["calibrated_ece"] == made["model"]["calibration"]["calibrated"]["ece"]
    assert logged.tags["calwrap.loans.max_error"] == "0.15"
    assert mlflow.get_logged_model(info.model_id).params["max_error"] == "0.15"

    rows = loans(30, 4).astype({"region": "category"}).set_axis(range(100, 130))
    expected = calwrap.Predictor("m.onnx").answers(rows).to_pandas().set_axis(rows.index)
    pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(info.model_uri).predict(rows), expected)

    rows.to_csv("rows.csv", index=False)
    printed = subprocess.run([sys.executable, "-c", LOAD, info.model_uri], capture_output=True, text=True, check=True)
    count, code, *modules = printed.stdout.split()
    assert count == "30"
    assert Path(code).is_relative_to(Path.cwd())  # the code that was logged, so calwrap need not be installed
    assert "torch" not in modules


def test_texts_and_images(mlflow, review_model, photo_model, photos):
    images = [path.read_bytes() for path in sorted(photos.glob("*/*"))[:3]]
    for model, rows in (review_model, {"text": ["w3 w40", "w7"]}), (photo_model, {"image": images}):
        with mlflow.start_run():
            info = calwrap.mlflow.log_model(model, name="model")
        found = mlflow.pyfunc.load_model(info.model_uri).predict(pd.DataFrame(rows))
        assert found["confidence"].tolist() == calwrap.Predictor(model).predict(*rows.values())["confidence"].tolist()
