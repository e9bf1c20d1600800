"""Find which labelled rows form a simple random sample of the data. Every figure and promise rests on that sample.

A promise is a statistical guarantee that a calibrated file records, such as a limit on the error among its answers. A
sheet is the CSV of randomly drawn rows that `calwrap review` writes for people to label. A round is one random draw of
rows by `calwrap review`. A round's pool is the set of rows that it was drawn from. A blank row is one that was drawn
for labelling and left without a label. A stretch is a run of consecutive rows.

`believed` holds the labels that are trusted, merged from all their sources.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calwrap.data.matching import match_labels
from calwrap.data.reading import read_dataset
from calwrap.data.roles import Roles
from calwrap.data.rows import WHOLE, Dataset, SheetSample
from calwrap.data.tables.formats import is_table_file
from calwrap.inputs.reader import Reader
from calwrap.labelling.belief import BelievedLabels, believe_joined, believe_labels, name_rows
from calwrap.labelling.label_tables import LabelTable, is_review_sheet
from calwrap.labelling.named_rows import NamedRows
from calwrap.labelling.rounds import Round
from calwrap.labelling.sampling_rates import NEGLIGIBLE, estimate_rates, thin_to_one_rate
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import NO_LABEL
from calwrap.system.notices import warn


@dataclass(frozen=True)
class Sample:
    """The rows that a random draw chose, with or without labels."""

    drawn: np.ndarray  # a mask of the rows in it, whether they are labelled or blank
    deleted: int  # its places that are blank or gone from the sheet, and whose rows cannot be found


def read_labelled(
    data: Any, labels: Any, roles: Roles, reader: Reader, download: bool = False, promising: bool = False
) -> Dataset:
    """Read `data`, and return its labelled rows as a dataset.

    If `labels` names separate tables of labels, or `data` is itself a sheet, only the rows that form a random sample
    are returned as labelled. `promising` says that a promise will be tested on them. A round that is only partly
    labelled then raises an error, since to stop labelling as soon as the test passes would make the test invalid.
    """
    if labels is None and is_table_file(data):  # opened once, since that reads the file's header and may print a note
        data = reader.open_table(data, roles) or data
    if labels is not None:
        named = NamedRows.read(data, roles, reader, download)
        believed = believe_labels(labels, named, roles, reader)
    elif not isinstance(data, tuple) and (table := reader.open_table(data, roles)) and is_review_sheet(table, reader):
        named = NamedRows.read(table, roles, reader, download)
        sheet = LabelTable.read(table, roles, reader)
        believed = believe_joined([(sheet, np.arange(len(sheet)))], named, reader)
    else:
        return read_dataset(data, roles, reader, download)
    if promising:
        _check_whole(believed, named)
    sample = _find_sample(believed, promising)
    check_blanks(believed, named, sample, promising)
    return _build_dataset(believed, named, sample, reader, is_own_data=labels is None)


def _find_sample(believed: BelievedLabels, whole_rounds: bool) -> Sample:
    """Return the rows that form one simple random sample, in which every row had the same chance.

    If rounds sampled different parts of the data at different rates, rows are dropped at random until the rates are
    equal. Where there is a sheet, labels from other sources are left out, since only a sheet is known to be random.
    With `whole_rounds`, each round counts to its end, and otherwise only up to its last labelled row.
    """
    if not believed.rounds:
        return Sample(believed.listed, 0)
    pools = defaultdict(list)
    for round_ in believed.rounds:
        pools[round_.draw.pool if round_.draw else round_.title].append(round_)
    if len(pools) > 1 and not all(is_one_stretch(round_) for round_ in believed.rounds):
        # Nothing shows which rows each pool held, so there is no knowing how to even out their rates.
        largest = max(pools.values(), key=lambda rounds: sum(round_.reached for round_ in rounds))
        return Sample(*believed.find_drawn(largest, whole_rounds))
    drawn, deleted = believed.find_drawn(believed.rounds, whole_rounds)
    if len(pools) > 1:
        drawn &= thin_to_one_rate(estimate_rates(drawn))
    return Sample(drawn, deleted)


def is_one_stretch(round_: Round) -> bool:
    """Return whether a round's pool is still one run of consecutive rows in the data, with few others among them.

    This is taken to be so if the first and last drawn rows are not much further apart than the pool had rows. It is no
    longer so once the data has been shuffled or mixed with other rows.
    """
    positions = round_.rows[round_.rows >= 0]
    if round_.draw is None or not len(positions):
        return True
    return bool(np.ptp(positions) <= (1 + NEGLIGIBLE) * round_.draw.pool_rows)


def _find_like_rows(believed: BelievedLabels, sample: Sample) -> np.ndarray:
    """Return a mask of the rows that the sample represents: those that it was drawn from, as far as that is known.

    The novelty detector learns from these rows what normal inputs look like. So if `review --since` drew only from
    recent rows, the earlier ones must be left out.
    """
    if not believed.rounds:
        return np.ones(len(sample.drawn), bool)
    if not all(map(is_one_stretch, believed.rounds)):
        return sample.drawn
    return estimate_rates(sample.drawn) > 0


def _check_whole(believed: BelievedLabels, data: NamedRows) -> None:
    """Raise an error if any round is only partly labelled, naming the rows that are still to label."""
    for round_ in believed.rounds:
        if not round_.is_whole:
            left = round_.rows[round_.reached :]
            names = f": {name_rows(data, left[left >= 0])}" if (left >= 0).any() else ""
            raise CalwrapError(
                f"A promise is tested on whole rounds, and {round_.title} has {len(left):,} of its "
                f"{len(round_.rows):,} "
                f"rows left to label{names}. No file was written."
            )


def check_blanks(believed: BelievedLabels, data: NamedRows, sample: Sample, promising: bool) -> None:
    """Warn of the sampled rows that have no label, and raise an error if missing rows rule out a promise.

    The error is raised only with `promising`, when some unlabelled rows of the sample cannot be found in the data. A
    promise must allow for the model being wrong on each unlabelled row, and so needs the model's answer to it.
    """
    if sample.deleted and promising:
        raise CalwrapError(
            f"A promise is tested on whole rounds, and {sample.deleted:,} rows that are blank in {believed.title}, "
            f"or were deleted from it, are not to be found in the data. Restore them. No file was written."
        )
    blank = np.flatnonzero(sample.drawn & ~believed.labelled)
    if len(blank) or sample.deleted:
        names = f": {name_rows(data, blank)}" if len(blank) else ""
        warn(
            f"{len(blank) + sample.deleted:,} rows of the sample are blank in {believed.title}, or were deleted from "
            f"it. They count against the file until they are labelled{names}."
        )


def check_some_labelled(believed: BelievedLabels, labelled: np.ndarray) -> None:
    """Raise an error if this mask of a sample's labelled rows is empty."""
    if not labelled.any():
        raise CalwrapError(f"{believed.title} has too few labels to give a plain random sample. Label more rows.")


