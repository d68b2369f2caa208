"""A split's images as tensors, where a batch is one index look-up."""

import warnings

import numpy as np
import torch
from torch import Tensor

from .data import Split

# Several runs may share a card, and the networks need room too.
MAX_SHARE_OF_FREE_GPU_MEMORY = 0.2


class ImageStore:
    """The images sit on the device if they fit, and otherwise stay memory-mapped."""

    def __init__(self, split: Split, device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore"):  # torch warns that a read-only map is not writable
            images = torch.from_numpy(split.images)
        rows = torch.from_numpy(split.rows)
        size = len(rows) * images[0].nbytes
        is_too_large = (
            device.type == "cuda" and size >= MAX_SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
        )
        if device.type != "cpu" and not is_too_large:
            images, rows = images[rows].to(device), torch.arange(len(rows), device=device)
        self.images, self.rows, self.device = images, rows, device

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        """Float images; uint8 ones are scaled to [0, 1]."""
        rows = self.rows[index] if isinstance(index, slice) else self.rows.index_select(0, index.to(self.rows.device))
        stored = self.images.index_select(0, rows).to(self.device)
        return stored.float().mul_(1 / 255) if stored.dtype == torch.uint8 else stored.float()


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
