"""`wrap --same`: the options that a file records, and the keywords that repeat them."""

from collections.abc import Mapping

from calwrap.fitting.options.declared import AUTO, CalibrationOptions
from calwrap.plugin.contract import Calibrator
from calwrap.plugin.specs import spec_of
from calwrap.schema.manifest import Asked, Manifest
from calwrap.schema.options import flag
from calwrap.system.notices import note, warn


def asked(options: CalibrationOptions) -> Asked:
    """Those that are not at their defaults."""
    declared = options.declared()
    found: Asked = {}
    for name in (name for name in options.given() if declared[name].repeated):
        value = getattr(options, name)
        if levels := options.by_class.get(name):
            value = [f"{each}={level!r}" for each, level in levels.named] + (
                [repr(levels.plain)] if levels.plain else []
            )
        found[name] = spec_of(value) if isinstance(value, Calibrator) else value
    return found


def same_keywords(manifest: Manifest, given: Mapping[str, object]) -> dict[str, object]:
    """What to add to the keywords that were given. Each of those displaces the ones that it cannot go with."""
    declared = CalibrationOptions.declared()
    dropped = set(given)
    for name, option in declared.items():
        if name in given:
            dropped.update(option.clashes, option.displaces)
        elif not set(option.clashes).isdisjoint(given):
            dropped.add(name)
    found = {name: value for name, value in _recorded(manifest).items() if name not in dropped}
    if "first" in found and manifest.cascade:
        remade = manifest.cascade["made"] and (given.get("quantize") or not manifest.cascade["taught_apart"])
        found["first"] = AUTO if remade else given["model"]
    for name in list(found):
        if declared[name].needs and {*found, *given}.isdisjoint(declared[name].needs):
            del found[name]
    note("Keeping " + (_flags(found) or "the default options"))
    return found


def warn_of_lost_options(earlier: Manifest, options: CalibrationOptions) -> None:
    declared = options.declared()
    before = _recorded(earlier) | ({"adapt": True} if earlier.adaptation else {})
    now = {*options.given(), *(["prior"] if options.changes_mix else [])}
    if lost := {name: value for name, value in before.items() if value and declared[name].vital and name not in now}:
        warn(f"The earlier file was made with {_flags(lost)}, and this one is not. --same keeps all but --adapt.")


def _recorded(manifest: Manifest) -> dict[str, object]:
    """A file's costs and its prior have keys of their own. An option of a later version is passed over."""
    declared = CalibrationOptions.declared()
    found: dict[str, object] = {
        name: value for name, value in manifest.options.items() if name in declared and declared[name].repeated
    }
    classes = manifest.classes
    if costs := manifest.costs:
        found["costs"] = {
            true: dict(zip(classes, row, strict=True)) | ({"abstain": costs["abstain"][k]} if costs["abstain"] else {})
            for k, (true, row) in enumerate(zip(classes, costs["decisions"], strict=True))
        }
    if manifest.cascade:
        found["first"] = True
    if manifest.prior:
        found["prior"] = dict(zip(classes, manifest.prior["class_mix"], strict=True))
    return found


def _flags(options: Mapping[str, object]) -> str:
    words = []
    for name, value in options.items():
        words.append(flag(name))
        if not isinstance(value, dict | bool):
            words.append(",".join(value) if isinstance(value, list) else str(value))
    return " ".join(words)
