"""DomainBed's part of Caltech Camera Traps (Beery, Van Horn and Perona, ECCV 2018): ten classes at four cameras."""

import json
import os
from pathlib import Path

from cagl_bench import Source, UserError, register_dataset
from cagl_bench.errors import describe
from cagl_bench.examples.listing import Example
from cagl_bench.sources.domainbed import FOLDER_DATASETS
from cagl_bench.sources.files import SourceFile, list_files

from .domains.pictures import DomainPictures

FOLDER = "terra_incognita"
DOMAINS = ("location_100", "location_38", "location_43", "location_46")
CLASSES = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")
LISTS = [f"{part}_annotations.json" for part in ("train", "cis_val", "cis_test", "trans_val", "trans_test")]


def _source(name: str, *alternatives: str) -> Source:
    address = f"https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/{name}"
    return Source(f"{FOLDER}/{name}", [address], alternatives=[f"{FOLDER}/{other}" for other in alternatives])


PICTURES = _source("eccv_18_all_images_sm.tar.gz", "eccv_18_all_images_sm", "terra_incognita_images.tar.gz")
ANNOTATIONS = _source("eccv_18_annotations.tar.gz", "eccv_18_annotation_files")


@register_dataset("TerraIncognita", replaceable=True)
class TerraIncognita(DomainPictures):
    """Wild animals seen by camera traps, one location a domain."""

    domains, short_names = DOMAINS, FOLDER_DATASETS["TerraIncognita"]
    official_counts = (24788, 24330)  # in DomainBed's paper, and in reports of what its script makes

    def examples(self) -> list[Example]:
        root = self.data_dir / FOLDER
        # DomainBed deletes the unpacked annotations when it has sorted the last picture.
        if any((root / domain).is_dir() for domain in DOMAINS) and not (root / "eccv_18_annotation_files").exists():
            return self.sorted_examples((file for file in list_files(root) if file.name.startswith("location_")), root)
        try:
            annotations, pictures = ANNOTATIONS.get(self.data_dir), PICTURES.get(self.data_dir)
        except UserError as error:
            raise UserError(f"{error}. TerraIncognita needs {PICTURES.urls[0]} and its annotations in {root}") from None
        return self.sorted_examples(_sorted_by(annotations, pictures), annotations)


def _sorted_by(annotations: Path, pictures: Path) -> list[SourceFile]:
    """The pictures under the names that DomainBed gives them. One that shows two classes is in both."""
    lists, files = ({os.path.basename(f.name): f for f in list_files(source)} for source in (annotations, pictures))
    try:
        parts = [json.loads(lists[name].read()) for name in LISTS]
        classes = {item["id"]: item["name"] for part in parts for item in part["categories"]}
        images = {item["id"]: item for part in parts for item in part["images"]}
        marks = [(images[m["image_id"]], classes[m["category_id"]]) for part in parts for m in part["annotations"]]
        places = {(f"location_{image['location']}", label, image["file_name"]) for image, label in marks}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"cannot read the annotations in {annotations} ({describe(error)}); get {ANNOTATIONS.urls[0]} again"
        ) from None
    wanted = sorted(place for place in places if place[0] in DOMAINS and place[1] in CLASSES)
    if missing := [name for _, _, name in wanted if name not in files]:
        raise UserError(
            f"{pictures} lacks {len(missing):,} pictures, such as {missing[0]}; get {PICTURES.urls[0]} again"
        )
    return [files[place[2]]._replace(name="/".join(place)) for place in wanted]
