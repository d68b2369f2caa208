"""Writing and reading checkpoints and models."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..atomic import replacing


def save(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a full disk behind its zip writer's error
            raise error.__context__ or error from None


def load(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():  # torch.load itself checks no checksums
            raise zipfile.BadZipFile(f"wrong checksum in {damaged}")
    return torch.load(path, map_location="cpu", weights_only=True)


def is_corrupt(path: Path) -> bool:
    """Whether the bytes themselves are wrong. An error in reading them, which may pass, is raised."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            return archive.testzip() is not None
    except MemoryError:
        raise
    except Exception:  # a damaged directory can raise almost anything
        return True
