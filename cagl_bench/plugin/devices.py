"""Which GPUs torch can really use."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from ..errors import UserError
from ..messages import say

_FOR_FEATURES = ContextVar("device", default="auto")
_say_once = functools.cache(say)


def available_devices(requested: str) -> list[str]:
    """For auto, cpu, cuda or cuda:N. `auto` says why it passes over a GPU, and the others refuse one."""
    if requested == "cpu":
        return ["cpu"]
    usable, fault = _gpus()
    usable = [gpu for gpu in usable if requested in ("auto", "cuda", gpu)]
    if requested != "auto" and not usable:
        raise UserError(f"cannot use --device {requested}: {fault or 'torch sees no such GPU'}; give cpu or auto")
    if fault:
        _say_once(f"Using {', '.join(usable) or 'the CPU'}: {fault}.")
    return usable or ["cpu"]


@contextlib.contextmanager
def features_on(requested: str) -> Iterator[None]:
    """Where frozen features are computed meanwhile, by whichever data set needs them."""
    token = _FOR_FEATURES.set(requested if requested == "auto" else available_devices(requested)[0])
    try:
        yield
    finally:
        _FOR_FEATURES.reset(token)


def feature_device() -> torch.device:
    return torch.device(available_devices(_FOR_FEATURES.get())[0])


@functools.cache
def _gpus() -> tuple[list[str], str]:
    """Those that work, and what is wrong with the others. It runs nothing on them, which would hold their memory."""
    build, fix = f"torch {torch.__version__}", "install a build that fits, from pytorch.org"
    with warnings.catch_warnings(record=True, action="always") as caught:
        count = torch.cuda.device_count()  # which counts cards whatever their driver's version
        if not torch.cuda.is_available():
            cause = str(caught[-1].message).split(". ")[0] if caught else "it may be too old"
            fault = f"{build} cannot use the GPU's driver ({cause}); update the driver, or {fix}"
            return [], fault if count or caught else ""
        fits = {f"cuda:{index}": _has_kernels(index) for index in range(count)}
    unfit = ", ".join(sorted({torch.cuda.get_device_name(gpu) for gpu in fits if not fits[gpu]}))
    return [gpu for gpu in fits if fits[gpu]], f"{build} has no kernels for the {unfit}; {fix}" if unfit else ""


def _has_kernels(index: int) -> bool:
    """Code for `sm_80` runs on cards 8.0 to 8.9, and for `compute_80` on all later ones too. ROCm names neither."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )
