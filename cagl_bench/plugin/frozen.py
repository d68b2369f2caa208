"""What a data set may say about frozen features: their options, its crop, and the recipe of the head."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .hparams import hparam, log_uniform
from .recipe import Recipe

FEATURE_RECIPE = Recipe(network="linear", lr=1e-3, weight_decay=0.01, batch_size=128, steps=1000, evaluations=20)
# A linear head wants far more decay than a network does.
FEATURE_SEARCH = {"lr": log_uniform(3e-4, 1e-2), "weight_decay": log_uniform(3e-3, 1)}


@dataclass(frozen=True)
class FeatureOptions:
    """Every data set takes these without declaring them. One whose bare name means features derives from this."""

    features: str | Path | None = hparam(None, help="a frozen backbone: dinov2, resnet50, timm/NAME, a file, or none")
    weights: Path | None = hparam(None, help="a local file of that backbone's weights")
    views: int = hparam(0, within=(0, 100), help="augmented copies of each training picture, as features", added=True)
    precision: Literal["float32"] | None = hparam(None, help="float32, in place of the device's fastest arithmetic")
    standardize: bool = hparam(True, help="scale each feature by the training split's mean and deviation", added=True)


@dataclass(frozen=True)
class Framing:
    """Which part of a picture file a frozen backbone sees."""

    fit: Literal["squash", "crop", "border"] = "crop"
    """How the picture becomes a square. `border` pads it with the backbone's mean colour."""
    centre: float | None = None
    """The fraction of that square's side that is kept. None means the backbone's own, and with `crop` its fit too."""
    augment: Literal["crop", "flip", "domainbed", "none"] = "crop"
    """How views are made."""
    grey_bits: int = 16
    """The bits that span black to white in a 16-bit grey picture."""
