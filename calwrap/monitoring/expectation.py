"""What a file's answers were like on its calibration rows, which is what later ones are held against."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.graph.names import NOVEL
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.columns import TableSummary
from calwrap.monitoring.estimates import transported
from calwrap.schema.errors import CalwrapError
from calwrap.schema.figures import Count, Share
from calwrap.schema.manifest import Manifest, decoded
from calwrap.schema.migrations.manifests import expectation_from

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
CLEARANCE = 1e-4  # between a cut and the rows that tie at its quantile, so that rounding moves none across
ROWS_FOR_A_COLUMN = 100  # with fewer, the rows that set a table's ranges look more familiar than new ones


@dataclass(frozen=True)
class Cut:
    value: float
    share_above: Share


@dataclass(frozen=True)
class Expectation:
    rows: Count  # the independent ones that they were worth
    coverage: Share
    novel: Share  # at most
    mean_confidence: Share
    class_mix: list[Share] = field(default_factory=list)  # of the answers, and not of the true classes
    confidence: list[Cut] = field(default_factory=list)
    novelty: list[Cut] = field(default_factory=list)
    transport_offset: float = 0.0
    by_class: list[list[float]] = field(default_factory=list)  # for each true class, the means of `_signals`
    table: TableSummary | None = None
    novel_seen: Share | None = None  # `novel` is never below the gate's allowance, and this is the real share

    @classmethod
    def fit(
        cls,
        answers: Answered,
        manifest: Manifest,
        gate_rate: float,
        labels: np.ndarray | None = None,
        cases: np.ndarray | None = None,
    ) -> "Expectation":
        gated, columns = manifest.novelty_threshold is not None, max(1, len(manifest.data.columns))
        steady = manifest.taps or (manifest.data.columns and len(answers) >= ROWS_FOR_A_COLUMN * columns)
        mix, confidence = true_mix(manifest), float(answers.confidence.mean())
        whole = cls(
            rows=max(
                1,
                round(min(Rate.of(each, cases).worth() for each in (answers.confidence, answers.probabilities[:, 0]))),
            ),
            coverage=float((answers.reason == 0).mean()),
            novel=max(float((answers.reason >= NOVEL).mean()), gate_rate * gated),
            novel_seen=float((answers.reason >= NOVEL).mean()),
            mean_confidence=confidence,
            class_mix=(answers.class_counts() / len(answers)).tolist(),
            confidence=_cuts(answers.confidence),
            novelty=_cuts(answers.novelty) if gated and steady else [],
            transport_offset=0.0 if mix is None else transported(answers, mix) - confidence,
        )
        if mix is None:
            return whole
        weights = answers.probabilities if labels is None else labels[:, None] == np.arange(len(mix))
        signals = whole._signals(answers)
        # A class with no rows is taken to be like the whole.
        means = (weights.T @ signals + 0.01 * signals.mean(0)) / (weights.sum(0)[:, None] + 0.01)
        return replace(whole, by_class=means.round(4).tolist())

    @property
    def usually_novel(self) -> float:
        return self.novel if self.novel_seen is None else self.novel_seen

    def _signals(self, answers: Answered) -> np.ndarray:
        above = [answers.confidence > cut.value for cut in self.confidence]
        above += [answers.novelty > cut.value for cut in self.novelty]
        return np.column_stack([answers.reason == 0, answers.reason >= NOVEL, answers.confidence, *above]).astype(float)

    def in_mix(self, new: np.ndarray, old: np.ndarray) -> "Expectation":
        """What to expect if only the classes' shares have changed. Fewer calibration rows then bear on it."""
        coverage, novel, confidence, *above = (new @ np.array(self.by_class)).clip(0, 1).tolist()
        cuts = [Cut(cut.value, share) for cut, share in zip((*self.confidence, *self.novelty), above, strict=True)]
        return Expectation(
            rows=max(1, round(self.rows / float((new**2 / old).sum()))),
            coverage=coverage,
            novel=max(novel, self.novel),
            mean_confidence=confidence,
            confidence=cuts[: len(self.confidence)],
            novelty=cuts[len(self.confidence) :],
        )

    @classmethod
    def of_file(cls, metadata: Mapping[str, str], manifest: Manifest) -> "Expectation":
        found = decoded(expectation_from(metadata, manifest), cls, "The file")
        count = len(manifest.classes)
        shape = [3 + len(found.confidence) + len(found.novelty)] * count
        if len(found.class_mix) not in (0, count) or list(map(len, found.by_class)) not in ([], shape):
            raise CalwrapError("The file's record of its answers does not match its classes. Export it again.")
        if found.table and not all(each.is_whole for each in found.table.columns):
            raise CalwrapError("The file's summary of its columns is damaged. Wrap it again.")
        return found


def true_mix(manifest: Manifest) -> np.ndarray | None:
    """The classes' shares that the file's probabilities assume."""
    assumed = manifest.adaptation or manifest.prior
    mix = assumed["class_mix"] if assumed else manifest.data.class_mix
    return None if mix is None or manifest.multi_label else np.array(mix).clip(1e-6)


def _cuts(values: np.ndarray) -> list[Cut]:
    places = np.unique(np.quantile(values, QUANTILES, method="lower").astype(float) + CLEARANCE)
    return [Cut(place, float((values > place).mean())) for place in places.tolist()]
