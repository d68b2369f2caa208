"""Where a model looks: Grad-CAM and Guided Grad-CAM (Selvaraju et al., ICCV 2017), through Captum."""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

from ..errors import UserError
from ..plugin.algorithm import Algorithm
from .figures import as_picture, new_figure, shortened, show_picture, spread_over
from .job import Analysis, DoesNotApply, FinishedRun, ReopenedModel, SummaryRows

try:
    from captum.attr import GuidedGradCam, LayerGradCam
except ImportError:
    raise UserError("gradcam needs Captum; run `pip install captum`") from None

N_IMAGES = 10
MIN_SIDE = 4  # a smaller map says little about where


class AlgorithmOutput(nn.Module):
    """One of an algorithm's outputs, as a module that holds its layers."""

    def __init__(self, algorithm: Algorithm, method: str) -> None:
        super().__init__()
        self.algorithm, self.method = algorithm, method

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self.algorithm, self.method)(x)


class Explanation(NamedTuple):
    layer: str
    predictions: list[int]
    confidences: list[float]
    heat: Tensor
    guided: Tensor


def analyze(job: Analysis) -> SummaryRows:
    return job.each_model(_analyze_run)


def explain(head: AlgorithmOutput, x: Tensor) -> Explanation:
    """For the class that the head predicts."""
    for module in head.modules():
        if getattr(module, "inplace", False):
            module.inplace = False  # type: ignore[assignment]  # guided backpropagation needs each ReLU's input
    x = x.detach().requires_grad_()
    name, layer = _last_feature_map(head, x)
    confidences, predictions = head(x).detach().softmax(1).max(1)
    heat = LayerGradCam(head, layer).attribute(x, predictions, relu_attributions=True)
    with warnings.catch_warnings(action="ignore"):  # Captum announces its hooks
        guided = GuidedGradCam(head, layer).attribute(x, predictions, interpolate_mode="bilinear")
    heat = F.interpolate(heat, x.shape[2:], mode="bilinear")
    maps = (_scaled(heat[:, 0]), _scaled(guided.abs().sum(1)))
    return Explanation(name, predictions.tolist(), confidences.tolist(), *maps)


def _scaled(maps: Tensor) -> Tensor:
    return (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-30)).detach().cpu()


def _last_feature_map(head: AlgorithmOutput, x: Tensor) -> tuple[str, nn.Module]:
    """Found by running the head, so that it works for any plugin's networks."""
    calls: list[tuple[nn.Module, Any]] = []
    names = {module: name for name, module in head.algorithm.named_modules()}
    hooks = [module.register_forward_hook(lambda m, _, output: calls.append((m, output))) for module in names]
    try:
        logits = head(x)
    finally:
        for hook in hooks:
            hook.remove()
    counts = Counter(module for module, _ in calls)
    first = next((k for k, (module, _) in enumerate(calls) if isinstance(module, nn.Conv2d)), len(calls))
    maps = [
        (module, output)
        for module, output in calls[first:]
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[-1] > 1
        if output.requires_grad and counts[module] == 1
    ]
    if maps and logits.requires_grad:
        gradients = torch.autograd.grad(logits.sum(), [output for _, output in maps], allow_unused=True)
        maps = [item for item, gradient in zip(maps, gradients, strict=True) if gradient is not None]
    if not (maps and logits.requires_grad):
        raise DoesNotApply('its network has no convolutional feature map; train with --hparams \'{"network": "cnn"}\'')
    module = ([item for item in maps if item[1].shape[-1] >= MIN_SIDE] or maps)[-1][0]
    return names[module], module


def _analyze_run(job: Analysis, run: FinishedRun, model: ReopenedModel) -> dict[str, Any]:
    test, classes = model.splits["test"], model.dataset.data.classes
    positions = _examples(test.labels)
    x, labels = model.images("test", positions), test.labels[positions]
    explanations = {"classifier": explain(AlgorithmOutput(model.algorithm, "predict"), x)}
    if model.algorithm.biased_logits(x) is not None:
        with job.attempting(f"the context model of {run}"):
            explanations["context model"] = explain(AlgorithmOutput(model.algorithm, "biased_logits"), x)
    rows = [
        {"model": name, "layer": found.layer, "image": int(test.rows[position]), "class": classes[label]}
        | {"predicted": classes[predicted], "confidence": confidence, "correct": int(predicted == label)}
        for name, found in explanations.items()
        for position, label, predicted, confidence in zip(
            positions, labels, found.predictions, found.confidences, strict=True
        )
    ]
    job.save(_draw(run, x, labels, list(classes), explanations), rows, run, str(run))
    return {f"{name} right": f"{sum(found.predictions == labels)} of {len(x)}" for name, found in explanations.items()}


def _examples(labels: np.ndarray) -> np.ndarray:
    """At random, class by class, so that every method in a trial is shown the same images."""
    order = np.random.RandomState(0).permutation(len(labels))
    present = np.unique(labels)
    classes = present[spread_over(len(present), N_IMAGES)]
    return np.concatenate([order[labels[order] == k][: N_IMAGES // len(classes)] for k in classes])


def _draw(
    run: FinishedRun, x: Tensor, labels: np.ndarray, classes: list[str], explanations: dict[str, Explanation]
) -> Figure:
    n_rows = 1 + 2 * len(explanations)
    title = f"{run}: evidence for the predicted class on test images; ✗ marks a mistake"
    figure = new_figure(title, max(len(x), 6) + 0.5, 1.12 * n_rows + 0.5)
    panels = figure.subplots(n_rows, len(x), squeeze=False)
    for k, column in enumerate(panels.T):
        picture = as_picture(x[k])
        show_picture(column[0], picture)
        column[0].set_title(shortened(classes[labels[k]], 12), fontsize=8)
        for heat, guided, found in zip(column[1::2], column[2::2], explanations.values(), strict=True):
            show_picture(heat, picture.mean(2, keepdims=True).repeat(3, 2))
            heat.imshow(found.heat[k].numpy(), cmap="inferno", vmin=0, vmax=1, alpha=0.6)
            wrong = found.predictions[k] != labels[k]
            name = ("✗ " if wrong else "") + shortened(classes[found.predictions[k]], 11)
            heat.set_title(name, fontsize=8, color="crimson" if wrong else "black")
            show_picture(guided, found.guided[k, :, :, None].expand(-1, -1, 3).numpy())
    names = ["image", *(f"{name}\n{kind}" for name in explanations for kind in ("Grad-CAM", "Guided"))]
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(name, fontsize=8)
    return figure
