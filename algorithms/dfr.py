"""Deep feature reweighting (Kirichenko et al., "Last Layer Re-Training is Sufficient ...", ICLR 2023).

ERM learns the features z, which are then standardised by the training set. On each of 20 group-balanced subsets of the
validation images, a logistic regression minimises

    R(w) + C·Σ_i CE(w·z_i + b, y_i),

and their mean becomes the head. On frozen features there is nothing for ERM to learn, and that stage is left out.

Departures: the authors tune C on two halves of the validation set and then fit on all of it. Here the fit sees one
half, and the other selects among draws of C, so that no image both fits and selects. Their solver, liblinear, also
penalises b and fits one class against the rest; this is a softmax, solved by accelerated proximal gradient. Their R is
‖w‖₁ (`penalty="l1"`). The default is ‖w‖² / 2, which on DINOv2's dense features of Waterbirds gave two points more
validation worst-group accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Sharing, Stage, derive_seed, hparam, log_uniform, register_algorithm

from ._balance import balanced_subset, class_and_context
from .erm import ERM


def regressions(
    z: Tensor, targets: Tensor, members: Tensor, penalty: str, c: float | Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Weights (subsets × classes × features) and biases for each row of the mask `members`, all at once, by FISTA."""
    inputs = F.pad(z, (0, 1), value=1)
    direction = inputs.new_ones(len(members), inputs.shape[1])
    for _ in range(20):  # the power method, for each subset's largest curvature; a softmax has at most half of it
        direction = (F.normalize(direction) @ inputs.T * members) @ inputs
    rate = (2 / (1.05 * direction.norm(dim=1)))[:, None, None]
    shrinkage = rate / c * F.pad(torch.ones_like(z[0]), (0, 1))
    weights = ahead = inputs.new_zeros(len(members), targets.shape[1], inputs.shape[1])
    for k in range(iterations):
        errors = ((ahead @ inputs.T).softmax(1) - targets.T) * members[:, None]
        stepped = ahead - rate * (errors @ inputs)
        previous, weights = (
            weights,
            stepped - stepped.clamp(-shrinkage, shrinkage) if penalty == "l1" else stepped / (1 + shrinkage),
        )
        ahead = weights + k / (k + 3) * (weights - previous)
    return weights[..., :-1], weights[..., -1]


@register_algorithm("DFR", replaceable=True)
class DFR(ERM):
    """Retrains the last layer on group-balanced validation images."""

    @dataclass(frozen=True)
    class HParams:
        dfr_c: float = hparam(0.1, search=log_uniform(0.01, 1), within=(1e-9, None), help="C")
        penalty: Literal["l1", "l2"] = hparam("l2", help="R: the authors' ‖w‖₁, or ‖w‖² / 2")
        subsets: int = hparam(20, within=(1, None), help="how many regressions are averaged")
        solver_steps: int = hparam(500, within=(1, None))

    needs = {"validation", "validation_context"}
    sharing = Sharing(modules=["network"], last_stage_hparams=["dfr_c", "penalty", "subsets", "solver_steps"])

    def stages(self) -> Sequence[Stage]:
        erm = self.main_stage(name="erm", steps=self.train_set.recipe_steps if self.has_backbone else 0)
        return [erm, Stage("retrain", 1, update=lambda batch: None, views=0, start=self.retrain_head, scales=False)]

    @torch.no_grad()
    def retrain_head(self) -> None:
        hp, held_out, head = self.hparams, self.validation_set, self.network.head
        deviation, mean = torch.std_mean(self.train_set.outputs(self.network.features), 0, correction=0)
        deviation = torch.where(deviation > 1e-6 * deviation.max(), deviation, 1)
        groups, seeds = class_and_context(held_out), (derive_seed(held_out.seed, k) for k in range(hp.subsets))
        subsets = torch.stack([balanced_subset(groups, seed) for seed in seeds])
        drawn, places = subsets.unique(return_inverse=True)
        z, y = (held_out.outputs(self.network.features)[drawn] - mean) / deviation, held_out.labels[drawn]
        members = z.new_zeros(hp.subsets, len(drawn)).scatter_(1, places, 1)
        weights, biases = regressions(z, F.one_hot(y, self.n_classes), members, hp.penalty, hp.dfr_c, hp.solver_steps)
        head.weight.copy_(weights.mean(0) / deviation)
        head.bias.copy_(biases.mean(0) - head.weight @ mean)
        self.log(loss=F.cross_entropy(F.linear(z, weights.mean(0), biases.mean(0)), y), subset_size=subsets.shape[1])
