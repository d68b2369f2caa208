"""Registering a checkout's classes as `domainbed:NAME`."""

import functools
import importlib
import inspect
from types import ModuleType
from typing import Any

from torch import nn

from ...code.module_files import closure
from ...plugin.registry import ALGORITHMS, Family, Member
from . import checkout as names
from . import featurizer
from .adapter import Adapter
from .checkout import PACKAGE, Checkout
from .class_source import Reach
from .importing import Importer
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


def _import_algorithms() -> ModuleType:
    featurizer.install(importlib.import_module(names.NETWORKS))
    return importlib.import_module(names.ALGORITHMS)


def register_checkout(checkout: Checkout) -> None:
    ALGORITHMS.forget_family(PACKAGE)
    importer = Importer(checkout)
    algorithms, registry, misc = importer.run(
        lambda: (_import_algorithms(), importlib.import_module(names.REGISTRY), importlib.import_module(names.MISC))
    )
    files = importer.files | importer.imported
    # The registry counts through its values alone, so that a new entry for one class outdates no other's runs.
    named = closure([names.ALGORITHMS, names.REGISTRY], files.get, parents=bool)
    also = {names.NETWORKS, *(importer.imported.keys() - {file.name for file in named} - {names.MISC})}
    known = {*checkout.datasets, *files[names.REGISTRY].syntax.texts}

    def member(name: str, original: type) -> Member:
        reach = functools.cache(lambda: Reach(name, files, also))

        @functools.cache
        def build() -> type[Adapter]:
            values = RegistryValues(name, registry, misc.seed_hash, known, importer.blame)
            attributes = {
                "__module__": Adapter.__module__,
                "__doc__": summary,
                "name": f"{PACKAGE}:{name}",
                "original": original,
                "registry": values,
                "HParams": values.schema(checkout.datasets, reach().hparams_read()),
                "names_cuda": reach().names_cuda(),
            }
            return type(name, (Adapter,), attributes)

        summary = inspect.cleandoc(original.__doc__ or "A class of the checkout.").partition("\n")[0]
        return Member(summary, build, lambda: [*reach().hashes(), f"{PACKAGE} adapter version {Adapter.version}"])

    members = {name: member(name, value) for name, value in vars(algorithms).items() if _is_algorithm(name, value)}
    ALGORITHMS.add_family(PACKAGE, Family(members, checkout))
