"""The ONNX form of each step that a calibrator may return."""

import math

import numpy as np

from calwrap.graph.builder import Builder
from calwrap.plugin.steps import FLOOR, LOG_FLOOR, MOST_LOG_ODDS, Curves, Linear, Smoothing, Step, Temperature


def build_step(add: Builder, scores: str, step: Step, classes: int) -> str:
    match step:
        case Temperature(value):
            return add("Max", add("Div", scores, float(value)), FLOOR)
        case Smoothing(share):
            return add("Log", add("Add", add("Mul", add("Softmax", scores, axis=1), 1.0 - share), share / classes))
        case Linear(weights, bias, scale, centred):
            log_p = add("Max", add("LogSoftmax", scores, axis=1), FLOOR)
            scores = add("Add", add("Mul", log_p, float(scale)), bias.astype(float))
            if not weights.any():
                return scores
            x = add("Max", log_p, LOG_FLOOR)
            x = add("Sub", x, add("ReduceMean", x, [1])) if centred else x
            return add("Add", scores, add("MatMul" if weights.ndim == 2 else "Mul", x, weights.astype(float)))
        case Curves():
            return build_curves(add, _log_odds(add, scores, classes), step)


def build_curves(add: Builder, points: str, curves: Curves) -> str:
    """A sum over the stretches between knots, counted outwards from 0, where float32 is finest."""
    knots, values = curves.knots.astype(float), curves.values.astype(float)
    lower, upper = knots[..., :-1], knots[..., 1:]
    within = add("Min", add("Max", add("Unsqueeze", points, [2]), lower), upper)
    rises = add("Mul", add("Sub", within, np.clip(0, lower, upper)), np.diff(values) / np.diff(knots))
    at_zero = curves.at(np.zeros((1, len(np.atleast_2d(knots)))))[0]
    return add("Add", add("ReduceSum", rises, [2], keepdims=0), at_zero)


def _log_odds(add: Builder, scores: str, classes: int) -> str:
    log_p = add("Max", add("LogSoftmax", scores, axis=1), FLOOR)
    p, top = add("Exp", log_p), add("Equal", add("ArgMax", scores, axis=1, keepdims=1), np.arange(classes))
    rest = add("Where", top, add("ReduceSum", add("Where", top, 0.0, p), [1]), add("Sub", 1.0, p))
    return add("Max", add("Sub", log_p, add("Log", add("Max", rest, math.exp(-MOST_LOG_ODDS)))), -MOST_LOG_ODDS)
