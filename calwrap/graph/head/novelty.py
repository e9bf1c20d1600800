"""The second stage: how far each tap lies from familiar rows, and the gate that refuses the farthest."""

from dataclasses import dataclass, replace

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

    def build(self, add: Builder, signals: Signals) -> Signals:
        gaussians = self.distances.gaussians
        white = [_whitened(add, tap.name, each) for tap, each in zip(signals.taps, gaussians, strict=True)]
        columns = [add("ReduceSumSquare", each, [1]) for each in white]
        centres = gaussians[-1].centres  # an early tap's lone centre is the mean itself
        nearer = add("ReduceMin", add("Gemm", white[-1], -2 * centres.T, (centres**2).sum(1)), [1])
        squared = add("Concat", *columns[:-1], add("Add", columns[-1], nearer), axis=1)
        logs = at_most(add, add("Log", add("Where", add("Less", squared, SMALLEST), SMALLEST, squared)), FARTHEST)
        z = add("Div", add("Sub", logs, self.distances.mean), self.distances.deviation)
        if not (witnesses := self.witnesses):
            return replace(signals, distances=z)

        def length(features: str, axes: object) -> str:
            return add("ReduceSumSquare", add("MatMul", features, axes), [1])

        relative = add("Add", nearer, length(white[-1], witnesses.between_classes))
        flatness = add("ReduceMean", add("Max", signals.gaps, witnesses.lowest_gap), [1])
        along = [length(*pair) for pair in zip(white, witnesses.harmful, strict=False)]
        along = [add("Log", add("Add", add("Concat", *along, axis=1), SMALLEST))] if along else []
        features = at_most(add, add("Concat", z, relative, flatness, *along, axis=1), LARGEST_FEATURE)
        novelty = add("ReduceMax", add("Gemm", features, witnesses.weights, witnesses.offsets), [1])
        novel = None if self.threshold is None else add("Greater", novelty, self.threshold)
        return replace(signals, novelty=novelty, novel=novel, distances=z)


def _whitened(add: Builder, tap: str, gaussian: Gaussian) -> str:
    if gaussian.softness is None:
        features = unit_length(add, tap)
    else:
        features = add("Div", tap, add("Sqrt", add("Add", add("Abs", tap), gaussian.softness)))
    return add("MatMul", add("Sub", features, gaussian.mean), gaussian.whitening)
