"""The code in a run's identity, such that the runs which format 1 stored of a user's plugins are kept.

Format 1 hashed the whole text of the files that define a run's algorithm, data set and main network, and nothing that
they import. Where those files are unchanged, today's code is taken to be theirs, and the plan notes that. From then on
the plugin's runs keep the old hashes for as long as its code stays the same.
"""

import contextlib
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..code.built_ins import is_ours
from ..code.installed import load_installed_plugins
from ..code.reader import lives_in_memory
from ..hashing import digest
from ..loading.plugin_files import plugin_file_of
from ..loading.run_plugins import Plugin, PluginReader
from ..messages import say
from ..plugin.registry import ALGORITHMS, DATASETS, NETWORKS, REGISTRIES, normal_name
from ..store.plan import FILE_NAME, Cell, StoredPlan
from ..store.spec import RunSpec

_OTHER = "other: "
_EDITED = "The algorithm's code has changed since these runs; launch it again."


class RunCode(NamedTuple):
    plugins: list[Plugin]
    sources: list[str]
    """For the run's identity."""
    by_name: dict[str, list[str]]
    """The same, plugin by plugin, for its cell."""
    planned: dict[str, list[str]]
    """For the worker to check."""


class Sources:
    """Each plugin's part of the `sources` of the runs in the folder `root`."""

    def __init__(self, reader: PluginReader, root: Path | None) -> None:
        self.reader, self.root = reader, root
        self.adopted = StoredPlan.read(root).adopted if root and (root / FILE_NAME).exists() else {}
        self._runs: dict[tuple[Any, ...], RunCode] = {}

    def of_run(self, algorithm: str, dataset: str, hparams: Mapping[str, Any], options: Mapping[str, Any]) -> RunCode:
        plugins = self.reader.plugins(algorithm, dataset, hparams, options)
        if (key := (hparams["network"], *plugins)) not in self._runs:
            parts: dict[str, list[str]] = {}
            for plugin in plugins:  # an algorithm and a data set may share a name
                role = _role(plugin, hparams["network"])
                parts[role] = sorted({*parts.get(role, ()), *self._of(plugin, role)})
            planned = {str(plugin): own for plugin in plugins if (own := self.reader.code(plugin).own)}
            self._runs[key] = RunCode(plugins, sorted(set().union(*parts.values())), parts, planned)
        return self._runs[key]

    def _of(self, plugin: Plugin, role: str) -> list[str]:
        code = self.reader.code(plugin)
        former = [] if role.startswith(_OTHER) else source_hashes(plugin.entry)
        if code.own != former and role not in self.adopted and self._ran_in_format_1(plugin, former):
            self.adopted[role] = {"code": code.own, "sources": former}
            if len(former) < len(code.own):
                say(
                    f"an earlier release stored runs of the {plugin} without a record of all its code. They are kept; "
                    "if you have edited it or its imports since, launch into a new folder"
                )
        adopted = self.adopted.get(role)
        return adopted["sources"] if adopted and adopted["code"] == code.own else code.own

    def _ran_in_format_1(self, plugin: Plugin, former: list[str]) -> bool:
        if self.reader.code(plugin).departs_from_release:
            return False
        # With no hash at all, a built-in's runs would pass for those of the class that took its name.
        if not former and (lives_in_memory(plugin.entry) or REGISTRIES[plugin.kind].gave_way(plugin.name)):
            return False
        return any(set(former) <= set(spec.sources) and _names(spec, plugin) for spec in self._stored_in_format_1)

    def note_edits(self, cell: Cell) -> None:
        """Say under its table if a cell that this launch leaves alone ran other code than its algorithm now has."""
        cell.data_notes = [note for note in cell.data_notes if note != _EDITED]
        if cell.algorithm in cell.sources and ALGORITHMS.find(cell.algorithm) and cell.algorithm != cell.dataset:
            plugin = Plugin(ALGORITHMS.kind, cell.algorithm)
            if self._of(plugin, plugin.name) != cell.sources[cell.algorithm]:
                cell.data_notes.append(_EDITED)

    @functools.cached_property
    def _stored_in_format_1(self) -> list[RunSpec]:
        specs = []
        for path in (*self.root.glob("run.json"), *self.root.glob("*/*/*/run.json")) if self.root else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a damaged run is redone anyway
                if (description := json.loads(path.read_bytes()))["format_version"] == 1:
                    specs.append(RunSpec(**description["spec"]))
        return specs


def source_hashes(entry: Any) -> list[str]:
    """Format 1's hashes of the user's files that define this class, with its bases, or this function."""
    modules = {part.__module__ for part in getattr(entry, "__mro__", [entry]) if not is_ours(part.__module__)}
    files = filter(None, map(plugin_file_of, modules))
    hashes = {digest(plugin.source) for plugin in files if plugin.file.name in modules}
    for package in load_installed_plugins():
        if modules & {module.__name__ for module in package}:
            hashes.add(digest([Path(module.__file__).read_bytes().hex() for module in package if module.__file__]))
    return sorted(hashes)


def _role(plugin: Plugin, main_network: str) -> str:
    """As format 1 named the algorithm and the data set. It hashed the main network too, but no other."""
    if plugin.kind in (ALGORITHMS.kind, DATASETS.kind):
        return plugin.name
    is_main = plugin.kind == NETWORKS.kind and normal_name(plugin.name) == normal_name(main_network.partition("/")[0])
    return f"main: {plugin}" if is_main else f"{_OTHER}{plugin}"


def _names(spec: RunSpec, plugin: Plugin) -> bool:
    if plugin.kind in (ALGORITHMS.kind, DATASETS.kind):
        return plugin.name == (spec.algorithm if plugin.kind == ALGORITHMS.kind else spec.dataset)
    values = (value.partition("/")[0] for value in spec.hparams.values() if isinstance(value, str))
    return normal_name(plugin.name) in map(normal_name, values)
