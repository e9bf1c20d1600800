"""Add trusted labels to a calibrated file's history of answers, and record which rows those labels represent.

A round is one random draw of rows by `calwrap review`. A stretch is a run of consecutive rows.
"""

from dataclasses import replace

import numpy as np

from calwrap.calibration.sampling import describe_sampling_bias
from calwrap.data.matching import match_labels
from calwrap.data.rows import WHOLE, Dataset
from calwrap.inputs.reader import Reader
from calwrap.labelling.belief import BelievedLabels
from calwrap.labelling.named_rows import NamedRows
from calwrap.labelling.rounds import Round
from calwrap.labelling.samples import Sample, check_blanks, check_some_labelled, is_one_stretch
from calwrap.labelling.sampling_rates import estimate_rates
from calwrap.monitoring.history import History
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import NO_LABEL
from calwrap.system.notices import warn


def place_labels(
    history: History, order: np.ndarray, data: NamedRows, believed: BelievedLabels | None, reader: Reader
) -> History:
    """Return the history with its labels. `order` gives the position in the data of each of its rows."""
    truth = np.full(history.answers.label.shape, NO_LABEL)
    if believed is None:
        if data.dataset.classes is None or (data.rows.labels != NO_LABEL).any():
            truth = _find_classes(data.dataset, reader)
        history = replace(history, truth=truth[order])
        return replace(history, sampled=history.labelled, rates=estimate_rates(history.labelled))

    drawn, deleted = believed.find_drawn(believed.rounds)
    check_blanks(believed, data, Sample(drawn, deleted), promising=False)
    sampled = drawn | believed.listed | _find_own_sample(history, order, believed)
    labelled = sampled & believed.labelled
    check_some_labelled(believed, labelled)
    truth[labelled] = _find_classes(believed.label_rows(data.rows, labelled, reader), reader)
    keyed = believed.find_drawn([each for each in believed.rounds if each.draw])[0]
    places_in_time = np.argsort(order)
    scattered = believed.find_drawn([each for each in believed.rounds if _is_scattered(each, places_in_time)])[0]
    return replace(
        history,
        truth=truth[order],
        sampled=sampled[order],
        rates=estimate_rates(sampled[order]),
        keyed=keyed[order],
        scattered=scattered[order],
        deleted=(drawn * deleted / max(1, drawn.sum()))[order],
    )


def _find_classes(dataset: Dataset, reader: Reader) -> np.ndarray:
    """Return a dataset's labels as positions among the file's classes.

    Raise an error if the labels are multi-label and the file is not, or the other way round.
    """
    rows = dataset.split(WHOLE)
    if rows.label_kind is not reader.label_kind:
        wanted = (
            "one class for each row" if reader.label_kind.is_exclusive else "a column of 1 and 0 for each of its labels"
        )
        raise CalwrapError(f"The labels in {dataset.title} do not suit this file, which needs {wanted}.")
    numbering = (dataset.reading or reader.reading).label_numbers
    return match_labels(dataset, rows, reader.classes, numbering, allow_new=True).labels


def _find_own_sample(history: History, order: np.ndarray, believed: BelievedLabels) -> np.ndarray:
    """Return a mask of the rows that came with a label, unless the file's answers show them to be no random sample."""
    own = believed.own[order]
    covered = estimate_rates(own) > 0
    answers = history.answers
    if fault := describe_sampling_bias(answers.confidence[covered], answers.reason[covered] != 0, own[covered]):
        warn(f"The {own.sum():,} labels in the data are passed over, since they are no random sample: {fault}.")
        return np.zeros(len(own), bool)
    return believed.own


def _is_scattered(round_: Round, places_in_time: np.ndarray) -> bool:
    """Return whether the rows that a round was drawn from lie among others in time, and warn if so."""
    if is_one_stretch(replace(round_, rows=places_in_time[round_.rows[round_.rows >= 0]])):
        return False
    assert round_.draw
    warn(
        f"{round_.title} was drawn from {round_.draw.pool_rows:,} rows that now lie among others, so it gives no "
        f"window's accuracy. Name the rows' times with {Flag('time')}, or review these rows."
    )
    return True
