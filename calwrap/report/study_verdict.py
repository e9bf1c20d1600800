"""The sentences at the top of a study's report: where its plugins differ most, and which is best on each set."""

from collections.abc import Iterator
from typing import NamedTuple

from calwrap.formatting.wording import format_figure
from calwrap.report.comparison import RunGroup, choose_digits
from calwrap.report.ranking_runs import rank_plugins
from calwrap.schema.errors import join_names

# The figures that a verdict speaks of, by their stage and key.
JUDGED = {
    ("raw", "accuracy"): "accuracy",
    ("raw", "ece"): "uncalibrated ECE",
    ("shipped", "ece"): "ECE as exported",
    ("shipped", "selective_error"): "error among the answers",
}


class Gap(NamedTuple):
    """How far the worst plugin is from the best by one figure on one set, and a sentence that says so."""

    size: float
    sentence: str


def describe_largest_gaps(group: RunGroup) -> str:
    """Return a sentence for each set, on the figure in which the plugins differ most and beyond chance."""
    if len(group.runs) == 1:
        return f"Only {next(iter(group.runs))} has results, so there is nothing to compare it with."
    largest = [max(_find_gaps(group, level), default=None) for level in group.clean_and_shifted]
    gaps = [gap for gap in largest if gap]
    if gaps:
        sentences = ["These are the largest gaps.", *(gap.sentence for gap in gaps)]
    else:
        sentences = ["No plugin can be told from the best, by accuracy, ECE or the error among the answers."]
    if min(map(len, group.runs.values())) == 1:
        sentences.append(
            "Where a plugin has one seed, only the test rows' noise is allowed for, so another seed may overturn it."
        )
    return " ".join(sentences)


def judge_set(group: RunGroup, level: str) -> str:
    """Return a sentence for each of the main figures on one set, which says which plugin is best by it."""
    return " ".join(
        f"The {words} {_describe_ranking(group, stage, level, key)}." for (stage, key), words in JUDGED.items()
    )


def _find_gaps(group: RunGroup, level: str) -> Iterator[Gap]:
    """Yield a gap for each figure by which some plugin can be told from the best, on one set."""
    for (stage, key), words in JUDGED.items():
        ranked = rank_plugins(group, stage, level, key)
        worst = ranked.find_worst() if ranked else None
        if ranked is None or worst is None:
            continue
        worst_text = format_figure(group.spread(worst, stage, level, key).mean, ranked.digits)
        best_text = format_figure(group.spread(ranked.best, stage, level, key).mean, ranked.digits)
        sentence = f"On {level}, the {words} is {worst_text} with {worst}, against {best_text} with {ranked.best}."
        yield Gap(ranked.leads[worst][0], sentence)


def _describe_ranking(group: RunGroup, stage: str, level: str, key: str) -> str:
    """Return the rest of a sentence about one figure: the best plugin, whether it leads or ties, and the worst."""
    ranked = rank_plugins(group, stage, level, key)
    means = {label: group.spread(label, stage, level, key).mean for label in group.runs}
    defined = {label: mean for label, mean in means.items() if mean is not None}
    if not defined:
        return "is undefined"
    digits = ranked.digits if ranked else choose_digits(list(defined.values()))
    texts = {label: format_figure(mean, digits) for label, mean in defined.items()}
    if ranked is None:
        ((label, text),) = texts.items()
        return f"is {text}" if len(means) == 1 else f"is {text} with {label}, and undefined with the others"
    worst = ranked.find_worst()
    if worst is None:
        low = min(texts.values(), key=float)
        high = max(texts.values(), key=float)
        return f"is {low} with all" if low == high else f"is {low} to {high}, and no plugin can be told from the best"
    if ranked.tied:
        standing = f"in a tie with {join_names(ranked.tied, 8)}"
    else:
        rival, (lead, margin) = min(ranked.leads.items(), key=lambda item: item[1])
        interval = f"{format_figure(lead - margin, digits)} to {format_figure(lead + margin, digits)}"
        standing = f"ahead of {rival} by {format_figure(lead, digits)} (95% interval {interval})"
    return f"is best with {ranked.best} ({texts[ranked.best]}), {standing}; {worst} has {texts[worst]}"
