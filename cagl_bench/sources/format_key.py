"""What a cache of decoded pictures must know about their `ImageFormat`."""

import dataclasses
import sys
import types
from typing import Any

from ..code.live import Inspection
from .pictures import FULL_BITS, ImageFormat


def format_key(image_format: ImageFormat) -> Any:
    """JSON data: the fields of the plain format, and for a subclass a hash of its values and of the code it runs."""
    if type(image_format) is ImageFormat:
        fields = dataclasses.asdict(image_format)
        return {name: value for name, value in fields.items() if (name, value) != ("grey_bits", FULL_BITS)}
    return _FormatInspection(image_format).hash


class _FormatInspection(Inspection):
    """Looks into the user's files too, as they are in memory: the file on disk may be newer than what runs."""

    def __init__(self, image_format: ImageFormat) -> None:
        self._packages = {cls.__module__.partition(".")[0] for cls in type(image_format).__mro__}
        super().__init__((type(image_format), vars(image_format)))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and self._is_own(value.__module__):
            self._root = value
        elif isinstance(value, types.ModuleType) and self._is_own(value.__name__) and id(value) not in self._seen:
            self._seen[id(value)] = (len(self._seen), value)
            return self._describe({name: member for name, member in vars(value).items() if not name.startswith("__")})
        return super()._describe(value)

    def _is_own(self, module: str | None) -> bool:
        """Whether it is in the format's own package, or in no installed library."""
        package = (module or "").partition(".")[0]
        if package == "cagl_bench" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or not ("site-packages" in file or "dist-packages" in file)
