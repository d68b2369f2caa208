"""Setting up a process that trains."""

import ctypes
import dataclasses
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import UserError
from ..plugin.devices import available_devices
from .randomness import own_randomness
from .settings import WorkerSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def check_bfloat16(device: torch.device) -> None:
    """On older cards torch would emulate it, which saves no time; float16 in its place would be another run."""
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise UserError(
            f"{torch.cuda.get_device_name(device)} has no bfloat16; leave out bf16_backbone, or use a card of the "
            "Ampere generation or later"
        )


def prepare_process(settings: WorkerSettings) -> WorkerSettings:
    """Tune this process and load the plugins. Returns the settings with `device` made definite."""
    os.environ["CAGL_CACHE_DIR"] = str(settings.cache_dir)
    settings = _on_its_device(settings)
    warnings.filterwarnings("ignore", "CUDA initialization")  # torch would repeat in each worker what the launch said
    tune_for_speed(settings.threads)
    for plugin in settings.plugins:
        plugin.load()
    settings.carried.load()
    return settings


@contextmanager
def borrowed_process(settings: WorkerSettings) -> Iterator[WorkerSettings]:
    """For training in the caller's process: a worker's arithmetic inside, and the caller's own again afterwards."""
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    flushes_denormals = (torch.tensor(1e-30, device="cpu", dtype=torch.float32) * 1e-10).item() == 0
    backward_threads, dtype = torch._C._is_multithreading_enabled(), torch.get_default_dtype()
    try:
        settings = _on_its_device(settings)
        _set_arithmetic(settings.threads)
        torch.set_default_dtype(torch.float32)
        with torch.enable_grad(), own_randomness(0, torch.device(settings.device)):
            yield settings
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushes_denormals)
        torch.backends.cudnn.benchmark = benchmark
        torch.autograd.set_multithreading_enabled(backward_threads)


def _on_its_device(settings: WorkerSettings) -> WorkerSettings:
    device = settings.device if ":" in settings.device else available_devices(settings.device)[0]
    if device != "cpu":
        torch.cuda.set_device(device)
        # Handing each backward pass to the device's own thread costs more than a small network's pass takes.
        torch.autograd.set_multithreading_enabled(False)
    return dataclasses.replace(settings, device=device)


def _set_arithmetic(threads: int) -> None:
    torch.set_num_threads(threads)
    # Tiny example weights and Adam's idle moments otherwise fall into slow denormal arithmetic.
    torch.set_flush_denormal(True)


def tune_for_speed(threads: int = 1) -> None:
    _set_arithmetic(threads)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors' pages; by default each batch is mapped afresh and faults page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
