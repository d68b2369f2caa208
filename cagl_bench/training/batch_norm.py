"""Letting BatchNorm take a pass of one image, which has no variance where its feature map is 1×1.

torch refuses such a pass. Here that layer then uses its running statistics, as in evaluation, and leaves them alone.
"""

import functools
from typing import Any

from torch import nn

from ..messages import say


def allow_single_values(model: nn.Module) -> None:
    for layer in model.modules():
        is_batch_norm = isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats
        if is_batch_norm and _before not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_before)
            layer.register_forward_hook(_after)


def _before(layer: Any, inputs: tuple[Any, ...]) -> None:
    if layer.training and inputs and inputs[0].shape[1:2] == (inputs[0].numel(),):
        _tell_once()
        layer.training, layer.own_statistics = False, (layer.running_mean, layer.running_var)
        # Copies, since the backward pass reads them, and another pass of this step may change the layer's own.
        layer.running_mean, layer.running_var = (values.clone() for values in layer.own_statistics)


def _after(layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
    if "own_statistics" in vars(layer):
        layer.training, (layer.running_mean, layer.running_var) = True, vars(layer).pop("own_statistics")


HOOKS = (_before, _after)
"""A checkpoint must know them from the start, since a layer that a stage makes may be the first to hold them."""


@functools.cache
def _tell_once() -> None:
    say(
        "BatchNorm was given a single value a channel, and uses its running statistics for such a pass. If most "
        "passes hold one image, raise batch_size or set batch_norm=frozen"
    )
