"""Transfer risk minimisation (Xu and Jaakkola, 2021), as in DomainBed.

After some steps of ERM, each context Q keeps a linear head w_Q, refitted at every step on detached features. With
S_Q = Σ_{P≠Q} a_QP·R_P(w_Q), the loss is CE + mean_Q [S_Q - λ·⟨sg(H_Q⁻¹ ∇_w S_Q), ∇_w R_Q(w_Q)⟩], where H_Q is the
Hessian of R_Q. The heads are linear, so their gradients and Hessians are written out, for all contexts at once.

DomainBed's code departs from this twice, by changing tensors in place. Its series for H⁻¹v has v - Hv in place of its
first term v, and its backward pass weights the R_P by the a_QP after their update. `as_domainbed=true` does both.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Batch, hparam, log_uniform, register_algorithm

from ._contexts import ContextAlgorithm

HEAD_STEPS, HEAD_LR = 30, 0.1
NEUMANN_TERMS, NEUMANN_LIMIT = 10, 10


@register_algorithm("TRM")
class TRM(ContextAlgorithm):
    """Seeks features whose best classifier for one context also serves the others."""

    @dataclass(frozen=True)
    class HParams:
        cos_lambda: float = hparam(1e-4, search=log_uniform(1e-5, 1), within=(0, None), help="λ")
        iters: int = hparam(200, search=log_uniform(1, 1e4), within=(0, None), help="steps of plain ERM")
        groupdro_eta: float = hparam(0.01, search=log_uniform(1e-3, 0.1), within=(0, None), help="the rate of the a_QP")
        as_domainbed: bool = hparam(False, help="with the two slips of DomainBed's code", added=True)

    shapes_features = True
    head_weights: Tensor
    head_biases: Tensor
    mixture: Tensor

    def setup(self) -> None:
        n, width = self.train_set.n_contexts, self.network.n_features
        bound = width**-0.5  # nn.Linear's start
        self.register_buffer("head_weights", torch.empty(n, self.n_classes, width).uniform_(-bound, bound))
        self.register_buffer("head_biases", torch.empty(n, self.n_classes, 1).uniform_(-bound, bound))
        self.register_buffer("mixture", (1 - torch.eye(n)) / (n - 1))

    def head_logits(self, features: Tensor) -> Tensor:
        """contexts × classes × examples."""
        return self.head_weights @ features.T + self.head_biases

    def loss(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.x)
        risk = F.cross_entropy(self.network.head(features), batch.y)
        self.log(nll=risk)
        if not self.reached(step=self.hparams.iters):
            return risk
        contexts, fixed = self.contexts(batch), features.detach()
        shares, targets = contexts.shares[:, None], torch.eye(self.n_classes, device=fixed.device)[:, batch.y]
        for _ in range(HEAD_STEPS):
            errors = (self.head_logits(fixed).softmax(1) - targets) * shares
            self.head_weights.sub_(errors @ fixed, alpha=HEAD_LR)
            self.head_biases.sub_(errors.sum(2, keepdim=True), alpha=HEAD_LR)

        log_p = self.head_logits(features).log_softmax(1)
        weighted_risks = self.mixture.clone() * (-(log_p * targets).sum(1) @ contexts.shares.T)  # a_QP·R_P(w_Q)
        errors = log_p.exp() - targets
        transfer_gradient = (errors.detach() * (self.mixture @ contexts.shares)[:, None]) @ fixed
        direction = _inverse_hessian_product(
            transfer_gradient, log_p.detach().exp(), shares, fixed, self.hparams.as_domainbed
        )
        alignment = (direction * ((errors * shares) @ features)).sum((1, 2))
        growth = self.hparams.groupdro_eta * weighted_risks.detach() * contexts.present[:, None]
        self.mixture.copy_((self.mixture.log() + growth).softmax(1))
        if self.hparams.as_domainbed:  # the same value, with a steeper gradient
            weighted_risks = weighted_risks.detach() + growth.exp() * (weighted_risks - weighted_risks.detach())
        return risk + contexts.average(weighted_risks.sum(1) - self.hparams.cos_lambda * alignment)


def _inverse_hessian_product(
    vectors: Tensor, probabilities: Tensor, shares: Tensor, features: Tensor, as_domainbed: bool
) -> Tensor:
    """Σ_k (I - H)^k·v for each head, cut short once an entry passes the limit."""
    term = total = vectors
    for k in range(NEUMANN_TERMS):
        change = probabilities * (term @ features.T)
        product = ((change - probabilities * change.sum(1, keepdim=True)) * shares) @ features
        term = term - product
        total = 2 * term if as_domainbed and k == 0 else total + term
        term = term * (total.abs().amax((1, 2), keepdim=True) <= NEUMANN_LIMIT)
    return total
