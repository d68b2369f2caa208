"""CelebA (Liu et al., ICCV 2015) as Sagawa et al. use it: blond hair, which few of its men have."""

import os
from collections.abc import Iterator
from pathlib import Path

from cagl_bench import Source, UserError, register_dataset
from cagl_bench.errors import describe
from cagl_bench.sources.files import SourceFile, list_files

from .biased.photographs import GroupedPhotographs, Photograph

FOLDERS = ("celeba", "CelebA", "celebA", "celebA_v1.0", "celebA/data")


def _source(name: str, drive_id: str, md5: str, other_name: str) -> Source:
    """Under torchvision's name, or unpacked, or as the CSV files of Kaggle and WILDS."""
    return Source(
        f"celeba/{name}",
        [f"https://drive.usercontent.google.com/download?id={drive_id}&export=download&confirm=t"],
        md5,
        [f"{folder}/{spelling}" for folder in FOLDERS for spelling in (other_name, name)],
    )


PICTURES = _source(
    "img_align_celeba.zip", "0B7EVK8r0v71pZjFTYXZWM3FlRnM", "00d2c5bc6d35e252742224ab0c1e8fcb", "img_align_celeba"
)
ATTRIBUTES = _source(
    "list_attr_celeba.txt", "0B7EVK8r0v71pblRyaVFSWGxPY0U", "75e246fa4810816ffd6ee81facbd244c", "list_attr_celeba.csv"
)
PARTITION = _source(
    "list_eval_partition.txt",
    "0B7EVK8r0v71pY0NSMzRuSXJEVkk",
    "d32c9cbf5e040fd4025c592c306e6668",
    "list_eval_partition.csv",
)


@register_dataset("CelebA", replaceable=True)
class CelebA(GroupedPhotographs):
    """Faces with and without blond hair, grouped by the attribute Male; on frozen DINOv2 features."""

    classes, contexts = ("not blond", "blond"), ("female", "male")
    official_counts = ((71629, 66874, 22880, 1387), (8535, 8276, 2874, 182), (9767, 7535, 2480, 180))
    fit = "crop"

    def photographs(self) -> list[Photograph]:
        attributes, partition = ATTRIBUTES.get(self.data_dir), PARTITION.get(self.data_dir)
        groups, source = _groups(attributes), PICTURES.get(self.data_dir)
        files = {os.path.basename(file.name): file for file in list_files(source)}
        splits = {row[0]: int(row[1]) for row in _rows(partition) if row[1:] in (["0"], ["1"], ["2"])}
        for path, listed in ((attributes, groups), (partition, splits), (source, files)):
            if missing := sorted((groups.keys() | splits.keys()) - listed.keys()):
                raise UserError(f"{path} lacks {len(missing):,} of CelebA's pictures, such as {missing[0]}; replace it")
        return [Photograph(SourceFile(name, *files[name][1:]), splits[name], *groups[name]) for name in sorted(splits)]


def _groups(path: Path) -> dict[str, tuple[int, int]]:
    """For each picture, whether it is blond and whether it is male."""
    rows, truth = _rows(path), {"1": 1, "-1": 0}
    try:
        header = next(row for row in rows if len(row) > 1)  # the text file begins with a count
        # From the end, since only the CSV file names its first column.
        blond, male = (header.index(name) - len(header) for name in ("Blond_Hair", "Male"))
        return {row[0]: (truth[row[blond]], truth[row[male]]) for row in rows}
    except (StopIteration, ValueError, LookupError) as error:
        raise UserError(f"{path} is not CelebA's list of attributes ({describe(error)}); replace it") from None


def _rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from filter(None, (line.replace(",", " ").split() for line in file))
