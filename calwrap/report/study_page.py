"""The report on a study, as HTML and as Markdown."""

from collections.abc import Iterator, Sequence

from calwrap.formatting.wording import number, percent
from calwrap.report.comparison import Group, Spread
from calwrap.report.pages import Section, Strips, Table, markdown_text, mistakes_strip, render, samples
from calwrap.report.study_figures import figures, main_labels
from calwrap.report.study_tables import tables


def study_page(name: str, status: str, groups: Sequence[Group]) -> str:
    sections = []
    for group in groups:
        clean, labels = group.levels[0], main_labels(group)
        mistakes = {
            label: mistakes_strip(group.figures(label, "shipped", clean)[0]["mistakes"][:6]) for label in labels
        }
        blocks = [
            *tables(group),
            *figures(group).values(),
            _per_class(group, labels),
            Strips("The most confident mistakes", f"As exported, on {clean}, for the first seed.", mistakes),
            samples(group.first["evaluation"]["sets"]),
        ]
        sections.append(Section(group.title, blocks, open=len(groups) == 1))
    return render(name, status, [(group.title, " ".join(_verdict(group))) for group in groups], sections)


def study_markdown(name: str, status: str, groups: Sequence[Group]) -> str:
    parts = [f"# {markdown_text(name)}\n", markdown_text(status) + "\n"]
    for group in groups:
        parts += [f"## {markdown_text(group.title)}\n", markdown_text(" ".join(_verdict(group))) + "\n"]
        parts += [table.markdown() for table in tables(group)]
    return "\n".join(parts)


def _verdict(group: Group) -> Iterator[str]:
    def span(stage: str, level: str, key: str) -> str:
        means = {label: group.spread(label, stage, level, key).mean for label in group.runs}
        ranked = sorted((mean, label) for label, mean in means.items() if mean is not None)
        ends = [f"{number(mean)} ({label})" for mean, label in dict.fromkeys(ranked[:1] + ranked[-1:])]
        return " to ".join(ends) or "undefined"

    clean = group.levels[0]
    yield f"As exported, ECE on {clean} is {span('shipped', clean, 'ece')}."
    if group.shifted:
        yield f"Under shift ({group.shifted}) it is {span('shipped', group.shifted, 'ece')};"
        yield f"uncalibrated, {span('raw', group.shifted, 'ece')}."
    errors = {label: group.spread(label, "shipped", clean, "selective_error").mean for label in group.runs}
    error, label = min(((error, label) for label, error in errors.items() if error is not None), default=(0, ""))
    if label:
        accuracy, coverage = (group.spread(label, "shipped", clean, key).mean or 0 for key in ("accuracy", "coverage"))
        yield (
            f"Abstention leaves the least error with {label}: {percent(error)} at {percent(coverage)} answered, "
            f"down from {percent(1 - accuracy)}."
        )


def _per_class(group: Group, labels: Sequence[str]) -> Table:
    clean = group.levels[0]
    seeds = {
        label: [[row for row in each["classes"] if row["n"]] for each in group.figures(label, "shipped", clean)]
        for label in labels
    }

    def cell(label: str, at: int) -> str:
        means = (Spread.of([run[at][key] for run in seeds[label]]).mean for key in ("accuracy", "coverage"))
        return " / ".join(number(mean, 2) for mean in means)

    rows = [[each["name"], *(cell(label, at) for label in labels)] for at, each in enumerate(seeds[labels[0]][0])]
    return Table("Class by class", f"Accuracy / share answered, as exported, on {clean}.", ["class", *labels], rows)
