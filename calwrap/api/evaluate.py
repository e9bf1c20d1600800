"""`calwrap evaluate`: score a calibrated file, judge it, and write a report or a model card if one is asked for."""

from pathlib import Path

from calwrap.api.calls import make_public_with_options, require_report_file
from calwrap.api.mends import Mender
from calwrap.evaluation.harness import run_evaluation
from calwrap.evaluation.options import EvaluateOptions
from calwrap.evaluation.requirements import Limit
from calwrap.evaluation.verdict import reach_verdict
from calwrap.formatting.promise_wording import describe_promise_check
from calwrap.report.card import CARD, render_model_card
from calwrap.schema.results import EvaluateResult
from calwrap.system import ranks
from calwrap.system.files import hash_file
from calwrap.system.notices import warn
from calwrap.system.outputs import require_writable_file, write_atomically


@make_public_with_options(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> EvaluateResult:
    """Score a calibrated file on clean, shifted and out-of-distribution data.

    A requirement that fails raises nothing: look at `met` under `requirements`.

    Returns:
        What `calwrap evaluate --json` prints, with each set's figures under `sets`.

    Example:
        >>> result = calwrap.evaluate("model.onnx", data="test.csv")
        >>> result["sets"]["T0"]["calibrated"]["ece"]
        0.011
    """
    model = options.model
    requirements = [options.require] if isinstance(options.require, str) else options.require
    limits = list(map(Limit.parse, requirements))
    target = require_report_file(options.report, model, options.data)
    card = require_writable_file(options.card, CARD, model, options.data, options.report) if options.card else None
    evaluation = run_evaluation(model, options, options.bins, options.by)
    result = evaluation.to_json()
    if limits:
        result["requirements"] = [limit.check(result["sets"]) for limit in limits]
    mender = Mender(evaluation, options)
    result["verdict"] = reach_verdict(evaluation, result, mender.find_mend)
    broken = [describe_promise_check(each) for each in result["verdict"]["promises"] if each["verdict"] == "broken"]
    first_set = next(iter(result["sets"].values()))
    for text in *broken[:3], *first_set.get("alerts", []):
        warn(text)
    if target and ranks.is_leader():
        from calwrap.api.previews import find_targets
        from calwrap.report.details import collect_report_details
        from calwrap.report.model_page import render_model_page
        from calwrap.report.targets import make_target_menu

        document = collect_report_details(evaluation) | {"verdict": result["verdict"]}
        with ranks.sharing(False):
            targets = make_target_menu(find_targets(evaluation, mender.trials))
        write_atomically(target, render_model_page(Path(model).name, document, targets))
    if card and ranks.is_leader():
        write_atomically(card, render_model_card(Path(model).name, hash_file(Path(model)), result))
    return result
