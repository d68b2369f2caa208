"""Which plugins a run uses, and which files they read while it trains."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from ..code.built_ins import is_ours
from ..code.module_files import ModuleFile, as_loaded, travels
from ..code.opened_files import MISSING, OpenedFiles, file_hash, file_name, watching
from ..code.outside import note_listings
from ..code.reader import Code, CodeReader, lives_in_memory
from ..plugin.registry import ALGORITHMS, DATASETS, REGISTRIES, Loadable, Registry, normal_name
from .plugin_files import plugin_file_of

MOST_SETTINGS_OF_A_KIND = 20


class Plugin(NamedTuple):
    kind: str
    name: str

    @property
    def entry(self) -> Any:
        return REGISTRIES[self.kind].get(self.name)

    @property
    def source(self) -> Loadable | None:
        """The plugin file or the like that a worker must load for it."""
        family = REGISTRIES[self.kind].family_of(self.name)
        return family.source if family else plugin_file_of(self.entry.__module__)

    @property
    def folder(self) -> str | None:
        """Of the file that defines it, if any does."""
        file = None if lives_in_memory(self.entry) else as_loaded(self.entry.__module__)
        return os.path.dirname(file.path) if file else None

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class PluginReader(CodeReader):
    def __init__(self, *, for_workers: bool = False) -> None:
        super().__init__(for_workers=for_workers)
        self._codes: dict[Plugin, Code] = {}
        self._named: dict[tuple[Any, ...], list[Plugin]] = {}

    def plugins(self, algorithm: str, dataset: str, *values: Mapping[str, Any]) -> list[Plugin]:
        """These two, and the networks and the like that their hyper-parameters, options or code name."""
        lists = (value if isinstance(value, list | tuple) else (value,) for group in values for value in group.values())
        texts = frozenset(item for items in lists for item in items if isinstance(item, str))
        if (key := (algorithm, dataset, texts)) not in self._named:
            found = [Plugin(ALGORITHMS.kind, algorithm), Plugin(DATASETS.kind, dataset), *_named_by(texts, ALGORITHMS)]
            for plugin in found:  # it grows meanwhile
                found += [other for other in _named_by(self.code(plugin).texts) if other not in found]
            self._named[key] = list(dict.fromkeys(found))
        return self._named[key]

    def code(self, plugin: Plugin) -> Code:
        if plugin not in self._codes:
            member = REGISTRIES[plugin.kind].member(plugin.name)
            self._codes[plugin] = Code(sorted(member.code())) if member else self.read(plugin.entry)
        return self._codes[plugin]


def edited_since_import(plugins: Iterable[Plugin]) -> list[str]:
    """The files of these plugins that no longer say what this process runs."""
    reader = PluginReader()
    files = {file for plugin in plugins for file in reader.code(plugin).files if not travels(file.name)}
    return sorted(file.path for file in files if ModuleFile.read(file.name, file.path).syntax.hash != file.syntax.hash)


def _named_by(texts: frozenset[str], *others: Registry) -> list[Plugin]:
    """Not data sets, which an algorithm's presets name without using them, nor anything in the `others`."""
    names = {normal_name(text.partition("/")[0]) for text in texts}
    registries = [r for r in REGISTRIES.values() if names and r.in_identity and r not in (DATASETS, *others)]
    return [
        Plugin(registry.kind, name)
        for registry in registries
        for name, entry in registry.all().items()
        # A built-in algorithm that is really used is a base class or an import.
        if normal_name(name) in names and not (registry is ALGORITHMS and is_ours(entry.__module__))
    ]


class FilesRead:
    """Each is named `PLUGIN: FILE`, with its hash when it was first read. Once changed, it joins later identities."""

    def __init__(self, plugins: Sequence[Plugin], reader: PluginReader) -> None:
        self.hashes: dict[str, str | None] = {}
        self._modules = {p: {p.entry.__module__, *(file.name for file in reader.code(p).files)} for p in plugins}
        self._own: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[OpenedFiles]:
        with watching() as opened:
            note_listings(opened, set().union(*self._modules.values()))
            yield opened

    def note(self, opened: OpenedFiles) -> None:
        """A file that the run has written since is no input after all."""
        found = self._named(opened.inputs())
        for name in self._own - found.keys():
            del self.hashes[name]
        self._own = set(found)
        self.hashes |= {name: file_hash(path, None) for name, path in found.items() if name not in self.hashes}

    def of_loading(self, opened: OpenedFiles) -> dict[str, str | None]:
        """What a data set opens by the dozen is its data, which its fingerprint covers."""
        inputs = opened.inputs()
        kinds = Counter(PurePath(path).suffix for path in inputs)
        few = {path: by for path, by in inputs.items() if kinds[PurePath(path).suffix] <= MOST_SETTINGS_OF_A_KIND}
        return {name: file_hash(path, None) for name, path in self._named(few).items()}

    def _named(self, inputs: Mapping[str, set[str]]) -> dict[str, str]:
        """What no plugin's module read was read by a class that the algorithm adapts."""
        found = {}
        for path, readers in inputs.items():
            for plugin in [p for p, modules in self._modules.items() if modules & readers] or list(self._modules)[:1]:
                found[f"{plugin}: {file_name(path, plugin.folder)}"] = path
        return found


def changed_files(plugin: Plugin, recorded: Mapping[str, str | None], known: dict[str, str | None]) -> dict[str, str]:
    """The plugin's files that now have another hash, with that. `known` keeps the hashes from call to call."""
    changed = {}
    for name in (name for name in recorded if name.startswith(f"{plugin}: ")):
        if name not in known:
            known[name] = file_hash(name.removeprefix(f"{plugin}: "), plugin.folder)
        now = known[name]
        has_moved = now == MISSING and plugin.kind == DATASETS.kind  # the fingerprint vouches for the data
        if now and now != recorded[name] and not has_moved:
            changed[name] = now
    return changed
