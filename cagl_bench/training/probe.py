"""A model's answer to fixed noise. It is saved with the weights, so that a rebuilt model can be checked."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..plugin.training_set import evaluating
from .randomness import own_randomness


def probe(
    model: nn.Module, preprocess: Callable[[Tensor], Tensor], shape: Sequence[int], device: torch.device
) -> Tensor:
    """`shape` is that of a stored image."""
    noise = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0), device="cpu")
    with evaluating(model), own_randomness(0, device):
        return model(preprocess(noise.to(device))).cpu()
