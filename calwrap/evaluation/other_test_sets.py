"""Read labelled data from another source than a model's own, to be scored whole as a shift."""

from dataclasses import replace
from functools import reduce

from calwrap.data.joined_rows import join_rows
from calwrap.data.reading import read_dataset
from calwrap.data.roles import Roles
from calwrap.data.rows import WHOLE, Dataset
from calwrap.evaluation.scored_rows import LabelledRows
from calwrap.graph.model_file import CalibratedFile
from calwrap.inputs.reader import Reader
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import check_label_kind
from calwrap.scoring.label_checks import find_fitted_rows
from calwrap.system.notices import warn


def join_splits(dataset: Dataset) -> Dataset:
    """Return the data with the rows of all its splits in the one split WHOLE."""
    return replace(dataset, splits={WHOLE: reduce(join_rows, dataset.splits.values())})


def read_other_test_set(data: str, file: CalibratedFile, reader: Reader, download: bool) -> LabelledRows:
    """Return all the rows of the data, with their labels matched to the file's classes by name.

    A few copies of rows that the file was fitted on are left out, with a warning. Many raise an error.
    """
    dataset = join_splits(read_dataset(data, Roles(), reader, download))
    rows = dataset.split(WHOLE)
    check_label_kind(dataset.title, rows.label_kind, file.manifest)
    overlap = find_fitted_rows(file, rows)
    if overlap.serious:
        raise CalwrapError(f"{dataset.title} holds rows that the model was trained or calibrated on. Take them out.")
    if overlap:
        warn(
            f"{dataset.title}: leaving out {overlap.rows.sum():,} of its {len(rows):,} rows, since the model was "
            "trained or calibrated on copies of them."
        )
        dataset = replace(dataset, splits={WHOLE: rows.take(~overlap.rows)})
    return LabelledRows.from_split(dataset, WHOLE, file.manifest, also_real=())
