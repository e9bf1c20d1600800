"""A table's row has one answer, whether it comes alone as a dict or among many that several threads share."""

import math
import random

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calwrap
from calwrap.data.tables.blocks import BLOCK_ROWS
from calwrap.inputs.single_rows import SingleRowFeeder
from calwrap.inputs.streaming import feed_blocks
from calwrap.inputs.table import ColumnReader
from calwrap.inputs.table_feeder import ColumnFeeder
from calwrap.runtime.file_metadata import read_metadata_value
from calwrap.schema.manifest import InputSpec
from calwrap.schema.port import Port
from calwrap.schema.reading import Reading

USUAL_ROW = {"Age": 41, "debt ratio": 0.3, "children": 2, "region": "North", "code": "3", "note": "late"}
ODD_CELLS = [
    *(None, math.nan, np.float32("nan"), pd.NA, pd.NaT, True, False, np.True_, 0, -0.0, 3, 3.0, 2.5, -7, 1e-50, 1e300),
    *(math.inf, 2**24 + 1, 2**53 - 1, 2**53 + 1, 10**30, np.int64(-(2**63)), np.int64(3), np.uint8(3), np.float32(0.1)),
    *("", " ", "3", "3.0", "1,234", "0,5", "12%", "yes", "true", "nan", "None", "?", "North", " north ", "SOUTH"),
    *(np.str_("North"), "Atlantis", "a\0b", "\ud800", b"North", [3], {"a": 1}, np.array([3.0]), np.zeros((2, 2))),
]
EXTRA_KEYS = ["id", "ID", "label", "Label", "split", "age", "Region ", "classes", "", "other", 0]
INPUTS = {
    "a column each": [("float64", [None, 1]), ("float32", [None]), ("int64", [None, 1]), *[("O", [None, 1])] * 3],
    "matrices": [("float32", [None, 3]), ("O", [None, 3])],
}


def make_odd_row(draw):
    """Return the usual row with some cells, keys and their order changed."""
    items = [(key, draw.choice(ODD_CELLS) if draw.random() < 0.2 else cell) for key, cell in USUAL_ROW.items()]
    spell = draw.choice([str, str, str.upper, lambda key: f" {key.replace(' ', '_')}"])
    items = [(spell(key), cell) for key, cell in items if draw.random() < 0.99]
    items += [(key, draw.choice(ODD_CELLS)) for key in draw.sample(EXTRA_KEYS, draw.choice([0, 0, 1, 2]))]
    draw.shuffle(items)
    return dict(items)


def describe_feeds(make_feeds, row):
    """Return a row's feeds in a form that compares exactly, or else the message that refuses the row."""
    try:
        feeds = make_feeds(row)
    except calwrap.CalwrapError as error:
        return str(error)
    return feeds and {name: (values.dtype, repr(values.tolist())) for name, values in feeds.items()}


@pytest.mark.parametrize("inputs", INPUTS)
def test_a_dict_is_read_as_a_table_of_one_row_is(inputs):
    ports = [Port(f"input{at}", np.dtype(dtype), shape) for at, (dtype, shape) in enumerate(INPUTS[inputs])]
    categories = ((), (), (), ("North", "South", "None", ""), ("3", "true", "nan"), ())
    reader = ColumnReader(Reading("table", tuple(USUAL_ROW)), ports=ports, categories=categories, gated=True)
    feeder = ColumnFeeder("table", InputSpec("own"), ports, {})
    single_row_feeder = SingleRowFeeder.for_reader(reader)

    def feed_as_table(row):
        (block,) = feed_blocks(reader, feeder, reader.open_table_to_predict(row), set_aside=False)
        return block.feeds

    draw = random.Random(0)
    found = [
        (row, describe_feeds(single_row_feeder.make_feeds, row)) for row in (make_odd_row(draw) for _ in range(600))
    ]
    for row, feeds in found:
        assert feeds is None or feeds == describe_feeds(feed_as_table, row), row
    assert sum(isinstance(feeds, dict) for _, feeds in found) > 150
    assert sum(isinstance(feeds, str) for _, feeds in found) > 10


