"""Passing many images through a network, in batches that fit its memory."""

from collections.abc import Callable
from typing import TypeVar

import torch

PIXELS_PER_INFERENCE_BATCH = 256 * 32 * 32
BATCHES_AHEAD = 2

T = TypeVar("T")


def inference_batch_size(shape: tuple[int, ...]) -> int:
    return min(max(PIXELS_PER_INFERENCE_BATCH // (shape[-2] * shape[-1]), 32), 1024)


def is_out_of_memory(error: BaseException) -> bool:
    """torch's allocator for the host raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator: " in str(error)


def parts_from(start: int, count: int, size: int) -> list[slice]:
    """The batch that begins at `start`, and those that are worth reading meanwhile."""
    return [slice(first, first + size) for first in range(start, count, size)[: 1 + BATCHES_AHEAD]]


def in_batches(
    work: Callable[[slice], T], count: int, size: int, expect: Callable[[slice], None] = lambda part: None
) -> list[T]:
    """What `work` gives for one part of `range(count)` after another. `expect` hears of each part beforehand.

    A part that runs out of memory is tried again at half the size, which then holds for the rest.
    """
    results, start = [], 0
    while parts := parts_from(start, count, size):
        for part in parts:
            expect(part)
        try:
            results.append(work(parts[0]))
            start += size
        except (RuntimeError, MemoryError) as error:
            size = min(size, count - start) // 2
            if not (size and is_out_of_memory(error)):
                raise
    return results
