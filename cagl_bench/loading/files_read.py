"""The files that a run's plugins read while it trains. They join the identity of later runs once they change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ..code.opened_files import OpenedFiles, file_hash, file_name
from .run_plugins import Plugin, PluginReader

MOST_SETTINGS_OF_A_KIND = 20


class FilesRead:
    """Each is named `PLUGIN: FILE`, and has the hash that it had when it was first read."""

    def __init__(self, plugins: Sequence[Plugin], reader: PluginReader) -> None:
        self.hashes: dict[str, str | None] = {}
        self._modules = {p: {p.entry.__module__, *(file.name for file in reader.code(p).files)} for p in plugins}
        self._own: set[str] = set()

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
        if (now := known[name]) and now != recorded[name]:
            changed[name] = now
    return changed
