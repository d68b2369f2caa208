"""Building timm's models, with published or local weights and at any input size."""

import json
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError, describe
from ..plugin.weights import load_weights

LOCAL_FOLDER = "local-dir:"


def published_model(name: str, pretrained: bool | Path, channels: int = 3) -> Any:
    """The model without its classifier, at the size that its makers published."""
    if isinstance(pretrained, Path):
        model = published_model(name, False)
        load_weights(model, pretrained, f"timm/{name}")
        model.pretrained_cfg = model.pretrained_cfg | _preprocessing_beside(pretrained, model)
        return model if channels == 3 else _rebuilt(name, model, True, in_chans=channels)
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, in_chans=channels)
    except Exception as error:  # the hub's client and the files' readers each have errors of their own
        cause = describe(error)[:200]
    if not pretrained or name.startswith(LOCAL_FOLDER):
        raise UserError(f"cannot build timm/{name} ({cause}); check the name against timm.list_models(), or the path")
    repository = published_model(name, False).pretrained_cfg.get("hf_hub_id")
    place = f"model.safetensors from https://huggingface.co/{repository}" if repository else "its weights"
    raise UserError(
        f"cannot get the weights of timm/{name} ({cause}). Check the network, or fetch {place} by hand and name "
        "the file: weights=FILE beside features=, or pretrained=FILE among the hyper-parameters"
    )


def folder_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read {file} ({describe(error)}); get it again, or move it away") from None


def _preprocessing_beside(weights: Path, model: Any) -> dict[str, Any]:
    """One architecture has weights of several normalisations, and the hub's config.json says which these have."""
    config = folder_config(weights if weights.is_dir() else weights.parent)
    theirs = (
        config.get("pretrained_cfg", {}) if config.get("architecture") == model.pretrained_cfg["architecture"] else {}
    )
    return {key: theirs[key] for key in ("mean", "std", "interpolation", "crop_pct") if key in theirs}


def at_size(name: str, model: Any, shape: tuple[int, int, int], keep_weights: bool) -> Any:
    """The model itself if it takes this shape, or else one whose position embeddings are resampled to fit."""
    own_size = tuple(model.pretrained_cfg.get("input_size", shape)[1:])
    if not model.pretrained_cfg.get("fixed_input_size") or own_size == shape[1:] or _takes(model, shape):
        return model
    try:
        resized = _rebuilt(name, model, keep_weights, in_chans=shape[0], img_size=shape[1:])
        if _takes(resized, shape):
            return resized
    except (AssertionError, RuntimeError, TypeError, ValueError):
        pass
    raise UserError(f"timm/{name} cannot take pictures of {shape[1]}×{shape[2]}; give image_size={own_size[0]}")


def _rebuilt(name: str, model: Any, keep_weights: bool, **changes: Any) -> Any:
    import timm

    weights = {
        "state_dict": model.state_dict(),
        "source": "",
        "custom_load": False,
        "num_classes": 0,
        "input_size": (changes["in_chans"] if "img_size" in changes else 3, *model.pretrained_cfg["input_size"][1:]),
    }
    return timm.create_model(name, pretrained=keep_weights, pretrained_cfg_overlay=weights, num_classes=0, **changes)


@torch.no_grad()
def _takes(model: Any, shape: tuple[int, int, int]) -> bool:
    try:
        model.eval()(torch.zeros(1, *shape))
    except (AssertionError, RuntimeError, ValueError):
        return False
    finally:
        model.train()
    return True
