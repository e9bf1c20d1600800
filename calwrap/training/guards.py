"""Hold a plugin's functions to their contract, and put any failure down to the plugin."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from calwrap.plugin.contract import Context, Loss
from calwrap.schema.errors import CalwrapError, cause


def built(plugin: Any, context: Context) -> Callable[[torch.Tensor, torch.Tensor], Any]:
    function = _blamed(plugin.name, plugin.build, context)
    check = _check_loss if isinstance(plugin, Loss) else _check_batch

    def call(values: torch.Tensor, targets: torch.Tensor) -> Any:
        result = _blamed(plugin.name, function, values, targets)
        check(plugin.name, result, values, targets)
        return result

    return call


def _blamed(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:2]  # the plugin's own, if the call got that far
        where = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames)
        raise CalwrapError(f'The plugin "{name}" failed: {type(error).__name__}: {cause(error)}{where}.') from error


def _check_loss(name: str, loss: Any, logits: torch.Tensor, targets: torch.Tensor) -> None:
    if not (isinstance(loss, torch.Tensor) and loss.ndim == 0 and loss.requires_grad):
        raise CalwrapError(f'The loss "{name}" must return one number that has a gradient, such as losses.mean().')


def _check_batch(name: str, batch: Any, images: torch.Tensor, targets: torch.Tensor) -> None:
    parts = batch if isinstance(batch, tuple | list) else ()
    kinds = [(each.dtype, each.ndim, each.shape[1:2]) if isinstance(each, torch.Tensor) else None for each in parts]
    wanted = [(each.dtype, each.ndim, each.shape[1:2]) for each in (images, targets)]
    if kinds != wanted or len(parts[0]) != len(parts[1]):
        raise CalwrapError(
            f'The batch transform "{name}" must return a pair: float32 images [N, C, H, W] and soft targets [N, K].'
        )
