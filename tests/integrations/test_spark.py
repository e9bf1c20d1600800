"""With real Spark and two worker processes, on loopback. It needs Java."""

import shutil
import sys
from pathlib import Path

import pytest

import calwrap
from tests.table_models import loans, reviews

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("needs Java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.chdir(tmp_path_factory.mktemp("spark"))
        session = sql.SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
        yield session
        session.stop()


def test_a_table_keeps_its_columns_and_gets_the_answers_of_predictor(spark, loan_files):
    model = loan_files[1] / "loans.onnx"
    rows = loans(3000, 7).astype({"age": str}).assign(Reason="mine")
    rows.loc[5, "age"] = "old"
    rows.to_parquet("rows.parquet")
    frame = spark.read.parquet(str(Path("rows.parquet").resolve())).repartition(5)
    found = calwrap.spark.predict(frame, model).toPandas().sort_values("customer", ignore_index=True)
    expected = calwrap.Predictor(model).answers(rows).to_pandas()
    assert list(found.columns[: len(rows.columns)]) == list(rows.columns)
    assert found["income"].isna().tolist() == rows["income"].isna().tolist()
    assert set(found["Reason"]) == {"mine"}
    for ours, theirs in ("class", "class"), ("confidence", "confidence"), ("calwrap_reason", "reason"):
        assert found[ours].fillna(0).tolist() == expected[theirs].fillna(0).tolist()
    assert found["error"].dropna().index.tolist() == [5]
    assert calwrap.spark.predict(frame.limit(0), model).count() == 0
    with pytest.raises(calwrap.CalwrapError, match="age"):
        calwrap.spark.predict(frame.drop("age"), model)


def test_texts_and_image_bytes(spark, review_model, photo_model, photos):
    texts = reviews(50, 3)[0]
    found = calwrap.spark.predict(spark.createDataFrame([(each,) for each in texts], ["text"]), review_model).collect()
    expected = calwrap.Predictor(review_model).predict(texts)["confidence"]
    assert [row["confidence"] for row in found] == pytest.approx(expected.tolist(), abs=1e-5)

    files = spark.read.format("binaryFile").load(str(photos / "a"))
    found = calwrap.spark.predict(files, photo_model.read_bytes()).collect()
    expected = calwrap.Predictor(photo_model).predict([row["path"].removeprefix("file:") for row in found])
    assert len(found) == 60
    assert [row["confidence"] for row in found] == pytest.approx(expected["confidence"].tolist(), abs=1e-5)
