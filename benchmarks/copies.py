"""What finding copies costs, which copies it finds, and what it joins in a folder of pictures, on one core.

python benchmarks/copies.py FOLDER [PAIRS.png]    its cost and recall, and the pairs that it joins, to look at
python benchmarks/copies.py                       its growth from 2,000 made-up pictures to 20,000
"""

import io
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from picture_trees import write_tree
from PIL import Image
from scale import measure

from cagl_bench.examples.copies import find_copies
from cagl_bench.sources.decode import decode_pictures, read_picture
from cagl_bench.sources.files import SourceFile, list_pictures
from cagl_bench.sources.pictures import FULL_BITS, ImageFormat, on_ground, open_picture
from cagl_bench.sources.sketches import sketch

SAMPLE = 300


def saved(picture: Image.Image, kind: str = "JPEG", quality: int = 75) -> Image.Image:
    picture.save(file := io.BytesIO(), kind, quality=quality)
    return open_picture(file.getvalue())


def scaled(picture: Image.Image, across: float, down: float) -> Image.Image:
    return saved(picture.resize((round(picture.width * across), round(picture.height * down))))


COPIES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 95": lambda picture: saved(picture, quality=95),
    "JPEG 60": lambda picture: saved(picture, quality=60),
    "JPEG 30": lambda picture: saved(picture, quality=30),
    "WebP": lambda picture: saved(picture, "WEBP"),
    "half": lambda picture: scaled(picture, 0.5, 0.5),
    "quarter": lambda picture: scaled(picture, 0.25, 0.25),
    "other aspect": lambda picture: scaled(picture, 1.2, 0.7),
    "mirrored": lambda picture: saved(picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
}


def sketched(pictures: Iterable[Image.Image]) -> tuple[np.ndarray, float]:
    """Their sketches, and the CPU seconds of drawing them."""
    rows, seconds = [], 0.0
    for picture in pictures:
        started = time.process_time()
        rows.append(np.frombuffer(sketch(picture, FULL_BITS), np.uint8))
        seconds += time.process_time() - started
    return np.stack(rows), seconds


def report_cost(folder: Path, files: Sequence[SourceFile]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each file's hash and its family."""
    _, whole, _ = measure("-m", "cagl_bench.data", "prepare", f"ImageFolder:root={folder}")
    sketches, sketching = sketched(map(read_picture, files))
    content, labels = decode_pictures(files, ImageFormat(64)).content, [file.path.parent.name for file in files]
    started = time.process_time()
    family = find_copies(sketches, content, labels)
    matching = time.process_time() - started
    print(
        f"{len(files):,} pictures: {sketching:.2f} s to sketch and {matching:.2f} s to match, which is "
        f"{(sketching + matching) / whole:.1%} of the {whole:.1f} s of `data prepare`"
    )
    return content, family


def report_recall(files: Sequence[SourceFile]) -> None:
    originals = [on_ground(read_picture(file)) for file in files[:: len(files) // SAMPLE][:SAMPLE]]
    for name, copy in COPIES.items():
        sketches, _ = sketched([*originals, *map(copy, originals)])
        family = find_copies(sketches, np.arange(2 * SAMPLE), [""] * 2 * SAMPLE)
        print(f"{name}: {np.mean(family[:SAMPLE] == family[SAMPLE:]):.1%} found")


def report_pairs(files: Sequence[SourceFile], content: np.ndarray, family: np.ndarray, sheets: Sequence[str]) -> None:
    rows = np.flatnonzero(family != content)
    print(f"{len(files) - len(set(content))} exact copies and {len(set(content)) - len(set(family))} near ones")
    sheet = Image.new("RGB", (1600, 100 * (len(rows) // 8 + 1)), "red")
    for place, row in enumerate(rows):
        for side, member in enumerate((row, np.argmax(content == family[row]))):
            picture = on_ground(read_picture(files[member])).resize((96, 96))
            sheet.paste(picture, (200 * (place % 8) + 97 * side, 100 * (place // 8)))
    for path in sheets:
        sheet.save(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(CAGL_CACHE_DIR=f"{scratch}/cache", LOKY_MAX_CPU_COUNT="1")
        if len(sys.argv) == 1:
            for count in (2000, 20_000):
                folder = write_tree(Path(scratch, str(count)), count)
                report_cost(folder, list_pictures(folder))
        else:
            files = list_pictures(folder := Path(sys.argv[1]).absolute())
            report_pairs(files, *report_cost(folder, files), sys.argv[2:])
            report_recall(files)


if __name__ == "__main__":
    main()
