"""An adversary that may change only the background (Jin and Rinard, NeurIPS 2021, Section 5.3)."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..plugin.composition import Composition, Objects

Start = Literal["random", "previous"]


class PosedObjects(NamedTuple):
    objects: Objects
    labels: Tensor


def attack_background(
    classify: Callable[[Tensor], Tensor], images: Tensor, mask: Tensor, labels: Tensor, epsilon: float, steps: int
) -> tuple[Tensor, Tensor]:
    """ℓ∞ PGD on the pixels where `mask` is 0: the last iterate, and which images stayed right at every iterate."""
    budget = epsilon * (mask == 0)
    low, high = (images - budget).clamp(min=0), (images + budget).clamp(max=1)
    x, survived = images, torch.ones_like(labels, dtype=torch.bool)
    for _ in range(steps if epsilon else 0):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            logits = classify(x)
            # The log-odds against the label rise with the cross-entropy, but their gradient never underflows.
            own = F.one_hot(labels, logits.shape[1]).bool()
            log_odds = logits.masked_fill(own, -torch.inf).logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]
            (gradient,) = torch.autograd.grad(log_odds.sum(), x)
        survived &= logits.argmax(1) == labels
        # Madry et al.'s step, which can cross the whole ball.
        x = (x.detach() + 2.5 * epsilon / steps * gradient.sign()).clamp(low, high)
    with torch.no_grad():
        return x, survived & (classify(x).argmax(1) == labels)


def attacked_accuracy(
    model: Callable[[Tensor], Tensor],
    composition: Composition,
    batches: Sequence[PosedObjects],
    epsilon: float,
    start: Start,
    steps: int,
) -> float:
    """The `previous` start puts each batch on the attacked one before it, and the first on the last, unattacked."""

    def classify(x: Tensor) -> Tensor:
        # The finish may have no gradient, which would hide the attack's way; pass straight through it.
        return model(composition.finish(x.detach()) + (x - x.detach()))

    n, survivors = len(batches[0].labels), []
    image = composition.compose(batches[-1].objects, composition.sample_contexts(n))
    for objects, labels in batches:
        composed = composition.compose(objects, image if start == "previous" else composition.sample_contexts(n))
        image, survived = attack_background(classify, composed, objects.mask, labels, epsilon, steps)
        survivors.append(survived)
    return torch.cat(survivors).float().mean().item()
