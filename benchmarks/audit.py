"""Scores the audit on shortcuts that are known, on pictures that have none, and on planted copies.

    python benchmarks/audit.py shortcuts PHOTOGRAPHS WORK_DIR

PHOTOGRAPHS holds waterbirds/, pacs/STYLE/CLASS/ and cifar10/{train,test}/CLASS/. The audit gets plain class folders and
its defaults, and sees neither a context label nor a test picture.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from audit_sets import Photographs
from PIL import Image, ImageEnhance, ImageOps
from tabulate import tabulate

from cagl_bench import audit_pictures, load_results, picture_features, predict_pictures, run_sweep
from cagl_bench.auditing.heads import train_head
from cagl_bench.auditing.pictures import list_examples, load_pictures
from cagl_bench.auditing.run import FEATURES, IMAGE_SIZE
from cagl_bench.vision.frozen import Backbone

AccuracyRow = dict[str, object]
EDITS = {
    "halved": lambda picture: picture.reduce(2),
    "mirrored": ImageOps.mirror,
    "brightened by 20%": lambda picture: ImageEnhance.Brightness(picture).enhance(1.2),
    "cropped by 5%": lambda picture: ImageOps.crop(picture, min(picture.size) // 40),
    "cropped by 20%": lambda picture: ImageOps.crop(picture, min(picture.size) // 10),
}


def folder_of(work: Path, name: str) -> Path:
    return work / re.sub(r"\W+", "-", name)


def plain_predictions(train: Path, files: list[Path]) -> list[str]:
    """Of the plain model that the audit's page shows beside the corrected one."""
    pictures = load_pictures(train, *list_examples(train), Backbone(FEATURES, IMAGE_SIZE))
    head = train_head(pictures.pooled, pictures.labels, pictures.folds)
    features = picture_features(files, FEATURES, image_size=IMAGE_SIZE, framing=pictures.framing).pooled
    return [pictures.classes[best] for best in (features @ head.weight.T + head.bias).argmax(1)]


def shortcuts(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    for name, pictures in {"Waterbirds": photographs.waterbirds(), **photographs.biased()}.items():
        written = pictures.write(folder := folder_of(work, name))
        audit = audit_pictures(folder / "train", folder / "audit")
        conflicting = {str(picture.file) for picture in written["train"] if picture.conflicts}
        top = pd.read_csv(audit.table).nlargest(min(100, len(conflicting)), "conflict").path
        row: AccuracyRow = {
            "set": name,
            "train": len(written["train"]),
            "test": len(written["test"]),
            "found": audit.has_shortcut,
            "top flagged": f"{top.isin(conflicting).sum()} of {len(top)}",
        }
        test = pd.DataFrame(written["test"])
        row |= by_group("plain", test, plain_predictions(folder / "train", list(test.file)))
        yield row | by_group("audit", test, list(predict_pictures(audit.model, list(test.file)).predicted))


def by_group(model: str, test: pd.DataFrame, predicted: list[str]) -> AccuracyRow:
    groups = 100 * (test.label == predicted).groupby([test.label, test.context]).mean()
    return {f"{model}, worst": round(groups.min(), 1), f"{model}, balanced": round(groups.mean(), 1)}


def rival(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    """The audit's own model against Counterpoise, on the same features of the planted sets."""
    for name, pictures in photographs.biased().items():
        test = pd.DataFrame(pictures.write(folder := folder_of(work, name))["test"])
        audit = audit_pictures(folder / "train", folder.with_suffix(".audit"))
        dataset = f"ImageFolder:root={folder},features={FEATURES},image_size={IMAGE_SIZE}"
        runs = folder.with_suffix(".runs")
        run_sweep(datasets=[dataset], algorithms=["Counterpoise"], n_trials=1, selection="blind", output_dir=runs)
        own = predict_pictures(audit.model, list(test.file))
        theirs = predict_pictures(
            runs / load_results(runs, selection="blind").run[0], list(test.file), selection="blind"
        )
        yield (
            {"set": name}
            | by_group("audit", test, list(own.predicted))
            | by_group("rival", test, list(theirs.predicted))
        )


def false_alarms(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    for name, pictures in photographs.unbiased():
        pictures.write(folder := folder_of(work, name))
        audit = audit_pictures(folder / "train", folder / "audit")
        yield {"set": name, "pictures": len(pictures.train), "page": audit.headline}


def copies(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    """Forty edited copies of each kind, saved as JPEG of quality 60, among 1,000 pictures of Waterbirds."""
    originals = photographs.waterbirds().test[:1000]
    (folder := work / "copies").mkdir(parents=True, exist_ok=True)
    rows = [(str(picture.file), picture.label, str(picture.file), "") for picture in originals]
    for number, picture in enumerate(originals[::5]):
        kind = list(EDITS)[number % len(EDITS)]
        EDITS[kind](Image.open(picture.file).convert("RGB")).save(file := folder / f"{number}.jpg", quality=60)
        rows.append((str(file), picture.label, str(picture.file), kind))
    table = pd.DataFrame(rows, columns=["path", "label", "original", "edit"]).set_index("path")
    table.to_csv(folder / "list.csv")
    found = pd.read_csv(audit_pictures(folder / "list.csv", folder / "audit").table).set_index("path")
    table["family"] = found.copy_of.fillna(found.index.to_series())
    is_joined = table.family.to_numpy() == table.family[table.original].to_numpy()
    for kind in EDITS:
        yield {"copies": kind, "found": f"{np.sum(is_joined & (table.edit == kind))} of {np.sum(table.edit == kind)}"}
    yield {"copies": "unrelated pictures", "found": table.family[table.edit == ""].duplicated().sum()}


def main() -> None:
    parts = {part.__name__: part for part in (shortcuts, rival, false_alarms, copies)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--half", choices=("dev", "report"), default="report")
    args = parser.parse_args()
    rows = parts[args.part](Photographs(args.photographs.absolute(), args.half), args.work_dir.absolute() / args.half)
    print(tabulate(list(rows), "keys", "github"))


if __name__ == "__main__":
    main()
