"""Fish (Shi et al., ICLR 2022, Algorithm 1).

One Adam step on each context in turn leads from θ to θ̃; then θ ← θ + ε·(θ̃ - θ), for BatchNorm's statistics too.
As in DomainBed, the order is fixed and Adam's moments persist.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, choice, hparam, register_algorithm

from ._contexts import ContextAlgorithm, inputs_for


@register_algorithm("Fish")
class Fish(ContextAlgorithm):
    """Favours directions on which the contexts' gradients agree."""

    @dataclass(frozen=True)
    class HParams:
        meta_lr: float = hparam(0.5, search=choice(0.05, 0.1, 0.5), within=(0, None), help="ε")

    def update(self, batch: Batch) -> Tensor:
        values = [value for value in self.network.state_dict().values() if value.is_floating_point()]
        starts, losses = [value.clone() for value in values], []
        for members in batch.by_context().values():
            x, rows = inputs_for(self.network, batch.x, members)
            losses.append(self.minimize(F.cross_entropy(self.network(x)[rows], batch.y[members]), self.optimizer))
        for value, start in zip(values, starts, strict=True):
            value.lerp_(start, 1 - self.hparams.meta_lr)
        return torch.stack(losses).mean()
