"""The Node example answers raw sentences and rows as Python does."""

import json
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import calwrap
from tests.graphs import text_model
from tests.table_models import WORDS, loans, reviews, write_reviews

NODE = Path(__file__).parents[1] / "node"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules/onnxruntime-web").exists()), reason="needs Node"
)
SENTENCES = [*reviews(20, 5)[0], "Good, GREAT!", "goods w7", "", "zzz ☃", "Gréat  dull", "dull " * 20 + "great " * 9]
ROW = {"region": "EU", "debt ratio": 0.9, "income": 3100.5, "age": 30}
UNTIDY_CELLS = {
    "region": [" eu ", "NA", "CÔTE D'IVOIRE,  SOUTH", "Mars", "?", None],
    "income": [None, "N/A", " 2500.5", 1e9, "much"],
    "age": ["41", None, 30.5],
}


def run_node(model, folder, inputs):
    """Node's optimising compiler is left off, since it would take longer than the answers."""
    command = ["node", "--liftoff-only", NODE / "answer.js", model, folder, *inputs]
    return subprocess.run(command, capture_output=True, text=True)


def compare_with_python(cli, model, inputs):
    """Return the reasons that both gave, with "error" for an input that both refused."""
    cli("inspect", model, "--extract", "extracted")
    done = run_node(model, "extracted", [each if isinstance(each, str) else json.dumps(each) for each in inputs])
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert len(answers) == len(inputs), done.stderr
    predictor = calwrap.Predictor(model)
    reasons = set()
    for given, found in zip(inputs, answers, strict=True):
        (expected,) = predictor.answers([given]).to_pylist()
        if expected["error"]:
            assert "error" in found and done.returncode == 1, given
            reasons.add("error")
            continue
        assert "error" not in found, given
        assert (found["abstain"], found["reason"]) == (expected["abstain"], expected["reason"] or None), given
        assert found["class"] == expected["class"], given
        assert found["confidence"] == pytest.approx(expected["confidence"], abs=1e-5), given
        reasons.add(found["reason"])
    return reasons


def make_rows():
    untidy = [ROW | {name: cell} for name, cells in UNTIDY_CELLS.items() for cell in cells]
    return [*json.loads(loans(20, 7).to_json(orient="records")), *untidy]


def test_rows_for_a_wrapped_onnx_file(cli, loan_files):
    assert compare_with_python(cli, loan_files[1] / "loans.onnx", make_rows()) >= {None, "novel", "error"}


def test_rows_for_a_wrapped_estimator(cli):
    training = loans(400, 0)
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    pipeline = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=10))
    pipeline.fit(training[list(ROW)], training["label"])
    calwrap.wrap(pipeline, data=loans(400, 1), out="loans.onnx")
    assert compare_with_python(cli, "loans.onnx", make_rows()) >= {None, "novel", "error"}


@pytest.mark.parametrize("side", ["right", "left"])
def test_sentences_for_a_model_with_a_tokenizer(cli, side):
    pieces = [*WORDS[:20], "[CLS]", "[SEP]", "##s", "οσ", *WORDS[24:]]
    tokenizer = Tokenizer(models.WordPiece({piece: k for k, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 21), ("[CLS]", 20))
    tokenizer.enable_truncation(16, direction=side)
    tokenizer.save("tokenizer.json")
    onnx.save(text_model(), "their.onnx")
    calwrap.wrap("their.onnx", data=write_reviews("val.csv", 300, 0), tokenizer="tokenizer.json", out="reviews.onnx")
    assert compare_with_python(cli, "reviews.onnx", [*SENTENCES, "good ΟΣ", "good 𠀀𠀁"]) >= {None, "novel"}


def test_sentences_for_a_pipeline_that_takes_strings(cli):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(*reviews(300, 1))
    calwrap.wrap(pipeline, data=write_reviews("val.csv", 300, 0), out="reviews.onnx")
    assert compare_with_python(cli, "reviews.onnx", SENTENCES) >= {None, "novel"}


def test_another_models_folder_is_refused(cli, loan_files):
    cli("inspect", loan_files[1] / "loans.onnx", "--extract", "extracted")
    done = run_node(NODE.with_name("format_2") / "text.onnx", "extracted", ["good"])
    assert done.returncode == 1 and "extracted from another file" in done.stderr
