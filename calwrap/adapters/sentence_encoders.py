"""A frozen sentence encoder: its embeddings for training a head, and the two together as one network."""

import contextlib
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import h5py
import numpy as np
import torch
from torch import nn

from calwrap.adapters.hugging_face import PREFIX, load_encoder
from calwrap.adapters.image_options import ImageOptions
from calwrap.adapters.modules import module_modality
from calwrap.adapters.tokenizer_files import FoundTokenizer, pretrained_tokenizer
from calwrap.data.rows import Rows
from calwrap.inputs.modality import Modality
from calwrap.schema.errors import CalwrapError, cause
from calwrap.schema.reading import TOKENIZER_KEY
from calwrap.scoring.pruning import limit_gb, prune
from calwrap.system.files import cache_home
from calwrap.system.notices import note, progress
from calwrap.system.outputs import replacing

CACHE_FORMAT = 1
TEXTS = 4096  # are sorted by length together
MOST_ROWS = 512  # in a batch


class Pooled(nn.Module):
    """The mean of a text's tokens, at length 1, and then the head."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(**inputs)[0]
        mask = inputs["attention_mask"][:, :, None].to(tokens.dtype)
        return self.head(nn.functional.normalize((tokens * mask).sum(1), dim=1))


@dataclass(frozen=True)
class SentenceEncoder:
    module: Any
    modality: Modality
    tokenizer: FoundTokenizer

    @classmethod
    def load(cls, arch: str) -> "SentenceEncoder":
        name = arch.removeprefix(PREFIX)
        module = load_encoder(name)
        modality, tokenizer = module_modality(module, ImageOptions(), pretrained_tokenizer(name), None)
        assert tokenizer
        return cls(module, modality, tokenizer)

    @cached_property
    def digest(self) -> str:
        """Of what decides an embedding, in a form that no library's version changes. The pooler is not used."""
        found = hashlib.sha256(repr(sorted(self.tokenizer.tokenizer.get_vocab().items())).encode())
        parts = (each for name, each in self.module.named_parameters() if not name.startswith("pooler"))
        for part in sorted(hashlib.sha256(each.detach().cpu().contiguous().numpy()).digest() for each in parts):
            found.update(part)
        return found.hexdigest()

    def embeddings(self, rows: Rows, device: torch.device) -> np.ndarray:
        key = f"embeddings {CACHE_FORMAT} {self.digest} {self.modality.metadata[TOKENIZER_KEY]}".encode()
        path = cache_home() / f"{hashlib.sha256(key + rows.hashes.tobytes()).hexdigest()[:40]}.h5"
        with contextlib.suppress(OSError, KeyError), h5py.File(path) as file:
            cached = file["embeddings"][:]
            path.touch()  # the last use, by which the cache is pruned
            note(f"Reading the embeddings of {len(rows):,} texts from the cache")
            return cached
        self.modality.warn_of(rows)
        blocks = [some for _, some in rows.batches(TEXTS)]
        embeddings = np.concatenate([self._run(some, device) for some in progress(blocks, "Encoding", len(blocks))])
        with replacing(path) as scratch, h5py.File(scratch, "w") as file:
            file.attrs["format"] = CACHE_FORMAT
            file.create_dataset("embeddings", data=embeddings, fletcher32=True)
        prune(limit_gb())
        return embeddings

    @torch.inference_mode()
    def _run(self, rows: Rows, device: torch.device) -> np.ndarray:
        network = Pooled(self.module, nn.Identity()).to(device)
        feeds = self.modality.feeds(rows.source.columns, rows.index)
        places, parts = [], []
        for batch in self.modality.batches(feeds, MOST_ROWS, device.type == "cpu"):
            inputs = {name: torch.from_numpy(each).to(device) for name, each in batch.feeds.items()}
            try:
                parts.append(network(**inputs).cpu().numpy())
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                raise CalwrapError(f"The encoder fails on these texts: {cause(error)}.") from error
            places.append(batch.rows)
        return np.concatenate(parts)[np.argsort(np.r_[tuple(places)])]
