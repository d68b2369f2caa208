"""A model on frozen features: what its file holds, and its frozen half."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..errors import UserError
from ..plugin.frozen import Framing
from ..vision.frozen import Backbone, Encoder, Traits
from ..vision.geometry import center_crop
from .backbone_inputs import squared

FILE_NAME = "linear-head.pt"
FORMAT_VERSION = 1


def backbone_record(backbone: Backbone, framing: Framing | None, mean: Tensor, std: Tensor) -> dict[str, Any]:
    """What a model file holds in place of its frozen half. `framing` is None if that was not fed picture files."""
    return {
        "name": str(backbone.name),
        "weights": str(backbone.weights.absolute()) if backbone.weights else "",
        "traits": asdict(backbone.traits),
        "probe": backbone.answer() if backbone.code else None,
        "framing": asdict(framing) if framing else None,
        "stored_shape": None,
        "mean": mean,
        "std": std,
    }


def save_linear_model(
    folder: Path, *, backbone: Backbone, framing: Framing, classes: Sequence[str], weight: np.ndarray, bias: np.ndarray
) -> None:
    """A head that no run trained, such as the audit's, as a folder that `load_model` opens.

    The logits are `raw pooled features @ weight.T + bias`, with one row a class.
    """
    width = backbone.traits.width
    head = {name: torch.from_numpy(values.astype(np.float32)) for name, values in (("weight", weight), ("bias", bias))}
    if not all(values.isfinite().all() for values in head.values()):
        raise ValueError("the head's weights are not finite")
    content = {
        "format_version": FORMAT_VERSION,
        "classes": [str(name) for name in classes],
        "head": head,
        "features": backbone_record(backbone, framing, torch.zeros(width), torch.ones(width)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / FILE_NAME, "wb") as file:
        torch.save(content, file)


class FeatureModel(nn.Module):
    """From images to the features that the head was trained on. `about` is a `backbone_record`."""

    mean: Tensor
    std: Tensor

    def __init__(self, about: Mapping[str, Any], weights: Path | None) -> None:
        super().__init__()
        self.traits = Traits(**about["traits"])
        self.framing = about["framing"] and Framing(**about["framing"])
        name, file = about["name"], weights or (Path(about["weights"]) if about["weights"] else None)
        if Path(name).is_absolute() and weights and not Path(name).exists():
            name = self.traits.architecture
        advice = f"give its weights ({self.traits.weights_hash[:8]}) with --weights, or load_model(..., weights=FILE)"
        try:
            backbone = Backbone(name, self.traits.size, file)
            self.encoder = Encoder(backbone.build().network, self.traits.mean, self.traits.std)
        except UserError as error:
            raise UserError(
                f"this model needs the frozen backbone {self.traits.architecture} ({error}); {advice}, or the file "
                "that registers it with --plugin, or plugins=[FILE]"
            ) from None
        if backbone.traits.weights_hash != self.traits.weights_hash:
            raise UserError(f"{backbone} is not the backbone that this model was trained on; {advice}")
        if (saved := about.get("probe")) is not None and not _close(backbone.probe, saved):
            raise UserError(f"the network {backbone} no longer computes what it did; use the code that was trained on")
        self._backbone = backbone
        self.register_buffer("mean", about["mean"])
        self.register_buffer("std", about["std"])

    def framed(self, picture: Image.Image) -> Tensor:
        return center_crop(squared(picture, self.traits, self.framing), self.traits.size)

    def forward(self, x: Tensor) -> Tensor:
        return self.standardized(self.encoder.parts(x)[0])

    def standardized(self, pooled: Tensor) -> Tensor:
        return ((pooled - self.mean) / self.std)[:, :, None, None]

    def for_extraction(self) -> Backbone:
        """The backbone with the traits that were trained on, which one rebuilt from moved weights may lack."""
        return _LoadedBackbone(self._backbone, self.traits, self.encoder)


class _LoadedBackbone(Backbone):
    def __init__(self, source: Backbone, traits: Traits, encoder: Encoder) -> None:
        super().__init__(source.name, source.size, source.weights)
        self.traits, self.code, self._encoder = traits, source.code, encoder

    def build(self) -> Encoder:
        return copy.deepcopy(self._encoder)


def _close(found: Any, saved: Tensor) -> bool:
    return found.shape == saved.shape and bool((found - saved).abs().max() <= 1e-3 * saved.abs().max())
