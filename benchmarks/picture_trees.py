"""Folders of JPEG files in four domains, as DOMAIN/CLASS/picture, for the benchmarks at full size."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

DOMAINS, CLASSES = [f"domain{k}" for k in range(4)], [f"class{k}" for k in range(5)]


def write_tree(root: Path, count: int, photographs: Path | None = None, side: int = 400) -> Path:
    """Links to the JPEG files under `photographs`, or else made-up pictures. The labels mean nothing."""
    random = np.random.default_rng(0)
    found = sorted(photographs.absolute().rglob("*.jpg")) if photographs else []
    if photographs and not found:
        raise SystemExit(f"{photographs} holds no .jpg files")
    sources = itertools.cycle([found[k] for k in random.permutation(len(found))])
    for number in range(count):
        path = root / DOMAINS[number % len(DOMAINS)] / CLASSES[number % len(CLASSES)] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if found:
            path.symlink_to(next(sources))
        else:
            noise = Image.fromarray(random.integers(256, size=(48, 48, 3), dtype=np.uint8))
            noise.resize((side, side), Image.Resampling.BICUBIC).save(path)
    return root


def dataset_text(root: Path, image_size: int) -> str:
    return f"ImageFolder:root={root},test_env={DOMAINS[-1]},image_size={image_size},augment=domainbed"
