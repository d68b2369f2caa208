"""Invariant risk minimisation (Arjovsky et al., 2019), as IRMv1 with contexts for environments.

The loss is mean_e R_e + λ·mean_e g_e¹·g_e², where the g are ∂CE(θ·f, y)/∂θ at θ = 1 on the even and the odd examples
of context e. That slope is Σ_k softmax(f)_k·f_k - f_y, so no second backward pass is needed. A context with one example
in the batch has a risk but no penalty.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, hparam, log_uniform, preset, register_algorithm

from ._contexts import ContextAlgorithm, masked_mean


@register_algorithm("IRM")
class IRM(ContextAlgorithm):
    """Seeks features on which one classifier is optimal in every context."""

    @dataclass(frozen=True)
    class HParams:
        irm_lambda: float = hparam(100.0, search=log_uniform(0.1, 1e5), within=(0, None), help="the penalty's weight")
        irm_penalty_anneal_iters: int = hparam(
            500, search=log_uniform(1, 1e4), within=(0, None), help="the weight is 1 before this step"
        )

    presets = [preset("PACS", {"irm_penalty_anneal_iters": 600}, recipe="paper")]

    def loss(self, batch: Batch) -> Tensor:
        logits, contexts = self.network(batch.x), self.contexts(batch)
        risk = contexts.average(contexts.means(F.cross_entropy(logits, batch.y, reduction="none")))
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, batch.y[:, None])[:, 0]
        even = contexts.members * (contexts.members.cumsum(1) % 2)
        first, second = (half @ slopes / half.sum(1).clamp(min=1) for half in (even, contexts.members - even))
        penalty = masked_mean(first * second, contexts.sizes > 1)
        self.log(nll=risk, penalty=penalty)
        return risk + self.annealed(self.hparams.irm_lambda, self.hparams.irm_penalty_anneal_iters) * penalty
