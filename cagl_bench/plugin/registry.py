"""Algorithms, data sets and networks by name."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from ..code.built_ins import is_ours
from ..code.installed import load_installed_plugins
from ..code.module_files import note_definition
from ..errors import UserError, unknown_name
from . import fields

T = TypeVar("T")


def normal_name(name: str) -> str:
    return re.sub(r"[-_]", "", name).strip().lower()


REGISTRIES: dict[str, "Registry"] = {}
"""By kind."""


class Loadable(Protocol):
    """Code as it was at launch, which registers its plugins in any process."""

    @property
    def path(self) -> str: ...

    def load(self) -> None: ...


class Member(NamedTuple):
    """An entry that is made from outside code when it is first asked for."""

    summary: str
    build: Callable[[], Any]
    """Gives the same entry every time."""
    code: Callable[[], list[str]]
    """The hashes that stand for that code in a run's identity."""


class Family(NamedTuple):
    """Entries called `FAMILY:NAME`. They run when they are named, and are no part of "all algorithms"."""

    members: Mapping[str, Member]
    source: Loadable
    """What a worker loads to get the same family."""


HOW_TO_LOAD = {
    "domainbed": "name your checkout with --domainbed DIR, with domainbed=DIR in a sweep, or among plugins=[DIR]"
}
"""For the families that the package can load."""


class Registry:
    def __init__(self, kind: str, *, in_identity: bool = True) -> None:
        self.kind, self.in_identity = kind, in_identity
        self._entries: dict[str, tuple[str, Any]] = {}
        self._families: dict[str, Family] = {}
        self._replaceable: set[Any] = set()
        REGISTRIES.setdefault(kind, self)

    def add(self, name: str, entry: Any, aliases: tuple[str, ...] = (), replaceable: bool = False) -> None:
        """A `replaceable` entry gives way to another of its name: a newer built-in must not break an older plugin."""
        if not isinstance(name, str) or not name.strip() or ":" in name:
            raise UserError(f'a {self.kind} needs a name without a colon, as in @register_...("MyName")')
        if replaceable:
            self._replaceable.add(entry)
        for spelling in (name, *aliases):
            _, taken = self._entries.get(normal_name(spelling), (name, entry))
            if _place(taken) != _place(entry):
                if replaceable:
                    continue
                if taken not in self._replaceable and not (_is_typed_in(taken) and _is_typed_in(entry)):
                    raise UserError(f"the {self.kind} name '{spelling}' is taken by {taken.__module__}; choose another")
            self._entries[normal_name(spelling)] = (name, entry)
        note_definition(entry)

    def add_family(self, name: str, family: Family) -> None:
        self._families[normal_name(name)] = family

    def forget_family(self, name: str) -> None:
        self._families.pop(normal_name(name), None)

    def family_of(self, name: str) -> Family | None:
        prefix, colon, _ = name.partition(":")
        return self._families.get(normal_name(prefix)) if colon else None

    def member(self, name: str) -> Member | None:
        if (family := self.family_of(name)) is None:
            return None
        wanted = name.partition(":")[2]
        alike = [member for own, member in family.members.items() if normal_name(own) == normal_name(wanted)]
        return family.members.get(wanted) or (alike[0] if len(alike) == 1 else None)

    def members(self) -> dict[str, Member]:
        """Of all families, by their full names."""
        families = self._families.items()
        return {f"{prefix}:{name}": member for prefix, family in families for name, member in family.members.items()}

    def find(self, name: str) -> Any:
        load_installed_plugins()
        if member := self.member(name):
            return member.build()
        return self._entries.get(normal_name(name), (name, None))[1]

    def forget(self, name: str) -> None:
        self._entries.pop(normal_name(name), None)

    def gave_way(self, name: str) -> bool:
        """Whether a user's plugin has taken this name from a built-in class."""
        taken_over = (getattr(entry, "name", "") for entry in self._replaceable if entry is not self.find(name))
        return normal_name(name) in map(normal_name, taken_over) and not is_ours(self.find(name).__module__)

    def get(self, name: str) -> Any:
        if (entry := self.find(name)) is None:
            self.require_family(name)
            raise unknown_name(
                self.kind, name, self.members() if self.family_of(name) else [*self.all(), *self.members()]
            )
        return entry

    def require_family(self, name: str) -> None:
        prefix, colon, _ = name.partition(":")
        if colon and not self.family_of(name) and (fix := HOW_TO_LOAD.get(normal_name(prefix))):
            raise UserError(f"the {self.kind} {name} is not loaded; {fix}")

    def all(self) -> dict[str, Any]:
        load_installed_plugins()
        return self.loaded()

    def loaded(self) -> dict[str, Any]:
        """Without loading the installed plugins, which load torch."""
        return dict(sorted(self._entries.values(), key=lambda item: item[0].lower()))


def _place(entry: Any) -> tuple[str, str]:
    """One file may be loaded under two names: as a plugin, and as another plugin's import."""
    file = getattr(sys.modules.get(entry.__module__), "__file__", None)
    return os.path.realpath(file) if file else entry.__module__, entry.__qualname__


def _is_typed_in(entry: Any) -> bool:
    """In a notebook or at the prompt, where the only way to edit is to define again."""
    return entry.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__")


ALGORITHMS, DATASETS, NETWORKS = Registry("algorithm"), Registry("data set"), Registry("network")


def class_decorator(
    registry: Registry, base: type, schema_name: str, name: str, aliases: tuple[str, ...], replaceable: bool
) -> Callable[[T], T]:
    if not isinstance(name, str):
        raise UserError(f'give the {registry.kind} a name, as in @register_{base.__name__.lower()}("MyName")')

    def decorate(cls: Any) -> Any:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise UserError(f"{name} must be a subclass of cagl_bench.{base.__name__}")
        _check_schema(getattr(cls, schema_name), f"{name}.{schema_name}")
        registry.add(name, cls, aliases, replaceable)
        cls.name = name  # type: ignore[attr-defined]
        return cls

    return decorate


def _check_schema(schema: type, label: str) -> None:
    if "__dataclass_fields__" not in vars(schema):
        raise UserError(f"{label} must be decorated with @dataclass(frozen=True)")
    for name, value in vars(schema).items():
        is_field = fields.public_name(name) in fields.field_types(schema)
        if isinstance(value, int | float | str) and not name.startswith("_") and not is_field:
            raise UserError(f"{label}.{name} needs a type annotation, as in `{name}: {type(value).__name__} = ...`")
    for field in dataclasses.fields(schema):
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise UserError(f"{label}.{field.name} needs a default value")
