"""SWAD (Cha et al., "Domain Generalization by Seeking Flat Minima", NeurIPS 2021).

ERM's run is cut into segments. Segment t holds the weights after each of its steps, and ℓ_t is the loss of the live
model on the held-out training images at its end. The result is the mean of the weights in the valley of ℓ:

    it starts at the first t with ℓ_t = min(ℓ_t, …, ℓ_{t+N_s-1}),
    its threshold is (1 + r)·mean(ℓ_t, …, ℓ_{t+N_s-1}),
    and it ends before the first N_e segments in a row that exceed the threshold.

Training stops there. As in the authors' code, a run that finds no start gives its last segment, one that ends above the
threshold leaves those segments out, and live BatchNorm's statistics are computed afresh for the mean. Only that one
model is evaluated, so no rule has a checkpoint to choose.

Departures: the code also takes in up to three segments from before the start. Its ℓ is a mean over domains, and ours
over images, which needs no domain labels. Its segments last 100 steps of 5,000; ours are that share of any run.
Not confirmed: the paper's text was not at hand, so the rule and the settings are those of the code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.swa_utils import update_bn

from cagl_bench import Batch, Stage, hparam, preset, register_algorithm

from ._contexts import has_live_batch_norm
from .erm import ERM


@dataclass
class Weights:
    """The sum of the weights after some steps."""

    total: Tensor | float = 0.0
    steps: int = 0

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(self.total + other.total, self.steps + other.steps)


@dataclass
class Valley:
    """It holds no more than N_s segments at a time."""

    start_patience: int
    end_patience: int
    tolerance: float
    window: list[tuple[float, Weights]] = field(default_factory=list)
    threshold: float | None = None
    inside: Weights = field(default_factory=Weights)
    above: Weights = field(default_factory=Weights)
    """The latest segments, all over the threshold. They count only if the loss comes down again."""
    n_above: int = 0

    @property
    def has_ended(self) -> bool:
        return self.n_above >= self.end_patience

    def add(self, loss: float, segment: Weights) -> None:
        if self.threshold is None:
            self.window = [*self.window, (loss, segment)][-self.start_patience :]
            losses = [loss for loss, _ in self.window]
            if len(losses) == self.start_patience and losses[0] == min(losses):
                self.threshold = (1 + self.tolerance) * max(sum(losses) / len(losses), losses[0])  # despite rounding
                while self.window:
                    self.add(*self.window.pop(0))
        elif not self.has_ended:
            self.above, self.n_above = self.above + segment, self.n_above + 1
            if loss <= self.threshold:
                self.inside, self.above, self.n_above = self.inside + self.above, Weights(), 0

    def chosen(self) -> Weights:
        return self.window[-1][1] if self.threshold is None else self.inside


@register_algorithm("SWAD", replaceable=True)
class SWAD(ERM):
    """Averages the weights of every step for as long as the held-out loss stays near its first minimum."""

    @dataclass(frozen=True)
    class HParams:
        segments: int = hparam(50, within=(1, None), help="how often the held-out loss is taken")
        n_converge: int = hparam(3, within=(1, None), help="N_s")
        n_tolerance: int = hparam(6, within=(1, None), help="N_e")
        tolerance_ratio: float = hparam(0.3, within=(0, None), help="r")
        batch_norm_steps: int = hparam(500, within=(1, None), help="batches for the statistics; at most the recipe's")

    needs = {"holdout"}
    presets = [preset("VLCS", {"segments": 100, "tolerance_ratio": 0.2})]
    segment_total: Tensor

    def setup(self) -> None:
        hp = self.hparams
        self.valley, self.segment_start = Valley(hp.n_converge, hp.n_tolerance, hp.tolerance_ratio), 0
        self.register_buffer("segment_total", torch.zeros_like(self.flat_weights()), persistent=False)

    def stages(self) -> Sequence[Stage]:
        average = Stage("average", 1, update=lambda batch: None, views=0, start=self.take_average, scales=False)
        return [self.main_stage(), average]

    def flat_weights(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self.network.parameters()])

    def update(self, batch: Batch) -> Tensor | None:
        if self.valley.has_ended:
            return None
        loss = self.minimize(self.loss(batch), self.optimizer)
        self.segment_total.add_(self.flat_weights())
        end = self.segment_end()
        if self.reached(step=end - 1):
            held_out = F.cross_entropy(self.holdout_set.outputs(self.network), self.holdout_set.labels)
            self.valley.add(float(held_out), Weights(self.segment_total.to("cpu", copy=True), end - self.segment_start))
            self.segment_total.zero_()
            self.segment_start = end
        return loss

    def segment_end(self) -> int:
        """The next of the evenly spaced ends, the last of which is the run's."""
        count = min(self.hparams.segments, self.stage_steps)
        return math.ceil((self.segment_start + 1) * count / self.stage_steps) * self.stage_steps // count

    @torch.no_grad()
    def take_average(self) -> None:
        chosen, parameters, data = self.valley.chosen(), list(self.network.parameters()), self.train_set
        assert isinstance(chosen.total, Tensor)
        means = (chosen.total / chosen.steps).split([parameter.numel() for parameter in parameters])
        for parameter, mean in zip(parameters, means, strict=True):
            parameter.copy_(mean.view(parameter.shape))
        if has_live_batch_norm(self.network):
            sampler, count = data.sampler(name="statistics"), min(self.hparams.batch_norm_steps, data.recipe_steps)
            update_bn((data.images(sampler(step)) for step in range(count)), self.network)
        found = self.valley.threshold is not None
        self.log(trained_steps=self.segment_start, averaged_steps=chosen.steps, found_valley=float(found))
