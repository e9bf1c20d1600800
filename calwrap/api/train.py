"""`calwrap train`: from settings to a finished checkpoint, one saved epoch at a time."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from calwrap.data import provenance
from calwrap.data.loading import is_named, load
from calwrap.data.named import NAMED
from calwrap.data.rows import Dataset
from calwrap.data.shifts import CLEAN, shift_level
from calwrap.data.splits import validation_share, with_splits
from calwrap.plugin.contract import Plugin
from calwrap.plugin.specs import choose, short_spec, spec_of
from calwrap.schema.errors import CalwrapError, check_choice, check_count, listing
from calwrap.system import ranks
from calwrap.system.files import PathLike, writable_file
from calwrap.system.notices import note, warn
from calwrap.training import architectures, recipes
from calwrap.training.checkpoint import Checkpoint, Settings
from calwrap.training.feeds import Feed, geometry
from calwrap.training.trainer import Trainer, torch_device


def train(
    *,
    plugin: str | Plugin | Sequence[str | Plugin] | None = None,
    data: PathLike | None = None,
    arch: str | None = None,
    pretrained: bool | None = None,
    size: int | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    track: str | None = None,
    seed: int | None = None,
    resume: bool = False,
    download: bool = False,
    device: str = "auto",
    out: PathLike = "model.pt",
) -> dict[str, Any]:
    """Train a classifier and write its checkpoint. Returns what `calwrap train --json` prints.

    A setting left at None takes its default (`ce` on `digits`, `small-cnn`, the `quick` recipe, seed 0)
    or, with `resume`, the value that the interrupted run had.
    """
    if not isinstance(data, str | os.PathLike | None):
        raise CalwrapError("train takes data by name or path, so that its checkpoint can find it again.")
    out = writable_file(out, data)
    check_choice("--device", device, ("auto", "cpu", "cuda"))
    plugins = (
        choose([plugin] if isinstance(plugin, str) or not isinstance(plugin, Sequence) else plugin) if plugin else None
    )
    given = {
        "plugin": plugins and tuple(map(spec_of, plugins)),
        "data": data and (str(data).lower() if is_named(data) else str(Path(data).resolve())),
        "arch": arch,
        "pretrained": pretrained,
        "size": size,
        "recipe": recipe,
        "epochs": epochs,
        "lr": lr,
        "batch_size": batch_size,
        "track": track and shift_level(track, "--track"),
        "seed": seed,
    }
    given = {name: value for name, value in given.items() if value is not None}
    earlier = _earlier_run(out, given, resume)
    settings = earlier.settings if earlier else Settings(**given)  # type: ignore[arg-type]
    check_settings(settings)
    if len(set(ranks.gather(earlier and len(earlier.history)))) > 1:
        raise CalwrapError(f"The ranks see different copies of {side_file(out)}. Put --out on a shared disk.")
    if earlier and not side_file(out).exists():
        note(f"{out} has already finished.")
        return _document(earlier, out)
    plugins = plugins or choose(settings.plugin)
    on = torch_device(device)
    dataset = load(data or settings.data, download)
    with torch.random.fork_rng([on] if on.type == "cuda" else []):
        checkpoint = _run(settings, plugins, dataset, on, earlier, side_file(out))
    if ranks.is_leader():
        side_file(out).replace(out)
    ranks.gather(None)  # no rank returns before the file is there
    return _document(checkpoint, out)


def side_file(out: Path) -> Path:
    return out.with_name(out.name + ".partial")


def check_settings(settings: Settings) -> None:
    check_choice("--recipe", settings.recipe, recipes.RECIPES)
    architectures.check_name(settings.arch, settings.pretrained)
    for name, least in ("size", 1), ("epochs", 1), ("batch_size", 2 * ranks.count()), ("seed", 0):
        if getattr(settings, name) is not None:
            check_count("--" + name.replace("_", "-"), getattr(settings, name), least)
    if settings.lr is not None and not 0 < settings.lr < math.inf:
        raise CalwrapError(f"--lr must be above 0, not {settings.lr}.")


def _earlier_run(out: Path, given: dict[str, Any], resume: bool) -> Checkpoint | None:
    side = side_file(out)
    if not resume:
        if side.exists():
            warn(f"{side} holds an unfinished run, which this one replaces after an epoch. --resume continues it.")
        return None
    path = side if side.exists() else out
    earlier = Checkpoint.load(path) if path.exists() else None
    changed = [name for name, value in given.items() if earlier and getattr(earlier.settings, name) != value]
    if earlier and changed and path == side:
        was = getattr(earlier.settings, changed[0])
        raise CalwrapError(
            f"{side} was started with {changed[0]} = {was!r}, not {given[changed[0]]!r}. "
            "Repeat its settings or leave them out, or drop --resume to start again."
        )
    if earlier is None or changed:
        note(f"Starting {out} from the beginning.")
        return None
    return earlier


def _check_classes(dataset: Dataset) -> None:
    classes = np.array(dataset.class_names())
    if len(classes) < 2:
        raise CalwrapError(f'{dataset.title} has only the class "{classes[0]}". A classifier needs two or more.')
    counts = {name: np.bincount(rows.labels, minlength=len(classes)) for name, rows in dataset.splits.items()}
    lone, untrained = sum(counts.values()) == 1, counts.get("train", sum(counts.values())) == 0
    for faulty, fault in (lone, "only one image"), (untrained, "no training images"):
        if np.any(faulty) and not dataset.name:
            raise CalwrapError(
                f"{dataset.title} has {fault} of the class {listing(classes[faulty])}. Add more, or remove the class."
            )


def _run(
    settings: Settings,
    plugins: list[Plugin],
    dataset: Dataset,
    device: torch.device,
    earlier: Checkpoint | None,
    side: Path,
) -> Checkpoint:
    _check_classes(dataset)
    val_share = recipes.RECIPES[settings.recipe].val_share or validation_share(dataset)
    dataset = with_splits(dataset, val_share)
    rows, classes = dataset.split("train"), dataset.class_names()
    shapes = set().union(*(split.shapes for split in dataset.splits.values()))
    fingerprints = {name: dataset.split(name).fingerprint for name in ("train", "val")}
    fingerprints["sketch"] = provenance.sketch([rows])
    if earlier and (earlier.fingerprints, earlier.classes) != (fingerprints, classes):
        raise CalwrapError(f"{dataset.title} has changed since {side} was written. Drop --resume to start again.")

    recipe = recipes.sized(settings.recipe, len(rows), settings.pretrained)
    chosen = {name: getattr(settings, name) or getattr(recipe, name) for name in ("epochs", "lr", "batch_size")}
    settings, recipe = replace(settings, **chosen), replace(recipe, **chosen)
    stretch_to = NAMED[dataset.name].stretch_to if dataset.name else None
    default_size = 64 if settings.arch == architectures.SMALL_CNN else stretch_to or 224
    preprocessing = replace(geometry(shapes, settings.size, default_size), stretch=bool(stretch_to))
    small_stem = recipe.small_stem and max(preprocessing.size) <= 32 and not settings.pretrained
    shape = (preprocessing.channels, *preprocessing.size)
    architecture = architectures.Architecture(settings.arch, len(classes), shape, small_stem)
    torch.manual_seed(settings.seed)
    network = earlier.network() if earlier else architectures.build(architecture, settings.pretrained)
    architectures.check_fits(network, architecture)

    note(
        f"Training {settings.arch} with {short_spec(plugins)} on {device.type}: {len(rows):,} images of "
        f"{shape[2]}×{shape[1]} in {len(classes)} classes, and {len(dataset.split('val')):,} to validate on"
    )
    feed = Feed(rows, preprocessing, device)
    preprocessing = earlier.preprocessing if earlier else feed.standardised()
    levels = dict.fromkeys([CLEAN, settings.track or CLEAN])
    validation = {level: Feed(dataset.split("val"), preprocessing, device, level) for level in levels}
    prior = (feed.labels.bincount(minlength=len(classes)) / len(feed)).float()
    trainer = Trainer(network, plugins, recipe, preprocessing, prior, settings.seed)
    checkpoint = earlier or Checkpoint(
        settings, architecture, preprocessing, classes, val_share, fingerprints, [], {}, {}
    )
    if earlier:
        trainer.restore(earlier.trainer)
        note(f"Resuming after epoch {len(earlier.history)}")
    for epoch in range(len(checkpoint.history), recipe.epochs):
        started = time.perf_counter()
        entry: dict[str, Any] = {"epoch": epoch + 1} | trainer.train_epoch(feed, epoch)
        entry["sets"] = {level: trainer.score(scored) for level, scored in validation.items()}
        entry["seconds"] = round(time.perf_counter() - started, 2)
        history = [*checkpoint.history, entry]
        checkpoint = replace(checkpoint, history=history, weights=network.state_dict(), trainer=trainer.state())
        if ranks.is_leader():
            checkpoint.save(side)
        note(_epoch_line(entry, recipe.epochs))
    return checkpoint


def _epoch_line(entry: dict[str, Any], epochs: int) -> str:
    scored = (
        f"{'val' if level == CLEAN else level} accuracy {figures['accuracy']:.3f}  ECE {figures['ece']:.3f}"
        for level, figures in entry["sets"].items()
    )
    count = f"{entry['epoch']:>{len(str(epochs))}}/{epochs}"
    return f"epoch {count}  loss {entry['loss']:.3f}  {'  '.join(scored)}  {entry['seconds']:.1f} s"


def _document(checkpoint: Checkpoint, out: Path) -> dict[str, Any]:
    return {"format": 1, "path": str(out), "classes": list(checkpoint.classes), "history": checkpoint.history}
