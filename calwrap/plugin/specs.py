"""Plugins as users write them: NAME[:key=value,…], with + between several."""

import dataclasses
import math
import re
import typing
from collections.abc import Sequence
from typing import Any

from calwrap.plugin.contract import BatchTransform, Calibrator, Loss, Plugin
from calwrap.plugin.discovery import CALIBRATORS, TRAINING, Registry, check_class, discover
from calwrap.schema.errors import CalwrapError, cause, listing
from calwrap.system.notices import warn

DEFAULT_LOSS = "ce"
KIND_WORDS = {Loss: "loss", BatchTransform: "batch transform", Calibrator: "calibrator"}


class PluginEntry(typing.TypedDict):
    name: str
    kind: str
    package: str
    parameters: dict[str, object]
    summary: str


class Catalogue(typing.TypedDict):
    format: int
    plugins: list[PluginEntry]
    problems: list[str]


def parameters(plugin: Any) -> dict[str, object]:
    """A plugin class's parameters and their defaults; None where there is no default."""
    return {
        field.name: None if field.default is dataclasses.MISSING else field.default
        for field in dataclasses.fields(plugin)
        if field.init and field.name not in ("name", "capturable")
    }


def catalogue() -> Catalogue:
    """What `calwrap plugins --json` prints."""
    registries = discover(TRAINING), discover(CALIBRATORS)
    plugins: list[PluginEntry] = [
        {
            "name": name,
            "kind": next(word for kind, word in KIND_WORDS.items() if issubclass(each.plugin, kind)),
            "package": each.package,
            "parameters": parameters(each.plugin),
            "summary": (each.plugin.__doc__ or "").strip().partition("\n")[0],
        }
        for registry in registries
        for name, each in registry.plugins.items()
    ]
    return {
        "format": 1,
        "plugins": plugins,
        "problems": [each for registry in registries for each in registry.problems],
    }


def spec_of(plugin: Plugin, with_defaults: bool = True) -> str:
    """The spec that `parse` turns back into this plugin."""
    values = {
        key: value
        for key, default in parameters(plugin).items()
        if (value := getattr(plugin, key)) is not None and (with_defaults or value != default)
    }
    pairs = ",".join(
        f"{key}={str(value).removesuffix('.0') if isinstance(value, float) else value}" for key, value in values.items()
    )
    return f"{plugin.name}:{pairs}" if pairs else plugin.name


def short_spec(plugins: Sequence[Plugin]) -> str:
    """A run's plugins as a user would type them, with nothing that goes without saying."""
    shown = [plugin for plugin in plugins if plugin.name != DEFAULT_LOSS] or plugins
    return " + ".join(spec_of(plugin, with_defaults=False) for plugin in shown)


def parse(spec: str, registry: Registry) -> Plugin:
    name, _, pairs = (part.strip() for part in spec.partition(":"))
    plugin = registry.find(name)
    valid, types = parameters(plugin), typing.get_type_hints(plugin)
    values: dict[str, object] = {}
    for pair in filter(str.strip, pairs.split(",")):
        key, equals, text = (part.strip() for part in pair.partition("="))
        if key not in valid:
            raise CalwrapError(f'{name} has no parameter "{key}". Its parameters: {listing(valid) or "none"}.')
        if not equals or key in values:
            raise CalwrapError(f"Give {key} exactly one value, as in {name}:{key}={valid[key]}.")
        values[key] = _convert(text, types[key], f"{name}:{key}")
    try:
        return plugin(**values)
    except (TypeError, ValueError) as error:
        raise CalwrapError(f"{name}: {cause(error)}.") from error


def choose(specs: Sequence[str | Plugin], registry: Registry | None = None) -> list[Plugin]:
    """The batch transforms in the order given, then the one loss."""
    registry = registry or discover()
    chosen = [plugin for spec in specs for plugin in _plugins(spec, registry)]
    for problem in registry.broken:
        warn(problem)
    losses: list[Plugin] = [plugin for plugin in chosen if isinstance(plugin, Loss)]
    if len(losses) > 1:
        raise CalwrapError(f"A run takes one loss, but got {listing(loss.name for loss in losses)}.")
    transforms = [plugin for plugin in chosen if not isinstance(plugin, Loss)]
    return transforms + (losses or [parse(DEFAULT_LOSS, registry)])


def choose_calibrator(spec: object) -> Calibrator:
    if isinstance(spec, str):
        spec = parse(spec, discover(CALIBRATORS))
    check_class(type(spec), CALIBRATORS)
    return typing.cast(Calibrator, spec)


def _plugins(spec: str | Plugin, registry: Registry) -> list[Plugin]:
    if isinstance(spec, str):
        return [parse(part, registry) for part in re.split(r"\+(?=\s*[A-Za-z_])", spec)]
    if isinstance(spec, type):
        raise CalwrapError(f"Pass an instance of the plugin, as in {spec.__name__}().")
    check_class(type(spec))
    return [spec]


def _convert(text: str, annotation: Any, where: str) -> Any:
    if typing.get_origin(annotation) is typing.Literal:
        choices = {str(choice): choice for choice in typing.get_args(annotation)}
        if text not in choices:
            raise CalwrapError(f'{where} cannot be "{text}". Choose from: {listing(choices)}.')
        return choices[text]
    kind = next(iter(typing.get_args(annotation)), annotation)  # `float | None` is read as float
    wanted = {float: "a finite number", int: "a whole number", bool: "true or false"}
    if kind not in wanted:
        return text
    try:
        value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        if math.isfinite(value):
            return value
    except (KeyError, ValueError, OverflowError):
        pass
    raise CalwrapError(f'{where} must be {wanted[kind]}, not "{text}".')
