"""Tensors in the Open Inference Protocol v2, as JSON or with Triton's binary extension."""

import json
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calwrap.runtime.loaded import Arrays
from calwrap.schema.errors import CalwrapError, cause, listing
from calwrap.schema.port import Port
from calwrap.serving.limits import Limits, Refusal

LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_ROW_VALUES = 2**14  # along any axis of an input that is not an image: attention's cost is its square
JSON_KINDS: dict[type, str] = {dict: "object", list: "list", str: "string"}
JSON_VALUES: dict[str, set[type]] = {"f": {int, float, type(None)}, "b": {bool}, "O": {str}}  # null is NaN
JsonObject = dict[str, Any]  # as a client sent it, or as the protocol spells it


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    feeds: Arrays
    outputs: dict[str, bool]  # name → whether it is wanted as binary


def datatype(dtype: np.dtype) -> str:
    words = {"f": "FP", "i": "INT", "u": "UINT"}
    return {"b": "BOOL", "O": "BYTES"}.get(dtype.kind) or f"{words[dtype.kind]}{8 * dtype.itemsize}"


def described(ports: Sequence[Port]) -> list[JsonObject]:
    return [
        {"name": each.name, "datatype": datatype(each.dtype), "shape": [size or -1 for size in each.shape]}
        for each in ports
    ]


def read_request(
    body: bytes,
    header_length: str | None,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    limits: Limits,
    images: bool,
) -> InferRequest:
    split = len(body) if header_length is None else _count(header_length, len(body))
    try:
        document = _typed(json.loads(body[:split]), dict, "The request")
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CalwrapError(f"The request is not JSON: {cause(error)}.") from error
    except ValueError as error:  # a number of thousands of digits, or _typed's own complaint
        raise CalwrapError(f"{cause(error)}.") from error
    tensors = _by_name(document.get("inputs"), inputs, "input")
    if missing := [port for port in inputs if port.name not in tensors]:
        raise CalwrapError(f"The request lacks the input {listing(missing)}.")
    ports = {port.name: port for port in inputs}
    shapes = {name: _shape(tensor, ports[name], limits, images) for name, tensor in tensors.items()}
    if len({shape[0] for shape in shapes.values()}) > 1:
        raise CalwrapError("The inputs differ in their number of rows.")
    feeds, raw = {}, memoryview(body)[split:]
    for name, tensor in tensors.items():
        size = _parameters(tensor).get("binary_data_size")
        if size is None:
            values = _from_json(tensor.get("data"), ports[name])
        elif type(size) is not int or not 0 <= size <= len(raw):
            raise CalwrapError(f'The binary_data_size of "{name}" does not fit the {len(raw):,} bytes that remain.')
        else:
            values, raw = _from_bytes(raw[:size], ports[name]), raw[size:]
        if values.size != math.prod(shapes[name]):
            raise CalwrapError(f'"{name}" has {values.size:,} values, but its shape is {shapes[name]}.')
        feeds[name] = values.reshape(shapes[name])
    if len(raw):
        raise CalwrapError(f"The request ends in {len(raw):,} bytes that no input claims.")
    binary = bool(_parameters(document).get("binary_data_output"))
    wanted = _by_name(document.get("outputs") or [{"name": port.name} for port in outputs], outputs, "output")
    if any("classification" in _parameters(each) for each in wanted.values()):
        raise CalwrapError('The classification extension is not supported. Ask for "label" and "confidence".')
    formats = {name: bool(_parameters(each).get("binary_data", binary)) for name, each in wanted.items()}
    given_id = document.get("id")
    return InferRequest(None if given_id is None else _typed(given_id, str, '"id"'), feeds, formats)


