"""ERM++ (Teterwak et al., "An Improved Baseline for Domain Generalization", arXiv 2304.01973), as in DomainBed.

A warm start trains the head alone, and then ERM trains everything. What predicts is the running mean of the weights and
buffers after each step since step s,

    θ̄_t = θ̄_{t-1} + (θ_t - θ̄_{t-1}) / (t - s + 1),

and each batch also passes through θ̄, to refresh live BatchNorm's statistics. On frozen features the head is all there
is, and the mean is what remains of the method.

Departures: the warm start and s are shares of the run, which are the authors' 500 and 600 steps of 5,000. The network
is the recipe's. Theirs is `network=timm/resnet50.ram_in1k` with `batch_norm=live`, which is part of the method. Like
DomainBed's plain training script, this neither cuts the rate when the validation loss stalls nor trains again with the
validation images, which here select.
Not confirmed: the paper's text was not at hand.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Algorithm, Batch, Distribution, hparam, register_algorithm

from ._contexts import has_live_batch_norm


@register_algorithm("ERM++", aliases=("ERMPlusPlus",), replaceable=True)
class ERMPlusPlus(Algorithm):
    """Warms the head up, fine-tunes, and predicts with the running mean of the weights."""

    @dataclass(frozen=True)
    class HParams:
        linear_for: float = hparam(0.1, within=(0, 1), help="the fraction of the run that trains the head alone")
        linear_lr: float | None = hparam(None, within=(0, None), help="its rate; lr if not given, and drawn like lr")
        average_from: float = hparam(0.12, within=(0, 1), help="s, as a fraction of the run")

    fine_tunes = True
    n_averaged: Tensor

    @classmethod
    def search_on(cls, space: dict[str, Distribution], fixed: Collection[str]) -> dict[str, Distribution]:
        return space if "lr" in fixed or "lr" not in space else {"linear_lr": space["lr"]} | space

    def setup(self) -> None:
        """`network` is θ̄, so that a saved model needs no more than that."""
        self.live = copy.deepcopy(self.network)
        self.head_optimizer = self.make_optimizer(self.live.head, lr=self.hparams.linear_lr)
        self.optimizer = self.make_optimizer(self.live)
        self.register_buffer("n_averaged", torch.zeros(()))

    def update(self, batch: Batch) -> Tensor:
        is_warm = self.reached(fraction=self.hparams.linear_for)
        with torch.set_grad_enabled(is_warm):
            features = self.live.features(batch.x)
        loss = F.cross_entropy(self.live.head(features), batch.y)
        loss = self.minimize(loss, self.optimizer if is_warm else self.head_optimizer)
        self.average(batch.x)
        return loss

    @torch.no_grad()
    def average(self, x: Tensor) -> None:
        """Until step s, θ̄ is a copy of θ."""
        if is_averaging := self.reached(fraction=self.hparams.average_from):
            self.n_averaged.add_(1)
        share = 1 / self.n_averaged.clamp(min=1)
        for mean, value in zip(_floats(self.network), _floats(self.live), strict=True):
            mean.lerp_(value, share)
        if is_averaging and has_live_batch_norm(self.network):
            self.network.features(x)


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
