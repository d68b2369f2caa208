"""The files that the user's code opens, as Python's audit events report them."""

import contextlib
import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from types import FrameType

from .built_ins import is_ours
from .module_files import is_library, is_users

MISSING = "missing"
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/share/")
_watchers: list["OpenedFiles"] = []


class OpenedFiles:
    def __init__(self) -> None:
        self._read: dict[str, set[str]] = {}
        self._written: set[str] = set()
        self._began = time.time()
        self.has_news = False

    def inputs(self) -> dict[str, set[str]]:
        """Each path, as it was given, with the user's modules that took part in reading it. No output is among them."""
        self.has_news = False
        return {path: modules for path, modules in self._read.items() if os.path.abspath(path) not in self._written}

    def note(self, path: str, flags: int, modules: set[str]) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.has_news |= os.path.abspath(path) not in self._written
            self._written.add(os.path.abspath(path))
        elif not modules <= self._read.get(path, set()) and not os.path.isdir(path):
            self.has_news = True
            self._read.setdefault(path, set()).update(modules)
            # Compiled code, such as `torch.save`, writes unseen.
            if os.path.exists(path) and self._began <= os.path.getmtime(path) <= time.time():
                self._written.add(os.path.abspath(path))


@contextlib.contextmanager
def watching() -> Iterator[OpenedFiles]:
    """Only the innermost watcher hears."""
    _install_hook()
    _watchers.append(opened := OpenedFiles())
    try:
        yield opened
    finally:
        _watchers.remove(opened)


@functools.cache
def _install_hook() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if event == "open" and _watchers and not isinstance(arguments[0], int):
            path, modules = os.fsdecode(arguments[0]), _users_modules(sys._getframe().f_back)
            if modules and not (path.startswith(_SYSTEM) or is_library(path)):
                _watchers[-1].note(path, arguments[2], modules)

    sys.addaudithook(hear)


def _users_modules(frame: FrameType | None) -> set[str]:
    """Those on the stack above the engine, or above an import, both of which read files for reasons of their own."""
    modules = set()
    while frame and not is_ours(name := frame.f_globals.get("__name__") or "") and not name.startswith("importlib._b"):
        if is_users(name):
            modules.add(name)
        frame = frame.f_back
    return modules


def file_name(path: str, folder: str | None) -> str:
    """A name that stays when the plugin's `folder` moves."""
    return path.replace(folder, "{plugin}", 1) if folder and path.startswith(os.path.join(folder, "")) else path


def file_hash(name: str, folder: str | None) -> str | None:
    """None if this machine cannot tell, as for a file on a compute node's own disk."""
    path = os.path.abspath(name.replace("{plugin}", folder or "", 1))
    if not os.path.isfile(path):
        return MISSING if os.path.isdir(os.path.dirname(path)) else None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None
