"""Importing modules from their text as it was at launch."""

import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .module_files import WAITING, ModuleFile, as_loaded, note_loaded, note_new_modules


class TextFinder:
    """For `sys.meta_path`. `importlib.reload` passes it by, since that means the file as it is now."""

    def __init__(self, find: Callable[[str], ModuleFile | None], execute: Callable[[ModuleFile, ModuleType], None]):
        self.find, self.execute = find, execute

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if target is not None or (file := self.find(name)) is None:
            return None
        loader = SourceFileLoader(name, file.path)
        loader.exec_module = lambda module: self.execute(file, module)  # type: ignore[method-assign]
        return importlib.util.spec_from_file_location(name, file.path, loader=loader)


def _execute(file: ModuleFile, module: ModuleType) -> None:
    note_loaded(WAITING.pop(file.name, file))
    exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))


_FINDER = TextFinder(WAITING.get, _execute)


def freeze(files: Sequence[ModuleFile], *, anew: bool = False) -> bool:
    """Make importing these modules give these texts. Returns whether any that are loaded must run `anew` for it."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    note_new_modules()
    # All of them go, since each may hold names that it took from another.
    anew = anew or not all(_is_loaded(file) for file in files if file.name in sys.modules)
    if anew:
        for parts in (file.name.split(".") for file in files):
            for name in itertools.accumulate(parts, "{}.{}".format):  # with its packages, which may have no file
                sys.modules.pop(name, None)
    WAITING.update({file.name: file for file in files if file.name not in sys.modules})
    return anew


def _is_loaded(file: ModuleFile) -> bool:
    loaded = as_loaded(file.name)
    return bool(
        loaded and loaded.source == file.source and os.path.realpath(loaded.path) == os.path.realpath(file.path)
    )
