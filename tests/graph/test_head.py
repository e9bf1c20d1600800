import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from calwrap.calibration.correction import ScoreMap
from calwrap.graph import names
from calwrap.graph.head.decision import Decision
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from tests.samples import miscalibrated, run_onnx

RANDOM = np.random.default_rng(0)
SCALINGS = [
    ScoreMap(1.7),
    ScoreMap(0.01),
    ScoreMap(1.7, "matrix", RANDOM.normal(0, 0.3, (5, 5)), RANDOM.normal(0, 1, 5)),
    ScoreMap(0.6, "matrix", RANDOM.normal(0, 0.3, 5), RANDOM.normal(0, 1, 5)),
]


def answers(head, logits):
    return run_onnx(head.build(), **{names.LOGITS: np.asarray(logits, np.float32)})


@pytest.mark.parametrize("scaling", SCALINGS)
def test_outputs_match_numpy(scaling):
    logits, _ = miscalibrated(300)
    scores = logits.astype(float) / scaling.temperature
    if scaling.weights is not None:
        floored = log_softmax(logits.astype(float) / max(scaling.temperature, 1), 1).clip(np.log(1e-7))
        matrix = scaling.weights if scaling.weights.ndim == 2 else np.diag(scaling.weights)
        scores = scores + (floored - floored.mean(1, keepdims=True)) @ matrix + scaling.bias
    expected = softmax(scores, 1)
    confidence = expected[np.arange(300), logits.argmax(1)]
    out = answers(Head(5, Scaling(scaling), decision=Decision(0.7)), logits)
    np.testing.assert_array_equal(out["label"], logits.argmax(1))
    np.testing.assert_array_equal(out["logits"], logits)
    np.testing.assert_allclose(out["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(out["confidence"], confidence, atol=1e-5)
    np.testing.assert_allclose(scaling.confidence(logits), confidence, atol=1e-5)
    np.testing.assert_array_equal(out["reason"], confidence < 0.7)
    np.testing.assert_array_equal(out["abstain"], confidence < 0.7)
    assert not out["novelty"].any()


def test_a_confidence_equal_to_the_threshold_is_answered():
    assert not answers(Head(2, Scaling(ScoreMap(1.0)), decision=Decision(0.5)), [[1, 1]])["abstain"][0]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_invalid_rows_abstain_and_leave_the_others_alone(scaling):
    good = [[3, 1, 0, 0, 0], [3, -np.inf, 0, 0, 0], [3e38, -3e38, 0, 0, 0]]
    bad = [[np.nan, 1, 0, 0, 0], [3, 1, 0, 0, np.nan], [0, np.inf, 0, 0, 0], [-np.inf] * 5]
    out, alone = answers(Head(5, Scaling(scaling)), good + bad), answers(Head(5, Scaling(scaling)), good)
    assert out["reason"].tolist() == [0, 0, 0, 3, 3, 3, 3]
    assert out["abstain"][3:].all() and not out["confidence"][3:].any()
    np.testing.assert_allclose(out["confidence"][:3], alone["confidence"])
    assert np.isfinite(out["probabilities"]).all() and out["probabilities"][1, 1] == 0
