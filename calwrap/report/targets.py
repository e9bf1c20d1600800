"""The report's menu of other targets for coverage or error: what each would give, and the command that makes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calwrap.formatting.promise_wording import describe_losses
from calwrap.formatting.wording import format_percent
from calwrap.report.pages import Chooser, MenuEntry, Table


@dataclass(frozen=True)
class SetPreview:
    """What a file with another target would do on one set."""

    coverage: float
    error: float | None  # among the answers


@dataclass(frozen=True)
class Preview:
    """What a file would do if it were wrapped again with another target."""

    name: str  # the target in a few words, such as "90% answered"
    command: str
    threshold: float
    sets: Mapping[str, SetPreview]
    losses: Sequence[str]  # what the new file would lack, in words
    spends_rows: bool  # the new file would be calibrated on the rows that were evaluated


@dataclass(frozen=True)
class Targets:
    """The targets that are within a file's reach."""

    previews: Sequence[Preview]
    most_answered: float | None  # the highest coverage, where that rules some targets out
    from_checkpoint: bool  # `export` can make the file again, with all that it has


def make_target_menu(targets: Targets) -> Chooser:
    """Return the menu of other targets, with an entry for each preview."""
    return Chooser("Choose a target", _write_caption(targets), list(map(_make_entry, targets.previews)))


def _write_caption(targets: Targets) -> str:
    """Return sentences on which targets are offered, and on the rows that their commands use."""
    sentences = ["Only targets within reach are offered." if targets.previews else "No other target is within reach."]
    if targets.most_answered is not None:
        sentences.append(f"No threshold answers more than {format_percent(targets.most_answered)} of these rows.")
    if not targets.previews:
        return " ".join(sentences)
    if any(preview.spends_rows for preview in targets.previews):
        sentences.append(
            "Each command sets its threshold on the rows that this report scored, and prints its preview's figures. "
            "Those rows then stop being test rows: judge the new file on others."
        )
    else:
        sentences.append("Each command sets its threshold on the validation split, so these rows stay test rows.")
    if targets.from_checkpoint and any(preview.losses for preview in targets.previews):
        sentences.append("To lose nothing, give the same target to export, with the file's checkpoint.")
    return " ".join(sentences)


def _make_entry(preview: Preview) -> MenuEntry:
    """Return one target's entry in the menu: its threshold, what it loses, its figures on each set, and its command."""
    if preview.threshold:
        text = f"The new file would abstain below a confidence of {preview.threshold:.3f}."
    else:
        text = "The new file would need no threshold."
    rows = [
        [name, format_percent(figures.coverage), format_percent(figures.error)]
        for name, figures in preview.sets.items()
    ]
    return MenuEntry(
        name=preview.name,
        text=text,
        caution=describe_losses(preview.losses),
        table=Table(title="", caption="", header=["set", "answered", "error if answered"], rows=rows),
        command=preview.command,
    )
