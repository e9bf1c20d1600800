"""Say what would remove the main concern about an evaluated file, and give the command where there is one.

`wrap` refuses a limit on the error that it cannot certify, so a command that keeps a promise is tried before it is
offered. The others are not, since fitting can take several times as long as the evaluation.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from calwrap.calibration.guarantee import count_rows_to_certify
from calwrap.data.rows import WHOLE
from calwrap.evaluation.concerns import Concern, Remedy
from calwrap.evaluation.harness import Evaluation
from calwrap.evaluation.options import EvaluateOptions
from calwrap.evaluation.wrap_commands import format_wrap_command
from calwrap.formatting.promise_wording import describe_losses
from calwrap.formatting.wording import format_percent
from calwrap.inputs.images.shifts import CLEAN
from calwrap.metrics.row_scores import share
from calwrap.schema.flags import Flag
from calwrap.schema.results import Mend
from calwrap.scoring.label_checks import find_fitted_rows
from calwrap.system import ranks

if TYPE_CHECKING:
    from calwrap.api.trials import Trial, Trials

LOOSER_ERRORS = (0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3)  # tried in turn where the file's own limit fails
MISS_LIMIT = 0.1
ROW_MARGIN = 5  # a class surely has the rows to certify its misses if it has this many times the fewest
ROWS_FOR_A_GATE = 500  # with fewer, a new file may have no gate on its features
SPENT_ROWS = "Judge the new file on other rows, since these stop being test rows."
ADVICE = {
    Remedy.CHECK_INPUTS: "Check the order of the classes, and that these rows are prepared as those in training were.",
    Remedy.RETRAIN: "No calibration mends that. The model must be trained again, on more rows like these.",
}


class Mender:
    """The mends of one evaluated file, and the trials that they share with its report."""

    def __init__(self, evaluation: Evaluation, options: EvaluateOptions) -> None:
        self._evaluation = evaluation
        self._options = options
        self._manifest = evaluation.file.manifest
        self._set_name = next(iter(evaluation.sets))
        self._scored = evaluation.sets[self._set_name]

    @cached_property
    def trials(self) -> "Trials":
        from calwrap.api.trials import Trials  # with all of fitting, which most evaluations do without

        return Trials(self._evaluation, self._options)

    def find_mend(self, concerns: Sequence[Concern]) -> Mend | None:
        """Return the mend for the first of the concerns that has a remedy, or None if none has."""
        concern = next((each for each in concerns if each.remedy), None)
        if concern is None:
            return None
        with ranks.sharing(False):
            match concern.remedy:
                case Remedy.CALIBRATE:
                    return self._calibrate_again(refit=True)
                case Remedy.CERTIFY:
                    return self._calibrate_again(refit=False)
                case Remedy.CERTIFY_GROUPS:
                    return self._certify_groups(concern.subjects)
                case Remedy.LIMIT_MISSES:
                    return self._limit_misses(concern.subjects[0])
                case Remedy.LIMIT_CLASS_ERRORS:
                    limit = Flag("max_error", f"{concern.subjects[0]}=0.1")
                    return Mend(text=f"Wrap it again with {limit}, which takes many rows of that class.", command=None)
        assert concern.remedy
        return Mend(text=ADVICE[concern.remedy], command=None)

    @cached_property
    def _are_rows_at_hand(self) -> bool:
        """Whether `wrap` would calibrate on the very rows that were judged, and the file has not seen them."""
        is_whole = self._evaluation.data["split"] == WHOLE and self._set_name == CLEAN
        return is_whole and not find_fitted_rows(self._evaluation.file, self._scored.rows).serious

    def _calibrate_again(self, refit: bool) -> Mend:
        """Return how to calibrate the file on these rows, with as much of its guarantee as they can certify."""
        if not self._are_rows_at_hand:
            text = f"Wrap it again with {Flag('same', True)}, on labelled rows like these that it has not seen."
            return Mend(text=text, command=None)
        if not (self._manifest.promises or self._manifest.guarantee or self._manifest.set_coverage):
            text = f"Calibrate it again on these rows. {SPENT_ROWS}"
            if self._manifest.taps and len(self._scored.rows) < ROWS_FOR_A_GATE:
                text += " With so few, it may lose its novelty gate, and the command then says so."
            return Mend(text=text, command=format_wrap_command(self._options, "same", {}))
        refit = refit or bool(self._manifest.set_coverage)  # a threshold does not change prediction sets
        for goals in self._list_fallbacks():
            if trial := self.trials.run(goals, refit or not goals):
                kept = f", with a limit of {100 * goals['max_error']:g}% wrong answers" if "max_error" in goals else ""
                return self._offer(f"Calibrate it again on these rows{kept}.", trial)
        return Mend(text="These rows cannot certify its promises. Label more, and wrap it again on them.", command=None)

    def _list_fallbacks(self) -> list[dict[str, Any]]:
        """Return the goals to try in turn: the file's own, looser limits on the error, and at last no such limit."""
        guarantee = self._manifest.guarantee
        if not guarantee:
            return [{}]
        limit = guarantee["max_error"]
        has_class_limits = any(each["kind"] == "max_error" and each["class"] for each in self._manifest.promises)
        own = {} if has_class_limits else {"max_error": limit}
        looser = [{"max_error": level} for level in LOOSER_ERRORS if level > limit]
        return [own, *looser, {"coverage": 0.9}]

    def _certify_groups(self, groups: Sequence[str]) -> Mend:
        """Return how to make the guarantee hold in these groups. Of several columns, the strictest is chosen."""
        assert self._manifest.guarantee
        limit = self._manifest.guarantee["max_error"]
        columns = list(self._scored.rows.by)
        if len(columns) > 1:
            columns = [column for column in columns if any(name.startswith(f"{column}=") for name in groups)]
        trials = {each: trial for each in columns if (trial := self.trials.run({"max_error": limit, "by": each}))}
        if not trials:
            text = f"These rows cannot certify that limit in each group. Label more, and wrap it with {Flag('by')}."
            return Mend(text=text, command=None)
        column = max(trials, key=lambda each: trials[each].threshold)
        advice = f"Certify the limit of {100 * limit:g}% within each group of {column} that is large enough."
        return self._offer(advice, trials[column])

    def _limit_misses(self, name: str) -> Mend:
        """Return how to limit a class's misses. Abstaining can always do that, given enough of its rows."""
        goals = {"max_miss": f"{name}={MISS_LIMIT}"}
        text = f"Have it abstain where a row may be “{name}”, so that at most {MISS_LIMIT:.0%} of those are missed"
        if not self._can_surely_limit_misses(name):
            return Mend(text=f"{text}: wrap it again with {Flag('max_miss', goals['max_miss'])}.", command=None)
        rows = SPENT_ROWS if self._are_rows_at_hand else "It is calibrated again on the validation split."
        return Mend(text=f"{text}. {rows}", command=format_wrap_command(self._options, "same", goals))

    def _can_surely_limit_misses(self, name: str) -> bool:
        """Return whether `wrap` has ample rows of the class, and the file has nothing that such a limit could cost."""
        manifest = self._manifest
        if manifest.promises or manifest.guarantee or manifest.adaptation or self._scored.blank_rows or "," in name:
            return False
        outcomes = self._scored.outcomes
        position = manifest.classes.index(name)
        rows = outcomes[outcomes.label_kind.has_class(outcomes.labels, position)].cluster_count
        if not self._are_rows_at_hand:
            is_own_set = manifest.data.split == "val" and manifest.data.name == self._evaluation.data["name"]
            if not (is_own_set and manifest.data.name and manifest.data.class_mix):
                return False
            rows = round(manifest.data.rows * manifest.data.class_mix[position])
        return rows >= ROW_MARGIN * count_rows_to_certify(MISS_LIMIT, 0.05)

    def _offer(self, advice: str, trial: "Trial") -> Mend:
        """Return a command that was tried, with what its file would answer and lose."""
        answered = format_percent(share(trial.sets[self._set_name].answered))
        sentences = [advice, f"It then answers {answered} of these rows.", describe_losses(trial.losses)]
        if trial.spends_rows:
            sentences.append(SPENT_ROWS)
        return Mend(text=" ".join(filter(None, sentences)), command=trial.command)
