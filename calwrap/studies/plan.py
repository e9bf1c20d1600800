"""Read a study file into its list of runs. Every mistake in it is reported before any run starts."""

import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from calwrap.data.named_sets import is_named
from calwrap.evaluation.harness import SHIFTED
from calwrap.inputs.images.out_of_distribution import GAUSSIAN
from calwrap.inputs.images.shifts import CLEAN, LEVELS, parse_shift_level
from calwrap.metrics.binned import MAX_BINS
from calwrap.plugin.discovery import PluginRegistry, discover
from calwrap.plugin.specs import choose_plugins, spell_short_spec, spell_spec
from calwrap.schema.errors import CalwrapError, check_choice, check_count, check_format, join_names, summarise_error
from calwrap.system.files import require_file
from calwrap.training.checkpoint import Settings
from calwrap.training.loop import check_settings
from calwrap.training.recipes import RECIPES

FORMAT = 1
MAX_BYTES = 2**20  # of a study file
MAX_RUNS = 10_000

# The keys of a study file, with the type of each one's values.
AXES = {"data": str, "arch": str, "plugin": str, "seed": int}  # a list of these multiplies the runs
LISTS = {"shift": str, "ood": str}  # every run takes the whole list
SINGLES = {
    "pretrained": bool,
    "size": int,
    "recipe": str,
    "epochs": int,
    "lr": float,
    "batch_size": int,
    "track": str,
    "bins": int,
    "rehearse": str,
}
KEY_TYPES = AXES | LISTS | SINGLES | {"test_on": dict}
SCORING_SINGLES = ("bins", "rehearse")  # the other single values are settings of the training
TYPE_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
SINGULARS = {"plugins": "plugin", "seeds": "seed", "shifts": "shift"}
Table = dict[str, Any]  # of TOML, whose keys are the user's


@dataclass(frozen=True)
class Scoring:
    """How a run's model is evaluated: on which sets, with how many bins, and whether its export rehearses."""

    shift: tuple[str, ...]
    ood: tuple[str, ...]
    bins: int
    test_on: dict[str, str] = field(default_factory=dict)  # other labelled data by name, as the file spells it
    rehearse: str | None = None  # None where the file does not say

    def to_json(self) -> dict[str, Any]:
        """Return what a run's id hashes and its result stores. Defaults that the first studies lacked are left out."""
        described: dict[str, Any] = {"shift": self.shift, "ood": self.ood, "bins": self.bins}
        if self.test_on:
            described["test_on"] = self.test_on
        if self.rehearse == "off":
            described["rehearse"] = self.rehearse
        return described


@dataclass(frozen=True)
class Run:
    """One model that a study trains and scores."""

    settings: Settings  # its data is as the file spells it, so that every machine derives the same id
    scoring: Scoring
    label: str  # the plugins, as tables name them
    written_plugins: str  # the plugins, as the study file spells them
    training_id: str  # runs that share this differ only in how they are scored
    id: str  # the name of its folder

    @classmethod
    def from_settings(cls, settings: Settings, scoring: Scoring, label: str, written_plugins: str) -> "Run":
        """Return the run, with ids that begin in readable words and end in hashes of its settings and scoring."""
        chosen = {name: value for name, value in asdict(settings).items() if value is not None}
        settings_hash = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:8]
        scoring_hash = hashlib.sha256(json.dumps(scoring.to_json()).encode()).hexdigest()[:6]
        words = f"{Path(settings.data).name} {settings.arch} {label}"
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", words).strip(".-")[:80]
        training_id = f"{stem}-seed{settings.seed}-{settings_hash}"
        return cls(settings, scoring, label, written_plugins, training_id, id=f"{training_id}-{scoring_hash}")


@dataclass(frozen=True)
class Plan:
    """A study's name, and the runs that its file asks for."""

    name: str
    folder: Path  # what the file's paths are relative to
    listed_runs: list[Run]  # grids may overlap, so a run may be here more than once
    rehearse: str = "auto"  # the option with which a run is exported, unless the file says otherwise

    @property
    def runs(self) -> list[Run]:
        """The distinct runs, in the order of the file."""
        return list({run.id: run for run in self.listed_runs}.values())

    def locate(self, data: str) -> str:
        """Return the path of data that the study file names, or the name itself if it is a built-in set."""
        return data if is_named(data) or data == GAUSSIAN else str(self.folder / Path(data).expanduser())


def read_plan(path: Path, extra_plugins: Sequence[str] = (), overrides: Table | None = None) -> Plan:
    """Read and check a study file. Every grid gains `extra_plugins`, and `overrides` replace its keys."""
    shared_keys = _read_toml(path)
    check_format(path, shared_keys.pop("format", FORMAT), FORMAT)
    name = str(shared_keys.pop("name", path.stem))
    grids = shared_keys.pop("grid", [{}])
    if not isinstance(grids, list) or not grids or not all(isinstance(grid, dict) for grid in grids):
        raise CalwrapError(f"{path}: start each grid with [[grid]], in double brackets.")
    registry = discover()
    runs: list[Run] = []
    for number, grid in enumerate(grids, 1):
        try:
            table = shared_keys | _normalise_keys(grid) | (overrides or {})
            keys = {key: _parse_value(key, value) for key, value in table.items()}
            keys["plugin"] = [*keys.get("plugin", ["ce"]), *extra_plugins]
            runs += _expand_grid(keys, MAX_RUNS - len(runs), registry)
        except CalwrapError as error:
            place = f"{path}, grid {number}" if grid else path
            raise CalwrapError(f"{place}: {error}") from error
    return Plan(name, path.parent, runs)


