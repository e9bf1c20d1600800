"""What a file keeps of its labelled rows, so that it can be adapted without them."""

from dataclasses import dataclass
from typing import get_args

import msgspec
import numpy as np
import onnx

from calwrap.calibration.score_map import ScoreMap
from calwrap.monitoring.expectation import Expectation
from calwrap.plugin.steps import Step, fault
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import FittedRows, Manifest, decoded
from calwrap.scoring.outcomes import Outcomes

UNSHIFTED_GAP = 0.06  # a change of mix alone moves the share above the median by about this much


@dataclass(frozen=True)
class ClassMedians:
    """The median novelty, or confidence where there is none, of the rows that are decided as each class.

    A change of class mix leaves these as they are, and a change in the inputs does not.
    """

    of_novelty: bool
    medians: list[float]
    share_above: float  # a half, but for ties
    rows: int

    @classmethod
    def of(cls, outcomes: Outcomes, classes: int) -> "ClassMedians":
        of_novelty = bool(outcomes.novelty.any())
        values = outcomes.novelty if of_novelty else outcomes.calibrated.confidence
        groups = (values[outcomes.decision == k] for k in range(classes))
        medians = [float(np.median(group if len(group) else values)) for group in groups]
        return cls(of_novelty, medians, _share_above(values, medians, outcomes), len(values))

    def differs_from(self, outcomes: Outcomes) -> bool:
        """By more than two standard errors, beyond what a change of mix could do."""
        values = outcomes.novelty if self.of_novelty else outcomes.calibrated.confidence
        gap = abs(_share_above(values, self.medians, outcomes) - self.share_above)
        return bool(gap > UNSHIFTED_GAP + np.sqrt(1 / len(values) + 1 / self.rows))


def _share_above(values: np.ndarray, medians: list[float], outcomes: Outcomes) -> float:
    beyond = values - np.array(medians)[outcomes.decision]
    return float((1 + np.sign(beyond) * (np.abs(beyond) > 1e-4)).mean() / 2)


@dataclass(frozen=True)
class Baseline:
    score_map: ScoreMap
    typical: ClassMedians

    def to_text(self) -> str:
        fitted = self.score_map
        steps = [(type(step).__name__, vars(step)) for step in fitted.steps]
        stored = _Stored(fitted.temperature, fitted.correction, steps, fitted.corrected, self.typical)
        return msgspec.json.encode(stored, enc_hook=lambda value: value.tolist()).decode()

    @classmethod
    def from_text(cls, text: str, classes: int, what: object) -> "Baseline":
        stored, kinds = decoded(text, _Stored, what), {kind.__name__: kind for kind in get_args(Step)}
        try:
            steps = tuple(
                msgspec.convert(values, kinds[name], dec_hook=lambda _, each: np.array(each, float))
                for name, values in stored.steps
            )
            if len(stored.typical.medians) != classes or any(
                fault(step, len(stored.corrected or range(classes))) for step in steps
            ):
                raise ValueError("it does not match the classes")
        except (KeyError, ValueError, msgspec.MsgspecError) as error:
            raise CalwrapError(f"{what} has a damaged record of its calibration. Pass --data.") from error
        return cls(ScoreMap(stored.temperature, stored.correction, steps, stored.corrected), stored.typical)


@dataclass(frozen=True)
class _Stored:
    temperature: float
    correction: str | None
    steps: list[tuple[str, dict[str, object]]]  # each one's kind, and its fields
    corrected: tuple[int, ...] | None
    typical: ClassMedians


@dataclass(frozen=True)
class Calibration:
    """All of a file but its backbone."""

    manifest: Manifest
    head: onnx.ModelProto
    baseline: Baseline | None  # a multi-label file has none
    fitted_rows: FittedRows
    expectation: Expectation | None = None
    first: onnx.ModelProto | None = None  # the backbone of a cascade's first model
