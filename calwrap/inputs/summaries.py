"""What a file takes, in a line of its summary."""

from collections.abc import Callable

from calwrap.schema.errors import listing
from calwrap.schema.reading import Kind
from calwrap.schema.results import ManifestJson


def _image(manifest: ManifestJson) -> str:
    steps = manifest["input"]["preprocessing"]
    assert steps
    height, width = steps["size"]
    text = f"image: uint8 [N, H, W, {len(steps['mean'])}] of any size, brought to {width}×{height} inside the file"
    if not manifest["input"]["float_resize"]:
        text += "; wrap it again before it runs on a GPU without calwrap"
    return text


def _tensor(manifest: ManifestJson) -> str:
    steps = manifest["input"]["preprocessing"]
    assert steps
    height, width = steps["size"]
    mean, std = (", ".join(f"{value:.4f}" for value in each) for each in (steps["mean"], steps["std"]))
    return f"input: float32 [N, {len(steps['mean'])}, {height}, {width}], as (pixel / 255 − [{mean}]) / [{std}]"


def _table(manifest: ManifestJson) -> str:
    columns = manifest["reading"]["columns"]
    if len(columns) > 1:
        return f"{len(columns):,} columns, by name: {listing(columns, 20)}"
    return f"the column {columns[0]}" if columns else _arrays(manifest)


def _text(manifest: ManifestJson) -> str:
    reading = manifest["reading"]
    text = "pairs of texts" if len(reading["columns"]) == 2 else "text"
    if reading["columns"]:
        text += f" from {' and '.join(reading['columns'])}"
    if tokens := manifest["input"]["most_tokens"]:
        end = "last" if reading["truncation_side"] == "left" else "first"
        text += f", of which the {end} {tokens:,} tokens are read; the tokenizer is in the file"
    return text


def _scores(manifest: ManifestJson) -> str:
    text = f"scores: float32, holding {manifest['source'].get('scores')}"
    if columns := manifest["reading"]["columns"]:
        text += f", from {listing(columns, 20)}"
    return text


def _logprobs(manifest: ManifestJson) -> str:
    return "a language model's top_logprobs, which calwrap turns into scores: float32, holding probabilities"


def _arrays(manifest: ManifestJson) -> str:
    return "the model's own inputs"


SUMMARIES: dict[Kind, Callable[[ManifestJson], str]] = {
    "image": _image,
    "tensor": _tensor,
    "table": _table,
    "text": _text,
    "scores": _scores,
    "logprobs": _logprobs,
    "arrays": _arrays,
}


def input_summary(manifest: ManifestJson) -> str:
    return SUMMARIES[manifest["reading"]["kind"]](manifest)
