"""Variance risk extrapolation (Krueger et al., ICML 2021): mean_e R_e + λ·mean_e (R_e - mean R)²."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, hparam, log_uniform, register_algorithm

from ._contexts import ContextAlgorithm


@register_algorithm("VREx")
class VREx(ContextAlgorithm):
    """Penalises the variance of the contexts' risks."""

    @dataclass(frozen=True)
    class HParams:
        vrex_lambda: float = hparam(10.0, search=log_uniform(0.1, 1e5), within=(0, None), help="the penalty's weight")
        vrex_penalty_anneal_iters: int = hparam(
            500, search=log_uniform(1, 1e4), within=(0, None), help="the weight is 1 before this step"
        )

    def loss(self, batch: Batch) -> Tensor:
        contexts = self.contexts(batch)
        risks = contexts.means(F.cross_entropy(self.network(batch.x), batch.y, reduction="none"))
        risk = contexts.average(risks)
        penalty = contexts.average((risks - risk).square())
        self.log(nll=risk, penalty=penalty)
        return risk + self.annealed(self.hparams.vrex_lambda, self.hparams.vrex_penalty_anneal_iters) * penalty
