"""The part of a checkout that one class can reach, so that work on another class outdates none of its runs."""

import ast
import functools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping

from ...code.module_files import ModuleFile, closure
from ...code.syntax import read_syntax
from .layout import ALGORITHMS

_INDEXES = {"ALGORITHMS", "get_algorithm_class"}
_LOOKUPS = {"globals", "vars", "eval", "__name__"}
_ANY_NAME = "*"


@functools.cache
def _parsed(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except SyntaxError:  # in a file that only some class imports, and which says so then
            return ast.Module([], [])


def _words(trees: Iterable[ast.AST]) -> Iterator[str]:
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Name(word) if word in _LOOKUPS:
                yield _ANY_NAME
            case ast.Name(word) | ast.Attribute(attr=word) | ast.Constant(str(word)) if word != _ANY_NAME:
                yield _ANY_NAME if word in _INDEXES or word == "__subclasses__" else word


def _defined(statement: ast.stmt) -> str:
    match statement:
        case ast.ClassDef(name, decorator_list=[]) | ast.FunctionDef(name, decorator_list=[]):
            return name
        case ast.Assign([ast.Name("ALGORITHMS")], ast.List()):
            return "ALGORITHMS"
    return ""


class ClassSource:
    """The algorithms' file without the classes and functions that nothing names, and all the files it imports."""

    def __init__(self, name: str, files: Mapping[str, ModuleFile], also: Collection[str]) -> None:
        """`also` are modules that were imported under names which the code computes."""
        found = closure([ALGORITHMS, *also], files.get, parents=bool)
        self._others = [file for file in found if file.name != ALGORITHMS]
        body = _parsed(files[ALGORITHMS].source).body
        is_imported = any(ALGORITHMS in file.imported(files.get) for file in self._others)
        words = {"", name, *[_ANY_NAME] * is_imported}
        self._kept: list[ast.stmt] = []
        while (kept := [s for s in body if _ANY_NAME in words or _defined(s) in words]) != self._kept:
            self._kept = kept
            words.update(_words(kept))
        self._trees: list[ast.AST] = [*self._kept, *(_parsed(file.source) for file in self._others)]

    def hashes(self) -> list[str]:
        own = read_syntax(ast.unparse(ast.Module(self._kept, [])))
        return sorted({own.hash, *(file.syntax.hash for file in self._others)})

    def names_cuda(self) -> bool:
        return any(word.startswith("cuda") for word in _words(self._trees))

    def hparams_read(self) -> set[str]:
        """The keys in `hparams["key"]` and `hparams.get("key")`."""
        keys = set()
        for node in (node for tree in self._trees for node in ast.walk(tree)):
            match node:
                case ast.Subscript(owner, ast.Constant(str(key)), ast.Load()) | ast.Call(
                    ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_]
                ) if "hparams" in (getattr(owner, "id", ""), getattr(owner, "attr", "")):
                    keys.add(key)
        return keys
