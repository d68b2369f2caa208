"""A split's images as tensors, where a batch is one index look-up."""

import math
import os
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..sources.rows import row_reader, stays_on_disk
from .data import Split
from .inference import BATCHES_AHEAD

# Several runs may share a card, and the networks need room too.
MAX_SHARE_OF_FREE_GPU_MEMORY = 0.2
MIN_THREADS, MAX_THREADS = 4, 16
MAX_EXPECTED = 2 * (1 + BATCHES_AHEAD)  # training's batches stay while an evaluation reads its own
BYTES_PER_TRANSFER = 16_000_000


class _Reading(NamedTuple):
    key: bytes
    batch: Tensor
    parts: list[Future[None]]


class Prefetcher:
    """Reads batches before they are asked for. One that was not expected is read when it is, and is the same.

    Threads are enough, since reading, decoding and copying all release the interpreter's lock.
    """

    def __init__(self, images: np.ndarray, *, pinned: bool) -> None:
        from joblib import cpu_count

        self._read, self._shape, self._pinned = row_reader(images), images.shape[1:], pinned
        self._dtype = torch.from_numpy(np.empty(0, images.dtype)).dtype
        self._threads = min(max(cpu_count(), MIN_THREADS), MAX_THREADS)
        self._process = -1
        self._last: _Reading | None = None

    def expect(self, rows: np.ndarray) -> None:
        self._open_pool()
        if (key := rows.tobytes()) not in self._expected:
            self._expected[key] = self._start(rows)
        if len(self._expected) > MAX_EXPECTED:
            for part in self._expected.pop(next(iter(self._expected))).parts:
                part.cancel()

    def take(self, rows: np.ndarray) -> Tensor:
        """On the host. Do not change it: it is kept for a step that makes several views of one batch."""
        self._open_pool()
        key = rows.tobytes()
        reading = self._expected.pop(key, None)
        if reading is None:
            reading = self._last if self._last and self._last.key == key else self._start(rows)
        for part in reading.parts:
            part.result()
        self._last = reading
        return reading.batch

    def take_all(self, rows: np.ndarray, device: torch.device) -> Tensor:
        """On the device, without ever holding them all on the host."""
        whole = torch.empty(len(rows), *self._shape, dtype=self._dtype, device=device)
        size = max(BYTES_PER_TRANSFER // (math.prod(self._shape) * whole.itemsize), 1)
        for start in range(0, len(rows), size):
            whole[start : start + size].copy_(self.take(rows[start : start + size]))
        return whole

    def _open_pool(self) -> None:
        if self._process != os.getpid():  # a fork, such as a plugin's DataLoader makes, has none of the threads
            self._process, self._pool = os.getpid(), ThreadPoolExecutor(self._threads, "prefetch")
            self._expected: dict[bytes, _Reading] = {}
            self._last = None

    def _start(self, rows: np.ndarray) -> _Reading:
        batch = torch.empty(len(rows), *self._shape, dtype=self._dtype, device="cpu", pin_memory=self._pinned)
        shares = zip(np.array_split(rows, self._threads), np.array_split(batch.numpy(), self._threads), strict=True)
        parts = [self._pool.submit(self._read, some, target) for some, target in shares if len(some)]
        return _Reading(rows.tobytes(), batch, parts)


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
