"""A file that is unsure of far more rows than it expected says so in its verdict."""

import json

import numpy as np

import calwrap


def scores(scale, seed):
    random = np.random.default_rng(seed)
    logits = random.normal(0, scale, (1000, 3)).astype(np.float32)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def test_the_verdict_names_low_confidence_as_the_cause_of_few_answers():
    for name, (logits, labels) in {"easy": scores(6, 0), "hard": scores(1, 1)}.items():
        np.savez(f"{name}.npz", logits=logits, labels=labels)
    calwrap.wrap(data="easy.npz", out="model.onnx")
    verdict = calwrap.evaluate("model.onnx", data="hard.npz")["verdict"]
    assert "too unsure to answer" in json.dumps(verdict)
