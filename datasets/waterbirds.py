"""Waterbirds (Sagawa et al., ICLR 2020): birds of CUB-200-2011, pasted on land or water from Places."""

import csv
import os
from pathlib import Path

from cagl_bench import Source, UserError, register_dataset
from cagl_bench.errors import describe
from cagl_bench.sources.cache import cached
from cagl_bench.sources.files import SourceFile, list_files, stamp

from .biased.photographs import GroupedPhotographs, Photograph

RELEASE = "waterbird_complete95_forest2water2"
FOLDERS = [f"{place}{name}" for place in ("waterbirds/", "") for name in (RELEASE, "waterbirds_v1.0")]
SOURCE = Source(
    f"waterbirds/{RELEASE}.tar.gz",
    [f"https://{host}/data/dro/{RELEASE}.tar.gz" for host in ("nlp.stanford.edu", "downloads.cs.stanford.edu/nlp")],
    alternatives=[f"{RELEASE}.tar.gz"],
    sha256="56c51b77f7d17283ac97003d973e9107e8af9ceebffcb0c8be14d024f846f951",
)


@register_dataset("Waterbirds", replaceable=True)
class Waterbirds(GroupedPhotographs):
    """Landbirds and waterbirds, 95% of them on their own background in training; on frozen DINOv2 features."""

    classes, contexts = ("landbird", "waterbird"), ("land", "water")
    official_counts = ((3498, 184, 56, 1057), (467, 466, 133, 133), (2255, 2255, 642, 642))
    aligned = True
    notes = ("Waterbirds' validation set has the test distribution: each class is on land and water equally often.",)
    fit, centre = "squash", 224 / 256

    def photographs(self) -> list[Photograph]:
        metadata, files = _find(self.data_dir)
        folder, photographs = os.path.dirname(metadata.location), []
        try:
            for row in csv.DictReader(metadata.read().decode("utf-8-sig").splitlines()):
                name, split, label, place = row["img_filename"], int(row["split"]), int(row["y"]), int(row["place"])
                if split not in (0, 1, 2) or not {label, place} <= {0, 1}:
                    raise ValueError(f"the row of {name} is out of range")
                file = files.get(name) or SourceFile(name, os.path.join(folder, name))
                photographs.append(Photograph(file, split, label, place))
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise UserError(f"cannot read {metadata} ({describe(error)}); get it again from {SOURCE.urls[0]}") from None
        return photographs


def _find(data_dir: Path) -> tuple[SourceFile, dict[str, SourceFile]]:
    """metadata.csv, and if that is in an archive, the pictures by the names that it uses."""
    for folder in ("waterbirds", *FOLDERS):
        if (path := data_dir / folder / "metadata.csv").is_file():
            return SourceFile(path.name, str(path)), {}
    archive = SOURCE.get(data_dir)
    cached("verified", stamp(archive), lambda _: SOURCE.verify(archive) or {})  # type: ignore[func-returns-value]
    files = list_files(archive)
    if not (metadata := next((file for file in files if file.path.name == "metadata.csv"), None)):
        raise UserError(f"{archive} holds no metadata.csv; delete it to download it again")
    top = metadata.name.removesuffix("metadata.csv")
    return metadata, {file.name.removeprefix(top): file for file in files}
