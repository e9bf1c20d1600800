"""A language model's `top_logprobs`, as chat APIs return them."""

import json
from math import log
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import calwrap
from calwrap.inputs.class_tokens import ClassTokens, tokens_in
from tests.servers import serving

CLASSES = ["positive", "negative", "neutral"]
SPELLINGS = [("Positive", " pos"), ("▁negative", "NEG"), ("neutral.", "Neut")]
STORED = Path(__file__).parents[1] / "format_3"


def answers(count, seed):
    """Of a model that is three times too sure, and now and then answers something else."""
    random = np.random.default_rng(seed)
    for row in range(count):
        logits = random.normal(0, 1.5, 3)
        sure = softmax(3 * logits)
        tokens = {
            word: log(0.95 * share * p)
            for words, p in zip(SPELLINGS, sure, strict=True)
            for word, share in zip(words, (0.8, 0.2), strict=True)
        }
        tokens = {"Sorry": -0.01, "I": -5.0} if row % 50 == 7 else tokens | {"The": log(0.04)}
        listed = [{"token": token, "logprob": tokens[token]} for token in sorted(tokens, key=tokens.get, reverse=True)]
        label = CLASSES[random.choice(3, p=softmax(logits))]
        yield {"id": f"t{seed}-{row}", "text": f"tweet {row}", "top_logprobs": listed[:5], "label": label}


def written(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ({" Positive": 0.5, "pos": 0.1, "NEGATIVE": 0.2, "Ġneutral": 0.1, "The": 0.1}, [6, 2, 1]),
        ({"positive": 0.5, "ne": 0.4, "neutral": 0.1}, [5, 2, 3]),  # a shared first token is shared out
        ({"positive": 0.7, "negative": 0.2, "no": 0.02}, [70, 20, 1]),  # half of the last token
        ({"positive": 0.9}, [900, 25, 25]),  # half of what is left
        ({"Sorry": 0.99, "positive": 0.001}, [np.nan] * 3),
    ],
)
def test_tokens_become_probabilities(tokens, expected):
    found = ClassTokens(CLASSES).probabilities([(token, log(p)) for token, p in tokens.items()])
    np.testing.assert_allclose(found, np.divide(expected, sum(expected)))


def test_each_shape_of_an_api_gives_the_same_tokens():
    mapping = {"a": -0.1, " b": -3.0}
    listed = [{"token": token, "logprob": value, "bytes": [97]} for token, value in mapping.items()]
    positions = [listed[0] | {"top_logprobs": listed}, {"token": ".", "logprob": 0, "top_logprobs": listed[:1]}]
    for shape in (
        mapping,
        listed,
        [mapping, {".": 0.0}],
        [listed],
        positions,
        {"content": positions},
        list(mapping.items()),
    ):
        for cell in shape, json.dumps(shape), repr(shape):
            assert tokens_in(cell) == list(mapping.items())
    for cell in "yes", "[1]", '{"a": 0.9}', '{"a": "b"}', 3.5, "[" * 5000:
        with pytest.raises(ValueError, match="log-probability"):
            tokens_in(cell)


def test_from_the_answers_to_a_served_file(cli):
    made = cli(
        "wrap", "--data", written("val.jsonl", answers(1500, 0)), "--classes", ",".join(CLASSES), "--out", "m.onnx"
    )
    assert "30 of 1,500 answers name no class" in made.stderr
    rows = list(answers(2000, 1))
    predictor = calwrap.Predictor("m.onnx")
    found = predictor.answers(Path(written("new.jsonl", rows))).to_pandas()
    assert found["reason"][7] == "invalid"
    named = found[found["reason"] != "invalid"]
    right = named["class"] == pd.DataFrame(rows)["label"][named.index]
    assert abs(named["confidence"].mean() - right.mean()) < 0.03

    frame = pd.DataFrame(rows)
    frame.to_csv("new.csv", index=False)
    frame.to_parquet("new.parquet")
    mappings = [
        row | {"top_logprobs": {each["token"]: each["logprob"] for each in row["top_logprobs"]}} for row in rows
    ]
    for given in rows, frame, frame.to_dict("list"), mappings, Path("new.csv"), Path("new.parquet"):
        assert predictor.answers(given).to_pandas().equals(found)

    cli("evaluate", "m.onnx", "--data", "new.jsonl", "--report", "report.html")
    assert "tweet " in Path("report.html").read_text()
    assert "id t1-" in Path("report.html").read_text()
    cli("monitor", "m.onnx", "--data", "new.jsonl")
    cli("wrap", "m.onnx", "--data", "new.jsonl", "--same", "--out", "again.onnx")
    with serving("m.onnx") as (_, url):
        served = httpx.post(f"{url}/predict", json={"rows": rows[:9]}).json()["predictions"]
    assert [each["confidence"] for each in served] == found["confidence"][:9].tolist()


def test_answers_that_cannot_be_matched_give_no_file(cli):
    data = written("val.jsonl", answers(200, 0))
    cli("wrap", "--data", data, fails="Name the classes with --classes")
    rows = [{"top_logprobs": {"Sure": -0.1}, "label": CLASSES[row % 3]} for row in range(200)]
    cli("wrap", "--data", written("chat.jsonl", rows), "--classes", ",".join(CLASSES), fails="They start with 'Sure'")
    rows = [row | {"top_logprobs": {"ne": -0.1}} for row in rows]
    cli("wrap", "--data", written("ne.jsonl", rows), "--classes", ",".join(CLASSES), fails="cannot tell them apart")
    assert not list(Path().glob("*.onnx"))


def test_the_stored_file_reads_its_rows_as_it_did():
    found = calwrap.Predictor(STORED / "logprobs.onnx").answers(STORED / "logprobs.jsonl")["confidence"].to_pylist()
    assert found == pytest.approx(json.loads((STORED / "logprobs.json").read_text()), abs=1e-5)
