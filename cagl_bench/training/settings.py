"""What passes between a launcher and its workers, besides run specs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import UserError, unknown_name
from ..loading.carrying import Carried
from ..plugin.fields import field_metadata
from ..plugin.hparams import hparam
from ..plugin.registry import Loadable
from ..sources import folders
from .scoring import Scoring

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class WorkerSettings:
    """Where and how runs execute. None of it is part of a run's identity. A field with `help` is also a flag."""

    data_dir: Path = field(default_factory=folders.default_data_dir)
    cache_dir: Path = field(default_factory=folders.cache_dir)
    plugins: tuple[Loadable, ...] = ()
    device: str = hparam("cpu", help="auto (the default) takes a GPU if there is one; or cpu, or cuda")
    threads: int = hparam(1, within=(1, None), help="CPU threads a run; more than one changes rounding")
    save_seconds: float = hparam(60.0, help="time between saves for resuming (default: 60)")
    skip_model_save: bool = hparam(False, help="keep no weights")
    tensorboard: bool = hparam(False, help="write each run's curves into its folder, for TensorBoard")
    cuda_graphs: bool = hparam(False, help="experimental, and untested on a GPU: replay recorded steps")
    onednn: bool | None = hparam(None, help="linear layers through oneDNN; by default where that is faster and safe")
    shared_dir: Path | None = None
    """Where runs leave their early stages for each other."""
    carried: Carried = Carried()
    scoring: Scoring = Scoring()


WORKER_FLAGS = [name for name, about in field_metadata(WorkerSettings).items() if about.get("help")]


class Outcome(NamedTuple):
    """How an attempt at a run ended. `busy` means that another process holds it."""

    name: Literal["done", "failed", "interrupted", "busy", "paused"]
    cause: str = ""


def check_device(name: str) -> None:
    if name == "mps":
        raise UserError("Apple's GPU (mps) is not supported; use --device cpu")
    if name not in DEVICES:
        raise unknown_name("device", name, DEVICES)
