"""`--quantize int8`: quantise the backbone before anything is fitted, and measure what that gains and costs."""

import time
from dataclasses import replace

import numpy as np

from calwrap.data.rows import Rows
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.tapping import tapped_backbone
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.graph import quantizing
from calwrap.graph.builder import ports_of
from calwrap.graph.taps import cuts
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Quantization
from calwrap.scoring.backbone import Backbone
from calwrap.system.notices import note, warn
from calwrap.system.processor import processor

RANGE_ROWS = 128
TIMED_ROWS, LEAST_ROUNDS, TIMED_SECONDS = 8, 3, 0.3
COSTLY = 0.01  # of accuracy


def quantized(
    model: UncalibratedModel, data: CalibrationData, allowed: np.ndarray, options: CalibrationOptions
) -> tuple[UncalibratedModel, Backbone]:
    """`allowed` are the calibration rows that will certify nothing, and so may give ranges."""
    graph = model.backbone.graph
    rows = data.rows
    options = replace(options, device="cpu")
    if quantizing.is_quantized(graph):
        note("The model is quantised already, so --quantize leaves it as it is")
        return model, tapped_backbone(model, rows, options)
    if not cuts(graph):
        raise CalwrapError("--quantize is for neural networks of two layers or more, and this model is none.")
    before, static = tapped_backbone(model, rows, options), quantizing.is_convolutional(graph)
    note(f"Quantising to int8, with {'static' if static else 'dynamic'} ranges")
    taken = np.sort(allowed[: min(RANGE_ROWS, max(1, len(rows) // 4)) * static])
    if static:
        ranging = data.training.sample(RANGE_ROWS) if data.training else rows.take(taken)
        taken, range_rows = taken[: 0 if data.training else None], len(ranging)
        found, names = before.graph_feeds(ranging), [port.name for port in ports_of(graph)]
        feeds = ({name: found[name][at : at + 1] for name in names} for at in range(range_rows))
        backbone = quantizing.statically(model.backbone, feeds)
    else:
        backbone, range_rows = quantizing.dynamically(model.backbone), 0
    if not quantizing.is_quantized(backbone.graph):
        raise CalwrapError("The model has no float32 layers that can be quantised. Leave out --quantize.")
    input_spec = replace(model.input_spec, row_by_row=model.input_spec.row_by_row or not static)
    model = replace(model, backbone=backbone, modality=replace(model.modality, spec=input_spec))

    after, judged = tapped_backbone(model, rows, options), np.setdiff1d(np.arange(len(rows)), taken)
    old, new = (_labels(each, rows, options)[judged] for each in (before, after))
    truth = rows.labels.reshape(len(rows), -1)[judged]
    record = Quantization(
        type="int8",
        method="static" if static else "dynamic",
        processor=processor(),
        range_rows=range_rows,
        compared_rows=len(judged),
        speed_up=round(_speed_up(before, after, rows.sample(TIMED_ROWS)), 2),
        labels_changed=float((old != new).any(1).mean()),
        accuracy_change=float((new == truth).all(1).mean() - (old == truth).all(1).mean()),
    )
    if record["speed_up"] < 1:
        warn(f"The int8 model is slower on this machine, at {record['speed_up']:.2f} times the float one's speed.")
    if record["accuracy_change"] < -COSTLY:
        warn(f"Quantising costs {-100 * record['accuracy_change']:.1f} points of accuracy on the calibration rows.")
    return replace(model, quantization=record), after


def _labels(backbone: Backbone, rows: Rows, options: CalibrationOptions) -> np.ndarray:
    """[N, 1], or [N, K] where a row has several labels. The scores stay in the cache, where the fit finds them."""
    logits = backbone.scores(rows, options.shift, options.seed, "Comparing with the float model").logits[:]
    return logits > 0 if rows.multi_label else logits.argmax(1)[:, None]


def _speed_up(before: Backbone, after: Backbone, rows: Rows) -> float:
    """The two take turns, and each has its best time, so that a busy moment slows neither."""
    feeds, best, rounds, end = before.feeds(rows), [np.inf, np.inf], 0, time.perf_counter() + TIMED_SECONDS
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        for at, backbone in enumerate((before, after)):
            started = time.perf_counter()
            backbone.run(feeds)
            best[at] = min(best[at], time.perf_counter() - started)
        rounds += 1
    return best[0] / best[1]
