"""Advise what to do about what `monitor` found, with commands that run as they are pasted.

"The file" is the calibrated ONNX model that calwrap writes. A sheet is the CSV of randomly drawn rows that `calwrap
review` writes for people to label. A round is one random draw of rows by `calwrap review`. A round's pool is the set of
rows that it was drawn from. To renew a calibrated file is to calibrate it again on recent, newly labelled rows.

A spot check is a small labelled sample that measures the accuracy.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calwrap.calibration.label_needs import count_check_rows
from calwrap.evaluation.label_budget import LabelRange, estimate_labels
from calwrap.evaluation.options import MonitorOptions
from calwrap.evaluation.watched_rows import has_no_order, is_log_file
from calwrap.formatting.commands import format_command
from calwrap.formatting.monitor_wording import find_first_trouble, is_fully_labelled
from calwrap.labelling.belief import list_tables
from calwrap.labelling.earlier_draws import read_draws
from calwrap.monitoring.history import History
from calwrap.monitoring.recent_labels import ENOUGH_LABELS
from calwrap.schema.monitor_results import MonitorResult
from calwrap.schema.results import ManifestJson

NextStep = tuple[str, str]  # what to do, and the command. A step that calwrap cannot take has none
SAME_ROWS = 1.5  # a round that was drawn from up to this many times more or fewer rows than the troubled ones is kept


@dataclass(frozen=True)
class ReviewPool:
    """The latest rows, from which the next rounds are drawn, and the sheets so far."""

    since: int  # the first of them, among all the rows
    rows: int
    sheets: list[Any]  # every earlier round
    own_sheets: list[Any]  # those that were drawn from these very rows. Others would thin a new round to their rate
    drawn: int  # by those
    taken: int  # at most so many of the rows are in any earlier round
    round: int  # the last so far


def plan_next_steps(options: MonitorOptions, result: MonitorResult, history: History) -> list[NextStep]:
    """Return the steps to take: the renewal of the file if something is wrong, and otherwise any spot check."""
    start = _find_trouble(result)
    if start is None and _has_enough_labels(result):
        return [("Nothing needs doing now. Run monitor again when there are newer rows.", "")]
    names = _generate_sheet_names()
    first = result["overall"]["start"]
    pool = _find_pool(options, first if start is None else start, first + result["overall"]["n"])
    if start is None:
        return _plan_spot_check(options, pool, next(names), ENOUGH_LABELS)
    steps = [("Look at recent inputs first. A changed unit or a broken source needs mending at its cause.", "")]
    if is_log_file(options.data):
        renewing = (
            "A log holds no inputs. To renew the file, monitor the rows themselves, and follow that report's steps."
        )
        return [*steps, *_plan_spot_check(options, pool, next(names), ENOUGH_LABELS), (renewing, "")]
    recent = history[max(0, pool.since - first) :]
    return [*steps, *_plan_renewal(options, result["model"], pool, recent, names)]


def _has_enough_labels(result: MonitorResult) -> bool:
    """Return whether a spot check would add nothing: every row has a label, or recent labels leave nothing open."""
    if is_fully_labelled(result):
        return True
    labels = result["recent_labels"]
    if not labels or any(check["verdict"] == "unsettled" for check in result["overall"]["promises"]):
        return False
    return labels["current"] and labels["finding"] == "steady" and labels["labelled"] >= ENOUGH_LABELS


def _generate_sheet_names() -> Iterator[str]:
    """Yield review.csv, review1.csv and so on, passing over the files that exist."""
    for number in itertools.count():
        name = f"review{number or ''}.csv"
        if not Path(name).exists():
            yield name


def _find_trouble(result: MonitorResult) -> int | None:
    """Return the first row of the latest drift, broken promise or fall in accuracy, or None if there is none."""
    window = find_first_trouble(result)
    if window and window["drift"]:
        return window["start"]
    # One window's few labels seldom break a promise on their own, so the pooled ones may date the trouble earlier.
    starts = [window["start"]] if window else []
    labels = result["recent_labels"]
    if labels and labels["finding"] == "fallen":
        starts.append(labels["start"])
    return min(starts, default=None)


def _find_pool(options: MonitorOptions, start: int, total: int) -> ReviewPool:
    """Return the rows from `start` on as the pool to draw from, with the rounds that were drawn so far.

    Labels may move the start of the trouble a little. The next round then keeps to the rows of the last one.
    """
    every_table = [(table, read_draws(table)) for table in list_tables(options.labels)]
    tables = [(table, table_draws) for table, table_draws in every_table if table_draws]
    draws = {draw for _, table_draws in tables for draw in table_draws}
    rows = total if has_no_order(options.data) else total - start
    latest = max(draws, key=lambda draw: draw.round, default=None)
    own_pool = None
    if latest and rows / SAME_ROWS <= latest.pool_rows <= min(total, rows * SAME_ROWS):
        rows = latest.pool_rows
        own_pool = latest.pool
    return ReviewPool(
        since=total - rows,
        rows=rows,
        sheets=[table for table, _ in tables],
        own_sheets=[table for table, table_draws in tables if all(draw.pool == own_pool for draw in table_draws)],
        drawn=sum(draw.size for draw in draws if draw.pool == own_pool),
        taken=sum(math.ceil(draw.size * min(1, rows / draw.pool_rows)) for draw in draws),
        round=latest.round if latest else 0,
    )


def _write_review_command(
    options: MonitorOptions, pool: ReviewPool, earlier: list[Any], budget: int, sheet: str
) -> str:
    """Return the `review` command that draws `budget` rows of the pool which no `earlier` sheet has."""
    recent = {"time": options.time, "since": pool.since} if pool.since else {}
    keywords = {"data": options.data, "id": options.id, **recent, "labels": earlier or None}
    return format_command("review", [options.model], {**keywords, "budget": budget, "csv": sheet})


def _plan_measurement(options: MonitorOptions, sheet: str) -> NextStep:
    """Return the step that runs `monitor` again, with this sheet added to its labels."""
    keywords = {
        "data": options.data,
        "id": options.id,
        "time": options.time,
        "since": options.since,
        "window": options.window if "window" in options.list_given() else None,
        "labels": [*list_tables(options.labels), sheet],
    }
    return "Measure the file on those labels.", format_command("monitor", [options.model], keywords)


def _plan_spot_check(options: MonitorOptions, pool: ReviewPool, sheet: str, wanted: int) -> list[NextStep]:
    """Return the steps that label a few rows and measure the file on them, or none if no row is left to draw."""
    budget = min(wanted, pool.rows - pool.taken)
    if budget < 1:
        return []
    text = f"Draw {budget:,} rows at random, and fill in their labels in {sheet}."
    return [(text, _write_review_command(options, pool, pool.sheets, budget, sheet)), _plan_measurement(options, sheet)]


def _plan_renewal(
    options: MonitorOptions, manifest: ManifestJson, pool: ReviewPool, recent: History, names: Iterator[str]
) -> list[NextStep]:
    """Return the steps that label enough recent rows, calibrate a new file on them, and compare it with the old one."""
    check_rows = min(count_check_rows(pool.rows), pool.rows - pool.taken)
    most = pool.drawn + pool.rows - pool.taken - check_rows
    if check_rows < 1 or most < 1:
        return [("Wait for more rows. None of the recent ones is left to compare a new file with this one on.", "")]
    needed = estimate_labels(recent, manifest, pool.round, most)
    sheets = []
    steps = []
    if pool.drawn < needed.high:
        needed = estimate_labels(recent, manifest, pool.round + 1, most)
        if needed.low == math.inf:
            text = (
                f"No number of labels on the {pool.rows:,} recent rows will certify this file's promise again, even if "
                "it is as right as it says. Wait for more rows, promise less, or retrain the model."
            )
            return [*_plan_spot_check(options, pool, next(names), ENOUGH_LABELS), (text, "")]
        sheets = [next(names)]
        budget = max(int(needed.high) - pool.drawn, min(ENOUGH_LABELS, most - pool.drawn))
        text = (
            f"{_describe_need(needed, pool, manifest)} Draw {budget:,}{' more' if pool.drawn else ''}, and fill "
            f"in every label in {sheets[0]}."
        )
        steps = [
            (text, _write_review_command(options, pool, pool.sheets, budget, sheets[0])),
            _plan_measurement(options, sheets[0]),
        ]

    new = Path(options.model).with_suffix(".new.onnx")
    check = next(names)
    rows = {"data": options.data, "id": options.id}
    return [
        *steps,
        _plan_wrap(options, manifest, [*pool.own_sheets, *sheets], new),
        (
            f"Draw a further round, which the new file has not seen, and fill in every label in {check}. If wrap "
            "asked for more sheets, add each to the labels here.",
            _write_review_command(options, pool, [*pool.sheets, *sheets], check_rows, check),
        ),
        (
            "Compare the files on that round. Replace the old one only if this exits with 0.",
            format_command("compare", [options.model, new], {**rows, "labels": check}),
        ),
    ]


def _describe_need(needed: LabelRange, pool: ReviewPool, manifest: ManifestJson) -> str:
    """Return the sentences that say how many labels a renewal should take, and on what that depends."""
    amount = f"{needed.low:,} to {needed.high:,}" if needed.low < needed.high else f"{needed.high:,}"
    text = f"To renew the file should take {amount} labels on the {pool.rows:,} recent rows."
    if needed.is_doubtful:
        return f"{text} That holds only if it is as right as it says. If it is not, perhaps no number will do."
    if any(each["kind"] == "max_error" for each in manifest["promises"]):
        return f"{text} The higher number allows for a file that is wrong twice as often as it says, but no more."
    return text


def _plan_wrap(options: MonitorOptions, manifest: ManifestJson, sheets: list[Any], new: Path) -> NextStep:
    """Return the step that makes the `new` file from these sheets."""
    can_learn = (manifest["taps"] or manifest["column_gate"]) and not (manifest["cascade"] or manifest["multi_label"])
    keywords = {"same": True, "data": options.data, "id": options.id, "labels": sheets}
    text = "If the change is there to stay, renew the file."
    if manifest["promises"]:
        text += " If its promise needs more labels, this says how many, or that no number will do."
    return text, format_command("wrap", [options.model], keywords | {"learn": True if can_learn else None, "out": new})
