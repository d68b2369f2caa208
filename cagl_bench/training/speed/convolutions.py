"""Letting cuDNN search for its fastest kernels only while that pays.

It searches anew for each shape of input, and some methods keep changing their batch size.
"""

from typing import Any

import torch
from torch import nn

from ...plugin.networks import Network

# A training batch, an evaluation batch and each split's last one, with room to spare.
MAX_SEARCHED_SHAPES = 12


def search_while_shapes_repeat(module: nn.Module) -> None:
    shapes: set[torch.Size] = set()

    def note_shape(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        shapes.update(x.shape for x in inputs[:1])
        if len(shapes) > MAX_SEARCHED_SHAPES:
            torch.backends.cudnn.benchmark = False

    torch.backends.cudnn.benchmark = True
    for network in module.modules():
        if isinstance(network, Network):
            network.features.register_forward_pre_hook(note_shape)
