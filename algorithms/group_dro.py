"""Group distributionally robust optimisation (Sagawa et al., ICLR 2020, Algorithm 1).

Each step sets q_g ← q_g·exp(η·(R_g + C/√n_g)), normalises q, and minimises Σ_g q_g·R_g. A group that the batch lacks
has R_g = 0.

The groups are DomainBed's on domains and the paper's, class × context, elsewhere: on biased data a context alone is
nearly all one class, and its risk hides the rare examples. The paper draws its groups equally often, and so does this
on frozen features. On pixels the batches are the recipe's, unless `sampling="equal"`.

The whole batch passes through the network at once, as in the paper's code. DomainBed passes each context alone, which
live BatchNorm can tell; `passes="separate"` does that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Batch, Stage, derive_seed, hparam, log_uniform, register_algorithm

from ._balance import BalancedSampler, class_and_context
from ._contexts import ContextAlgorithm, Groups, forward_by_context


def robust_risk(losses: Tensor, groups: Tensor, log_q: Tensor, eta: float, margins: Tensor | float = 0.0) -> Tensor:
    """Move the weights, in place, and return the weighted risk. In logarithms, a tiny weight can recover."""
    risks = Groups(groups, len(log_q)).means(losses)
    log_q.copy_((log_q + eta * (risks.detach() + margins)).log_softmax(0))
    return log_q.exp() @ risks


def without_bias(layer: nn.Linear) -> None:
    """Held at zero, so that the saved weights fit the usual network."""
    nn.init.zeros_(layer.bias).requires_grad_(False)


@register_algorithm("GroupDRO", aliases=("DRO",))
class GroupDRO(ContextAlgorithm):
    """Moves weight to the groups with the highest risk."""

    @dataclass(frozen=True)
    class HParams:
        groupdro_eta: float = hparam(0.01, search=log_uniform(1e-3, 0.1), within=(0, None), help="the weights' rate")
        groups: Literal["auto", "context", "class_and_context", "class"] = hparam(
            "auto", help="auto is context on domains only"
        )
        sampling: Literal["auto", "equal", "recipe"] = hparam(
            "auto", help="auto draws groups equally on frozen features without domains", added=True
        )
        adjustment: float = hparam(0.0, within=(0, None), help="C, which favours small groups", added=True)
        head_bias: bool = hparam(True, help="whether the head has an intercept", added=True)
        passes: Literal["pooled", "separate"] = hparam(
            "pooled", help="separate passes each context through the network alone, as DomainBed does", added=True
        )

    group_of: Tensor
    log_q: Tensor

    def setup(self) -> None:
        data, kind = self.train_set, self.hparams.groups
        assert data.contexts is not None
        by_context = kind == "context" or (kind == "auto" and data.contexts_are_domains)
        groups = data.contexts if by_context else data.labels if kind == "class" else class_and_context(data)
        _, group_of, sizes = groups.unique(return_inverse=True, return_counts=True)
        self.register_buffer("group_of", group_of, persistent=False)
        self.register_buffer("margins", self.hparams.adjustment / sizes.sqrt(), persistent=False)
        self.register_buffer("log_q", sizes.new_zeros(len(sizes)).float().log_softmax(0))
        if not self.hparams.head_bias:
            without_bias(self.network.head)

    def stages(self) -> Sequence[Stage]:
        data, sampling = self.train_set, self.hparams.sampling
        if sampling == "equal" or (sampling == "auto" and data.are_features and not data.contexts_are_domains):
            sampler = BalancedSampler(self.group_of, data.batch_length, derive_seed(data.seed, "balanced"))
            return [self.main_stage(sampler=sampler)]
        return [self.main_stage()]

    def loss(self, batch: Batch) -> Tensor:
        losses = F.cross_entropy(
            forward_by_context(self.network, batch, self.hparams.passes), batch.y, reduction="none"
        )
        margins = self.get_buffer("margins") if self.hparams.adjustment else 0.0
        return robust_risk(losses, self.group_of[batch.index], self.log_q, self.hparams.groupdro_eta, margins)
