"""The recipe's network, in the place of DomainBed's `networks.Featurizer`."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import UserError
from ...plugin.fields import instantiate
from ...plugin.networks import Network
from ...plugin.recipe import Recipe

RECIPE_KEY = "cagl_recipe"
"""The recipe travels in the class's `hparams`, since a class may build a featurizer at any step."""


class Featurizer(nn.Module):
    """It takes normalised pictures, and has the attributes that DomainBed's classes use."""

    def __init__(self, input_shape: Sequence[int], hparams: Mapping[str, Any]) -> None:
        super().__init__()
        if RECIPE_KEY not in hparams:
            raise UserError("networks.Featurizer needs the class's own hparams, or a copy of them; pass those")
        recipe = dataclasses.replace(instantiate(Recipe, hparams[RECIPE_KEY]), normalize="none")
        channels, height, width = (*input_shape, 1, 1)[:3]
        built = Network(recipe, (channels, height, width), 1)
        self.network, *rest = built.features
        self.n_outputs, self.hparams = built.n_features, hparams
        self.frozen_batch_norm, self.bf16 = built.frozen_batch_norm, recipe.bf16_backbone
        # As in DomainBed, each rate is for one kind of network, and other networks have none.
        rates = [hparams.get(f"{kind}_dropout", 0.0) for kind in ("resnet", "vit") if kind in recipe.network.lower()]
        self.dropout = nn.Sequential(*rest, *map(nn.Dropout, filter(None, rates[:1])))
        self.activation: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if self.bf16 and self.training:
            with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
                return self.activation(self.dropout(self.network(x).float()))
        return self.activation(self.dropout(self.network(x)))

    def train(self, mode: bool = True) -> "Featurizer":
        super().train(mode)
        for module in self.modules() if self.frozen_batch_norm else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


def install(networks: ModuleType) -> None:
    """Into the imported module, before any algorithm takes a name from it."""
    vars(networks)["Featurizer"] = Featurizer
    # Classes test for this type, and build it directly. A subclass's `super` needs the name to stay.
    if isinstance(resnet := vars(networks).get("ResNet"), type) and not resnet.__subclasses__():
        vars(networks)["ResNet"] = Featurizer
