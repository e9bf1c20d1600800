"""`--threshold-only`: take the stages of an existing file's head as they are, so that only the decision is fitted.

The stages were fitted before the new rows were seen, so those rows can certify a threshold exactly as any `test` rows
do. The backbone runs over them and over nothing else. A coverage promises nothing, so the file's own `val` split may
set that too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from calwrap.calibration.score_map import ScoreMap
from calwrap.data.groups import find_band_edges
from calwrap.data.rows import Rows
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.scored_model import ScoredModel, score_calibration_rows
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.checks.sampling import check_labelled_sample
from calwrap.fitting.fitted_models import UndecidedModel
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence
from calwrap.fitting.stages.gathering import gather_evidence
from calwrap.fitting.stages.head import FittedStages
from calwrap.fitting.stages.partition import FOLDS
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.graph.head.stored import StoredHead, find_threshold_node
from calwrap.graph.model_file import CalibratedFile
from calwrap.inputs.images.shifts import CLEAN
from calwrap.inputs.reader import Reader
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import FORMAT, Manifest
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.clusters import find_labelled_clusters
from calwrap.scoring.label_checks import find_fitted_rows
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn


@dataclass(frozen=True)
class _KeptEvidence(Evidence):
    """Rows for stages that are not fitted again. They need no folds, so the head runs once for each threshold."""

    by_threshold: dict[float, Outcomes] = field(default_factory=dict)

    def judge_all_rows(self, head: Head) -> Outcomes:
        threshold = head.decision.threshold
        if threshold not in self.by_threshold:
            self.by_threshold[threshold] = super().judge_all_rows(head)
        return self.by_threshold[threshold]

    def judge_held_out(self, heads: Sequence[Head]) -> Outcomes:
        return self.judge_all_rows(heads[-1])


def find_obstacle(file: CalibratedFile) -> str | None:
    """Return in words why the file's threshold cannot be moved alone, or None if it can."""
    manifest = file.manifest
    if manifest.multi_label:
        return "has several labels for a row"
    if any(promise["class"] is not None and promise["kind"] != "set_coverage" for promise in manifest.promises):
        return "promises something of single classes"
    if manifest.prior or manifest.adaptation or manifest.data.shift != CLEAN:
        return "is made for other rows than it was calibrated on"
    if manifest.format != FORMAT or find_threshold_node(file.head, manifest.threshold) is None:
        return "was made by an earlier version"
    return None


def is_own_val_split(manifest: Manifest, rows: Rows) -> bool:
    """Return whether these are the `val` rows that the file was calibrated on, and its gate did not learn from them.

    Rows that taught the gate, a last layer or a first model look more familiar than new ones would.
    """
    figures = manifest.calibration
    taught_gate = figures.get("reference_rows") or figures.get("out_of_fold_rows")
    has_taught = taught_gate or manifest.learning or manifest.cascade
    is_first_fit = not figures.get("threshold_only")  # later figures no longer say what the `val` rows taught
    return is_first_fit and not has_taught and rows.fingerprint == manifest.data.fingerprints.get("val")


def keep_stages(
    file: CalibratedFile, backbone: Backbone, reader: Reader, data: CalibrationData, options: CalibrationOptions
) -> UndecidedModel:
    """Return the file's own stages, with new rows to fit a decision on. The file must have no obstacle."""
    manifest = file.manifest
    data = _exclude_fitted_rows(file, data, options.is_promising)
    # Any learned layer is a part of the stored head, so this model has none.
    model = UncalibratedModel(
        file.backbone, reader, backbone.feeder, manifest.source, file.history, earlier=manifest, earlier_head=file.head
    )
    scores = score_calibration_rows(backbone, data, options)
    check_labelled_sample(model, backbone, data, scores, options)
    scored = ScoredModel(
        model=model,
        data=data,
        backbone=backbone,
        backbone_scores=scores,
        clusters=find_labelled_clusters(data.rows, reader, scores.logits, "calibration rows", options.is_promising),
        bands=find_band_edges(data.rows.by[options.by]) if options.by else [],
        new_rows=None,
    )
    evidence = gather_evidence(scored, replace(options, novelty_rate=0, rehearse="off"))  # no gate is to be fitted

    threshold_node = find_threshold_node(file.head, manifest.threshold)
    assert threshold_node is not None
    scaling = Scaling(ScoreMap(manifest.temperature))
    head = StoredHead(len(manifest.classes), scaling, graph=file.head, threshold_node=threshold_node)
    stages = FittedStages([head] * (FOLDS + 1), _KeptEvidence(**vars(evidence)), manifest.rehearsal, flexible=False)
    return UndecidedModel(scored, stages, first_heads=None)


def _exclude_fitted_rows(file: CalibratedFile, data: CalibrationData, promising: bool) -> CalibrationData:
    """Return the data without the few rows that the file was fitted on. Refuse it if they are many."""
    data = data.exclude_training_rows(promising)
    if not promising and is_own_val_split(file.manifest, data.rows):
        return data
    overlap = find_fitted_rows(file, data.rows)
    finding = "These rows include what the file was trained or calibrated on"
    if overlap.serious:
        raise CalwrapError(
            f"{finding}, and {Flag('threshold_only', True)} needs rows that it has not seen. Give other rows, or fit "
            f"it again with {Flag('same', True)}."
        )
    if not overlap:
        return data
    warn(f"{finding}: {overlap.rows.sum():,} of {len(data.rows):,}. They are left out.")
    return data.drop_held_out(overlap.rows)
