"""A split's images as tensors, where a batch is one index look-up."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from ..sources.rows import stays_on_disk
from .data import Split
from .prefetch import Prefetcher

# Several runs may share a card, and the networks need room too.
MAX_SHARE_OF_FREE_GPU_MEMORY = 0.2


class ImageStore:
    """The images sit on the device if they fit. Otherwise large ones are read in threads, and small ones mapped."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.rows, self.device = torch.from_numpy(split.rows), device
        size = len(split) * math.prod(split.images.shape[1:]) * split.images.dtype.itemsize
        is_too_large = (
            device.type == "cuda" and size >= MAX_SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
        )
        if isinstance(split.images, np.ndarray):
            with warnings.catch_warnings(action="ignore"):  # torch warns that a read-only map is not writable
                self.images = torch.from_numpy(split.images)
        self.prefetcher: Prefetcher | None = None
        if is_too_large or stays_on_disk(split.images):
            self.prefetcher = Prefetcher(split.images, pinned=device.type == "cuda")
        if device.type != "cpu" and not is_too_large:
            reader, self.prefetcher = self.prefetcher, None
            self.images = reader.take_all(split.rows, device) if reader else self.images[self.rows].to(device)
            self.rows = torch.arange(len(split), device=device)

    def expect(self, index: Tensor | slice) -> None:
        """Start reading images that will soon be asked for."""
        if self.prefetcher:
            self.prefetcher.expect(self._rows_at(index).numpy())

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        """Float images; uint8 ones are scaled to [0, 1]."""
        if self.prefetcher:
            stored = self.prefetcher.take(self._rows_at(index).numpy())
            stored = stored.to(self.device, non_blocking=True, copy=stored.is_floating_point())
        else:
            stored = self.images.index_select(0, self._rows_at(index))
        return stored.float().mul_(1 / 255) if stored.dtype == torch.uint8 else stored.float()

    def _rows_at(self, index: Tensor | slice) -> Tensor:
        return self.rows[index] if isinstance(index, slice) else self.rows.index_select(0, index.to(self.rows.device))


class ViewStore:
    """The stored augmented copies of a split's frozen features."""

    def __init__(self, split: Split, device: torch.device) -> None:
        assert split.views is not None
        self.count = split.views.shape[1]
        rows = (split.rows[:, None] * self.count + np.arange(self.count)).ravel()
        self.store = ImageStore(Split(split.views.reshape(-1, *split.views.shape[2:]), 0 * rows, rows=rows), device)

    def draw(self, index: Tensor, n: int) -> list[Tensor]:
        """`n` different random views of each example, or as many as there are."""
        picks = torch.rand(len(index), self.count, device=index.device).argsort(1)
        return [self.store[index * self.count + pick] for pick in picks.T[:n]]
