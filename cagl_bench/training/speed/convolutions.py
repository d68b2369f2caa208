"""Letting cuDNN search for its fastest kernels only while that pays: it searches anew for each shape of batch."""

import torch

MAX_SEARCHED_SIZES = 4


class KernelSearch:
    def __init__(self) -> None:
        self._sizes: set[int] = set()
        torch.backends.cudnn.benchmark = True

    def note_batch(self, size: int) -> None:
        self._sizes.add(size)
        if len(self._sizes) > MAX_SEARCHED_SIZES:
            torch.backends.cudnn.benchmark = False