def _read_toml(path: Path) -> Table:
    """Return a study file's top-level table. Raise an error for a file that is too large, malformed or empty."""
    if require_file(path).stat().st_size > MAX_BYTES:
        raise CalwrapError(f"{path} is over the limit of 1 MB for a study file.")
    try:
        table = _normalise_keys(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CalwrapError(f"{path} is not TOML in UTF-8: {summarise_error(error)}.") from error
    if not table:
        raise CalwrapError(f'{path} is empty. A study needs at least a line such as plugin = ["ce", "mixup"].')
    return table


def _normalise_keys(table: Table) -> Table:
    """Return the table with each key in its standard spelling, so that `Batch-Size` and `seeds` are understood."""
    normalised = {}
    for key, value in table.items():
        word = key.lower().replace("-", "_")
        normalised[SINGULARS.get(word, word)] = value
    if len(normalised) < len(table):
        raise CalwrapError(f"A key is given twice, in two spellings, among: {join_names(table)}.")
    return normalised


def _parse_value(key: str, value: Any) -> Any:
    """Check a key and the type of its value. Return the value, as a list if the key takes several."""
    if key not in KEY_TYPES:
        raise CalwrapError(f'there is no key "{key}". The keys: {join_names(["name", *KEY_TYPES], 20)}.')
    if key == "test_on":
        return _parse_test_sets(value)
    wanted = KEY_TYPES[key]
    allowed = (int, float) if wanted is float else (wanted,)
    values = value if isinstance(value, list) and key not in SINGLES else [value]
    is_empty_axis = key in AXES and not values
    if is_empty_axis or any(type(item) not in allowed for item in values):
        several = "" if key in SINGLES else ", or a list of them"
        raise CalwrapError(f"{key} must be {TYPE_WORDS[wanted]}{several}, not {repr(value)[:60]}.")
    if key in LISTS:
        return [part.strip() for part in ",".join(values).split(",") if part.strip()]
    return value if key in SINGLES else values


def _parse_test_sets(value: Any) -> dict[str, str]:
    """Check the value of `test_on`. Return it sorted by name, so that its order does not change a run's id."""
    is_table = isinstance(value, dict) and all(isinstance(data, str) for data in value.values())
    if not is_table or not all(text.strip() for text in (*value, *value.values())):
        example = '{ webcam = "office/webcam" }'
        raise CalwrapError(f"test_on must be a table from names to data, such as {example}, not {repr(value)[:60]}.")
    return dict(sorted(value.items()))


def _parse_scoring(keys: Table, default_bins: int) -> Scoring:
    """Return how a grid's runs are scored. Raise an error if two of its sets would have the same name."""
    levels = dict.fromkeys(map(parse_shift_level, [CLEAN, *keys.get("shift", [])]))
    bins = keys.get("bins", default_bins)
    check_count("bins", bins, 1, MAX_BINS)
    rehearse = keys.get("rehearse")
    if rehearse is not None:
        check_choice("rehearse", rehearse, ("auto", "off"))
    ood = tuple(keys.get("ood", []))
    test_on = keys.get("test_on", {})
    taken = {name.casefold(): "a shift level" for name in (*LEVELS, SHIFTED)}
    taken |= {str(Path(name)).casefold(): "a set in ood" for name in ood}
    for name in test_on:
        if owner := taken.get(str(Path(name.strip())).casefold()):
            raise CalwrapError(f'test_on has the name "{name}", which is that of {owner}. Choose another.')
    return Scoring(shift=tuple(levels), ood=ood, bins=bins, test_on=test_on, rehearse=rehearse)


def _expand_grid(keys: Table, most_runs: int, registry: PluginRegistry) -> list[Run]:
    """Return a run for each combination of a grid's data, architectures, plugins and seeds."""
    axes = [keys.get(key, [getattr(Settings, key)]) for key in AXES]
    if math.prod(map(len, axes)) > most_runs:
        raise CalwrapError(f"the study has over {MAX_RUNS:,} runs.")
    common = Settings(**{key: keys[key] for key in SINGLES if key in keys and key not in SCORING_SINGLES})
    if common.track:
        common = replace(common, track=parse_shift_level(common.track, "track"))
    check_choice("recipe", common.recipe, RECIPES)
    scoring = _parse_scoring(keys, RECIPES[common.recipe].bins)
    runs = []
    for data, arch, written_plugins, seed in itertools.product(*axes):
        plugins = choose_plugins([written_plugins], registry)
        data = data.lower() if is_named(data) else data
        settings = replace(common, data=data, arch=arch, plugin=tuple(map(spell_spec, plugins)), seed=seed)
        check_settings(settings)
        runs.append(Run.from_settings(settings, scoring, spell_short_spec(plugins), written_plugins))
    return runs
