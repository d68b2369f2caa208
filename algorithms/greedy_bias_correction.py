"""Greedy Bias Correction (Jin and Rinard, NeurIPS 2021): Algorithm 1, with the refinement of Eq. 11-12.

A model that has just trained on an image is biased towards that image's label. So the image becomes the next context,
under an object of a random class, and gradient ascent makes the result harder still.

Departures from the paper, all as in its released code: a batch holds one chain of contexts for each position, and the
`paper` presets take no random start, blend the sign of the gradient with the gradient, and sum five batches into one
update. The paper does not say how its ablations reuse noise; here a position keeps its noise until it is resampled.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cagl_bench import (
    Algorithm,
    Batch,
    Composition,
    Stage,
    evaluating,
    hparam,
    log_uniform,
    preset,
    register_algorithm,
    uniform,
)

RELEASED = {"refine_steps": 8, "step_rule": "blended", "batches_per_update": 5}
# The released code resamples when a standard normal draw exceeds 0.8 (digits) or 0.95 (signs).
RELEASED_DIGITS = {**RELEASED, "resample": 0.2119, "step_size": 1.6, "object_budget": 32, "context_budget": 32}
RELEASED_SIGNS = {**RELEASED, "resample": 0.1711, "step_size": 2, "object_budget": 4, "context_budget": 16}


@register_algorithm("GreedyBiasCorrection", aliases=("GBC",))
class GreedyBiasCorrection(Algorithm):
    """Trains on objects placed on the previous training image, and refined adversarially."""

    @dataclass(frozen=True)
    class HParams:
        context: Literal["previous", "reused", "fresh"] = hparam(
            "previous", help="the previous training image, the previous context, or a new context for every image"
        )
        resample: float = hparam(0.2, search=uniform(0.05, 0.95), within=(0, 1), help="p: the chance of a new context")
        refine_steps: int = hparam(1, within=(0, None), help="steps of gradient ascent; 0 turns refinement off")
        step_size: float = hparam(10.0, within=(0, 255), help="of 255")
        object_budget: float = hparam(2.0, search=log_uniform(0.5, 10), within=(0, 255), help="of 255, on the object")
        context_budget: float = hparam(10.0, search=log_uniform(2, 10), within=(0, 255), help="of 255, elsewhere")
        step_rule: Literal["sign", "blended"] = hparam("sign", help="blended fades from the sign to the gradient")
        random_start: bool = hparam(False, help="start refinement at a random point within the budgets")
        keep_excess: bool = hparam(False, help="the next context keeps the changes that the object's budget cut off")
        batches_per_update: int = hparam(1, within=(1, None), help="parts of a batch that are chained in turn")

    needs = {"composition"}
    presets = [
        preset("PictoGTSRB", {"resample": 0.1, "object_budget": 1, "context_budget": 4}, recipe="fast"),
        preset(("DigitMNIST", "FontOmniglot"), {"object_budget": 10}, recipe="fast"),
        preset("PictoGTSRB", {**RELEASED_SIGNS, "keep_excess": True}, recipe="paper"),
        preset(("DigitMNIST", "FontOmniglot", "Glyphs"), RELEASED_DIGITS, recipe="paper"),
        preset("Glyphs", {**RELEASED_SIGNS, "keep_excess": True}, recipe="paper", style="pictures"),
        # Earlier digits stay fully white here, so a long chain would bury the new one.
        preset(("BiasedMNIST", "BiasedDigits"), {"resample": 0.9}),
    ]
    contexts: Tensor

    def setup(self) -> None:
        self.register_buffer("contexts", torch.empty(0), persistent=False)

    @property
    def composition(self) -> Composition:
        assert self.train_set.composition is not None
        return self.train_set.composition

    def stages(self) -> list[Stage]:
        return [self.main_stage(views=0)]

    def loss(self, batch: Batch) -> Tensor:
        losses = []
        for part in self.parts(batch.y):
            image = self.image_chain(batch.index[part])["refined"]
            losses.append(F.cross_entropy(self.network(image), batch.y[part]))
        return torch.stack(losses).sum()

    def parts(self, labels: Tensor) -> list[Tensor]:
        """Positions in the batch, dealt out class by class. Shuffling gives each context a random new label."""
        count = min(self.hparams.batches_per_update, len(labels))
        by_class = labels.argsort(stable=True)
        parts = [by_class[k::count] for k in range(count)]
        return [part[torch.randperm(len(part), device=labels.device)] for part in parts]

    def image_chain(self, index: Tensor) -> dict[str, Tensor]:
        """One round of Algorithm 1, up to the image that is trained on."""
        composition = self.composition
        objects, contexts = self.train_set.objects(index), self.next_contexts(len(index))
        composed = composition.compose(objects, contexts)
        refined, unprojected = self.refine(composed, objects.mask > 0, self.train_set.labels[index])
        if self.hparams.context == "previous":
            self.contexts[: len(index)] = unprojected if self.hparams.keep_excess else refined
        rendered = objects.image * objects.mask
        return {"rendered": rendered, "context": contexts, "composed": composed, "refined": composition.finish(refined)}

    def next_contexts(self, n: int) -> Tensor:
        """Each position keeps its context, or with probability p gets a fresh one."""
        fresh = self.composition.sample_contexts(n)
        if self.hparams.context == "fresh":
            return fresh
        if len(self.contexts) < n:
            self.contexts = fresh.clone()
        resampled = torch.rand(n, 1, 1, 1, device=fresh.device) < self.hparams.resample
        self.contexts[:n] = contexts = torch.where(resampled, fresh, self.contexts[:n])
        return contexts

    def refine(self, images: Tensor, foreground: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Projected gradient ascent (Eq. 11-12): the result, and the same steps under the context's budget alone."""
        hparams = self.hparams
        if not hparams.refine_steps:
            return images, images
        budget = torch.where(foreground, hparams.object_budget / 255, hparams.context_budget / 255)

        def project(x: Tensor, radius: Tensor | float) -> Tensor:
            return x.clamp(images - radius, images + radius).clamp_(0, 1)

        start = images + budget * torch.empty_like(images).uniform_(-1, 1) if hparams.random_start else images
        refined = unprojected = project(start, budget)
        # In evaluation mode, so that BatchNorm neither couples the images nor learns from half-made ones.
        with evaluating(self.network, gradients=True):
            for k in range(hparams.refine_steps):
                x = refined.detach().requires_grad_()
                # Asking for the input's gradient alone spares autograd those of the weights.
                (gradient,) = torch.autograd.grad(F.cross_entropy(self.network(x), labels), x)
                direction = gradient.sign()
                if hparams.step_rule == "blended":
                    scaled = gradient / gradient.abs().max().clamp(min=1e-30)
                    direction = direction.lerp(scaled, k / hparams.refine_steps)
                step = hparams.step_size / 255 * direction
                refined = project(refined + step, budget)
                unprojected = project(unprojected + step, hparams.context_budget / 255)
        return refined, unprojected
