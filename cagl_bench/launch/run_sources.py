"""The code in a run's identity, such that the runs which earlier releases stored of a user's plugins are kept.

Format 1 hashed the whole text of the files that define a run's algorithm, data set and main network, and nothing that
they import. The first release of format 2 hashed nothing that a plugin reads from outside its text. Where what they did
hash is unchanged, today's plugin is taken to be theirs, and the plan notes that. From then on its runs keep the old
hashes for as long as it stays the same.
"""

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..code.built_ins import is_ours
from ..code.installed import load_installed_plugins
from ..code.outside import ENVIRONMENT, FILE, VARIABLES
from ..code.reader import lives_in_memory
from ..hashing import digest
from ..loading.plugin_files import plugin_file_of
from ..loading.run_plugins import Plugin, PluginReader, changed_files
from ..messages import say
from ..plugin.registry import ALGORITHMS, DATASETS, NETWORKS, REGISTRIES, normal_name
from ..store.plan import FILE_NAME, Cell, StoredPlan
from ..store.spec import RunSpec

_OTHER, _EDITED_FILES = "other: ", "edited files:"
_EDITED = "The algorithm's code has changed since these runs; launch it again."


class RunCode(NamedTuple):
    plugins: list[Plugin]
    sources: list[str]
    """For the run's identity."""
    by_name: dict[str, list[str]]
    """The same, plugin by plugin, for its cell."""
    planned: dict[str, list[str]]
    """For the worker to check."""


class _StoredRun(NamedTuple):
    format_version: int
    spec: RunSpec
    files: dict[str, str | None] | None
    """None if its release did not record what a plugin reads."""


class Sources:
    """Each plugin's part of the `sources` of the runs in the folder `root`."""

    def __init__(self, reader: PluginReader, root: Path | None) -> None:
        self.reader, self.root = reader, root
        self.adopted = StoredPlan.read(root).adopted if root and (root / FILE_NAME).exists() else {}
        self._runs: dict[tuple[Any, ...], RunCode] = {}
        self._hashes: dict[str, str | None] = {}

    def of_run(self, algorithm: str, dataset: str, hparams: Mapping[str, Any], options: Mapping[str, Any]) -> RunCode:
        plugins = self.reader.plugins(algorithm, dataset, hparams, options)
        if (key := (hparams["network"], *plugins)) not in self._runs:
            parts: dict[str, list[str]] = {}
            adopted: set[str] = set()
            for position, plugin in enumerate(plugins):  # an algorithm and a data set come first, and may share a name
                role, text = _role(plugin, hparams["network"]), _text_of(self.reader.code(plugin).own)
                if position > 1 and text and adopted.issuperset(text):  # it lies in a file that format 1 hashed whole
                    continue
                parts[role] = sorted({*parts.get(role, ()), *self._of(plugin, role)})
                if position <= 1 and role in self.adopted and self.adopted[role]["code"] == text:
                    adopted.update(text)
            planned = {str(plugin): own for plugin in plugins if (own := self.reader.code(plugin).own)}
            self._runs[key] = RunCode(plugins, sorted(set().union(*parts.values())), parts, planned)
        return self._runs[key]

    def _of(self, plugin: Plugin, role: str) -> list[str]:
        own = self.reader.code(plugin).own
        text = _text_of(own)
        if own and any(_lacks_readings(run, plugin, text) for run in self._stored):
            own = self._adopt(f"read by {plugin} {digest(text)}", plugin, own, text)
        former = [] if role.startswith(_OTHER) else source_hashes(plugin.entry)
        if role in self.adopted or (own == text != former and self._ran_in_format_1(plugin, former)):
            own = self._adopt(role, plugin, own, former)
        return own + self._edited_files(plugin) if self.reader.code(plugin).own else own

    def _adopt(self, key: str, plugin: Plugin, code: list[str], former: list[str]) -> list[str]:
        """The first code that is seen under this key stands for the former."""
        if key not in self.adopted and len(former) < len(code):
            say(
                f"an earlier release stored runs of the {plugin} without a record of all that it reads. They are kept; "
                "if you have edited it, its imports or its files since, launch into a new folder"
            )
        adopted = self.adopted.setdefault(key, {"code": code, "sources": former})
        return adopted["sources"] if adopted["code"] == code else code

    def _edited_files(self, plugin: Plugin) -> list[str]:
        """A mark for the files that its stored runs read while they trained, if those have changed since."""
        own, prefix = self.reader.code(plugin).own, f"{_EDITED_FILES}{digest(str(plugin))}:"
        files_by_mark = defaultdict(list)
        for _, spec, files in self._stored:
            if files and (spec.code or {}).get(str(plugin)) == own:
                files_by_mark[next((text for text in spec.sources if text.startswith(prefix)), "")].append(files)
        mark = ""
        while edits := {n: h for f in files_by_mark[mark] for n, h in changed_files(plugin, f, self._hashes).items()}:
            mark = prefix + digest(mark, edits)
        return [mark] if mark else []

    def _ran_in_format_1(self, plugin: Plugin, former: list[str]) -> bool:
        if self.reader.code(plugin).departs_from_release:
            return False
        # With no hash at all, a built-in's runs would pass for those of the class that took its name.
        if not former and (lives_in_memory(plugin.entry) or REGISTRIES[plugin.kind].gave_way(plugin.name)):
            return False
        specs = (run.spec for run in self._stored if run.format_version == 1)
        return any(set(former) <= set(spec.sources) and _names(spec, plugin) for spec in specs)

    def note_edits(self, cell: Cell) -> None:
        """Say under its table if a cell that this launch leaves alone ran other code than its algorithm now has."""
        cell.data_notes = [note for note in cell.data_notes if note != _EDITED]
        if cell.algorithm in cell.sources and ALGORITHMS.find(cell.algorithm) and cell.algorithm != cell.dataset:
            plugin = Plugin(ALGORITHMS.kind, cell.algorithm)
            if sorted(self._of(plugin, plugin.name)) != cell.sources[cell.algorithm]:
                cell.data_notes.append(_EDITED)

    @functools.cached_property
    def _stored(self) -> list[_StoredRun]:
        runs = []
        for path in (*self.root.glob("run.json"), *self.root.glob("*/*/*/run.json")) if self.root else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a damaged run is redone anyway
                description = json.loads(path.read_bytes())
                spec = RunSpec(**description["spec"])
                runs.append(_StoredRun(description["format_version"], spec, description.get("files")))
        return runs


def _text_of(code: list[str]) -> list[str]:
    """Without what the plugin reads from outside its text."""
    return [part for part in code if not part.startswith((FILE, ENVIRONMENT, VARIABLES))]


def _lacks_readings(run: _StoredRun, plugin: Plugin, text: list[str]) -> bool:
    """Whether an earlier release may have stored the run for this text of the plugin."""
    if run.files is not None:
        return False
    return _names(run.spec, plugin) if run.format_version == 1 else (run.spec.code or {}).get(str(plugin)) == text


def source_hashes(entry: Any) -> list[str]:
    """Format 1's hashes of the user's files that define this class, with its bases, or this function."""
    modules = {part.__module__ for part in getattr(entry, "__mro__", [entry]) if not is_ours(part.__module__)}
    files = filter(None, map(plugin_file_of, modules))
    hashes = {digest(plugin.file.source) for plugin in files if plugin.file.name in modules}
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
