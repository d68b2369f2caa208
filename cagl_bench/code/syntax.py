"""What a Python file says, whatever its comments, docstrings and layout, and whichever Python reads it."""

import ast
import contextlib
import functools
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_IMPORTING = ("import_module", "__import__")


class Syntax(NamedTuple):
    hash: str
    imports: frozenset[tuple[str, str]]
    """Each module, with leading dots if it is relative, and a name that is taken from it, or else ""."""
    texts: frozenset[str]
    constants: Mapping[str, Any]
    """The literals that the module and its classes assign to names which nothing else in the file assigns to, and
    the defaults of functions, as `NAME.__defaults__`."""


@functools.cache
def read_syntax(source: str) -> Syntax:
    words: list[str] = []
    imports: set[tuple[str, str]] = set()
    texts: set[str] = set()
    stores: Counter[str] = Counter()

    # `ast.dump` would do, but every Python release changes what it prints.
    def visit(node: Any) -> None:
        if isinstance(node, ast.Constant):
            words.append(ascii(node.value))
            if isinstance(node.value, str):
                texts.add(node.value)
            return
        if not isinstance(node, ast.AST):
            words.append(ascii(node))
            return
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
            imports.update(_imports(node))
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            stores[node.id if isinstance(node, ast.Name) else node.attr] += 1
        words.append(type(node).__name__)
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, list):
                items = [item for item in value if not _says_nothing(item, node)]
            else:
                items = [] if value is None or field == "ctx" else [value]
            for item in items:
                words.append(field)
                visit(item)
        words.append(")")

    visit(tree := ast.parse(source))
    constants = {name: value for name, value in _literals(tree.body) if stores[name.rpartition(".")[2]] <= 1}
    hashed = hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
    return Syntax(hashed, frozenset(imports), frozenset(texts), constants)


def _literals(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for statement in body:
        match statement:
            case ast.ClassDef(name, body=inner):
                yield from _literals(inner, f"{prefix}{name}.")
            case ast.FunctionDef(name, arguments):
                keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
                with contextlib.suppress(ValueError, TypeError):
                    yield f"{prefix}{name}.__defaults__", tuple(map(ast.literal_eval, arguments.defaults))
                    yield f"{prefix}{name}.__kwdefaults__", {k.arg: ast.literal_eval(v) for k, v in keywords if v}
            case ast.Assign([ast.Name(name)], ast.expr() as value) | ast.AnnAssign(
                ast.Name(name), value=ast.expr() as value
            ):
                with contextlib.suppress(ValueError, TypeError):
                    yield prefix + name, ast.literal_eval(value)


def _says_nothing(item: Any, parent: ast.AST) -> bool:
    """A docstring, a `pass`, or the empty piece that some Pythons put into an f-string."""
    if isinstance(item, ast.Constant):
        return item.value == "" and isinstance(parent, ast.JoinedStr)
    return isinstance(item, ast.Pass) or (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))


def _imports(node: ast.Import | ast.ImportFrom | ast.Call) -> list[tuple[str, str]]:
    match node:
        case ast.Import():
            return [(alias.name, "") for alias in node.names]
        case ast.ImportFrom():
            return [("." * node.level + (node.module or ""), alias.name) for alias in node.names]
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [ast.Constant(str(name)), *_]):
            return [(name, "")] if called in _IMPORTING and name else []
    return []
