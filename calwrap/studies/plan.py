"""Read a study file into its list of runs. Every mistake in it is reported before any run starts."""

import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from calwrap.data.named_sets import is_named
from calwrap.inputs.images.foreign import GAUSSIAN
from calwrap.inputs.images.shifts import CLEAN, shift_level
from calwrap.metrics.binned import MAX_BINS
from calwrap.plugin.discovery import Registry, discover
from calwrap.plugin.specs import choose, short_spec, spec_of
from calwrap.schema.errors import CalwrapError, cause, check_choice, check_count, check_format, listing
from calwrap.system.files import existing_file
from calwrap.training.checkpoint import Settings
from calwrap.training.loop import check_settings
from calwrap.training.recipes import RECIPES

FORMAT = 1
MAX_BYTES, MAX_RUNS = 2**20, 10_000
AXES = {"data": str, "arch": str, "plugin": str, "seed": int}  # a list of these multiplies the runs
LISTS = {"shift": str, "ood": str}
SINGLES = {
    "pretrained": bool,
    "size": int,
    "recipe": str,
    "epochs": int,
    "lr": float,
    "batch_size": int,
    "track": str,
    "bins": int,
}
KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
Table = dict[str, Any]  # of TOML, whose keys are the user's


@dataclass(frozen=True)
class Scoring:
    shift: tuple[str, ...]
    ood: tuple[str, ...]
    bins: int


@dataclass(frozen=True)
class Run:
    settings: Settings  # its data is as the file spells it, so that every machine derives the same id
    scoring: Scoring
    label: str  # the plugins, as tables name them

    @property
    def id(self) -> str:
        return f"{self.training_id}-{hashlib.sha256(json.dumps(asdict(self.scoring)).encode()).hexdigest()[:6]}"

    @property
    def training_id(self) -> str:
        """Runs that share this differ only in how they are scored. It was the first studies' whole id."""
        chosen = {name: value for name, value in asdict(self.settings).items() if value is not None}
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:8]
        words = f"{Path(self.settings.data).name} {self.settings.arch} {self.label}"
        return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', words).strip('.-')[:80]}-seed{self.settings.seed}-{digest}"


@dataclass(frozen=True)
class Plan:
    name: str
    folder: Path  # what the file's paths are relative to
    runs: list[Run]

    def located(self, data: str) -> str:
        return data if is_named(data) or data == GAUSSIAN else str(self.folder / Path(data).expanduser())


def read_plan(path: Path, extra_plugins: Sequence[str] = (), overrides: Table | None = None) -> Plan:
    if existing_file(path).stat().st_size > MAX_BYTES:
        raise CalwrapError(f"{path} is over the limit of 1 MB for a study file.")
    try:
        top = _lowered(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CalwrapError(f"{path} is not TOML in UTF-8: {cause(error)}.") from error
    if not top:
        raise CalwrapError(f'{path} is empty. A study needs at least a line such as plugin = ["ce", "mixup"].')
    check_format(path, top.pop("format", FORMAT), FORMAT)
    name, grids, registry = str(top.pop("name", path.stem)), top.pop("grid", [{}]), discover()
    if not isinstance(grids, list) or not grids or not all(isinstance(grid, dict) for grid in grids):
        raise CalwrapError(f"{path}: start each grid with [[grid]], in double brackets.")
    runs: dict[str, Run] = {}
    for number, grid in enumerate(grids, 1):
        try:
            keys = _checked(top | _lowered(grid) | (overrides or {}))
            keys["plugin"] = [*keys.get("plugin", ["ce"]), *extra_plugins]
            for run in _expand(keys, MAX_RUNS - len(runs), registry):
                runs.setdefault(run.id, run)
        except CalwrapError as error:
            raise CalwrapError(f"{path}{f', grid {number}' if grid else ''}: {error}") from error
    return Plan(name, path.parent, list(runs.values()))


def _lowered(table: Table) -> Table:
    """Keys are the command's own words; `Batch-Size` and `seeds` mean what they seem to."""
    spelled = {key: key.lower().replace("-", "_") for key in table}
    keys = {key: word[:-1] if word in ("plugins", "seeds", "shifts") else word for key, word in spelled.items()}
    if len(set(keys.values())) < len(keys):
        raise CalwrapError(f"A key is given twice, in two spellings, among: {listing(table)}.")
    return {keys[key]: value for key, value in table.items()}


def _checked(given: Table) -> Table:
    kinds, keys = AXES | LISTS | SINGLES, {}
    for key, value in given.items():
        if key not in kinds:
            raise CalwrapError(f'there is no key "{key}". The keys: {listing(["name", *kinds], 20)}.')
        values = value if isinstance(value, list) and key not in SINGLES else [value]
        allowed = (int, float) if kinds[key] is float else (kinds[key],)
        if not all(type(each) in allowed for each in values) or (not values and key in AXES):
            several = "" if key in SINGLES else ", or a list of them"
            raise CalwrapError(f"{key} must be {KINDS[kinds[key]]}{several}, not {repr(value)[:60]}.")
        if key in LISTS:
            values = [part.strip() for each in values for part in each.split(",") if part.strip()]
        keys[key] = value if key in SINGLES else values
    return keys


def _expand(keys: Table, room: int, registry: Registry) -> list[Run]:
    axes = [keys.get(key, [getattr(Settings, key)]) for key in AXES]
    if math.prod(map(len, axes)) > room:
        raise CalwrapError(f"the study has over {MAX_RUNS:,} runs.")
    common = Settings(**{key: keys[key] for key in SINGLES if key in keys and key != "bins"})
    common = replace(common, track=common.track and shift_level(common.track, "track"))
    check_choice("recipe", common.recipe, RECIPES)
    levels = dict.fromkeys(map(shift_level, [CLEAN, *keys.get("shift", [])]))
    scoring = Scoring(tuple(levels), tuple(keys.get("ood", [])), keys.get("bins", RECIPES[common.recipe].bins))
    check_count("bins", scoring.bins, 1, MAX_BINS)
    runs = []
    for data, arch, specs, seed in itertools.product(*axes):
        plugins = choose([specs], registry)
        data = data.lower() if is_named(data) else data
        settings = replace(common, data=data, arch=arch, plugin=tuple(map(spec_of, plugins)), seed=seed)
        check_settings(settings)
        runs.append(Run(settings, scoring, short_spec(plugins)))
    return runs
