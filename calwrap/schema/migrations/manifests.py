"""Read a manifest of any format as one of today's."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from calwrap.schema.errors import CalwrapError, check_format
from calwrap.schema.manifest import EXPECTATION_KEY, FORMAT, KEY, SEAMS_KEY, Asked, Manifest, decoded
from calwrap.schema.port import Port
from calwrap.schema.reading import Reading, own_kind

Seam = tuple[str, int, list[int | str | None] | None]  # a tensor's name, ONNX's number for its type, and its shape
ONNX_STRING, ONNX_FLOATS = 8, (1, 10, 11, 16)


@dataclass(frozen=True)
class _Versioned:
    format: object = None


@dataclass(frozen=True, kw_only=True)
class _Stored(Manifest):
    """With the keys that older files lack."""

    reading: Reading | None = None  # type: ignore[assignment]
    options: Asked | None = None  # type: ignore[assignment]


def manifest_from(metadata: Mapping[str, str], what: object) -> Manifest:
    if KEY not in metadata:
        raise CalwrapError(f"{what} is not a calwrap file. `calwrap wrap` turns an ONNX classifier into one.")
    check_format(what, decoded(metadata[KEY], _Versioned, what).format, FORMAT)
    stored = decoded(metadata[KEY], _Stored, what)
    reading = stored.reading or _reading(stored, metadata, what)
    options = _options(stored) if stored.options is None else stored.options
    try:
        return Manifest(**vars(replace(stored, reading=reading, options=options)))
    except ValueError as error:
        raise CalwrapError(f"{what} has a damaged manifest ({error}). Export it again.") from error


def expectation_from(metadata: Mapping[str, str], manifest: Manifest) -> str:
    """As JSON. The first files have only the few figures in their manifests."""
    if EXPECTATION_KEY in metadata:
        return metadata[EXPECTATION_KEY]
    adaptation, figures = manifest.adaptation, manifest.calibration
    expectation = {
        "rows": adaptation["rows"] if adaptation else figures["n"],
        "coverage": manifest.expected_coverage,
        "novel": min(1.0, figures["refused"].get("novel", 0) + figures["refused"].get("invalid", 0)),
        "mean_confidence": (adaptation or figures["calibrated"])["mean_confidence"],
    }
    return json.dumps(expectation)


def _reading(stored: _Stored, metadata: Mapping[str, str], what: object) -> Reading:
    """What older files said of it elsewhere. They do not record how labels were numbered."""
    kind, data = stored.input.kind, stored.data
    reading = Reading(
        own_kind(_ports(metadata, what), metadata) if kind == "own" else kind,
        columns=tuple(data.columns),
        label_columns=tuple(data.label_columns),
        id_column=data.id_column,
    )
    return replace(reading, truncation_side="right") if stored.input.most_tokens else reading


def _ports(metadata: Mapping[str, str], what: object) -> list[Port]:
    """The backbone's inputs. Their types are only told apart as text, floats and whole numbers."""
    ports = []
    for name, element, shape in decoded(metadata.get(SEAMS_KEY, "{}"), dict[str, list[Seam]], what).get("inputs", []):
        dtype = object if element == ONNX_STRING else float if element in ONNX_FLOATS else int
        ports.append(Port(name, np.dtype(dtype), [size if isinstance(size, int) else None for size in shape or ()]))
    return ports


def _options(stored: _Stored) -> Asked:
    """From what the first files show of their options. Their coverage is the one that was reached."""
    method = stored.calibration["method"]
    found: Asked = {}
    if stored.data.shift != "T0":
        found["shift"] = stored.data.shift
    if method != "auto":
        found["temperature"] = stored.temperature if method == "fixed" else method
    errors, misses = (
        [f"{each['class']}={each['level']}" for each in stored.promises if each["class"] and each["kind"] == kind]
        for kind in ("max_error", "max_miss")
    )
    if guarantee := stored.guarantee:
        errors.append(str(guarantee["max_error"]))
    if errors:
        found["max_error"] = errors
    if misses:
        found["max_miss"] = misses
    if errors or misses:
        found["delta"] = guarantee["delta"] if guarantee else sum(each["delta"] or 0 for each in stored.promises)
    elif not (stored.costs and stored.costs["abstain"]):
        found["coverage"] = round(stored.expected_coverage, 2)
    if stored.set_coverage:
        found["set_coverage"] = stored.set_coverage
        found["per_class"] = any(each["kind"] == "set_coverage" and each["class"] for each in stored.promises)
    if stored.novelty_threshold is None and stored.source["kind"] == "checkpoint":
        found["novelty_rate"] = 0
    return found
