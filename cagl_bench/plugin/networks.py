"""A backbone with its input normalisation and a linear head."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import UserError, unknown_name
from .recipe import Recipe
from .registry import NETWORKS, T
from .weights import load_weights

Shape = tuple[int, int, int]

CHANNEL_STATISTICS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "cifar": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
}


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class Bfloat16(nn.Sequential):
    """Layers that compute in bfloat16 in training mode. What a method does with their output is float32."""

    def forward(self, x: Tensor) -> Tensor:
        # No cache of cast weights: a method may change them between two passes.
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.training, cache_enabled=False):
            return super().forward(x).float()


class Network(nn.Module):
    """`network(x)` is `network.head(network.features(x))`, for images in [0, 1]."""

    def __init__(self, recipe: Recipe, shape: Shape, outputs: int) -> None:
        super().__init__()
        build = find_backbone(recipe.network, recipe.pretrained)
        if recipe.normalize == "none":
            layers = [build(shape), nn.Flatten()]
        else:
            backbone = build((3, shape[1], shape[2]))  # broadcasting turns grey into colour
            statistics = CHANNEL_STATISTICS.get(recipe.normalize) or channel_statistics(backbone)
            layers = [Normalize(*statistics), backbone, nn.Flatten()]
        if recipe.dropout:
            layers.append(nn.Dropout(recipe.dropout))
        self.features = (Bfloat16 if recipe.bf16_backbone else nn.Sequential)(*layers)
        self.frozen_batch_norm = recipe.batch_norm == "frozen"
        with torch.no_grad():
            self.n_features: int = self.features.eval()(torch.zeros(2, *shape)).shape[1]
        self.head = nn.Linear(self.n_features, outputs)
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.frozen_batch_norm:
            for module in self.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self


def channel_statistics(backbone: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The means and deviations that its weights expect: those of its `pretrained_cfg`, as in timm, or ImageNet's."""
    config, (mean, std) = getattr(backbone, "pretrained_cfg", {}), CHANNEL_STATISTICS["imagenet"]
    return tuple(config.get("mean", mean)), tuple(config.get("std", std))


def has_pretrained_weights(name: str) -> bool:
    return "pretrained" in inspect.signature(NETWORKS.get(name.partition("/")[0])).parameters


def find_backbone(name: str, pretrained: bool | Path) -> Callable[..., nn.Module]:
    """`family/model` goes to the builder registered as `family`, which takes `model` as a keyword.

    A builder that takes `weights_file` reads a local file itself; any other's module is filled from it.
    """
    family, _, model = name.partition("/")
    build = NETWORKS.get(family)
    accepted = inspect.signature(build).parameters
    if bool(model) != ("model" in accepted):
        raise unknown_name("network", name, NETWORKS.all()) if model else UserError(f"write network={family}/MODEL")
    if isinstance(pretrained, Path):
        if "weights_file" in accepted:
            return functools.partial(find_backbone(name, False), weights_file=pretrained)
        return lambda shape: load_weights(find_backbone(name, False)(shape), pretrained, name)
    if pretrained and "pretrained" not in accepted:
        raise UserError(f"network '{name}' has no pretrained weights; choose a ResNet or timm/NAME")
    keywords = {"model": model, "pretrained": pretrained}
    return functools.partial(build, **{key: value for key, value in keywords.items() if key in accepted})


def register_network(name: str, *, replaceable: bool = False) -> Callable[[T], T]:
    """Register `build(shape) -> nn.Module`: a module from images of shape (C, H, W) to feature vectors."""

    def decorate(build: T) -> T:
        NETWORKS.add(name, build, replaceable=replaceable)
        return build

    return decorate
