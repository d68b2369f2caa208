"""LP-FT (Kumar et al., "Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution", ICLR 2022).

Linear probing: on the features z of the unaugmented training images, with the backbone in evaluation mode, a logistic
regression minimises

    ‖w‖² / 2 + C·Σ_i CE(w·z_i + b, y_i).

Fine-tuning: that regression becomes the head, and ERM trains everything.

Departures: the authors choose among 50 values of C on in-distribution validation images. We choose among 11 on a random
fifth of the training set and then fit on all of it, so that no image both fits and selects. The features are centred
and share one scale while the probe is fitted, so that one range of C suits every backbone. Fine-tuning has the recipe's
optimiser, as in DiWA's use of the probe; the authors' is SGD with momentum 0.9, no decay and batches of 64.
Not confirmed: the paper's text was not at hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import Dataset, Stage, derive_seed, hparam, register_algorithm

from .dfr import regressions
from .erm import ERM

STRENGTHS = tuple(10 ** (power / 2) for power in range(-8, 3))
LOGITS_AT_ONCE = 2**26


def best_strength(z: Tensor, targets: Tensor, is_fitted: Tensor, iterations: int) -> float:
    """The C that is most accurate on the examples that are not fitted; among equals, the one with the least loss."""
    scores, labels = [], targets[~is_fitted].argmax(1)
    for c in z.new_tensor(STRENGTHS).split(max(LOGITS_AT_ONCE // targets.numel(), 1)):
        fits = regressions(z, targets, is_fitted.to(z.dtype).expand(len(c), -1), "l2", c[:, None, None], iterations)
        for weight, bias in zip(*fits, strict=True):
            logits = F.linear(z[~is_fitted], weight, bias)
            scores.append((int((logits.argmax(1) != labels).sum()), float(F.cross_entropy(logits, labels))))
    return STRENGTHS[scores.index(min(scores))]


@register_algorithm("LP-FT", replaceable=True)
class LPFT(ERM):
    """Fits the head on the frozen backbone, and then fine-tunes both."""

    @dataclass(frozen=True)
    class HParams:
        probe_c: float | None = hparam(None, within=(1e-9, None), help="C; chosen on held-out images if not given")
        solver_steps: int = hparam(300, within=(1, None))

    shapes_features = fine_tunes = True

    @classmethod
    def declines(cls, dataset: Dataset) -> str | None:
        return "it fine-tunes a backbone, and this one is frozen; ERM is its probe" if dataset.data.features else None

    def stages(self) -> Sequence[Stage]:
        return [self.main_stage(start=self.fit_probe)]

    @torch.no_grad()
    def fit_probe(self) -> None:
        hp, data, head = self.hparams, self.train_set, self.network.head
        z, targets = data.outputs(self.network.features), F.one_hot(data.labels, self.n_classes)
        mean, scale = z.mean(0), z.var(0, correction=0).mean().sqrt().clamp(min=1e-12)
        z = (z - mean) / scale
        order = torch.randperm(
            len(z), generator=torch.Generator().manual_seed(derive_seed(data.seed, "probe")), device="cpu"
        )
        c = hp.probe_c or best_strength(z, targets, order.to(z.device) % 5 > 0, hp.solver_steps)
        (weight,), (bias,) = regressions(z, targets, z.new_ones(1, len(z)), "l2", c, hp.solver_steps)
        head.weight.copy_(weight / scale)
        head.bias.copy_(bias - head.weight @ mean)
        self.log(probe_c=c, probe_loss=F.cross_entropy(F.linear(z, weight, bias), data.labels))