def draw_rows(count, seed):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": generator.integers(18, 80, count),
            "income": np.where(generator.random(count) < 0.1, np.nan, generator.normal(size=count)),
            "region": generator.choice(np.array(["North", "South", "East", np.nan], object), count),
        }
    )
    return rows, (rows["income"].fillna(0) + (rows["region"] == "East") + generator.normal(size=count) > 1).astype(int)


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    """Return a forest's pipeline, and a predictor of its file that has three threads."""
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((words, ["region"]), remainder="passthrough")
    pipeline = make_pipeline(columns, RandomForestClassifier(20, max_depth=5, random_state=0)).fit(*draw_rows(300, 0))
    path = tmp_path_factory.mktemp("rows") / "forest.onnx"
    calwrap.wrap(pipeline, data=draw_rows(200, 1), out=path, correction="none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "3")
        return pipeline, calwrap.Predictor(path)


FORMS = {
    "objects": lambda rows: rows.astype(object).where(rows.notna(), None),
    "nullable": lambda rows: rows.convert_dtypes(),
    "Arrow-backed": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "categoricals": lambda rows: rows.astype({"region": "category", "age": "category"}),
    "numbers as text": lambda rows: rows.assign(age=rows["age"].astype(str)),
    "other headings": lambda rows: rows.assign(other=True).iloc[:, ::-1].rename(columns=str.upper),
    "another index": lambda rows: rows.set_axis(np.arange(len(rows))[::-1] // 2),
}


@pytest.mark.parametrize("form", FORMS)
def test_threads_and_single_rows_give_the_pipelines_own_scores(wrapped, form):
    pipeline, predictor = wrapped
    rows, _ = draw_rows(BLOCK_ROWS + 100, 2)
    frame = FORMS[form](rows)
    outputs = predictor.predict(frame)
    np.testing.assert_allclose(np.exp(outputs["logits"]), pipeline.predict_proba(rows), atol=1e-6)
    for position, record in enumerate(frame.iloc[-30:].to_dict("records"), len(frame) - 30):
        alone = predictor.predict(record)
        assert list(alone) == list(outputs)
        for name, values in alone.items():
            expected = outputs[name][position : position + 1]
            np.testing.assert_allclose(values, expected, atol=1e-6, strict=True)


def test_unreadable_rows_keep_their_places_among_threads(wrapped):
    _, predictor = wrapped
    rows, _ = draw_rows(2 * BLOCK_ROWS + 5, 3)
    is_bad = np.arange(len(rows)) // BLOCK_ROWS == 1
    is_bad[7] = True
    spoiled = rows.assign(age=rows["age"].astype(str).mask(is_bad, "old"))
    answers = predictor.answers(pa.Table.from_pandas(spoiled)).to_pandas()
    assert answers["error"].notna().tolist() == is_bad.tolist()
    np.testing.assert_allclose(answers["confidence"][~is_bad], predictor.predict(rows)["confidence"][~is_bad], 1e-6)
    with pytest.raises(calwrap.CalwrapError, match=f"row {BLOCK_ROWS}:"):
        predictor.predict(pd.concat([rows[:BLOCK_ROWS], spoiled[BLOCK_ROWS:]]))


def test_metadata_is_read_as_onnx_reads_it_and_damage_raises_nothing(tmp_path):
    model = onnx.helper.make_model(onnx.GraphProto(name="g" * 300), model_version=-1)
    onnx.helper.set_model_props(model, {"first": "second", "second": "é" * 200})
    content = model.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(content)
    assert read_metadata_value(tmp_path / "model.onnx", "second") == "é".encode() * 200
    assert read_metadata_value(content, "third") is None
    draw = random.Random(0)
    for cut in range(len(content) - 1):
        assert read_metadata_value(content[:cut], "second") is None
        assert read_metadata_value(draw.randbytes(cut), "second") is None
