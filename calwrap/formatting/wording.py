"""Figures as text, the same in the terminal, in tables and in reports.

"The file" is the calibrated ONNX model that calwrap writes. A promise is a statistical guarantee that a calibrated file
records, such as a limit on the error among its answers.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from calwrap.schema.errors import join_names
from calwrap.schema.manifest import LEAST_NAMED, Adaptation, Promise

UNDEFINED = "–"  # shown in place of a figure that is None
# The reasons for abstaining, each with the heading of its column.
REFUSAL_HEADINGS = {"low_confidence": "unsure", "novel": "novel", "invalid": "invalid"}
Sets = Mapping[str, Mapping[str, Any]]  # the figures of several sets, classes or groups, by name
Columns = dict[str, Callable[[Mapping[str, Any]], str]]  # by heading, what makes a cell from a set's figures
MUCH_SMALLER = 0.5  # an effective sample size under this share of a class's rows is explained


def format_figure(value: float | None, digits: int = 3) -> str:
    """Return a figure with a fixed number of decimals, or a dash if it is undefined."""
    return UNDEFINED if value is None else f"{value:.{digits}f}"


def format_percent(value: float | None) -> str:
    """Return a share as a percentage with one decimal, or a dash if it is undefined."""
    return UNDEFINED if value is None else f"{value:.1%}"


def format_share_with_interval(share: float | None, interval: Sequence[float]) -> str:
    """Return a share and its interval, as in "91.0% (88.2–93.1)", or a dash if the share is undefined."""
    if share is None:
        return UNDEFINED
    low, high = interval
    return f"{format_percent(share)} ({100 * low:.1f}–{100 * high:.1f})"


def describe_guarantee(guarantee: Mapping[str, Any]) -> str:
    """Return a file's limit on the error of all its answers in words, with any groups for which it holds too."""
    error = 100 * guarantee["max_error"]
    sure = 100 * (1 - guarantee["delta"])
    text = f"at most {error:g}% of answers are wrong, with {sure:g}% confidence, from {guarantee['rows']:,} rows"
    if "by" in guarantee:
        text += f"; also within each of these groups of {guarantee['by']}: {_list_groups(guarantee['groups'])}"
    if small := describe_small_groups(guarantee):
        text += f"; too small to certify: {small}"
    return text


def describe_small_groups(guarantee: Mapping[str, Any]) -> str:
    """Return the groups that are not certified, with a count in place of those that a name could give away."""
    names = guarantee.get("small_groups", [])
    if "unnamed_groups" not in guarantee:  # such a file lists even a group of one row
        return describe_group_count(len(names)) if names else ""
    parts = [_list_groups(names)] if names else []
    if unnamed := guarantee["unnamed_groups"]:
        parts.append(f"{describe_group_count(unnamed)} of under {LEAST_NAMED} clusters")
    return ", and ".join(parts)


def describe_group_count(count: int) -> str:
    """Return a number of groups in words, such as "1 group" or "3 groups"."""
    return "1 group" if count == 1 else f"{count:,} groups"


def _list_groups(names: Iterable[str]) -> str:
    return join_names(name or "(empty)" for name in names)


def describe_class_promises(promises: Sequence[Promise]) -> list[str]:
    """Return the promises about single classes in words. Those of one kind and level share a sentence."""
    by_kind_and_level: dict[tuple[str, float], list[Promise]] = {}
    for promise in promises:
        if promise["class"] is not None:
            by_kind_and_level.setdefault((promise["kind"], promise["level"]), []).append(promise)
    texts = [_describe_alike_promises(alike) for alike in by_kind_and_level.values()]
    delta = sum(promise["delta"] or 0 for promise in promises)
    if texts and delta:
        texts.append(f"the limits hold together with {100 * (1 - delta):g}% confidence; void if a class's inputs drift")
    return texts


