"""Reading batches of stored images on other threads, before they are asked for.

It is only ever a head start: a batch that was not expected is read when it is asked for, and is the same.
Threads are enough, since reading, decoding and copying all release the interpreter's lock.
"""

import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..sources.rows import row_reader
from .inference import BATCHES_AHEAD

MIN_THREADS, MAX_THREADS = 4, 16
MAX_EXPECTED = 2 * (1 + BATCHES_AHEAD)  # training's batches stay while an evaluation reads its own
BYTES_PER_TRANSFER = 16_000_000


class _Reading(NamedTuple):
    key: bytes
    batch: Tensor
    parts: list[Future[None]]


class Prefetcher:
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
