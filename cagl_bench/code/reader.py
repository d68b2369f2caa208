"""The code behind a plugin: the files that define it, and their hashes."""

from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ..hashing import digest
from . import module_files, outside
from .built_ins import is_built_in, is_ours, recorded_hashes
from .inspection import Inspection, is_live, value_hash
from .installed import is_installed_plugin
from .module_files import ModuleFile, travels
from .variables import Variables

LIVE = "live:"


class Code(NamedTuple):
    """Of one plugin: the files that define it, and the user's and the built-in modules that those import."""

    own: list[str]
    """What a run's identity holds: the hashes of all that is not as released, and the versions of the rest."""
    released: Sequence[str] = ()
    files: Sequence[ModuleFile] = ()
    texts: frozenset[str] = frozenset()
    """The strings in the user's part, which may name further plugins."""
    departs_from_release: bool = False
    """Whether a built-in's file was edited, or its version is above 1."""
    values: Mapping[tuple[str, str], Any] = {}
    """By module and path, the variables that a worker might not get by importing the files."""


class CodeReader:
    """Reads the files as this process has loaded them or, `for_workers`, as a new process would."""

    def __init__(self, *, for_workers: bool = False) -> None:
        self.for_workers = for_workers
        self._files: dict[str, ModuleFile | None] = {}

    def read(self, entry: Any) -> Code:
        parts = getattr(entry, "__mro__", [entry])
        variables = Variables([entry])
        module_files.note_new_modules()  # those that its functions import
        inspections = [Inspection(part) for part in parts if lives_in_memory(part)]
        roots = {part.__module__ for part in parts if not lives_in_memory(part)}
        roots.update(_patching_modules(parts))
        roots.update(module for inspection in inspections for module in inspection.modules)
        # The package that defines a plugin counts as the user's own, even where it is installed.
        home = entry.__module__.partition(".")[0]
        files = module_files.closure(roots, lambda name: self._file(name, home), parents=lambda name: not is_ours(name))
        own = [file for file in files if file.syntax.hash != recorded_hashes().get(file.name)]
        versions = [
            f"{part.__name__} version {vars(part)['version']}"
            for part in parts
            if is_built_in(part.__module__) and vars(part).get("version", 1) != 1
        ]
        texts = [*(i.texts for i in inspections), *(f.syntax.texts for f in own if not recorded_hashes().get(f.name))]
        users = [file for file in own if module_files.is_users(file.name, variables.packages)]
        values = outside.unexplained(variables, users)
        hashes = {*(file.syntax.hash for file in own), *(LIVE + i.hash for i in inspections), *versions}
        reassigned = {place: value for file in files for place, value in outside.reassigned(file).items()}
        patches = {place: value for place, value in reassigned.items() if is_ours(place[0])}
        hashes.update(outside.REASSIGNED + digest(path, value_hash(value)) for (_, path), value in reassigned.items())
        hashes |= outside.files_read(file.name for file in users) | outside.environment_read(variables, users)
        return Code(
            own=sorted(hashes | outside.variables_read(values)),
            values=values | patches,
            released=[file.syntax.hash for file in files if file not in own],
            files=files,
            texts=frozenset().union(*texts),
            departs_from_release=bool(versions or patches) or any(recorded_hashes().get(file.name) for file in own),
        )

    def _file(self, name: str, home: str) -> ModuleFile | None:
        if name == "__main__" or (is_ours(name) and not is_built_in(name)):
            return None
        loaded = module_files.as_loaded(name)
        path = loaded.path if loaded else module_files.locate(name)
        is_plugins = is_installed_plugin(name) or is_built_in(name) or travels(name) or name.partition(".")[0] == home
        if path is None or (module_files.is_library(path) and not is_plugins):
            return None
        if name not in self._files:
            is_current = loaded and (travels(name) or not self.for_workers)
            self._files[name] = loaded if is_current else ModuleFile.read(name, path)
        return self._files[name]


def _patching_modules(classes: Iterable[Any]) -> set[str]:
    """The plugin files that have put a method onto one of these classes, and the modules that have onto a built-in."""
    found: set[str] = set()
    for cls in (cls for cls in classes if isinstance(cls, type)):
        modules = {member.__module__ for member in vars(cls).values() if isinstance(member, FunctionType)}
        found.update(filter(module_files.is_users if is_built_in(cls.__module__) else travels, modules))
    return found


def lives_in_memory(definition: Any) -> bool:
    """Whether no import gives this class or function, so that it is hashed, and sent to workers, as it stands."""
    module = definition.__module__
    is_loaded_everywhere = is_ours(module) or is_installed_plugin(module) or travels(module)
    return not is_loaded_everywhere and is_live(definition)
