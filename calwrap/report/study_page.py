"""The report on a study, as HTML and as Markdown."""

from collections.abc import Iterator, Sequence

from calwrap.formatting.wording import number
from calwrap.report.comparison import Group, Spread
from calwrap.report.pages import Section, Strips, Table, markdown_text, mistakes_strip, render, samples
from calwrap.report.ranking_runs import ranking
from calwrap.report.study_figures import figures, main_labels
from calwrap.report.study_tables import tables
from calwrap.schema.errors import listing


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
    clean = group.levels[0]
    questions = [
        (f"Accuracy on {clean}", "raw", clean, "accuracy"),
        (f"ECE on {clean}, as exported,", "shipped", clean, "ece"),
    ]
    if group.shifted:
        questions += [
            (f"ECE under shift ({group.shifted}), as exported,", "shipped", group.shifted, "ece"),
            ("Uncalibrated, it", "raw", group.shifted, "ece"),
        ]
    for subject, *figure in [
        *questions,
        (f"The error among the answers on {clean}", "shipped", clean, "selective_error"),
    ]:
        yield f"{subject} {_finding(group, *figure)}."
    if len(group.runs) > 1 and min(map(len, group.runs.values())) == 1:
        yield "Where a plugin has one seed, only the test rows' noise is allowed for, so another seed may overturn it."


def _finding(group: Group, stage: str, level: str, key: str) -> str:
    found, means = (
        ranking(group, stage, level, key),
        {label: group.spread(label, stage, level, key).mean for label in group.runs},
    )
    if found is None:
        return f"is {number(next((each for each in means.values() if each is not None), None))}"
    if len(found.tied) == len(found.leads):
        known = [each for each in means.values() if each is not None]
        return f"is {number(min(known))} to {number(max(known))}, and no plugin can be told from the best"
    best = f"is best with {found.best} ({number(means[found.best])})"
    if found.tied:
        return f"{best}, in a tie with {listing(found.tied, 8)}"
    rival, (lead, margin) = min(found.leads.items(), key=lambda item: item[1])
    return (
        f"{best}, ahead of {rival} by {number(lead)} (95% interval {number(lead - margin)} to {number(lead + margin)})"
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