def _build_dataset(
    believed: BelievedLabels, data: NamedRows, sample: Sample, reader: Reader, is_own_data: bool
) -> Dataset:
    """Return a dataset whose splits hold the labelled rows of the sample.

    Three other sets of rows go with it: the sampled rows that have no label (in `sheet`), the unsampled rows that the
    sample represents (`unlabelled`), and the labelled rows that are not in the sample (`outside`). `is_own_data` says
    that the sheet itself was given as the data, so that there is no wider set of rows for it to represent.
    """
    labelled = sample.drawn & believed.labelled
    blank = sample.drawn & ~believed.labelled
    outside = ~sample.drawn & believed.labelled
    others = ~sample.drawn & _find_like_rows(believed, sample) & (not is_own_data)
    check_some_labelled(believed, labelled)
    if outside.any():
        warn(f"{outside.sum():,} other labelled rows are outside the sample, so they can only teach {Flag('learn')}.")

    in_sample = believed.label_rows(data.rows, labelled, reader)
    whole = data.dataset
    if whole.names_columns and whole.classes:
        rows = match_labels(in_sample, in_sample.split(WHOLE), whole.classes, allow_new=True)
        in_sample = replace(in_sample, splits={WHOLE: rows}, classes=whole.classes)
    sheet = None
    if believed.rounds:
        blank_rows = replace(data.rows.take(blank), labels=np.full(blank.sum(), NO_LABEL)) if blank.any() else None
        last_draw = max(believed.rounds, key=lambda round_: round_.number).draw
        keyed = all(round_.draw for round_ in believed.rounds)
        sheet = SheetSample(believed.last_round, blank_rows, keyed, last_draw.pool_rows if last_draw else None)
    return replace(
        whole,
        title=whole.title if is_own_data else f"{whole.title} with {believed.title}",
        splits=in_sample.splits,
        classes=in_sample.classes,
        unlabelled=data.rows.take(others).without_labels() if others.any() else None,
        blank_rows=int(blank.sum()) + sample.deleted,
        sheet=sheet,
        outside=believed.label_rows(data.rows, outside, reader) if outside.any() else None,
    )
