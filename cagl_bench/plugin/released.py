"""The built-in plugins' code as it was released. `make seal` records it, after a built-in has been changed.

A file that is as released counts in a run's identity only through its plugin's `version`, so that a later release can
tidy it without outdating anyone's runs. A file that was edited or added since counts like any of the user's.
"""

import functools
import importlib.util
import json
from pathlib import Path
from typing import Any

from .syntax import read_syntax

FILE = Path(__file__).with_suffix(".json")


@functools.cache
def _record() -> dict[str, Any]:
    return json.loads(FILE.read_bytes())


def is_built_in(module: str) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in _record()["packages"])


def released_hash(module: str) -> str | None:
    return _record()["modules"].get(module)


def present_record() -> dict[str, Any]:
    """What `FILE` would hold if the present code were released."""
    hashes = {}
    for package in _record()["packages"]:
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations
        folder = Path(next(iter(spec.submodule_search_locations)))
        for path in folder.rglob("*.py"):
            name = ".".join((package, *path.relative_to(folder).with_suffix("").parts)).removesuffix(".__init__")
            hashes[name] = read_syntax(path.read_text("utf-8")).hash
    return {"packages": _record()["packages"], "modules": dict(sorted(hashes.items()))}


if __name__ == "__main__":
    FILE.write_text(json.dumps(present_record(), indent=1) + "\n")