def _describe_alike_promises(promises: Sequence[Promise]) -> str:
    """Return one sentence for promises of the same kind and level about different classes."""
    first = promises[0]
    classes = join_names((str(promise["class"]) for promise in promises), 4)
    rows = f"{min(promise['rows'] for promise in promises):,} rows"
    if len(promises) > 1:
        classes = f"each of {classes}"
        rows += " or more"
    share = f"{100 * first['level']:g}%"
    claims = {
        "max_miss": f"at most {share} of {classes} is missed",
        "max_error": f"at most {share} of the answers that name {classes} are wrong",
        "set_coverage": f"sets hold {classes} {share} of the time, on average",
    }
    mix = "survives a change of class mix" if first["survives_mix"] else "void if the class mix changes"
    return f"{claims[first['kind']]}, from {rows}; {mix}"


def describe_class_mix(shares: Sequence[float], classes: Sequence[str]) -> str:
    """Return a class mix in words: the first few classes, each with its share."""
    return join_names((f"{name} {format_percent(share)}" for name, share in zip(classes, shares, strict=False)), 4)


def describe_adaptation(adaptation: Adaptation, classes: Sequence[str]) -> str:
    """Return the end of a sentence that says on which unlabelled rows, and for which mix, a file was adapted."""
    mix = describe_class_mix(adaptation["class_mix"], classes)
    return f"on {adaptation['rows']:,} unlabelled rows, assuming that their class mix is {mix}"


def describe_rehearsed_sets(sets: Sets) -> str:
    """Return a caution about the sets whose kind of corruption the file learned from, or "" if there are none."""
    names = [name for name, figures in sets.items() if figures.get("rehearsed")]
    if not names:
        return ""
    return (
        f"Rehearsed: {join_names(names)}. The file learned from such corruption, so that is no test of an unseen shift."
    )


def format_set_name(name: str, figures: Mapping[str, Any]) -> str:
    """Return a set's name, marked if the file learned from its kind of corruption."""
    return f"{name} (rehearsed)" if figures.get("rehearsed") else name


def split_labelled_and_ood(sets: Sets) -> tuple[Sets, Sets]:
    """Return the labelled sets, and apart from them the out-of-distribution sets, whose rows belong to no class."""
    labelled = {name: figures for name, figures in sets.items() if "selective_error" in figures}
    ood_sets = {name: figures for name, figures in sets.items() if name not in labelled}
    return labelled, ood_sets


def tabulate_abstentions(labelled: Sets) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of how often each labelled set is answered, and how well."""
    first = next(iter(labelled.values()))
    columns: Columns = {
        "error if answered": lambda figures: format_percent(figures["selective_error"]),
        "wrong and answered": lambda figures: format_percent(figures["wrong_and_answered"]),
    }
    extras: Columns = {}
    if any("auroc" in figures for figures in labelled.values()):
        extras["AUROC"] = lambda figures: format_figure(figures.get("auroc"))
    if "decision_accuracy" in first:
        extras["decision accuracy"] = lambda figures: format_figure(figures["decision_accuracy"])
    if "cost" in first:
        extras["mean cost"] = lambda figures: f"{figures['cost']:.4g}"
    if "set_size" in first:
        extras["set size"] = lambda figures: format_figure(figures["set_size"], 2)
        extras["set coverage"] = lambda figures: format_percent(figures["set_coverage"])
    if "official" in first:
        extras[first["official"]["name"]] = lambda figures: format_figure(figures["official"]["value"])
    return _tabulate_sets("set", labelled, columns | _make_refusal_columns(labelled) | extras)


def tabulate_ood_sets(ood_sets: Sets) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of how often each out-of-distribution set is answered."""
    columns: Columns = {
        "raw confidence": lambda figures: format_figure(figures["raw"]["mean_confidence"]),
        "calibrated": lambda figures: format_figure(figures["calibrated"]["mean_confidence"]),
        "AUROC": lambda figures: format_figure(figures["auroc"]),
        "by confidence": lambda figures: format_figure(figures["auroc_confidence"]),
    }
    if any("set_size" in figures for figures in ood_sets.values()):
        columns["set size"] = lambda figures: format_figure(figures["set_size"], 2)
    return _tabulate_sets("OOD set", ood_sets, _make_refusal_columns(ood_sets) | columns)


