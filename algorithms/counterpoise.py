"""Counterpoise: this project's own method for blind selection. It needs no context labels, and builds on Counterweight.

1. Counterweight's biased model marks the examples whose label it rules out. If they are a minority, and most of its
   errors are that clear, it has found a shortcut, and its answers ĉ stand for the contexts.
2. Otherwise the object may be easier to see than its context, as on pretrained features. A mixture model then looks
   for contexts in the biased model's features (`context_posteriors`). It counts if the examples that it moves are a
   minority, nearly all clear, and go both ways between classes.
3. A second biased model learns from batches in which the first shortcut says nothing. If it errs rarely, and nearly
   always clearly, it has found another shortcut.
4. Of the examples that go against a shortcut, those that look in every respect like the class that owns their context
   are taken for wrong labels (`true_exceptions`), and get no more weight than any other.
5. The final model is Counterweight's. Half of each batch conflicts with some shortcut, and each half is balanced over
   the K classes. Each shortcut adds τ·log(K + 1)·max(1, √κ)·onehot(ĉ) to the logits, since even in such batches a
   context favours its class by about K to 1. That fades as the conflicts' share rises from s₀ to the largest minority.
6. Blind selection can hardly see a handful of conflicts being memorised, so the average's memory grows as κ²/2.

A convolutional network gets no dropout or noise on its input, which would change the textures that it sees. Where no
shortcut is found, the method is ERM on balanced classes, with averaged weights. The thresholds are fits to development
runs, not derivations. The records hold `shortcuts`, `conflicting_share` and `strength`.
"""

import dataclasses
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import (
    Batch,
    Schedule,
    Sharing,
    Stage,
    context_posteriors,
    hparam,
    register_algorithm,
    true_exceptions,
    uniform,
)

from ._balance import weighted_draws
from .counterweight import Counterweight, class_balanced_gce

FEWEST_CONFLICTS = 10
MINORITY = 0.2
FIRST_CLEAR_SHARE, MIXTURE_CLEAR_SHARE, SECOND_CLEAR_SHARE = 0.5, 0.8, 0.9
"""Of a model's errors. Hard examples thin out with the distance, where a shortcut's exceptions gather."""
LEAST_RECIPROCITY = 0.6
SMALL_GROUP = 5
"""Added to each group's size, so that a lone example is not drawn as often as a whole group."""


class Shortcuts(nn.Module):
    """The inferred context of each example under each of two shortcuts. It is the label where none was found."""

    contexts: Tensor

    def __init__(self, labels: Tensor) -> None:
        super().__init__()
        self.register_buffer("contexts", labels.repeat(2, 1))


