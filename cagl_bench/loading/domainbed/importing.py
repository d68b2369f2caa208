"""Importing a checkout from its text: no bytecode is written, and a missing package stops only what uses it."""

import builtins
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ...code.module_files import ModuleFile, TextFinder
from ...errors import UserError, describe
from .layout import module_path

T = TypeVar("T")


class Missing(type):
    """Stands for whatever is taken from a package that is not installed. It can be named and derived from."""

    _cause: str

    def __getattr__(cls, name: str) -> "Missing":
        if name.startswith("__"):
            raise AttributeError(name)
        return Missing(name, (), {"_cause": cls._cause})

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise UserError(f"this DomainBed class needs a package that fails to import ({cls._cause}); install it")


class CheckoutImporter(TextFinder):
    """Python keeps one module a name, so a process has one checkout at a time."""

    def __init__(self, root: Path, files: Sequence[ModuleFile]) -> None:
        super().__init__(self._find, self._execute)
        self.root, self.files = root, {file.name: file for file in files}
        self.imported: dict[str, ModuleFile] = {}
        self._missing: dict[str, str] = {}
        self._last_failure: tuple[str, ImportError] | None = None

    def run(self, imports: Callable[[], T]) -> T:
        """Call `imports` with this checkout in place of any other, again for each package that it turns out to lack."""
        for earlier in [finder for finder in sys.meta_path if isinstance(finder, CheckoutImporter)]:
            earlier._forget_modules()
            sys.meta_path.remove(earlier)
        sys.meta_path.insert(0, self)
        while True:
            self._forget_modules()
            try:
                return imports()
            except (Exception, SystemExit) as error:
                # Only now is it known that the checkout has no `try` of its own around the import.
                if not self._last_failure or self._last_failure[1] is not error:
                    raise self.blame(error, "failed to load") from None
                self._missing[self._last_failure[0]] = describe(error)

    def blame(self, error: BaseException, what: str) -> UserError:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(self.root)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}," if frames else f"the checkout {self.root}"
        return UserError(f"{place} {what}: {describe(error)}. Mend it and try again")

    def _find(self, name: str) -> ModuleFile | None:
        if name not in self.files and self._is_own(name) and (found := module_path(self.root, name)):
            return ModuleFile.read(name, str(found))  # under a name that the code computes
        return self.files.get(name)

    def _execute(self, file: ModuleFile, module: ModuleType) -> None:
        self.imported[file.name] = file
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.import_or_stand_in}
        with warnings.catch_warnings(action="ignore"):  # of backslashes in docstrings, in every worker
            code = compile(file.source, file.path, "exec", dont_inherit=True)
        exec(code, vars(module))

    def import_or_stand_in(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if name in self._missing and not level:
            installed_top = None if fromlist else sys.modules.get(name.partition(".")[0])
            return installed_top or Missing(name, (), {"_cause": self._missing[name]})
        try:
            return builtins.__import__(name, globals, locals, fromlist, level)
        except ImportError as error:
            if not level and not self._is_own(name):
                self._last_failure = name, error
            raise

    def _is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self.files

    def _forget_modules(self) -> None:
        self.imported.clear()
        for name in [name for name in sys.modules if self._is_own(name)]:
            del sys.modules[name]
