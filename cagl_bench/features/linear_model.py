"""A linear head on frozen features that no run trained, such as the audit's, as a folder that `load_model` opens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ..plugin.frozen import Framing
from ..vision.frozen import Backbone
from .feature_model import backbone_record

FILE_NAME = "linear-head.pt"
FORMAT_VERSION = 1


def save_linear_model(
    folder: Path, *, backbone: Backbone, framing: Framing, classes: Sequence[str], weight: np.ndarray, bias: np.ndarray
) -> None:
    """The logits are `raw pooled features @ weight.T + bias`, with one row a class."""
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


def find_linear_model(folder: Path) -> Path | None:
    """Its file, in this folder or, as an audit lays it out, in `model` below it."""
    return next((path for path in (folder / FILE_NAME, folder / "model" / FILE_NAME) if path.is_file()), None)
