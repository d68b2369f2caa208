"""Registering a checkout's classes as `domainbed:NAME`."""

import functools
import importlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ...code.module_files import ModuleFile, closure
from ...code.outside import files_read, watch_loading
from ...plugin.registry import ALGORITHMS, Family, Loadable, Member
from . import featurizer, layout
from .adapter import Adapter
from .class_source import ClassSource
from .importing import CheckoutImporter
from .layout import PACKAGE
from .registry_values import RegistryValues


def _is_algorithm(name: str, value: Any) -> bool:
    """Neither the base class nor an abstract one, whose constructor wants more."""
    if name == "Algorithm" or not (isinstance(value, type) and issubclass(value, nn.Module)):
        return False
    try:
        inspect.signature(value).bind("input_shape", "num_classes", "num_domains", "hparams")
    except TypeError:
        return False
    return hasattr(value, "update") and hasattr(value, "predict")


def _import_modules() -> list[ModuleType]:
    featurizer.install(importlib.import_module(layout.NETWORKS))
    return [importlib.import_module(name) for name in (layout.ALGORITHMS, layout.REGISTRY, layout.MISC)]


def register_checkout(checkout: Loadable, texts: Sequence[ModuleFile], datasets: Sequence[str]) -> None:
    ALGORITHMS.forget_family(PACKAGE)
    importer = CheckoutImporter(Path(checkout.path), texts)
    with watch_loading():
        algorithms, registry, misc = importer.run(_import_modules)
    files = importer.files | importer.imported
    # The registry counts through its values alone, so that a new entry for one class outdates no other's runs.
    named = closure([layout.ALGORITHMS, layout.REGISTRY], files.get, parents=bool)
    also = {layout.NETWORKS, *(importer.imported.keys() - {file.name for file in named} - {layout.MISC})}
    known = {*datasets, *files[layout.REGISTRY].syntax.texts}
    shared = [*files_read(files.keys() - {layout.REGISTRY}), f"{PACKAGE} adapter version {Adapter.version}"]

    def member(name: str, original: type) -> Member:
        reach = functools.cache(lambda: ClassSource(name, files, also))

        @functools.cache
        def build() -> type[Adapter]:
            values = RegistryValues(name, registry, misc.seed_hash, known, importer.blame)
            attributes = {
                "__module__": Adapter.__module__,
                "__doc__": summary,
                "name": f"{PACKAGE}:{name}",
                "original": original,
                "registry": values,
                "HParams": values.schema(datasets, reach().hparams_read()),
                "names_cuda": reach().names_cuda(),
            }
            return type(name, (Adapter,), attributes)

        summary = inspect.cleandoc(original.__doc__ or "A class of the checkout.").partition("\n")[0]
        return Member(summary, build, lambda: [*reach().hashes(), *shared])

    members = {name: member(name, value) for name, value in vars(algorithms).items() if _is_algorithm(name, value)}
    ALGORITHMS.add_family(PACKAGE, Family(members, checkout))
