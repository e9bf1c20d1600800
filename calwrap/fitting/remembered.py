"""`wrap --same`: the options that a file records, and the keywords that repeat them."""

from collections.abc import Mapping
from typing import cast

from calwrap.fitting.by_class import ByClass
from calwrap.fitting.options import CalibrationOptions
from calwrap.plugin.specs import spec_of
from calwrap.schema.manifest import Asked, Manifest
from calwrap.system.notices import note

# An option that is given again takes the place of those that it cannot go with.
REPLACES = {
    "coverage": ("max_error",),
    "max_error": ("coverage",),
    "prior_from": ("prior",),
    "adapt": ("max_error", "max_miss", "set_coverage", "per_class", "shift", "temperature"),
}


def asked(options: CalibrationOptions) -> Asked:
    """Those that are not at their defaults."""
    usual, found = CalibrationOptions(), {}
    for name in Asked.__annotations__:
        if (value := getattr(options, name)) == getattr(usual, name):
            continue
        if isinstance(value, ByClass):
            value = [f"{each}={level!r}" for each, level in value.named] + [repr(value.plain)] * bool(value.plain)
        found[name] = spec_of(value) if name == "correction" and not isinstance(value, str) else value
    return cast(Asked, found | ({"seed": int(options.seed)} if options.seed else {}))


def same_keywords(manifest: Manifest, given: Mapping[str, object]) -> dict[str, object]:
    """What to add to the keywords that were given."""
    found: dict[str, object] = dict(_inferred(manifest) if manifest.options is None else manifest.options)
    classes = manifest.classes
    if costs := manifest.costs:
        found["costs"] = {
            true: dict(zip(classes, row, strict=True)) | ({"abstain": costs["abstain"][k]} if costs["abstain"] else {})
            for k, (true, row) in enumerate(zip(classes, costs["decisions"], strict=True))
        }
    if manifest.prior:
        found["prior"] = dict(zip(classes, manifest.prior["class_mix"], strict=True))
    dropped = {*given, *(other for name in given for other in REPLACES.get(name, ()))}
    found = {name: value for name, value in found.items() if name not in dropped}
    if not {"max_error", "max_miss"} & {*found, *given}:
        found.pop("delta", None)
    note("Keeping " + (" ".join(_flag(*each) for each in found.items()) or "the default options"))
    return found


def _flag(name: str, value: object) -> str:
    shown = ",".join(value) if isinstance(value, list) else value
    return "--" + name.replace("_", "-") + ("" if isinstance(value, dict | bool) else f" {shown}")


def _inferred(manifest: Manifest) -> Asked:
    """From what the first files show of their options. Their coverage is the one that was reached."""
    method, found = manifest.calibration["method"], Asked(shift=manifest.data.shift)
    found["temperature"] = manifest.temperature if method == "fixed" else method
    errors, misses = (
        [f"{each['class']}={each['level']}" for each in manifest.promises if each["class"] and each["kind"] == kind]
        for kind in ("max_error", "max_miss")
    )
    if guarantee := manifest.guarantee:
        errors.append(str(guarantee["max_error"]))
    if errors:
        found["max_error"] = errors
    if misses:
        found["max_miss"] = misses
    if errors or misses:
        found["delta"] = guarantee["delta"] if guarantee else sum(each["delta"] or 0 for each in manifest.promises)
    elif not (manifest.costs and manifest.costs["abstain"]):
        found["coverage"] = round(manifest.expected_coverage, 2)
    if manifest.set_coverage:
        found["set_coverage"] = manifest.set_coverage
        found["per_class"] = any(each["kind"] == "set_coverage" and each["class"] for each in manifest.promises)
    if manifest.novelty_threshold is None and manifest.source["kind"] == "checkpoint":
        found["novelty_rate"] = 0
    return found
