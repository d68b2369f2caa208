"""Where a DomainBed checkout keeps its modules."""

from pathlib import Path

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
