"""MIRO (Cha et al., "Domain Generalization by Mutual-Information Regularization ...", ECCV 2022).

A frozen copy of the pretrained backbone sees the same augmented batch. With f_l and f⁰_l the outputs of layer l in the
trained backbone and in the copy, the loss is

    CE + λ·Σ_l ½·mean[(f_l - f⁰_l)² / v_l + log v_l],    v_l = softplus(b_l) + 10⁻⁵.

The mean is over examples, channels and positions. The variance v_l has one entry a channel, starts at 0.1, and learns
at ten times the rate. The layers of a ResNet are its stem and its four stages.

Departures: the authors name the layers of each backbone that they use. For another timm model we take up to five of the
layers that it lists, evenly spaced, and for any other network its pooled features; `layers` names others. The presets
hold their λ for each data set, but not their rates, dropout or decay, which are the recipe's.
Not confirmed: the paper's text was not at hand, so the equation and the settings are those of the code.
"""

import copy
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cagl_bench import Algorithm, Batch, Dataset, UserError, evaluating, hparam, log_uniform, preset, register_algorithm

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5
RESNET_LAYERS = ("maxpool", "layer1", "layer2", "layer3", "layer4")
POOLED = ""


def usual_layers(backbone: nn.Module) -> list[str]:
    for prefix, module in backbone.named_modules():
        if all(hasattr(module, name) for name in RESNET_LAYERS):
            return [f"{prefix}.{name}" for name in RESNET_LAYERS]
        if listed := [f"{prefix}.{layer['module']}" for layer in getattr(module, "feature_info", ())]:
            return listed[:: -math.ceil(len(listed) / len(RESNET_LAYERS))][::-1]
    return [POOLED]


def named_layer(backbone: nn.Module, name: str) -> str:
    """The least nested module of this name, since a user does not know what the backbone is wrapped in."""
    paths = [path for path, _ in backbone.named_modules() if f".{path}".endswith(f".{name}")]
    if not paths:
        raise UserError(f"the backbone has no layer '{name}'; name modules such as {usual_layers(backbone)[-1] or 0}")
    return min(paths, key=lambda path: path.count("."))


@register_algorithm("MIRO", replaceable=True)
class MIRO(Algorithm):
    """Keeps the backbone's layers informative about what they computed before fine-tuning."""

    @dataclass(frozen=True)
    class HParams:
        miro_lambda: float = hparam(0.1, search=log_uniform(1e-3, 1), within=(0, None), help="λ")
        variance_lr_factor: float = hparam(10.0, within=(0, None), help="times lr")
        layers: tuple[str, ...] = hparam((), help='the backbone\'s modules to compare, such as ["layer3", "layer4"]')

    shapes_features = fine_tunes = True
    presets = [preset(("PACS", "VLCS"), {"miro_lambda": 0.01})]

    @classmethod
    def declines(cls, dataset: Dataset) -> str | None:
        return "it restrains the fine-tuning of a backbone, and this one is frozen" if dataset.data.features else None

    def setup(self) -> None:
        hp, backbone = self.hparams, self.network.features
        self.layers = [named_layer(backbone, name) for name in hp.layers] or usual_layers(backbone)
        self.has_channels_last = any(getattr(module, "output_fmt", "") == "NHWC" for module in backbone.modules())
        self.original = copy.deepcopy(backbone).requires_grad_(False)
        with evaluating(self.original):
            _, outputs = self.tapped(self.original, torch.zeros(2, *self.train_set.shape))
        start = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        self.raw_variances = nn.ParameterList(torch.full(f.shape[-1:], start) for f in outputs)
        self.optimizer = self.make_optimizer(self.network)
        self.variance_optimizer = self.make_optimizer(self.raw_variances, lr=hp.variance_lr_factor * self.recipe.lr)

    def tapped(self, backbone: nn.Module, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The pooled features, and each layer's output with its channels last."""
        outputs: dict[nn.Module, Tensor] = {}

        def keep(module: nn.Module, inputs: object, f: Tensor) -> None:
            f = f.movedim(1, -1) if f.ndim == 4 and not self.has_channels_last else f
            outputs[module] = f.to(torch.float32, copy=True)  # the next layer may work in place

        modules = [backbone.get_submodule(name) for name in self.layers]
        hooks = [module.register_forward_hook(keep) for module in modules]
        try:
            return backbone(x), [outputs[module] for module in modules]
        finally:
            for hook in hooks:
                hook.remove()

    def loss(self, batch: Batch) -> Tensor:
        features, outputs = self.tapped(self.network.features, batch.x)
        with evaluating(self.original):
            _, originals = self.tapped(self.original, batch.x)
        risk, penalty = F.cross_entropy(self.network.head(features), batch.y), features.new_zeros(())
        for f, f0, b in zip(outputs, originals, self.raw_variances, strict=True):
            v = F.softplus(b) + LEAST_VARIANCE
            penalty = penalty + ((f - f0).square() / v + v.log()).mean() / 2
        self.log(nll=risk, penalty=penalty)
        return risk + self.hparams.miro_lambda * penalty

    def update(self, batch: Batch) -> Tensor:
        return self.minimize(self.loss(batch), self.optimizer, self.variance_optimizer)
