"""What made a run: the code, the commit, the libraries and the device."""

import functools
import importlib.metadata
import json
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import torch

from ..code.module_files import ModuleFile, as_loaded
from ..code.outside import ENVIRONMENT, REASSIGNED, VARIABLES
from ..code.reader import LIVE
from ..errors import UserError
from ..hashing import digest
from ..loading.run_plugins import PluginReader
from ..store.spec import RunSpec
from ..version import __version__

ENGINE_FOLDERS = ("plugin", "protocol", "sources", "training")
_PROSE = re.compile(r'^\s*(#.*|"""[\s\S]*?""")?\n|  # .*', re.MULTILINE)
LIBRARIES = ("torch", "torchvision", "timm", "numpy", "scipy", "scikit-learn", "pillow")


def code_hashes(spec: RunSpec, reader: PluginReader) -> dict[str, str]:
    """One for each plugin, and one for the engine. Fails if the run was planned with other code."""
    hashes = {}
    for plugin in reader.plugins(spec.algorithm, spec.dataset, spec.hparams, spec.options):
        code = reader.code(plugin)
        planned = code.own if spec.code is None else spec.code.get(str(plugin), [])
        if _checked(planned) != _checked(code.own):
            raise UserError(
                f"the code of the {plugin} has changed since this run was planned, or a file that it reads has; "
                "launch again"
            )
        hashes[str(plugin)] = digest(planned, code.released)
    return {**hashes, "engine": _engine()}


def _checked(hashes: list[str]) -> list[str]:
    """What came from the launcher's memory is the very thing that was planned, though its hash may move on the way."""
    return [text for text in hashes if not text.startswith((LIVE, REASSIGNED, VARIABLES, ENVIRONMENT))]


@functools.cache
def _engine() -> str:
    """From the text, less comments, docstrings and blank lines: parsing would cost each worker a third of a second."""
    package, texts = Path(__file__).parents[1], []
    for path in sorted(path for folder in ENGINE_FOLDERS for path in (package / folder).rglob("*.py")):
        name = ".".join((package.name, *path.relative_to(package).with_suffix("").parts))
        source = (as_loaded(name) or ModuleFile.read(name, str(path))).source
        texts.append(_PROSE.sub("", source))
    return digest(texts)


@functools.cache
def commit() -> str | None:
    """Of the package's checkout, with `-dirty` if that is edited, or of the git address that it was installed from."""
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        question = ("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
        asked = subprocess.run(["git", "-C", checkout, *question], capture_output=True, text=True)
        return asked.stdout.strip() if asked.returncode == 0 else None
    origin = importlib.metadata.distribution("cagl-bench").read_text("direct_url.json")
    return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")


@functools.cache
def versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in LIBRARIES}
    installed = {name: distribution.version for name, distribution in found.items() if distribution}
    return {
        "cagl_bench": __version__,
        "python": platform.python_version(),
        **installed,
        "torch": str(torch.__version__),
    }


def hardware(device: torch.device) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    return {
        "device": device.type,
        "processor": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "tf32_convolutions": on_gpu and torch.backends.cudnn.allow_tf32,
    }
