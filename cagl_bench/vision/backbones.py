"""The built-in backbones. Each maps images to feature vectors."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError, describe
from ..plugin.networks import Shape, register_network
from ..plugin.weights import load_weights
from .timm_models import at_size, published_model


class ChannelsLast(nn.Sequential):
    """Convolutions run much faster in this layout, on CPU and GPU alike."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.contiguous(memory_format=torch.channels_last))


class AsColour(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.expand(-1, 3, -1, -1)


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


@register_network("linear", replaceable=True)
def linear(shape: Shape) -> nn.Module:
    """No backbone: the head sees the input itself, such as frozen features."""
    return nn.Identity()


@register_network("mlp")
def mlp(shape: Shape) -> nn.Module:
    """Three hidden layers of 100 units (Qi et al., 2022)."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs in (math.prod(shape), 100, 100):
        layers += [nn.Linear(inputs, 100), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


@register_network("cnn")
def cnn(shape: Shape) -> nn.Module:
    """Four convolutions with BatchNorm and max pooling, sized for 32 pixels and one CPU core."""
    layers = conv_block(shape[0], 16, stride=2)
    for inputs, outputs in ((16, 32), (32, 64)):
        convolution, *rest = conv_block(inputs, outputs)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), *rest]  # pooling first quarters BatchNorm's work
    return ChannelsLast(*layers, *conv_block(64, 128), nn.AdaptiveMaxPool2d(1))


@register_network("mnist_cnn", replaceable=True)
def mnist_cnn(shape: Shape) -> nn.Module:
    """DomainBed's network for digits: four convolutions, each with ReLU and then GroupNorm, and mean pooling."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((shape[0], 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU(inplace=True), nn.GroupNorm(8, outputs)]
    return ChannelsLast(*layers, nn.AdaptiveAvgPool2d(1))


def _torchvision_resnet(name: str, version: str) -> Callable[..., nn.Module]:
    def build(shape: Shape, pretrained: bool, weights_file: Path | None = None) -> nn.Module:
        from torchvision.models import get_model, get_model_weights

        weights = get_model_weights(name)[version]
        try:
            resnet = get_model(name, weights=weights if pretrained else None)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"cannot get the weights of {name} ({describe(error)[:200]}); check the network, or fetch "
                f"{weights.url} by hand and give its path as the hyper-parameter pretrained"
            ) from None
        resnet.fc = nn.Identity()
        if weights_file:
            load_weights(resnet, weights_file, name)
        has_other_channels = shape[0] not in (1, 3) and shape[1:] != (1, 1)  # frozen features are no picture
        if has_other_channels:  # as in DomainBed, the filters for the three colours repeat
            resnet.conv1.in_channels = shape[0]
            resnet.conv1.weight = nn.Parameter(resnet.conv1.weight.detach()[:, torch.arange(shape[0]) % 3])
        backbone: Any = ChannelsLast(nn.Identity() if has_other_channels else AsColour(), resnet)
        backbone.pretrained_cfg = {"input_size": (3, 224, 224)}
        if pretrained and weights is not get_model_weights(name)["DEFAULT"]:
            backbone.pretrained_cfg["identity"] = version  # release 0.1.0 took torchvision's default under this name
        return backbone

    build.__doc__ = f"torchvision's {name}; if pretrained, with the weights {version}."
    return build


for _depth in (18, 34, 50, 101, 152):
    register_network(f"resnet{_depth}")(_torchvision_resnet(f"resnet{_depth}", "IMAGENET1K_V1"))
for _depth in (50, 101, 152):
    register_network(f"resnet{_depth}_v2", replaceable=True)(_torchvision_resnet(f"resnet{_depth}", "IMAGENET1K_V2"))


@register_network("timm")
def timm_model(shape: Shape, model: str, pretrained: bool, weights_file: Path | None = None) -> nn.Module:
    """Any timm model, as timm/NAME."""
    weights = weights_file or pretrained
    return at_size(model, published_model(model, weights, shape[0]), shape, bool(weights))
