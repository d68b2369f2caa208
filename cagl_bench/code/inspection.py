"""Hashing a value as it stands in memory, such as a class from a notebook, which no importable file holds.

A function counts through its bytecode and all that it can reach: defaults, closures and the globals that it reads.
"""

import dataclasses
import enum
import functools
import hashlib
import io
import logging
import re
import sys
import threading
import types
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..hashing import digest
from . import bytecode
from .module_files import is_users

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, PurePath, enum.Enum, types.NoneType)
_BOOKKEEPING = {"__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"}
MAX_DEPTH = 40


def is_live(definition: Any) -> bool:
    """Whether importing a file would not give this class or function."""
    module = sys.modules.get(definition.__module__)
    if module is None or module.__name__ in ("__main__", "__mp_main__") or "<locals>" in definition.__qualname__:
        return True
    if not is_users(module.__name__):
        return False
    # A reload leaves the old classes and functions with whoever holds them, and a factory's were never the module's.
    present: Any = module
    for name in definition.__qualname__.split("."):
        present = getattr(present, name, None)
    return present is not definition or not hasattr(module, "__file__")


def value_hash(value: Any) -> str:
    return Inspection(value).hash


class Inspection:
    """The classes and functions that it meets are named, unless it `looks_into` them."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()
        """Those that it reaches, whose files the hash does not cover."""
        self.texts: set[str] = set()
        self.uncopied: list[Any] = []
        """What a copy of the value must share with it."""
        self._seen: dict[int, tuple[int, Any]] = {}
        self.hash = digest(self._describe(value, 0))

    def looks_into(self, definition: Any) -> bool:
        return is_live(definition)

    def _describe(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            self.texts.add(value)
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            self.uncopied.append(value)
            return value.__name__
        if isinstance(value, type | types.FunctionType) and not self.looks_into(value):
            self.modules.add(value.__module__)
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(item, depth)) for item in sorted(value, key=repr))
        if isinstance(value, tuple):
            return [self._describe(item, depth) for item in value]
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = (len(self._seen), value)  # kept, so that its id is not used again
        if depth > MAX_DEPTH:
            return _shown(value)
        return [type(value).__name__, self._describe(self.parts(value), depth + 1)]

    def parts(self, value: Any) -> tuple[Any, ...]:
        match value:
            case type():
                return value.__bases__, *members(value)
            case types.FunctionType():
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                outside = ChainMap({n: c.cell_contents for n, c in cells if c != types.CellType()}, value.__globals__)
                read = {n: outside[n] for n in sorted(bytecode.uses(value.__code__).variables) if n in outside}
                return value.__code__, value.__defaults__, value.__kwdefaults__, read
            case types.CodeType():
                self.modules.update(bytecode.uses(value).imports)
                return bytecode.steps(value)
            case types.MethodType() if not is_library_method(value):
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return (value.__func__,)
            case property():
                return value.fget, value.fset
            case functools.partial():
                return value.func, value.args, value.keywords
            case functools.cached_property():
                return (value.func,)
            case dataclasses.Field():
                return value.default, value.default_factory, value.metadata.get("search")
            case dict():
                return tuple(value.items())
            case list():
                return tuple(value)
        try:
            return self._contents(value)
        except Exception:  # it cannot be pickled, or not even read
            if not isinstance(value, Iterator):
                self.uncopied.append(value)
            return type(value), _shown(value)

    def _contents(self, value: Any) -> tuple[Any, ...]:
        """Its class is asked, as the object may answer to any name."""
        kind = type(value)
        if hasattr(kind, "untyped_storage"):  # a tensor; this module loads no torch
            value = value.detach().cpu().to_dense()
            return str(value.dtype), (value.float() if value.is_floating_point() else value).numpy()
        if hasattr(kind, "__array_interface__") and hasattr(kind, "dtype"):
            self.uncopied += [] if value.flags.writeable else [value]
            content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
            return value.shape, str(value.dtype), content
        if hasattr(kind, "to_numpy"):
            return (value.to_numpy(),)
        attributes = vars(value) if kind.__dictoffset__ else {}
        if "__wrapped__" in attributes or is_library_method(value) or _is_outlet(value) or kind is object:
            self.uncopied.append(value)
            return (attributes.get("__wrapped__", value.__name__ if is_library_method(value) else kind),)
        if attributes and is_users(kind.__module__):
            return tuple(value.items()) if isinstance(value, Mapping) else (kind, attributes)
        _, arguments, *rest = value.__reduce_ex__(2)
        if isinstance(value, Mapping):
            return tuple(value.items())
        if attributes:
            return kind, attributes
        return kind, arguments, [list(part) if isinstance(part, Iterator) else part for part in rest]


def members(cls: type) -> list[tuple[str, Any]]:
    """Without what `dataclass` writes, which the fields determine."""

    def is_generated(name: str, member: Any) -> bool:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        return code is not None and code.co_filename in ("<string>", dataclasses.__file__) and name != "__post_init__"

    skipped = _BOOKKEEPING | {"__module__", "__annotations__", "_abc_impl"}
    if dataclasses.is_dataclass(cls):
        skipped |= {name for name, member in vars(cls).items() if name.startswith("__") and is_generated(name, member)}
    return [(name, vars(cls)[name]) for name in sorted(vars(cls).keys() - skipped)]


def is_library_method(value: Any) -> bool:
    """Such as `random.randint`, whose owner is the global generator, which every run seeds."""
    if not isinstance(value, types.MethodType):
        return False
    module = type(value.__self__).__module__
    return not is_users(module) and getattr(sys.modules.get(module), value.__name__, None) == value


def _is_outlet(value: Any) -> bool:
    """Whether it is a library's logger, writer or progress bar, whose insides change by themselves."""

    def holds_handle(part: Any, depth: int) -> bool:
        if isinstance(part, io.IOBase):
            return part.closed or part.writable()
        inside = vars(part).values() if depth and type(part).__dictoffset__ and not callable(part) else ()
        return isinstance(part, logging.Logger | threading.Thread) or any(holds_handle(p, depth - 1) for p in inside)

    is_written_to = any(callable(getattr(type(value), name, None)) for name in ("write", "flush", "log", "add_scalar"))
    return is_written_to and not is_users(type(value).__module__) and holds_handle(value, 5)


def _shown(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
