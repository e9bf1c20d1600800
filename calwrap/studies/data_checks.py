"""Check the sets of a study's `test_on` against its training data, before any run starts."""

from collections import defaultdict
from collections.abc import Sequence

from calwrap.data.matching import match_labels, settle_numbering
from calwrap.data.provenance import find_row_overlap, pack_short_hashes
from calwrap.data.reading import read_dataset
from calwrap.data.roles import Roles
from calwrap.data.rows import WHOLE, Dataset
from calwrap.evaluation.other_test_sets import join_splits
from calwrap.inputs.images.reader import ImageReader
from calwrap.inputs.images.sets import load
from calwrap.inputs.training_texts import TrainingTextReader, holds_texts, read_training_texts
from calwrap.schema.errors import CalwrapError
from calwrap.schema.reading import Reading
from calwrap.studies.plan import Plan, Run

UNFITTED_SPLITS = ("test", "id_test")


def check_test_sets(plan: Plan, runs: Sequence[Run], download: bool) -> None:
    """Raise an error for a set in these runs' `test_on` that is unreadable, has another class, or is fitted on."""
    test_sets: dict[str, dict[str, str]] = defaultdict(dict)  # for each training set, the name of each test set's data
    for run in runs:
        test_sets[run.settings.data] |= {data: name for name, data in run.scoring.test_on.items()}
    for training_data, names in test_sets.items():
        training = _read_training_data(plan.locate(training_data), download)
        fitted_hashes = pack_short_hashes(
            rows for split, rows in training.splits.items() if split not in UNFITTED_SPLITS
        )
        for data, name in names.items():
            try:
                _check_test_set(plan.locate(data), training, fitted_hashes, download)
            except CalwrapError as error:
                raise CalwrapError(f'test_on "{name}": {error}') from error


def _read_training_data(data: str, download: bool) -> Dataset:
    """Read labelled texts or images, as `train` does."""
    if holds_texts(data):
        return read_training_texts(data, Roles(settling=True, training=True), TrainingTextReader(Reading("text")))
    return load(data, download)


def _check_test_set(data: str, training: Dataset, fitted_hashes: bytes, download: bool) -> None:
    """Raise an error unless a model of the `training` data can be tested on all of this data."""
    assert training.reading
    classes = training.class_names()
    reader_class = TrainingTextReader if training.reading.kind == "text" else ImageReader
    dataset = join_splits(read_dataset(data, Roles(), reader_class(training.reading, classes), download))
    rows = dataset.split(WHOLE)
    if find_row_overlap(rows, [], [fitted_hashes], []).serious:
        raise CalwrapError(
            f"{dataset.title} holds rows of the training data, {training.title}. Give data that no model learns from: "
            "the training data's own test split is always scored, as T0."
        )
    match_labels(dataset, rows, classes, settle_numbering(training, classes, None))
    if rows.source.has_images:
        rows.check_images()