@register_algorithm("Counterpoise", replaceable=True)
class Counterpoise(Counterweight):
    """Finds up to two shortcuts, in a biased model's errors or in its features, and corrects for them."""

    @dataclass(frozen=True)
    class HParams(Counterweight.HParams):
        correction: float = hparam(0.92, search=uniform(0.5, 1.3), within=(0, None), help="τ")

    version = 2
    sharing = Sharing(
        modules=["biased", "second_biased", "found"],
        last_stage_hparams=("harmless_share", "correction", "decay", "drop_odds", "noise", "smoothing", "average_over"),
    )
    odds: Tensor
    cumulative_odds: Tensor
    corrections: Tensor

    def setup(self) -> None:
        super().setup()
        self.second_biased, self.found = self.make_network(), Shortcuts(self.train_set.labels)
        self.plain_optimizer = self.make_optimizer(self.learner)
        self.is_convolutional = any(isinstance(module, nn.Conv2d) for module in self.network.modules())
        self.register_buffer("odds", torch.ones(len(self.train_set)))
        self.register_buffer("cumulative_odds", self.odds.cumsum(0), persistent=False)
        self.register_buffer("corrections", torch.zeros(2))

    def stages(self) -> list[Stage]:
        first, last = super().stages()
        optimizer = self.make_optimizer(self.second_biased, lr=self.hparams.biased_lr, schedule=Schedule(cosine=True))
        second = Stage(
            "second_biased", first.steps, self.second_loss, [optimizer], sampler=self.sample, start=self.find_first
        )
        return [first, second, dataclasses.replace(last, start=self.find_second, sampler=self.sample)]

    # Finding the shortcuts

    def find_first(self) -> None:
        if not self.accept(0, self.train_set.outputs(self.biased).softmax(1), FIRST_CLEAR_SHARE):
            features = self.train_set.outputs(self.biased.features)
            p = context_posteriors(features, self.train_set.labels, self.n_classes)
            if reciprocity(self.ruling_out(p), self.train_set.labels, self.n_classes) >= LEAST_RECIPROCITY:
                self.accept(0, p, MIXTURE_CLEAR_SHARE)
        self.draw_conflicts(1 - 1 / self.n_classes)

    def second_loss(self, batch: Batch) -> Tensor:
        losses = F.cross_entropy(self.second_biased(batch.x), batch.y, reduction="none")
        return class_balanced_gce(losses, batch.y, self.hparams.q, self.n_classes)

    def find_second(self) -> None:
        if not self.found.contexts[0].equal(self.train_set.labels):
            self.accept(1, self.train_set.outputs(self.second_biased).softmax(1), SECOND_CLEAR_SHARE)
        self.draw_conflicts(1 / 2)
        self.set_strengths()

    def accept(self, shortcut: int, p: Tensor, clear_share: float) -> bool:
        """Take p's answers as a shortcut's contexts, if its errors are clear, a minority, and not wrong labels."""
        contexts, labels = self.ruling_out(p), self.train_set.labels
        if (contexts != labels).sum() > MINORITY * len(p):
            return False
        arrays = (values.cpu().numpy() for values in (self.likeness(contexts == labels), labels, contexts))
        is_true = torch.from_numpy(true_exceptions(*arrays)).to(labels.device)
        n_true, n_unclear = int(is_true.sum()), int(((p.argmax(1) != labels) & (contexts == labels)).sum())
        if is_shortcut := n_true >= max(FEWEST_CONFLICTS, clear_share * (n_true + n_unclear)):
            self.found.contexts[shortcut] = torch.where(is_true, contexts, labels)
        return is_shortcut

    def likeness(self, is_typical: Tensor) -> Tensor:
        """Each input's product with each class's mean typical input, which a stray label hardly moves.

        Where that says little, as for photographs, the biased network's own answers stand in.
        """
        if self.is_convolutional:
            return self.train_set.outputs(self.biased)
        members = F.one_hot(self.train_set.labels, self.n_classes).float() * is_typical[:, None]
        parts = torch.arange(len(members), device=members.device).split(self.train_set.batch_length)
        members /= members.sum(0).clamp(min=1)

        def inputs(part: Tensor) -> Tensor:
            return self.train_set.images(part, augment=False).flatten(1).float()

        means = sum(inputs(part).T @ members[part] for part in parts)
        return torch.cat([inputs(part) @ means for part in parts])

    # Correcting for them

    def draw_conflicts(self, share: float) -> None:
        """From now on, this share of each batch conflicts with some shortcut, and the classes are balanced."""
        labels, (first, second) = self.train_set.labels, self.found.contexts
        self.inferred.copy_(torch.where(first != labels, first, second))
        conflicts = self.inferred != labels
        self.n_conflicting = int(conflicts.sum())
        groups = 2 * labels + conflicts
        odds = 1 / (groups.bincount()[groups] + SMALL_GROUP)
        scale = torch.where(conflicts, share / odds[conflicts].sum(), (1 - share) / odds[~conflicts].sum())
        self.odds.copy_(odds * scale)
        self.cumulative_odds.copy_(self.odds.double().cumsum(0))

    def sample(self, step: int) -> Tensor:
        return weighted_draws(self.cumulative_odds, self.train_set.batch_length)

    def set_strengths(self) -> None:
        hp, n = self.hparams, len(self.train_set)
        shares = [count / n for count in (self.found.contexts != self.train_set.labels).sum(1).tolist() if count]
        for shortcut, share in enumerate(shares):
            strength = max(0.0, math.log(hp.harmless_share / share))
            fading = 1.0 if strength else (MINORITY - share) / max(MINORITY - hp.harmless_share, 1e-6)
            self.corrections[shortcut] = fading * hp.correction * math.log(self.n_classes + 1) * max(1, strength**0.5)
            self.strength = max(self.strength, strength)
        self.optimizer.param_groups[0]["weight_decay"] = self.recipe.weight_decay + hp.decay * self.strength
        self.log(shortcuts=len(shares), conflicting_share=self.n_conflicting / n, strength=self.strength)

    def loss(self, batch: Batch) -> Tensor:
        x = self.perturbed(batch.x) if self.strength and not self.is_convolutional else batch.x
        is_context = self.found.contexts[:, batch.index, None] == torch.arange(self.n_classes, device=x.device)
        return self.smoothed_loss(self.learner(x) + (self.corrections[:, None, None] * is_context).sum(0), batch)

    def update(self, batch: Batch) -> Tensor:
        loss = self.minimize(self.loss(batch), self.optimizer if self.n_conflicting else self.plain_optimizer)
        self.average(self.hparams.average_over * max(1, self.strength**2 / 2))
        return loss

    def example_weights(self) -> Tensor:
        return self.odds


def reciprocity(contexts: Tensor, labels: Tensor, n_classes: int) -> float:
    """How far class j is in k's context as often as k is in j's, from 0 to 1. Mere kinds of object go one way only."""
    counts = (labels * n_classes + contexts).bincount(minlength=n_classes**2).view(n_classes, n_classes)
    rates = (counts / counts.sum(1, keepdim=True).clamp(min=1)).fill_diagonal_(0)
    return float(torch.minimum(rates, rates.T).sum() / rates.sum().clamp(min=1e-12))
