"""Grey handwritten digits: MNIST, and scikit-learn's small bundled set."""

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cagl_bench import Source, UserError
from cagl_bench.sources.cache import cached
from cagl_bench.sources.files import stamp

from .contexts import generator, withheld_for_development

MIRRORS = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/")
# For each file: the MD5 of the official archive, and of its content.
MNIST_FILES = {
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}
CLASSES = [str(digit) for digit in range(10)]


class Digits(NamedTuple):
    images: np.ndarray
    """N×H×W uint8, white on black."""
    labels: np.ndarray
    units: np.ndarray | None = None

    def subset(self, index: np.ndarray) -> "Digits":
        return Digits(self.images[index], self.labels[index])


def mnist(data_dir: Path, split: str = "official") -> tuple[Digits, Digits]:
    """Training and test digits. The `dev` split tests on a sixth of the training digits."""
    paths = mnist_files(data_dir)
    arrays = cached("mnist", stamp(*paths.values()), lambda _: {n: _read_idx(n, path) for n, path in paths.items()})
    train_images, train_labels, test_images, test_labels = (arrays[name] for name in MNIST_FILES)
    train = Digits(train_images, train_labels.astype(np.int64))
    return (
        _for_development(train, 1 / 6) if split == "dev" else (train, Digits(test_images, test_labels.astype(np.int64)))
    )


def mnist_files(data_dir: Path) -> dict[str, Path]:
    paths = {}
    for name, (md5, _) in MNIST_FILES.items():
        spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))
        places = [f"{folder}{spelling}" for folder in ("mnist/", "MNIST/raw/", "MNIST/", "") for spelling in spellings]
        source = Source(places[0], [f"{mirror}{name}.gz" for mirror in MIRRORS], md5, places[1:])
        paths[name] = source.get(data_dir)
    return paths


def _read_idx(name: str, path: Path) -> np.ndarray:
    """Checked by content, so that an unpacked or repacked copy will do."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error):
        content = b""
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MNIST_FILES[name][1]:
        raise UserError(f"{path} is corrupt: its checksum is not MNIST's. Delete it to download it again")
    if "labels" in name:
        return np.frombuffer(content, np.uint8, offset=8)
    return np.frombuffer(content, np.uint8, offset=16).reshape(-1, 28, 28)


def bundled_digits(split: str = "official", test_copies: int = 10) -> tuple[Digits, Digits]:
    """The 1,797 8×8 digits that scikit-learn ships (Alpaydin and Kaynak, UCI), a quarter of them for testing.

    Each test digit is repeated, to get several contexts; its copies share a unit.
    """

    def read(_: Path) -> dict[str, np.ndarray]:
        from sklearn.datasets import load_digits

        bundle = load_digits()
        order = generator("digits").permutation(len(bundle.target))
        return {"images": (bundle.images[order] * (255 / 16)).round().astype(np.uint8), "labels": bundle.target[order]}

    arrays = cached("digits", 1, read)
    train, test = _for_development(Digits(arrays["images"], arrays["labels"].astype(np.int64)), 1 / 4)
    if split == "dev":
        train, test = _for_development(train, 1 / 5)
    units = np.tile(np.arange(len(test.labels)), test_copies)
    return train, test.subset(units)._replace(units=units)


def _for_development(digits: Digits, fraction: float) -> tuple[Digits, Digits]:
    withheld = withheld_for_development(digits.labels, fraction)
    return digits.subset(~withheld), digits.subset(withheld)
