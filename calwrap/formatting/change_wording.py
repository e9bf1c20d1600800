"""Sentences on where a new calibrated file behaves otherwise than its owner may expect.

A summary holds them among its figures, and a Python caller gets them as warnings too.
"""

from calwrap.formatting.wording import format_percent
from calwrap.schema.errors import join_names
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Adaptation, Learning
from calwrap.schema.results import ManifestJson, TurnedOff


def describe_relabelling(manifest: ManifestJson) -> str | None:
    """Return sentences on the rows whose label calibration changed, and on how to prevent that, if there are any."""
    figures = manifest["calibration"]
    change = figures.get("relabelled")
    if change is None or manifest["adaptation"]:
        return None
    text = (
        f"The likeliest class is not the model's own label on {change['rows']:,} of the {figures['n']:,} calibration "
        f"rows, which changes accuracy by {100 * change['accuracy_gain']:+.1f} points."
    )
    name = change["missed_more"]
    if name is not None:
        limit = max(0.01, round(change["missed_before"], 2))
        option = Flag("max_miss", f"{name}={limit:g}")
        text += (
            f' "{name}" is now missed more: {format_percent(change["missed_after"])} of its rows get another label, '
            f"against {format_percent(change['missed_before'])} before. {option} would hold that."
        )
    if manifest["prior"]:
        return text
    return f"{text} {Flag('correction', 'top-label')} keeps the model's own labels."


def describe_flagging(manifest: ManifestJson) -> str | None:
    """Return sentences on the rows that the file abstains on to keep a limit on misses, if it does so."""
    miss_limits = [promise for promise in manifest["promises"] if promise["kind"] == "max_miss"]
    flagged = [promise["class"] for promise in miss_limits if promise["cutoff"] is not None]
    if not flagged or manifest["costs"] or manifest["multi_label"]:
        return None
    return (
        f"A row that may be {join_names(flagged, 4)}, but is likelier something else, is flagged: the file "
        f"abstains on it. To answer such rows with that class, say what a miss costs with {Flag('costs')}."
    )


def describe_adapted_rows(adaptation: Adaptation, coverage: float) -> str:
    """Return sentences on how many of the unlabelled rows an adapted file answers, and how many it relabels."""
    return (
        f"Of the rows that it was adapted on, the file answers {format_percent(coverage)}, and changes the model's "
        f"own label on {format_percent(adaptation['overruled'])}. Only labels can show its error."
    )


def describe_learning(learning: Learning) -> str:
    """Return sentences on what a refitted last layer gained, and on whether it is kept."""
    text = (
        f"A new last layer, learned from the {learning['reads']} of {learning['rows']:,} rows, takes accuracy from "
        f"{learning['accuracy_before']:.3f} to {learning['accuracy_after']:.3f} on rows that did not fit it."
    )
    return text if learning["kept"] else f"{text} That is no clear gain, so the old layer is kept."


def describe_turned_off(entry: TurnedOff) -> str:
    """Return a sentence on a feature that an option about something else turned off."""
    if entry["option"] == "arch":  # an option of `train`, which most users never pass
        return f"There is no {entry['feature']}, since {entry['reason']}."
    return f"{Flag(entry['option'])} turned off the {entry['feature']}, since {entry['reason']}."
