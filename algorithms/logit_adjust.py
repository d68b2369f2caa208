"""Logit adjustment (Menon et al., ICLR 2021) by context: the supervised form, sLA, of Tsirigotis et al. (NeurIPS 2023).

    CE(f(x) + η·log P(y | a), y),    P(y | a) = (n_ya + 1) / (n_a + K)

from the training counts of each class y in each context a. The prior explains what the context gives away, and f, which
predicts alone, learns the rest.

Departures: the network and the optimiser are the recipe's, and draws vary η, which the authors fix at 1.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Algorithm, Batch, hparam, register_algorithm, uniform

from ._balance import class_and_context


@register_algorithm("LogitAdjust", replaceable=True)
class LogitAdjust(Algorithm):
    """Adds to the logits, in training only, the log-probability of each class in the example's context."""

    @dataclass(frozen=True)
    class HParams:
        adjustment: float = hparam(1.0, search=uniform(0.75, 1.5), within=(0, None), help="η")

    needs = {"context"}
    log_prior: Tensor

    def setup(self) -> None:
        groups = class_and_context(self.train_set)
        counts = torch.ones(self.n_classes * self.train_set.n_contexts).index_add_(0, groups, torch.ones(len(groups)))
        # A row for each context.
        self.register_buffer("log_prior", counts.view(self.n_classes, -1).T.log().log_softmax(1), persistent=False)

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.x) + self.hparams.adjustment * self.log_prior[batch.context], batch.y)
