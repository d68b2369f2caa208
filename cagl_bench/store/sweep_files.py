"""What lets an export train its cells again: sweep files made from how each was launched, and their plugins."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from ..atomic import write_text
from ..hashing import digest
from .plan import Cell

SWEEP_FILE, PLUGINS = "sweep.toml", "plugins"
HEADING = "# Written by --export. `cagl sweep launch EXPORT --output_dir DIR` trains these cells again.\n"


def keep_plugin(root: Path, sources: Mapping[str, str]) -> str:
    """Writes a plugin file, which comes first, and the modules that it imports. Returns its path below `root`."""
    folder = PurePosixPath(PLUGINS, digest(sources)[:8])
    for name, source in sources.items():
        if not (path := root / folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, source)
    return str(folder / next(iter(sources)))


def plugin_sources(cell: Cell, roots: Iterable[Path]) -> dict[str, bytes]:
    """By path. A plan may come from anyone, so nothing outside its own folder of plugins is read."""
    hashes = {PurePosixPath(path).parts[1] for asked in cell.asked for path in asked["plugins"]}
    return {
        file.relative_to(root).as_posix(): file.read_bytes()
        for root in roots
        for name in filter(str.isalnum, hashes)
        for file in sorted((root / PLUGINS / name).rglob("*.py"))
        if file.resolve().is_relative_to(root.resolve() / PLUGINS)
    }


def sweep_files(name: str, cells: Sequence[Cell]) -> dict[str, str]:
    """By name, one for each protocol. They name no plugin, so that launching one runs no code that came with it."""
    protocols: dict[str, dict[str, dict[str, Any]]] = {}
    for cell in cells:
        for asked in cell.asked:
            trials = sorted({run.trial for run in cell.runs}.intersection(asked["trials"]))
            variant = {"name": cell.row, **asked["variant"], "trials": trials}
            variants = protocols.setdefault(
                json.dumps(_with_earlier_launches(asked["protocol"], cell), sort_keys=True), {}
            )
            variants.setdefault(json.dumps(variant), variant | {"datasets": []})["datasets"].append(asked["dataset"])
    remarks = [f"Its plugin {path} runs only if --plugin names it." for path in plugins_of(cells)]
    if n_unknown := sum(not cell.asked for cell in cells):
        remarks.append(f"{n_unknown} cells are left out, as they do not record how they were launched.")
    heading = HEADING + "".join(f"# {json.dumps(remark, ensure_ascii=False)[1:-1]}\n" for remark in remarks)
    return {
        SWEEP_FILE.replace(".", f".{number}." if number > 1 else "."): heading
        + tomli_w.dumps({"name": name, **json.loads(protocol), "variants": list(variants.values())})
        for number, (protocol, variants) in enumerate(protocols.items(), 1)
    }


def plugins_of(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(path for cell in cells for asked in cell.asked for path in asked["plugins"]))


def sweep_files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("sweep*.toml") if re.fullmatch(r"sweep(\.\d+)?\.toml", file.name))


def _with_earlier_launches(protocol: dict[str, Any], cell: Cell) -> dict[str, Any]:
    """A cell keeps the runs of a launch that asked for more than the last one did."""
    draws, asked = [run.draw for run in cell.runs], protocol.get
    whole = {
        "n_hparams": max(asked("n_hparams", 1), 1 + max(draws, default=0)),
        "n_hparams_from": min([asked("n_hparams_from", 0), *draws]),
        "reseed": max([asked("reseed", 0), *(run.fresh for run in cell.runs)]),
        "leave_one_out": asked("leave_one_out") or any(run.also_held_out for run in cell.runs),
    }
    return {key: value for key, value in (protocol | whole).items() if value or key not in whole}