def tabulate_classes(classes: Sets) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of each class's figures, with the most surely missed class first."""
    ranked = sorted(classes, key=lambda name: -classes[name]["intervals"]["missed"][0])
    rows = []
    for name in ranked:
        figures = classes[name]
        shares = [_format_share(figures, key) for key in ("accuracy", "coverage", "missed", "answer_error")]
        rows.append([name, f"{figures['n']:,}", *shares, format_figure(figures["ece"])])
    return ["class", "rows", "accuracy", "answered", "missed", "error of such answers", "ECE"], rows


def explain_wide_intervals(classes: Sets) -> str:
    """Return a sentence on the classes whose intervals are much widened by clusters, or "" if there are none."""
    widened = [name for name, figures in classes.items() if figures["effective_n"] < MUCH_SMALLER * figures["n"]]
    if not widened:
        return ""
    widened.sort(key=lambda name: classes[name]["effective_n"] / classes[name]["n"])
    sizes = (
        f'the {classes[name]["n"]:,} rows of "{name}" count as {classes[name]["effective_n"]:,}' for name in widened[:3]
    )
    others = f", and {len(widened) - 3:,} more classes are like them" if len(widened) > 3 else ""
    return (
        "Copies of an input, rows that share an id and alike neighbours in time are not independent, which widens "
        f"these intervals. For the widest, {'; '.join(sizes)}{others}."
    )


def tabulate_groups(groups: Sets) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of each group's figures, with how one class is missed and selected."""
    if not groups:
        return [], []
    watched = _choose_watched_class(groups)
    rows = []
    for name, figures in groups.items():
        class_figures = figures["classes"].get(watched)
        rows.append(
            [
                name or "(empty)",
                f"{figures['n']:,}",
                format_share_with_interval(figures["calibrated"]["accuracy"], figures["intervals"]["accuracy"]),
                _format_share(figures, "coverage"),
                _format_share(figures, "selective_error"),
                _format_share(class_figures, "missed") if class_figures else UNDEFINED,
                format_percent(figures["selection_rates"][watched]),
                format_figure(figures["calibrated"]["ece"]),
            ]
        )
    header = ["group", "rows", "accuracy", "answered", "error if answered"]
    return [*header, f"{watched} missed", f"{watched} selected", "ECE"], rows


def _choose_watched_class(groups: Sets) -> str:
    """Return the class that the table of groups follows: the rarer of two, or else the one that is missed most."""
    rows = Counter[str]()
    missed = Counter[str]()
    for group in groups.values():
        for name, figures in group["classes"].items():
            rows[name] += figures["n"]
            missed[name] += round((figures["missed"] or 0) * figures["n"])
    if len(rows) <= 2:
        return min(rows, key=rows.__getitem__)
    return max(rows, key=lambda name: missed[name] / (rows[name] + 10))  # the 10 discounts a class of few rows


def _format_share(figures: Mapping[str, Any], key: str) -> str:
    """Return the share that `figures` holds under this key, with its interval."""
    return format_share_with_interval(figures[key], figures["intervals"][key])


def _make_refusal_columns(sets: Sets) -> Columns:
    """Return a column for each reason for abstaining that occurs in any of the sets."""

    def make_column(reason: str) -> Callable[[Mapping[str, Any]], str]:
        return lambda figures: format_percent(figures["refused"][reason])

    return {
        heading: make_column(reason)
        for reason, heading in REFUSAL_HEADINGS.items()
        if any(figures["refused"][reason] for figures in sets.values())
    }


def _tabulate_sets(title: str, sets: Sets, columns: Columns) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table with each set's name, size and coverage, and then these columns."""
    rows = []
    for name, figures in sets.items():
        cells = [format_cell(figures) for format_cell in columns.values()]
        rows.append([format_set_name(name, figures), f"{figures['n']:,}", format_percent(figures["coverage"]), *cells])
    return [title, "rows", "answered", *columns], rows
