"""ReBias (Bahng et al., "Learning De-biased Representations with Biased Representations", ICML 2020).

On each batch a weak network g steps on CE - λ_g·HSIC(f, g), and then the main network f on CE + λ·HSIC(f, g).
HSIC is the unbiased estimator of Song et al. (2012), with Gaussian kernels on the two networks' features.

Departures from the released code: f is the data set's network, on its recipe; the weak networks are the cheaper ones
below; and each kernel's width is the median distance in a quarter of the batch, where the code takes a quarter of
the data once an epoch, or 1 on MNIST (`sigma=1`).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Algorithm, Batch, Dataset, hparam, log_uniform, preset, register_algorithm, register_network
from cagl_bench.vision.backbones import AsColour, ChannelsLast, Shape, conv_block


def gaussian_gram(features: Tensor, sigma: float) -> Tensor:
    """exp(-‖u - v‖² / 2σ²) with a zero diagonal. A `sigma` of 0 means the median distance."""
    norms = features.square().sum(1)
    squared = torch.addmm(norms[:, None] + norms, features, features.T, alpha=-2).clamp(min=0)
    variance: Tensor | float = sigma**2
    if not sigma:
        n = min(len(features), max(len(features) // 4, 16))
        rows, columns = torch.triu_indices(n, n, 1, device=features.device)
        variance = squared.detach()[rows, columns].median().clamp(min=1e-8)
    return (squared * (-0.5 / variance)).exp() * (1 - torch.eye(len(features), device=features.device))


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """[tr(KL) + 1ᵀK1·1ᵀL1 / (n-1)(n-2) - 2·1ᵀKL1 / (n-2)] / n(n-3), for symmetric K and L with zero diagonals."""
    n, first_sums, second_sums = len(first), first.sum(1), second.sum(1)
    totals = first_sums.sum() * second_sums.sum() / ((n - 1) * (n - 2))
    return ((first * second).sum() + totals - 2 * first_sums.dot(second_sums) / (n - 2)) / (n * (n - 3))


@register_algorithm("Rebias")
class Rebias(Algorithm):
    """Makes the features independent of those of a network too weak to see anything but context."""

    @dataclass(frozen=True)
    class HParams:
        hsic_weight: float = hparam(1.0, search=log_uniform(0.1, 100), within=(0, None), help="λ, for the main network")
        weak_hsic_weight: float = hparam(1.0, search=log_uniform(0.1, 10), within=(0, None), help="λ_g")
        sigma: float = hparam(0.0, within=(0, None), help="the kernels' width; 0 means the median distance")
        weak_network: str = hparam("", help="empty means pointwise_cnn beside the MLP, and otherwise patch_cnn")

    presets = (preset(("CorruptedCIFAR10", "BAR"), {"weak_network": "bag_resnet18"}, recipe="paper"),)

    @classmethod
    def declines(cls, dataset: Dataset) -> str | None:
        return (
            "its weak network looks at patches of pixels, which frozen features lack" if dataset.data.features else None
        )

    def setup(self) -> None:
        usual = "pointwise_cnn" if self.recipe.network == "mlp" else "patch_cnn"
        self.weak = self.make_network(network=self.hparams.weak_network or usual)
        self.optimizer, self.weak_optimizer = self.make_optimizer(self.network), self.make_optimizer(self.weak)

    def update(self, batch: Batch) -> Tensor:
        hp = self.hparams
        features, weak_features = self.network.features(batch.x), self.weak.features(batch.x)
        loss = F.cross_entropy(self.network.head(features), batch.y)
        weak_loss = F.cross_entropy(self.weak.head(weak_features), batch.y)
        if len(batch.y) < 4:  # the estimator needs four examples
            return self.minimize(loss + weak_loss, self.optimizer, self.weak_optimizer)
        gram = gaussian_gram(features, hp.sigma)
        dependence = hsic(gram.detach(), gaussian_gram(weak_features, hp.sigma))
        self.minimize(weak_loss - hp.weak_hsic_weight * dependence, self.weak_optimizer)
        with torch.no_grad():
            weak_gram = gaussian_gram(self.weak.features(batch.x), hp.sigma)
        dependence = hsic(gram, weak_gram)
        self.log(hsic=dependence, weak_loss=weak_loss)
        return self.minimize(loss + hp.hsic_weight * dependence, self.optimizer)

    def context_features(self, x: Tensor) -> Tensor:
        return self.weak.features(x)

    def biased_logits(self, x: Tensor) -> Tensor:
        return self.weak(x)


# Each weak network pools features of small patches, so it sees colour and texture but no shape.
@register_network("pointwise_cnn")
def pointwise_cnn(shape: Shape) -> nn.Module:
    """Two narrow 1×1 convolutions on the image pooled to 4×4: it sees colour alone."""
    layers = ChannelsLast(*conv_block(shape[0], 16, 1), *conv_block(16, 32, 1), nn.AdaptiveAvgPool2d(1))
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), layers)


@register_network("patch_cnn")
def patch_cnn(shape: Shape) -> nn.Module:
    """One 3×3 convolution and a 1×1 one, on every fourth pixel: it sees colour and texture."""
    return ChannelsLast(*conv_block(shape[0], 32, 3, stride=4), *conv_block(32, 32, 1), nn.AdaptiveAvgPool2d(1))


@register_network("bag_resnet18")
def bag_resnet18(shape: Shape) -> nn.Module:
    """In the manner of BagNet: a ResNet-18 whose blocks have 1×1 kernels, and so sees 11×11 patches."""
    from torchvision.models import resnet18

    resnet = resnet18()
    resnet.fc = nn.Identity()
    for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        for block in stage:
            block.conv1, block.conv2 = (
                nn.Conv2d(old.in_channels, old.out_channels, 1, old.stride, bias=False)
                for old in (block.conv1, block.conv2)
            )
    return ChannelsLast(AsColour(), resnet)
