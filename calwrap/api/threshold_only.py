"""`calwrap wrap --threshold-only`: a calibrated file gets another threshold, and keeps all else."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from calwrap.adapters.calwrap_files import read_stored_calibration, read_training_record
from calwrap.api.new_file import write_and_tell
from calwrap.api.options import WrapOptions
from calwrap.api.seen_clusters import set_aside_seen
from calwrap.fitting.backbone.calibration_rows import choose_calibration_data, read_calibration_dataset
from calwrap.fitting.fitted_models import UndecidedModel
from calwrap.fitting.kept_stages import find_obstacle, keep_stages
from calwrap.fitting.pipeline import decide
from calwrap.fitting.record.moved_threshold import THRESHOLD_OPTIONS, record_moved_threshold
from calwrap.graph.model_file import CalibratedFile
from calwrap.inputs.kinds import restore_reader
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Manifest, check_label_kind
from calwrap.schema.options import RowOptions
from calwrap.schema.results import ExportResult
from calwrap.scoring.backbone import Backbone

OWN_OPTIONS = ("threshold_only", "model", "data", "out", "distributed", *THRESHOLD_OPTIONS)


def repeat_promise_terms(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the groups and the δ of the file's guarantee, if another is asked for without them."""
    if "max_error" not in given:
        return {}
    return {name: manifest.options[name] for name in ("by", "delta") if name in manifest.options and name not in given}


def move_threshold(file: CalibratedFile, options: WrapOptions, out: Path) -> ExportResult:
    """Write a copy of the file whose threshold is set on the rows that the options name."""
    backbone = Backbone.from_file(file, options.device, options.batch_size)
    fitted = decide(reopen_stages(file, backbone, options), options)
    earlier = read_stored_calibration(file, options.model)
    if earlier is None:
        raise CalwrapError(f"The file has a damaged record of its calibration. Fit it again with {Flag('same', True)}.")
    parts = record_moved_threshold(replace(earlier, first=file.first), fitted, options)
    return write_and_tell(parts, options, out)


def reopen_stages(file: CalibratedFile, backbone: Backbone, options: WrapOptions) -> UndecidedModel:
    """Return the file's own stages, with the rows on which a new threshold is to be set."""
    _check_request(file, options)
    manifest = file.manifest
    reader = restore_reader(manifest, backbone.feeder)
    dataset = read_calibration_dataset(manifest.data.name if options.data is None else options.data, reader, options)
    check_label_kind(dataset.title, dataset.pick_trial_rows().label_kind, manifest)
    data = choose_calibration_data(dataset, manifest.classes, options.is_promising, read_training_record(file))
    return keep_stages(file, backbone, reader, set_aside_seen(data, options.is_promising), options)


def _check_request(file: CalibratedFile, options: WrapOptions) -> None:
    """Raise an error unless the options ask for one threshold and for nothing else, and the file can take it."""
    only = Flag("threshold_only", True)
    instead = f"Use {Flag('same', True)} in its place, which fits the whole head again."
    allowed = {*OWN_OPTIONS, *RowOptions.list_declarations()}
    if others := [name for name in options.list_given() if name not in allowed]:
        raise CalwrapError(f"{only} changes nothing but the threshold, so it cannot take {Flag(others[0])}. {instead}")
    if options.coverage is None and options.error_limits is None:
        raise CalwrapError(f"{only} needs {Flag('coverage')} or {Flag('max_error')}.")
    if options.error_limits and options.error_limits.named:
        raise CalwrapError(f"{only} sets one threshold for all classes, so it cannot limit a named one. {instead}")
    if obstacle := find_obstacle(file):
        raise CalwrapError(f"{only} cannot change this file, which {obstacle}. {instead}")
