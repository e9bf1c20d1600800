"""`wrap --same`: the options that a file records, and the keywords that repeat them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from calwrap.calibration.guarantee import UncertifiedError
from calwrap.fitting.options.by_class import ByClass
from calwrap.fitting.options.declared import AUTO, CalibrationOptions, OptionConflictError
from calwrap.plugin.contract import Calibrator
from calwrap.plugin.specs import spell_spec
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import CostTable, Manifest, RepeatedOptions
from calwrap.system.notices import note, warn

# These only say how confidence and the gate are fitted, so a recorded one gives way to a given one in a conflict.
YIELDING = ("temperature", "correction", "shift", "novelty_rate")


def record_options(options: CalibrationOptions) -> RepeatedOptions:
    """Return the options that `--same` repeats and that are not at their defaults, as the manifest stores them."""
    declared = options.list_declarations()
    record: RepeatedOptions = {}
    for name in options.list_given():
        if not declared[name].repeated:
            continue
        value = getattr(options, name)
        if name in options.by_class:
            record[name] = _list_levels(options.by_class[name])
        elif isinstance(value, Calibrator):
            record[name] = spell_spec(value)
        else:
            record[name] = value
    return record


def repeat_options(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the file's recorded options that are to be added to the keywords that were given.

    A given option takes the place of a recorded one that it cannot go with. A recorded promise or prior that merely
    conflicts with its value is not given up: that is refused, with a message that says where the option came from.
    """
    recorded = _read_recorded_options(manifest)
    displaced = _find_displaced(given)
    repeated = {name: value for name, value in recorded.items() if name not in displaced}
    if "first" in repeated and manifest.cascade:
        must_be_remade = manifest.cascade["made"] and (given.get("quantize") or not manifest.cascade["taught_apart"])
        repeated["first"] = AUTO if must_be_remade else given["model"]
    repeated = _drop_unsupported(repeated, given)
    with explain_origin(repeated):
        repeated = _drop_conflicting(repeated, given)

    note(f"Keeping {_spell_options(repeated) or 'the defaults for all other options'}")
    dropped = {name: value for name, value in recorded.items() if name not in repeated and name not in given}
    if dropped:
        note(f"Leaving out {_spell_options(dropped)}, which cannot go with the options that were given")
    return repeated


def find_repeated_options(manifest: Manifest, options: CalibrationOptions) -> dict[str, Any]:
    """Return the file's recorded options that are in force with the same values."""
    in_force = {}
    for name, value in _read_recorded_options(manifest).items():
        current = getattr(options, name)
        if name == "correction" and isinstance(current, Calibrator):
            current = spell_spec(current)
        if type(current) is type(value) and current == value:
            in_force[name] = value
    return in_force


@contextlib.contextmanager
def explain_origin(repeated: Mapping[str, Any]) -> Iterator[None]:
    """Add to an error about one of these options that it came from the earlier file, and not from the user."""
    try:
        yield
    except CalwrapError as error:
        named = {name: value for name, value in repeated.items() if _is_about_option(error, name)}
        if named:
            same = Flag("same", True)
            origin = f"{same} repeats {_spell_options(named)} from the earlier file. To do without, leave out {same}."
            error.args = (f"{error} {origin}",)
        raise


def warn_of_lost_options(earlier: Manifest, options: CalibrationOptions, same: bool) -> None:
    """Warn if the earlier file was made with an option that matters to its answers, and the new one is not."""
    declared = options.list_declarations()
    before = _read_recorded_options(earlier)
    if earlier.adaptation:
        before["adapt"] = True
    now = set(options.list_given())
    if options.changes_mix:
        now.add("prior")
    lost = {name: value for name, value in before.items() if value and declared[name].vital and name not in now}
    if not lost:
        return
    advice = f"{Flag('same', True)} keeps all but {Flag('adapt')}."
    if same and "adapt" not in lost:
        advice = "The options that were given take its place."
    warn(f"The earlier file was made with {_spell_options(lost)}, and this one is not. {advice}")


def _list_levels(levels: ByClass) -> list[str]:
    """Return each entry of an option that may name classes, as it would be typed."""
    entries = [f"{name}={level!r}" for name, level in levels.named]
    if levels.plain:
        entries.append(repr(levels.plain))
    return entries


def _read_recorded_options(manifest: Manifest) -> dict[str, Any]:
    """Return the options that a file was made with. An option of a later version is passed over.

    The file's costs, cascade and prior are not among its `options`, since they have keys of their own.
    """
    declared = CalibrationOptions.list_declarations()
    recorded: dict[str, Any] = {
        name: value for name, value in manifest.options.items() if name in declared and declared[name].repeated
    }
    if manifest.costs:
        recorded["costs"] = _convert_costs(manifest.costs, manifest.classes)
    if manifest.cascade:
        recorded["first"] = True
    if manifest.prior:
        recorded["prior"] = dict(zip(manifest.classes, manifest.prior["class_mix"], strict=True))
    return recorded


def _convert_costs(costs: CostTable, classes: tuple[str, ...]) -> dict[str, dict[str, float]]:
    """Return a file's costs as the option takes them: for each true class, the cost of each decision."""
    table = {}
    for k, true_class in enumerate(classes):
        table[true_class] = dict(zip(classes, costs["decisions"][k], strict=True))
        if costs["abstain"]:
            table[true_class]["abstain"] = costs["abstain"][k]
    return table


def _find_displaced(given: Mapping[str, Any]) -> set[str]:
    """Return the given options' names, and those of all options that are declared not to go with one of them."""
    displaced = set(given)
    for name, option in CalibrationOptions.list_declarations().items():
        if name in given:
            displaced.update(option.clashes, option.displaces)
        elif not set(option.clashes).isdisjoint(given):
            displaced.add(name)
    return displaced


def _drop_unsupported(repeated: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the repeated options without any that needs another which is no longer there."""
    declared = CalibrationOptions.list_declarations()
    present = {*repeated, *given}
    return {
        name: value
        for name, value in repeated.items()
        if not declared[name].needs or not present.isdisjoint(declared[name].needs)
    }


def _drop_conflicting(repeated: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the repeated options without the yielding ones whose values conflict with what was given."""
    declared = CalibrationOptions.list_declarations()
    given_options = {name: value for name, value in given.items() if name in declared}
    remaining = dict(repeated)
    while True:
        try:
            CalibrationOptions(**given_options, **remaining)
            return remaining
        except OptionConflictError as conflict:
            yielding = [name for name in conflict.options if name in remaining and name in YIELDING]
            if not yielding:
                raise
            del remaining[yielding[0]]


def _is_about_option(error: CalwrapError, name: str) -> bool:
    """Return whether an error names this option, or refuses the promise that the option asks for."""
    if name == "max_error" and isinstance(error.__context__, UncertifiedError):
        return True
    whole_flag = rf"(?<![\w-]){re.escape(str(Flag(name)))}(?![a-z-])"  # and not a part of a longer one
    return bool(re.search(whole_flag, str(error)))


def _spell_options(options: Mapping[str, Any]) -> str:
    """Return the options as the caller would type them. A table, such as the costs, is named without its value."""
    declared = CalibrationOptions.list_declarations()
    flags = []
    for name, value in options.items():
        if declared[name].kind == "switch" or type(value) in (int, float):
            flags.append(Flag(name, value))
        elif isinstance(value, dict | bool):
            flags.append(Flag(name))
        elif isinstance(value, list):
            flags.append(Flag(name, ",".join(value)))
        else:
            flags.append(Flag(name, str(value)))
    return " ".join(map(str, flags))
