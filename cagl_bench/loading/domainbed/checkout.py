"""A DomainBed checkout as text, which is how it travels to workers."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from ...code.module_files import ModuleFile, closure
from ...errors import UserError

PACKAGE = "domainbed"
ALGORITHMS, NETWORKS, REGISTRY, MISC = (
    f"{PACKAGE}.{name}" for name in ("algorithms", "networks", "hparams_registry", "lib.misc")
)


def module_path(root: Path, name: str) -> Path | None:
    place = root.joinpath(*name.split("."))
    return next((path for path in (place / "__init__.py", Path(f"{place}.py")) if path.is_file()), None)


def is_checkout(path: Path | str) -> bool:
    return module_path(Path(path).expanduser(), ALGORITHMS) is not None


def checkout_root(path: Path | str) -> Path:
    """The folder that holds the package. The package's own folder stands for it."""
    given = Path(path).expanduser().resolve()
    root = given.parent if given.name == PACKAGE and not is_checkout(given) else given
    for name in (ALGORITHMS, NETWORKS, REGISTRY, MISC):
        if not module_path(root, name):
            fault = f"it has no {name.replace('.', '/')}.py" if given.is_dir() else "there is no such folder"
            raise UserError(f"{path} is not a DomainBed checkout: {fault}; give the folder that `git clone` made")
    return root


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

        register_checkout(self)
