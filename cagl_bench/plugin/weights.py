"""Reading, checking and hashing a backbone's weights."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import UserError, describe

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
HEADS = ("head.", "classifier.", "fc.")


def load_weights(module: nn.Module, path: Path, name: str) -> nn.Module:
    """The file may hold more than the module, such as a classifier, but never less."""
    from safetensors.torch import load_file

    path = weights_in(path) if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"the weights file {path} does not exist; check the path")
    try:
        found: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        found = next((found[key] for key in ("state_dict", "model") if key in found), found)
        missing, extra = module.load_state_dict({k.removeprefix("module."): w for k, w in found.items()}, strict=False)
    except Exception as error:  # a damaged pickle can raise almost anything
        raise UserError(
            f"cannot load {path} into {name} ({describe(error)[:200]}); give a whole file of that network's weights"
        ) from None
    if missing:
        raise UserError(
            f"{path} lacks {len(missing)} of the tensors of {name}, such as {missing[0]}; name the network it is for"
        )
    # A deeper network of the same family holds every tensor of a shallower one.
    stacks = tuple(
        f"{key}."
        for key, part in module.named_modules()
        if isinstance(part, nn.Sequential | nn.ModuleList) and key and list(part.parameters())
    )
    if deeper := [key for key in extra if key.startswith(stacks) and not key.startswith(HEADS)]:
        raise UserError(f"{path} has layers that {name} lacks, such as {deeper[0]}; name the network it is for")
    return module


def weights_in(folder: Path) -> Path:
    """The weights of a model folder, as the Hugging Face hub lays one out."""
    for suffix in WEIGHT_SUFFIXES:
        if len(files := sorted(folder.glob(f"*{suffix}"))) > 1:
            raise UserError(f"{folder} holds several weights files, such as {files[0].name}; give the path of one")
        if files:
            return files[0]
    raise UserError(f"there is no weights file ({', '.join(WEIGHT_SUFFIXES)}) in {folder}; check the path")


def weights_hash(module: nn.Module) -> str:
    """Of the tensors, so that it is the same whichever file or address they came from."""
    checksum = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if not name.endswith("num_batches_tracked"):
            checksum.update(f"{name}{tuple(tensor.shape)}".encode())
            checksum.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    return checksum.hexdigest()[:16]


def file_hash(path: Path) -> str:
    with (weights_in(path) if path.is_dir() else path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
