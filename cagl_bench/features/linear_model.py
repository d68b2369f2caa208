"""A linear head on frozen features that no run trained, such as the audit's, as a folder that `load_model` opens."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ..atomic import replacing
from ..errors import UserError
from ..plugin.frozen import Framing
from ..store.own_files import is_own
from ..vision.frozen import Backbone

FILE_NAME = "linear-head.pt"
FORMAT_VERSION = 1


def save_linear_model(
    folder: Path, *, backbone: Backbone, framing: Framing, classes: Sequence[str], weight: np.ndarray, bias: np.ndarray
) -> list[Path]:
    """The logits are `raw pooled features @ weight.T + bias`, with one row a class. Returns the files written."""
    path, width = folder / FILE_NAME, backbone.traits.width
    if weight.shape != (len(classes), width) or bias.shape != (len(classes),):
        raise ValueError(
            f"{len(classes)} classes on {width} features do not fit a weight of {weight.shape} and a bias of "
            f"{bias.shape}"
        )
    head = {name: torch.from_numpy(values.astype(np.float32)) for name, values in (("weight", weight), ("bias", bias))}
    if not all(values.isfinite().all() for values in head.values()):
        raise ValueError("the head's weights are not finite")
    if path.is_symlink() or (path.exists() and not (path.is_file() and is_own(path))):
        raise UserError(f"{path} was not written by cagl-bench; move it, or choose another folder")
    content = {
        "format_version": FORMAT_VERSION,  # first: a file is known as ours by how it begins
        "classes": [str(name) for name in classes],
        "head": head,
        "features": {
            "name": str(backbone.name),
            "weights": str(Path(backbone.weights).absolute()) if backbone.weights else "",
            "traits": asdict(backbone.traits),
            "probe": backbone.answer() if backbone.code else None,
            "framing": asdict(framing),
            "stored_shape": None,
            "mean": torch.zeros(width),
            "std": torch.ones(width),
        },
    }
    torch.save(content, packed := io.BytesIO())
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(packed.getvalue())
    return [path]


def find_linear_model(folder: Path) -> Path | None:
    """Its file, in this folder or, as an audit lays it out, in `model` below it."""
    return next((path for path in (folder / FILE_NAME, folder / "model" / FILE_NAME) if path.is_file()), None)
