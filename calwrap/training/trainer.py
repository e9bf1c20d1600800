"""The training step and the epoch. Plugins are known here only by their kind."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from calwrap.metrics.row_scores import RowScores, mean
from calwrap.plugin.contract import Context
from calwrap.schema.errors import CalwrapError
from calwrap.schema.figures import EpochMetrics
from calwrap.schema.preprocessing import Preprocessing
from calwrap.system import ranks
from calwrap.system.notices import progress
from calwrap.training.architectures import skip_padding
from calwrap.training.augment import augment
from calwrap.training.capture import CapturedStep, Step
from calwrap.training.feeds import HeldFeed
from calwrap.training.guards import built
from calwrap.training.recipes import Recipe

CHECK_EVERY = 50  # steps between looks at the loss, each of which stalls a GPU


def torch_device(device: str) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        reason = "no CUDA device or driver was found" if torch.version.cuda else "this torch has no CUDA support"
        raise CalwrapError(f"--device cuda cannot be used: {reason}. Use --device cpu, or run `calwrap doctor`.")
    if device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())) % torch.cuda.device_count())
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda", torch.cuda.current_device())


def _generator(device: torch.device) -> torch.Generator:
    """A CUDA graph draws new numbers at each replay only from its device's default generator."""
    return torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.Generator()


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        plugins: Sequence[Any],  # the batch transforms, then the loss
        recipe: Recipe,
        preprocessing: Preprocessing | None,  # None where the inputs are embeddings, as [N, D, 1, 1]
        prior: torch.Tensor,
        seed: int,
    ) -> None:
        self.device, self.recipe, self.seed = prior.device, recipe, seed
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cpu":
            skip_padding(network)
        self.optimizer = recipe.make_optimizer(network.parameters())
        self.generator = _generator(self.device).manual_seed(seed)
        context = Context(prior, self.device, self.generator)
        *self._transforms, self._loss = (built(plugin, context) for plugin in plugins)
        self._loss_name, self._classes = plugins[-1].name, len(prior)
        self._mean_and_std = [
            255 * torch.tensor(values, device=self.device).view(-1, 1, 1)
            for values in ((preprocessing.mean, preprocessing.std) if preprocessing else ())
        ]
        self._mixed = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._shared: nn.Module = self.network
        self._update: Step = self.step
        if ranks.count() > 1:
            ranks.joined()
            self._shared = nn.parallel.DistributedDataParallel(self.network)
        elif self.device.type == "cuda" and all(plugin.capturable for plugin in plugins):
            self._update = CapturedStep(self.step)

    def _inputs(self, pixels: torch.Tensor, augmented: bool) -> torch.Tensor:
        if not self._mean_and_std:
            return pixels
        mean, std = self._mean_and_std
        images = pixels.permute(0, 3, 1, 2).float()
        if augmented:
            images = augment(images, self.generator)
        return (images - mean) / std

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._mixed, cache_enabled=False):
            network = self._shared if self.network.training else self.network
            return network(images.contiguous(memory_format=torch.channels_last)).float()

    def step(self, pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """One update. Returns the loss, and the share of rows whose heaviest target was predicted."""
        images = self._inputs(pixels, self.recipe.augment)
        targets = torch.zeros(len(labels), self._classes, device=self.device).scatter_(1, labels[:, None], 1.0)
        for transform in self._transforms:
            images, targets = transform(images, targets)
        logits = self._logits(images)
        loss = self._loss(logits, targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return torch.stack([loss.detach().float(), (logits.argmax(1) == targets.argmax(1)).float().mean()])

    def _set_lr(self, lr: float) -> None:
        (group,) = self.optimizer.param_groups
        group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], torch.Tensor) else lr

    def train_epoch(self, feed: HeldFeed, epoch: int) -> tuple[float, float]:
        """Returns the mean loss and the training accuracy."""
        self.network.train()
        plan = feed.shuffled(self.recipe.batch_size, self.seed, epoch)
        if ranks.count() > 1:  # each takes its share of every batch, with randomness of its own
            plan = [batch[ranks.rank() :: ranks.count()] for batch in plan]
            seed = int(np.random.SeedSequence([self.seed, epoch, ranks.rank()]).generate_state(1)[0])
            torch.manual_seed(seed)
            self.generator.manual_seed(seed + 1)
        totals = torch.zeros(2, device=self.device)
        batches = progress(feed.batches(plan), f"Epoch {epoch + 1}/{self.recipe.epochs}", len(plan))
        for done, (pixels, labels) in enumerate(batches):
            self._set_lr(self.recipe.lr_at((epoch + (done + 0.5) / len(plan)) / self.recipe.epochs))
            totals.add_(self._update(pixels, labels), alpha=len(labels))
            if done % CHECK_EVERY == 0 and not all(ranks.gather(bool(totals.isfinite().all()))):
                break
        if ranks.count() > 1:
            ranks.joined().all_reduce(totals)
            for buffer in self.network.buffers():  # batch norm's statistics, which the last step left apart
                ranks.joined().broadcast(buffer, 0)
        if not all(values.isfinite().all() for values in (totals, *self.network.parameters())):
            raise CalwrapError(
                f'The loss "{self._loss_name}" turned NaN or infinite in epoch {epoch + 1}, so training stopped '
                "and no model was replaced. Lower --lr, or check the plugin and its parameters."
            )
        loss, accuracy = (totals / len(feed)).tolist()
        return loss, accuracy

    @torch.no_grad()
    def score(self, feed: HeldFeed) -> EpochMetrics:
        """The uncalibrated metrics, the mean L2 norm of the logits, and the reliability bins."""
        self.network.eval()
        parts, norms = [], []
        for pixels, labels in feed.batches(feed.in_order(max(64, self.recipe.batch_size))):
            logits = self._logits(self._inputs(pixels, augmented=False)).cpu().numpy()
            parts.append(RowScores.from_logits(logits, labels.cpu().numpy()))
            norms.append(np.linalg.norm(logits, axis=1))
        scores, bins = RowScores.joined(parts), self.recipe.bins
        norm = mean(np.concatenate(norms))
        return {**scores.metrics(bins), "logit_norm": norm, "bins": scores.reliability(bins).to_json()}

    def state(self) -> dict[str, Any]:
        """What resuming needs beside the weights."""
        random = {"torch": torch.get_rng_state(), "plugins": self.generator.get_state()}
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        return {"optimizer": self.optimizer.state_dict(), "rng": random, "device": self.device.type}

    def restore(self, state: dict[str, Any]) -> None:
        # The groups stay this run's own, since their settings depend on the device.
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]["state"]})
        torch.set_rng_state(state["rng"]["torch"])
        if state["device"] == self.device.type:  # each kind of device has its own kind of generator
            self.generator.set_state(state["rng"]["plugins"])
            if self.device.type == "cuda":
                torch.cuda.set_rng_state(state["rng"]["cuda"], self.device)
