"""`calwrap review`: which rows are worth labelling?"""

from pathlib import Path

import numpy as np

from calwrap.api.calls import taking
from calwrap.calibration.sampling import chances_for
from calwrap.data.late_labels import Named, told_apart
from calwrap.data.roles import Roles
from calwrap.data.rows import WHOLE
from calwrap.evaluation.options import ReviewOptions
from calwrap.evaluation.review_sheet import BLANK_SHEET, inputs_of
from calwrap.evaluation.watched_rows import is_log_file, logged_answers
from calwrap.formatting.spreadsheets import csv_text
from calwrap.graph.model_file import CalibratedFile
from calwrap.graph.names import NOVEL
from calwrap.schema.errors import CalwrapError
from calwrap.schema.monitor_results import ReviewResult
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.outcomes import answers_of, class_text
from calwrap.system.outputs import writable_file, write_atomically


@taking(ReviewOptions)
def review(options: ReviewOptions) -> ReviewResult:
    """Pick rows to label, the doubtful ones more often, and write them with the chance that each had.

    Once its `label` column is filled in, the file is what `labels=` takes in `monitor`, `evaluate` and `wrap`.

    Returns:
        What `calwrap review --json` prints: the `path` that was written, and how many of the `rows` were `picked`.

    Example:
        >>> calwrap.review("model.onnx", data="recent.csv", budget=200, csv="review.csv")["picked"]
        203
    """
    if options.data is None:
        raise CalwrapError("Pass --data: rows that the file has met, or the log that `calwrap serve --log` wrote.")
    target = writable_file(options.csv, BLANK_SHEET, options.model, options.data)
    file = CalibratedFile.read(options.model)
    backbone = Backbone.of_file(file, options.device, options.batch_size)
    named = None
    if is_log_file(options.data):
        logged = logged_answers(file, backbone.modality, Path(str(options.data)))
        answers, ids = logged.answers, logged.ids
    else:
        named = Named.read(options.data, Roles(id=options.id), backbone.modality, download=False)
        rows, ids = named.dataset.split(WHOLE), named.ids
        answers = answers_of(file.head, backbone.scores(rows), np.arange(len(rows)))

    # The confidence of a novel row says nothing.
    chance = chances_for(np.where(answers.reason >= NOVEL, 0, answers.confidence), options.budget)
    random = np.random.default_rng([options.seed, 3])
    picked = np.flatnonzero(random.random(len(chance)) < chance)
    names, classes = told_apart(ids), file.manifest.classes
    columns: dict[str, list[str]] = {"id": [names[row] for row in picked]}
    columns |= inputs_of(named, picked, target) if named else {}
    columns["class"] = [class_text(each, classes) for each in answers.decision[picked]]
    columns["confidence"] = [f"{each:.4f}" for each in answers.confidence[picked]]
    columns["chance"] = [f"{each:.6g}" for each in chance[picked]]
    columns |= {name: [""] * len(picked) for name in (classes if file.manifest.multi_label else ["label"])}
    # In random order, so that whoever stops halfway down still has a fair sample.
    records = ({name: cells[row] for name, cells in columns.items()} for row in random.permutation(len(picked)))
    write_atomically(target, csv_text(list(columns), records).encode("utf-8", "backslashreplace"))
    return ReviewResult(format=1, path=str(target), rows=len(chance), picked=len(picked))
