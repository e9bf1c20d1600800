"""The one way from a model and its labelled rows to a calibrated file.

    model ─ score ─ choose (quantise, learn, first model) ─ fit ─ decide ─ record ─ write
    file ─ adapt ─ write
    file ─ keep its stages ─ decide ─ record ─ write

Each feature is one step with a file of its own. A step whose option was not given returns what it was handed.
Nothing here writes: `record/writing.py` builds the file from its parts, in memory or on disk.

- Scoring (`backbone/scored_model.py`) gives a `ScoredModel`: the model, its calibration rows and its outputs for them.
- Choosing (`backbone/to_int8.py`, `backbone/learning.py`, `cascade/first_stage.py`) gives another, which was changed
  only by rows that will certify nothing.
- Fitting (`stages/`, `cascade/first_heads.py`) gives an `UndecidedModel`, which is the same for any level of a goal.
  For `--threshold-only`, `kept_stages.py` makes one from a stored file's graph instead.
- Deciding (`cascade/routing.py`, `stages/decision.py`) gives a `FittedModel`. The report's previews repeat only this
  step for each level.
- Recording (`record/parts.py`) gives `FileParts`, which are all that the file will hold. Adapting (`adaptation.py`)
  gives such parts a new head.
"""

from calwrap.fitting.adaptation import adapt_file
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.learning import learn_last_layer, remove_seen_layer
from calwrap.fitting.backbone.scored_model import score_model
from calwrap.fitting.backbone.to_int8 import quantize_backbone
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.cascade.first_heads import fit_first_heads
from calwrap.fitting.cascade.first_stage import choose_first_model
from calwrap.fitting.cascade.routing import fit_cascade
from calwrap.fitting.checks.scores import check_scores
from calwrap.fitting.fitted_models import FittedModel, UndecidedModel
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.record.parts import FileParts, record_fit
from calwrap.fitting.stages.gathering import gather_evidence
from calwrap.fitting.stages.head import add_decision, fit_stages
from calwrap.fitting.stages.labels import fit_multi_label_heads
from calwrap.fitting.stages.scaling import fit_scaled_heads
from calwrap.schema.label_kinds import MULTI_LABEL, SINGLE_LABEL

# The kind of label chooses how scores become probabilities. Every later stage is fitted alike for both kinds.
SCALING_FITTERS = {SINGLE_LABEL: fit_scaled_heads, MULTI_LABEL: fit_multi_label_heads}


def calibrate(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions) -> FileParts:
    """Fit a head for the model on the calibration rows, and return all that its file will hold."""
    undecided = fit_before_decision(model, data, options)
    fitted = decide(undecided, options)
    parts = record_fit(fitted, options)
    return adapt_file(parts, fitted.scored.new_rows, options)


def fit_before_decision(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions) -> UndecidedModel:
    """Fit all that does not depend on the level of a goal, so that `decide` can be repeated for several levels."""
    unseen_data = data.exclude_training_rows(options.is_promising)
    unseen_model = remove_seen_layer(model, unseen_data.rows, options)

    scored = score_model(unseen_model, unseen_data, options)
    scored = quantize_backbone(scored, options)
    scored = learn_last_layer(scored, options)
    check_scores(scored, options)

    # The evidence says which rows may certify a promise, and a first model must be chosen on the others.
    evidence = gather_evidence(scored, options)
    scored = choose_first_model(scored, evidence, options)

    fit_scaling = SCALING_FITTERS[data.rows.label_kind]
    stages = fit_stages(fit_scaling(evidence, options), evidence, scored.resolve_goals(options), options)
    return UndecidedModel(scored, stages, fit_first_heads(scored, evidence, options))


def decide(undecided: UndecidedModel, options: CalibrationOptions) -> FittedModel:
    """Choose which rows are answered, and by which model of a cascade, and certify any promises."""
    goals = undecided.scored.resolve_goals(options)
    cascade = fit_cascade(undecided.scored, undecided.stages, undecided.first_heads, goals, options)
    stages = cascade.stages if cascade else undecided.stages
    return FittedModel(undecided.scored, add_decision(stages, goals), goals, cascade)
