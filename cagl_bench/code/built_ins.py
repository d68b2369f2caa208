"""The built-in plugins' files whose edits are known to have changed no number.

A file with the hash that `built_ins.json` gives counts in a run's identity only through its plugin's `version`, so that
a release can tidy it without outdating anyone's runs. With any other hash it counts like a file of the user's. No
command writes that record: an entry is a maintainer's word, given in a reviewed change.
"""

import functools
import json
from pathlib import Path

PACKAGES = (
    "cagl_algorithms",
    "cagl_datasets",
    *(f"cagl_bench.{name}" for name in ("discovery", "examples", "features", "inputs", "vision")),
)


@functools.cache
def recorded_hashes() -> dict[str, str]:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def is_built_in(module: str) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in PACKAGES)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "cagl_bench" or is_built_in(module)
