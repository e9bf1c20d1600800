"""Read how the makers of a sentence encoder say to use it, from the files that sentence-transformers writes.

These settings are followed.

- Pooling: The first token, the last, the largest values, the mean, a weighted mean, the sum over the root of the
  length, or several of these.
- Later modules: `Dense`, `LayerNorm` and `Normalize`. Any other is refused by name.
- Prompt: The one that `default_prompt_name` names. The file's tokenizer puts it before each text, and before both of a
  pair.
- Longest text: `max_seq_length`, which is 256 tokens for the default encoder.
- Letter case: `do_lower_case`.

For an encoder that has no such files, an embedding is the mean of a text's tokens, scaled to length 1.
"""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from calwrap.adapters.tokenizer_files import MOST_TOKENS
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.flags import Flag

# Older folders have a flag for each mode. Several are joined in this order.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
LATER_STEPS = ("Dense", "LayerNorm", "Normalize", "Dropout")  # the modules that may follow the pooling
EMBEDDING = "sentence_embedding"  # what sentence-transformers calls the pooled vector


@dataclass(frozen=True)
class Step:
    """A module that follows the pooling."""

    kind: str  # one of LATER_STEPS
    folder: str = ""
    activation: str = "torch.nn.modules.activation.Tanh"  # this and the next are a Dense layer's
    has_residual: bool = False


@dataclass(frozen=True)
class EncoderSettings:
    """How an encoder prepares a text, and makes one embedding of its tokens.

    The defaults are for an encoder that states nothing: the mean of a text's tokens, scaled to length 1. The fields'
    names and order go into the digest that a checkpoint stores, so they must not change.
    """

    folder: str = ""  # the transformer's folder, within the encoder's
    most_tokens: int | None = None
    lower_case: bool = False
    prompt: str = ""
    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    steps: tuple[Step, ...] = (Step("Normalize"),)
    width: int | None = None  # the embedding is cut to this many values


def read_settings(name: str) -> EncoderSettings:
    """Return the settings of an encoder on the hub, or in a folder."""
    try:
        return _read_settings(name)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise CalwrapError(
            f"The sentence-transformers files of {name} are damaged: {summarise_error(error)}."
        ) from error


def _read_settings(name: str) -> EncoderSettings:
    """Return an encoder's settings. A damaged file raises whatever error reading it causes."""
    modules = _read_json(name, "modules.json") or []
    folder = modules[0]["path"] if modules else ""
    text_config = _read_json(name, folder, "sentence_bert_config.json") or {}
    most_tokens = text_config.get("max_seq_length")
    lower_case = bool(text_config.get("do_lower_case"))
    if not modules:
        return EncoderSettings(most_tokens=most_tokens, lower_case=lower_case)

    kinds = [module["type"].rpartition(".")[2] for module in modules]
    first_kinds = ("Transformer", "Pooling")
    for position, (module, kind) in enumerate(zip(modules, kinds, strict=True)):
        allowed = [first_kinds[position]] if position < len(first_kinds) else LATER_STEPS
        if kind not in allowed or not module["type"].startswith("sentence_transformers."):
            raise _make_refusal(name, f"the module {module['type']}")
    if len(modules) < 2:
        raise _make_refusal(name, "no pooling")
    pooling = _read_json(name, modules[1]["path"], "config.json")
    if pooling is None:
        raise CalwrapError(f"{name} lacks {modules[1]['path']}/config.json, which says how it pools. Copy it whole.")
    tokenizer = _read_json(name, folder, "tokenizer_config.json") or {}
    model = _read_json(name, "config_sentence_transformers.json") or {}
    prompt_name = model.get("default_prompt_name")
    return EncoderSettings(
        folder=folder,
        most_tokens=int(min(most_tokens or tokenizer.get("model_max_length") or MOST_TOKENS, MOST_TOKENS)),
        lower_case=lower_case,
        prompt=(model["prompts"][prompt_name] or "") if prompt_name else "",
        pooling=_find_modes(name, pooling),
        pools_prompt=pooling.get("include_prompt", True),
        steps=tuple(_read_step(name, kind, step["path"]) for kind, step in zip(kinds[2:], modules[2:], strict=True)),
        width=model.get("truncate_dim"),
    )


def _find_modes(name: str, pooling: dict[str, Any]) -> tuple[str, ...]:
    """Return the ways of pooling that a pooling module's config names, or the mean if it names none."""
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if pooling.get(flag)]
    stated = pooling.get("pooling_mode") or flagged or "mean"
    modes = (stated,) if isinstance(stated, str) else tuple(stated)
    for mode in modes:
        if mode not in POOLING_FLAGS.values():
            raise _make_refusal(name, f'the pooling "{mode}"')
    return modes


def _read_step(name: str, kind: str, folder: str) -> Step:
    """Return the settings of one module that follows the pooling."""
    config = _read_json(name, folder, "config.json") or {}
    if {config.get("module_input_name"), config.get("module_output_name")} - {None, EMBEDDING}:
        raise _make_refusal(name, f"a {kind} module that works on something other than the embedding")
    return Step(kind, folder, config.get("activation_function", Step.activation), bool(config.get("use_residual")))


def _make_refusal(name: str, what: str) -> CalwrapError:
    """Return the error for an encoder that has something which calwrap cannot reproduce."""
    return CalwrapError(
        f"{name} has {what}, which calwrap cannot reproduce. Choose another encoder with {Flag('arch')}."
    )


def find_file(name: str, *parts: str) -> Path | None:
    """Return a file of an encoder, which is fetched if it is on the hub, or None if the encoder has no such file."""
    from transformers.utils import cached_file

    try:
        found = cached_file(name, str(PurePosixPath(*parts)), _raise_exceptions_for_missing_entries=False)
    except Exception as error:  # transformers and the hub each have their own types
        raise CalwrapError(f"hf:{name} is not an encoder that loads: {summarise_error(error)}.") from error
    return Path(found) if found else None


def _read_json(name: str, *parts: str) -> Any:
    """Return the content of one of an encoder's JSON files, or None if it has no such file."""
    path = find_file(name, *parts)
    return json.loads(path.read_bytes()) if path else None