def write_response(model: str, request: InferRequest, outputs: Arrays) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary data follows that."""
    tensors, tail = [], []
    for name, binary in request.outputs.items():
        values = outputs[name]
        tensor: JsonObject = {"name": name, "datatype": datatype(values.dtype), "shape": values.shape}
        if binary:
            tail.append(values.tobytes())
            tensor["parameters"] = {"binary_data_size": values.nbytes}
        elif values.dtype.kind == "f" and not np.isfinite(values).all():  # JSON has neither NaN nor infinity
            tensor["data"] = np.where(np.isnan(values), None, np.nan_to_num(values)).ravel().tolist()  # type: ignore[call-overload]
        else:
            tensor["data"] = values.ravel().tolist()
        tensors.append(tensor)
    document = {"model_name": model, "model_version": "1", "outputs": tensors} | (
        {} if request.id is None else {"id": request.id}
    )
    head = json.dumps(document, separators=(",", ":")).encode()
    return b"".join([head, *tail]), len(head) if tail else None


def _count(text: str, most: int) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and int(text) <= most):
        raise CalwrapError(f"{LENGTH_HEADER} must be a number of bytes, within the body's {most:,}.")
    return int(text)


def _typed(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise CalwrapError(f"{what} must be a JSON {JSON_KINDS[kind]}.")
    return value


def _parameters(holder: JsonObject) -> JsonObject:
    return _typed(holder.get("parameters") or {}, dict, '"parameters"')


def _by_name(tensors: Any, ports: Sequence[Port], role: str) -> dict[str, JsonObject]:
    known, found = [port.name for port in ports], {}
    for tensor in _typed(tensors, list, f'"{role}s"'):
        name = _typed(tensor, dict, f"Each {role}").get("name")
        if name not in known or name in found:
            raise CalwrapError(
                f'The {role} "{str(name)[:60]}" is unknown or repeated. The model has: {listing(known)}.'
            )
        found[name] = tensor
    return found


def _shape(tensor: JsonObject, port: Port, limits: Limits, images: bool) -> list[int]:
    shape = _typed(tensor.get("shape"), list, f'The shape of "{port.name}"')
    sized = 0 < len(shape) <= 8 and all(type(size) is int and 0 < size < 2**31 for size in shape)
    if not sized or not port.fits(shape) or tensor.get("datatype") != datatype(port.dtype):
        found = f"{str(tensor.get('datatype'))[:20]} {str(shape)[:80]}"
        raise CalwrapError(
            f'"{port.name}" must be {datatype(port.dtype)} {described([port])[0]["shape"]}, not {found}.'
        )
    limits.check_rows(shape[0])
    if images:
        limits.check_images([(shape[1], shape[2])] * shape[0])
    elif any(size > MAX_ROW_VALUES and not fixed for size, fixed in zip(shape, port.shape, strict=False)):
        raise Refusal(413, f'"{port.name}" has an axis over the limit of {MAX_ROW_VALUES:,}.')
    return shape


def _from_json(data: Any, port: Port) -> np.ndarray:
    fault = CalwrapError(f'The data of "{port.name}" must be a list of {datatype(port.dtype)} values.')
    try:
        # As objects first: a list of numbers with one long string in it would otherwise become all long strings.
        values = np.array(_typed(data, list, f'The data of "{port.name}"'), object).ravel()
        allowed = JSON_VALUES.get(port.dtype.kind, {int})
        if set(map(type, values)) <= allowed:
            with np.errstate(over="ignore"):
                return values.astype(port.dtype)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise fault from error
    raise fault


def _from_bytes(raw: memoryview, port: Port) -> np.ndarray:
    try:
        if port.dtype.kind != "O":
            return np.frombuffer(raw, port.dtype)
        texts = []
        while len(raw):
            (size,) = struct.unpack_from("<I", raw)
            texts.append(struct.unpack_from(f"{size}s", raw, 4)[0].decode())
            raw = raw[4 + size :]
        return np.array(texts, object)
    except (ValueError, struct.error) as error:
        raise CalwrapError(f'The binary data of "{port.name}" is not whole {datatype(port.dtype)} values.') from error
