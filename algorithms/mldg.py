"""Meta-learning domain generalization (Li et al., AAAI 2018), to first order, as in DomainBed.

For each pair of contexts (i, j), one step of a fresh Adam on R_i leads from θ to θ'. The outer step follows
Σ [∇R_i(θ) + β·∇R_j(θ')] / E. A fresh Adam's step is lr·g / (|g| + ε), so the network is never copied.
Under an optimiser that is no Adam, the inner step is plain SGD's.
"""

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, choice, hparam, log_uniform, preset, register_algorithm

from ._contexts import ContextAlgorithm, cyclic_pairs, inputs_for, shuffled_contexts


@register_algorithm("MLDG")
class MLDG(ContextAlgorithm):
    """Prefers steps on one context that also help another."""

    @dataclass(frozen=True)
    class HParams:
        mldg_beta: float = hparam(1.0, search=log_uniform(0.1, 10), within=(0, None), help="the weight of R_j")
        n_meta_test: int = hparam(
            2, search=choice(1, 2), within=(0, None), help="contexts reserved for j; 0 pairs all in a cycle"
        )

    presets = [preset("PACS", {"n_meta_test": 0}, recipe="paper")]

    def pairs(self, groups: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        reserved = min(self.hparams.n_meta_test, len(groups) - 1)
        if not reserved:
            return cyclic_pairs(groups)
        return [(i[: len(j)], j[: len(i)]) for i, j in zip(groups[:-reserved], itertools.cycle(groups[-reserved:]))]

    def update(self, batch: Batch) -> Tensor:
        groups, adam = shuffled_contexts(batch), self.optimizer.param_groups[0]
        parameters = {name: value for name, value in self.network.named_parameters() if value.requires_grad}
        self.optimizer.zero_grad()
        total = batch.x.new_zeros(())
        for i, j in self.pairs(groups):
            x, rows = inputs_for(self.network, batch.x, i)
            inner = F.cross_entropy(self.network(x)[rows], batch.y[i])
            gradients = torch.autograd.grad(inner, list(parameters.values()), materialize_grads=True)
            stepped = {}
            for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True):
                g = gradient.add(parameter.detach(), alpha=adam["weight_decay"])
                size = g.abs() + adam["eps"] if "betas" in adam else 1
                stepped[name] = parameter - adam["lr"] * g / size  # ∂θ'/∂θ = 1: first order
            torch.autograd.backward(list(parameters.values()), [gradient / len(groups) for gradient in gradients])
            # BatchNorm's running statistics belong to θ, so θ' gets copies.
            buffers = {name: value.clone() for name, value in self.network.named_buffers()}
            x, rows = inputs_for(self.network, batch.x, j)
            outer = F.cross_entropy(torch.func.functional_call(self.network, (stepped, buffers), x)[rows], batch.y[j])
            (self.hparams.mldg_beta * outer / len(groups)).backward()
            total += (inner + self.hparams.mldg_beta * outer).detach() / len(groups)
        self.optimizer.step()
        return total
