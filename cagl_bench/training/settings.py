"""What passes between a launcher and its workers, besides run specs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import UserError, unknown_name
from ..loading.carrying import Carried
from ..plugin.registry import Loadable
from ..sources import folders
from .scoring import Scoring

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class WorkerSettings:
    """Where and how runs execute. None of it is part of a run's identity."""

    data_dir: Path = field(default_factory=folders.default_data_dir)
    cache_dir: Path = field(default_factory=folders.cache_dir)
    plugins: tuple[Loadable, ...] = ()
    device: str = "cpu"
    threads: int = 1
    save_seconds: float = 60.0
    skip_model_save: bool = False
    shared_dir: Path | None = None
    """Where runs leave their early stages for each other."""
    cuda_graphs: bool = False
    onednn: bool = False
    carried: Carried = Carried()
    scoring: Scoring = Scoring()
    tensorboard: bool = False


class Outcome(NamedTuple):
    """How an attempt at a run ended. `busy` means that another process holds it."""

    name: Literal["done", "failed", "interrupted", "busy", "paused"]
    cause: str = ""


def check_device(name: str) -> str:
    if name == "mps":
        raise UserError("Apple's GPU (mps) is not supported; use --device cpu")
    if name not in DEVICES:
        raise unknown_name("device", name, DEVICES)
    return name
