"""Building timm's models, with published or local weights and at any input size."""

import json
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError, describe
from ..plugin.weights import load_weights

LOCAL_FOLDER, WEIGHTS = "local-dir:", "model.safetensors"
REVISIONS = {
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


def published_model(name: str, pretrained: bool | Path, channels: int = 3) -> Any:
    """The model without its classifier, at the size that its makers published."""
    if isinstance(pretrained, Path):
        model = published_model(name, False)
        load_weights(model, pretrained, f"timm/{name}")
        model.pretrained_cfg = model.pretrained_cfg | _preprocessing_beside(pretrained, model)
        return model if channels == 3 else _rebuilt(name, model, True, in_chans=channels)
    import timm

    try:
        return timm.create_model(**_pinned(name), pretrained=pretrained, num_classes=0, in_chans=channels)
    except Exception as error:  # the hub's client and the files' readers each have errors of their own
        cause = describe(error)[:200]
    if not pretrained or name.startswith(LOCAL_FOLDER):
        raise UserError(f"cannot build timm/{name} ({cause}); check the name against timm.list_models(), or the path")
    repository = published_model(name, False).pretrained_cfg.get("hf_hub_id", "").partition("@")[0]
    place = f"model.safetensors from https://huggingface.co/{repository}" if repository else "its weights"
    raise UserError(
        f"cannot get the weights of timm/{name} ({cause}). Check the network, or fetch {place} by hand and name "
        "the file: weights=FILE beside features=, or pretrained=FILE among the hyper-parameters"
    )


def _pinned(name: str) -> dict[str, Any]:
    """timm's arguments for this model. It gets cached files by path, since the hub's client waits for the network."""
    from timm.models import get_pretrained_cfg, parse_model_name

    source, model = parse_model_name(name)
    if source == "hf-hub" and _cached(model, "config.json") and (file := _cached(model, WEIGHTS)):
        return {"model_name": f"{LOCAL_FOLDER}{Path(file).parent}"}
    config, overlay = None if source else get_pretrained_cfg(name), {}
    if config and config.hf_hub_id and not config.hf_hub_filename:
        if file := _cached(config.hf_hub_id, WEIGHTS):
            overlay = {"file": file, "custom_load": False}
        elif config.hf_hub_id in REVISIONS:
            overlay = {"hf_hub_id": f"{config.hf_hub_id}@{REVISIONS[config.hf_hub_id]}"}
    return {"model_name": name, "pretrained_cfg_overlay": overlay}


def _cached(repository: str, name: str) -> str | None:
    """At the revision that is named, or ours, or else the one that was fetched before."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    file = try_to_load_from_cache(repository, name, revision=revision or REVISIONS.get(repository))
    return file if isinstance(file, str) else None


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
    return {key: theirs[key] for key in ("mean", "std", "interpolation", "crop_pct", "crop_mode") if key in theirs}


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
    name = _pinned(name)["model_name"]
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
