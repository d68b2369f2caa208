"""Domain-adversarial training (Ganin et al., JMLR 2016), with DomainBed's alternating steps.

A discriminator predicts the context from the features z, with the loss D = CE + γ·mean ‖∇_z CE‖². It takes k steps on D
for each step that the network takes on CE - λ·D. Both rates default to the recipe's, as DomainBed's equal its `lr`.

As in DomainBed, draws take both rates from the data set's range for `lr`, and the network's decay from its range for
`weight_decay`. If you set `lr`, the rates are not drawn. The recipe's own `weight_decay` has no part.
"""

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Batch, Distribution, choice, hparam, log_uniform, preset, register_algorithm

from ._contexts import ContextAlgorithm

RATES, DECAYS = log_uniform(1e-5, 10**-3.5), log_uniform(1e-6, 1e-2)
"""DomainBed's ranges for a pretrained ResNet. The discriminator's decay has this one on every data set."""


@register_algorithm("DANN")
class DANN(ContextAlgorithm):
    """Learns features from which an adversary cannot tell the context."""

    @dataclass(frozen=True)
    class HParams:
        lambda_: float = hparam(1.0, search=log_uniform(0.01, 100), within=(0, None), help="the adversary's weight")
        grad_penalty: float = hparam(0.0, search=log_uniform(0.01, 10), within=(0, None), help="γ")
        d_steps_per_g_step: int = hparam(1, search=log_uniform(1, 8), within=(1, None), help="k")
        beta1: float = hparam(0.5, search=choice(0.0, 0.5), within=(0, 0.999), help="of both Adams")
        lr_g: float | None = hparam(
            None, within=(0, None), help="the network's rate; lr if not given, and drawn like lr"
        )
        lr_d: float | None = hparam(None, within=(0, None), help="the discriminator's, likewise")
        weight_decay_g: float = hparam(0.0, within=(0, None), help="in place of weight_decay, and drawn like it")
        weight_decay_d: float = hparam(0.0, search=DECAYS, within=(0, None))
        mlp_width: int = hparam(256, search=log_uniform(64, 1024), within=(1, None), help="the discriminator's")
        mlp_depth: int = hparam(3, search=choice(3, 4, 5), within=(2, None))
        mlp_dropout: float = hparam(0.0, search=choice(0.0, 0.1, 0.5), within=(0, 1))

    shapes_features = True
    presets = [preset("PACS", {"lr_g": 5e-5, "lr_d": 5e-5}, recipe="paper")]

    @classmethod
    def search_on(cls, space: dict[str, Distribution], fixed: Collection[str]) -> dict[str, Distribution]:
        stands_for = {"lr_g": "lr", "lr_d": "lr", "weight_decay_g": "weight_decay"}
        if not all(hasattr(cls.HParams, name) for name in stands_for):  # a subclass with its own optimisers
            return space
        inherited = {name: space[usual] for name, usual in stands_for.items() if usual in space}
        if "lr" in fixed:
            inherited = {name: ranges for name, ranges in inherited.items() if stands_for[name] != "lr"}
        return inherited | {name: ranges for name, ranges in space.items() if name not in stands_for.values()}

    def setup(self) -> None:
        hp, layers = self.hparams, list[nn.Module]()
        for inputs in (self.network.n_features, *[hp.mlp_width] * (hp.mlp_depth - 2)):
            layers += [nn.Linear(inputs, hp.mlp_width), nn.Dropout(hp.mlp_dropout), nn.ReLU()]
        self.discriminator = nn.Sequential(*layers, nn.Linear(hp.mlp_width, self.train_set.n_contexts))
        betas = (hp.beta1, 0.9)
        self.optimizer = self.make_optimizer(self.network, lr=hp.lr_g, weight_decay=hp.weight_decay_g, betas=betas)
        adversary = [module for module in self.children() if module is not self.network]
        self.adversary_optimizer = self.make_optimizer(
            *adversary, lr=hp.lr_d, weight_decay=hp.weight_decay_d, betas=betas
        )

    def adversary_input(self, features: Tensor, y: Tensor) -> Tensor:
        return features

    def adversary_mean(self, losses: Tensor, y: Tensor) -> Tensor:
        return losses.mean()

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        assert batch.context is not None
        inputs = self.adversary_input(features, batch.y).requires_grad_()
        losses = F.cross_entropy(self.discriminator(inputs), batch.context, reduction="none")
        loss = self.adversary_mean(losses, batch.y)
        if self.hparams.grad_penalty:
            (slopes,) = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
            loss = loss + self.hparams.grad_penalty * slopes.square().sum(1).mean()
        self.log(disc_loss=loss)
        return loss

    def update(self, batch: Batch) -> Tensor:
        k = self.hparams.d_steps_per_g_step
        is_adversarys_turn = (self.step + 1) % (k + 1) < k
        with torch.set_grad_enabled(not is_adversarys_turn):
            features = self.network.features(batch.x)
            risk = F.cross_entropy(self.network.head(features), batch.y)
        self.log(nll=risk)
        adversary_loss = self.adversary_loss(features, batch)
        loss = risk - self.hparams.lambda_ * adversary_loss
        if is_adversarys_turn:
            self.minimize(adversary_loss, self.adversary_optimizer)
        else:
            self.minimize(loss, self.optimizer)
        return loss.detach()
