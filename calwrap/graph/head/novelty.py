"""The second stage: how far each tap lies from familiar rows, and the gate that refuses the farthest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST, Gaussian, TapDistances
from calwrap.calibration.witnesses import Witnesses
from calwrap.graph.builder import Builder
from calwrap.graph.head.signals import Signals, at_most, unit_length

FARTHEST = 100.0  # the log distance of features that are NaN or overflow, beyond any that float32 holds
LARGEST_FEATURE = 1e6


@dataclass(frozen=True)
class Novelty:
    distances: TapDistances
    witnesses: Witnesses | None = None  # None leaves `novelty` at 0, where only a later stage wants the distances
    threshold: float | None = None  # None leaves the gate open
    unlearned: tuple[int, ...] = ()  # classes that it had too few rows of. A row that is taken for one is not judged

    def build(self, add: Builder, signals: Signals) -> Signals:
        """A runtime pays for each operator, so all the taps' sums of squares are taken in one product."""
        gaussians, witnesses, count = self.distances.gaussians, self.witnesses, len(self.distances.gaussians)
        centred = _centred(add, [tap.name for tap in signals.taps], gaussians)
        axes = [np.zeros((len(each.mean), 0)) for each in gaussians]  # along which a tap has a second length
        if witnesses:
            axes[: len(witnesses.harmful)], axes[-1] = witnesses.harmful, witnesses.between_classes
        projections = (
            np.hstack([each.whitening, each.whitening @ own]) for each, own in zip(gaussians, axes, strict=True)
        )
        white = add("Concat", *(add("MatMul", *pair) for pair in zip(centred, projections, strict=True)), axis=1)
        centres = gaussians[-1].centres.astype(float)  # an early tap's lone centre is the mean itself
        nearer = add("Gemm", centred[-1], -2 * gaussians[-1].whitening @ centres.T, (centres**2).sum(1))
        terms = add("Concat", add("Mul", white, white), add("ReduceMin", nearer, [1]), axis=1)

        # For each tap, one column sums its squared distance, and the next its squared length along its axes.
        sums = np.eye(2 * count).repeat([width for own in axes for width in own.shape], 0)
        sums = np.vstack([sums, np.arange(2 * count) >= 2 * count - 2])
        harmful = len(witnesses.harmful) if witnesses else 0
        logged = np.hstack([sums[:, ::2], sums[:, 1 : 2 * harmful : 2]])
        squared = add("Gemm", terms, logged, np.repeat([0, SMALLEST], [count, harmful]))
        logs = at_most(add, add("Log", add("Where", add("Less", squared, SMALLEST), SMALLEST, squared)), FARTHEST)
        scale, shift = 1 / self.distances.deviation, -self.distances.mean / self.distances.deviation
        z = add("Gemm", logs, np.eye(count + harmful, count) * scale, shift)
        if not witnesses:
            return replace(signals, distances=z)

        of_z, of_others, of_harmful = np.split(witnesses.weights, [count, count + 2])
        flatness = add("ReduceMean", add("Max", signals.gaps, witnesses.lowest_gap), [1])
        features = add("Concat", logs, add("MatMul", terms, sums[:, -1:]), flatness, axis=1)
        weights, offsets = np.vstack([of_z * scale[:, None], of_harmful, of_others]), witnesses.offsets + shift @ of_z
        novelty = add("ReduceMax", add("Gemm", at_most(add, features, LARGEST_FEATURE), weights, offsets), [1])
        if self.unlearned:
            judged = ~np.isin(np.arange(signals.classes), self.unlearned)
            novelty = add("Where", add("Gather", judged, signals.label), novelty, min(0.0, self.threshold or 0.0))
        novel = None if self.threshold is None else add("Greater", novelty, self.threshold)
        return replace(signals, novelty=novelty, novel=novel, distances=z)


def _centred(add: Builder, taps: Sequence[str], gaussians: Sequence[Gaussian]) -> list[str]:
    """Each tap's features, less their mean. The early taps are compressed side by side."""
    *early, last = gaussians
    parts = []
    if early:
        widths, joined = [len(each.mean) for each in early], add("Concat", *taps[:-1], axis=1)
        softness = np.array([each.softness for each in early], float).repeat(widths)
        roots = add("Div", joined, add("Sqrt", add("Add", add("Abs", joined), softness)))
        parts = add.split(add("Sub", roots, np.concatenate([each.mean for each in early])), widths)
    return [*parts, add("Sub", unit_length(add, taps[-1]), last.mean)]
