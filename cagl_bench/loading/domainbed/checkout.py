"""A DomainBed checkout as text, which is how it travels to workers."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from ...code.module_files import ModuleFile, closure
from .layout import ALGORITHMS, MISC, NETWORKS, PACKAGE, REGISTRY, checkout_root, module_path


@dataclass(frozen=True)
class Checkout:
    """Workers get the text as it was at launch, so an edit never reaches a queued or requeued run."""

    path: str
    files: tuple[ModuleFile, ...]
    """The algorithms, their registry, and all in the checkout that those import."""
    datasets: tuple[str, ...]
    """The names in its list of data sets."""

    @classmethod
    def read(cls, path: Path | str) -> "Checkout":
        root = checkout_root(path)

        def find(name: str) -> ModuleFile | None:
            return ModuleFile.read(name, str(found)) if (found := module_path(root, name)) else None

        files = {file.name: file for file in closure([ALGORITHMS, NETWORKS, REGISTRY, MISC], find, parents=bool)}
        for name in list(files):
            for package in itertools.accumulate(name.split("."), "{}.{}".format):  # a folder needs no __init__.py
                files.setdefault(
                    package, ModuleFile(package, str(root.joinpath(*package.split("."), "__init__.py")), "")
                )
        # Read and never imported: it needs WILDS, and makes the process accept truncated pictures.
        listing = find(f"{PACKAGE}.datasets")
        datasets = listing.syntax.constants.get("DATASETS", ()) if listing else ()
        return cls(str(root), tuple(sorted(files.values())), tuple(datasets))

    def load(self) -> None:
        from .family import register_checkout  # which loads torch

        register_checkout(self, self.files, self.datasets)
