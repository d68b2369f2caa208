"""The files that the user's code opens, lists or looks for, as Python's audit events report them."""

import contextlib
import functools
import glob
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from os import stat as _stat
from types import FrameType
from typing import Any

from safetensors import safe_open as _safe_open

from ..hashing import digest
from .built_ins import is_ours
from .bytecode import may_halt
from .module_files import is_library, is_users

MISSING = "missing"
LISTING = " (listing)"
"""After a glob pattern, it stands for the names of the files that match."""
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/share/")
_ASKING = {"_audited_stat", "stat", "exists", "isfile", "is_file", "glob", "iglob", "rglob", "iterdir", "walk"}
_watchers: list["OpenedFiles"] = []


class OpenedFiles:
    def __init__(self, hears_listings: bool) -> None:
        self.hears_listings = hears_listings
        self.listings: dict[str, str | None] = {}
        """With their hashes when they were first made."""
        self.has_news = True
        """Whether `inputs` is yet to be asked, or would now answer otherwise."""
        self._read: dict[str, set[str]] = {}
        self._written: set[str] = set()
        self._began = time.time()

    def inputs(self) -> dict[str, set[str]]:
        """Each path, as it was given, with the user's modules that took part in reading it. No output is among them."""
        self.has_news = False
        return {path: modules for path, modules in self._read.items() if os.path.abspath(path) not in self._written}

    def note(self, path: str, modules: set[str], flags: int = os.O_RDONLY) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.has_news |= os.path.abspath(path) not in self._written
            self._written.add(os.path.abspath(path))
        elif not modules <= self._read.get(path, set()) and not os.path.isdir(path):
            self.has_news = True
            self._read.setdefault(path, set()).update(modules)
            if path.endswith(LISTING):
                self.listings.setdefault(path, file_hash(path, None))
            # Compiled code, such as `torch.save`, writes unseen.
            elif os.path.exists(path) and self._began <= os.path.getmtime(path) <= time.time():
                self._written.add(os.path.abspath(path))

    def drop_changed_listings(self) -> None:
        """They list outputs."""
        changed = [name for name, first in self.listings.items() if file_hash(name, None) != first]
        self._written.update(map(os.path.abspath, changed))
        self.has_news |= bool(changed)


@contextlib.contextmanager
def watching(*, listings: bool = True) -> Iterator[OpenedFiles]:
    """Only the innermost watcher hears."""
    _install_hooks()
    _watchers.append(opened := OpenedFiles(listings))
    os.stat = _audited_stat
    try:
        yield opened
    finally:
        _watchers.remove(opened)
        os.stat = _audited_stat if _watchers else _stat


@functools.cache
def _install_hooks() -> None:
    """Python has no event for asking whether a file exists, nor for what safetensors opens in compiled code."""
    sys.addaudithook(_hear)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if _stat in functions:
            functions.add(_audited_stat)
    for name in sys.modules.keys() & {"safetensors", "safetensors.numpy", "safetensors.torch"}:
        vars(sys.modules[name])["safe_open"] = _audited_safe_open


def _audited_stat(path: Any, **keywords: Any) -> os.stat_result:
    _hear("os.stat", (path,))
    return _stat(path, **keywords)


def _audited_safe_open(filename: Any, *arguments: Any, **keywords: Any) -> Any:
    _hear("open", (filename, "r", os.O_RDONLY))
    return _safe_open(filename, *arguments, **keywords)


def _hear(event: str, arguments: tuple) -> None:
    if not _watchers:
        return
    watcher = _watchers[-1]
    if event == "open" and not isinstance(arguments[0], int):
        path, flags = os.fsdecode(arguments[0]), arguments[2]
    elif watcher.hears_listings and (pattern := _pattern(event, arguments)) and _is_asked_by_user(sys._getframe(1)):
        path, flags = pattern + LISTING, os.O_RDONLY
    else:
        return
    modules = _users_modules(sys._getframe().f_back)
    if modules and not (path.startswith(_SYSTEM) or is_library(path)):
        watcher.note(path, modules, flags)


def _pattern(event: str, arguments: tuple) -> str | None:
    """For the files that this event asks about."""
    match event, arguments:
        case "glob.glob/2", (str(pattern), _, folder, None):
            return os.path.join(folder or "", pattern)
        case "pathlib.Path.glob" | "pathlib.Path.rglob", (folder, pattern):
            return os.path.join(folder, "**" if event.endswith("rglob") else "", pattern)
        case "os.listdir" | "os.scandir" | "os.walk", (str() | os.PathLike() as folder, *_):
            return os.path.join(folder, "**" if event == "os.walk" else "", "*")
        case "os.stat", (str() | os.PathLike() as path,):
            return os.fsdecode(path)
    return None


def _is_asked_by_user(frame: FrameType | None) -> bool:
    """Libraries search their caches, and a glob lists more than it was asked for."""
    while frame and frame.f_code.co_name in _ASKING and not is_users(_module(frame)):
        frame = frame.f_back
    return bool(frame and is_users(_module(frame)) and not may_halt(frame.f_code))


def _users_modules(frame: FrameType | None) -> set[str]:
    """Those on the stack above the engine, an import or a traceback, which read files for reasons of their own."""
    modules = set()
    while frame and not _module(frame).startswith(("importlib._b", "linecache")):
        if is_users(_module(frame)):
            modules.add(_module(frame))
        elif is_ours(_module(frame)) and not frame.f_code.co_name.startswith("_audited_"):
            break
        frame = frame.f_back
    return modules


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def file_name(path: str, folder: str | None) -> str:
    """A name that stays when the plugin's `folder` moves."""
    return path.replace(folder, "{plugin}", 1) if folder and path.startswith(os.path.join(folder, "")) else path


def file_hash(name: str, folder: str | None) -> str | None:
    """None if this machine cannot tell, as for a file on a compute node's own disk."""
    path = os.path.abspath(name.replace("{plugin}", folder or "", 1))
    if path.endswith(LISTING):
        start, star, rest = path.removesuffix(LISTING).partition("*")
        root = os.path.dirname(start)
        if not os.path.isdir(root):
            return None
        found = glob.iglob(os.path.basename(start) + star + rest, root_dir=root, recursive=True)
        files = sorted(file for file in found if os.path.isfile(os.path.join(root, file)))
        return digest(files) if files else MISSING
    if not os.path.isfile(path):
        return MISSING if os.path.isdir(os.path.dirname(path)) else None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None
