"""Setting up a process that trains."""

import ctypes
import dataclasses
import os
import platform

import torch

from ..errors import UserError
from .settings import WorkerSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def available_devices(requested: str) -> list[str]:
    gpus = [] if requested == "cpu" else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if requested == "cuda" and not gpus:
        raise UserError("--device cuda was asked for, but torch sees no GPU; use --device cpu or auto")
    return gpus or ["cpu"]


def prepare_process(settings: WorkerSettings) -> WorkerSettings:
    """Tune this process and load the plugins. Returns the settings with `device` made definite."""
    os.environ["CAGL_CACHE_DIR"] = str(settings.cache_dir)
    device = settings.device if ":" in settings.device else available_devices(settings.device)[0]
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        # Handing each backward pass to the device's own thread costs more than a small network's pass takes.
        torch.autograd.set_multithreading_enabled(False)
    tune_for_speed(settings.threads)
    for plugin in settings.plugins:
        plugin.load()
    return dataclasses.replace(settings, device=device)


def tune_for_speed(threads: int = 1) -> None:
    torch.set_num_threads(threads)
    # Tiny example weights and Adam's idle moments otherwise fall into slow denormal arithmetic.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors' pages; by default each batch is mapped afresh and faults page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
