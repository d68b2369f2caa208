"""Scores the audit on shortcuts that are known, on pictures that have none, and on planted copies.

    python benchmarks/audit.py shortcuts PHOTOGRAPHS WORK_DIR

PHOTOGRAPHS holds waterbirds/, pacs/STYLE/CLASS/, cifar10/{train,test}/CLASS/, bar/train/, xrays/CLASS/ (Ozturk et al.,
2020) and dogs_and_cats/, with Kaggle's train/ and Kim et al.'s list_bright.txt and list_dark.txt. The audit gets plain
class folders and its defaults, and sees neither a context label nor a test picture.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from audit_sets import Photographs, PictureSet
from PIL import Image, ImageEnhance, ImageOps
from tabulate import tabulate

from cagl_bench import audit_pictures, load_model, picture_features
from cagl_bench.auditing.run import FEATURES, IMAGE_SIZE
from cagl_bench.plugin.frozen import Framing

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


def audited(name: str, pictures: PictureSet, work: Path) -> AccuracyRow:
    written = pictures.write(folder := folder_of(work, name))
    audit = audit_pictures(folder / "train", folder / "audit")
    summary, table = json.loads(audit.findings.read_bytes()), pd.read_csv(audit.table)
    row: AccuracyRow = {"set": name, "pictures": len(table), "verdict": audit.verdict, "model": summary["model"]}
    row["findings"] = " | ".join(f"{found['strength']:.2f} {found['name']}" for found in summary["findings"][:3])
    if conflicting := {str(picture.file) for picture in written["train"] if picture.conflicts and written["test"]}:
        top = table.path[: min(100, len(conflicting))]
        row["top flagged"] = f"{top.isin(conflicting).sum()} of {len(top)}"
    # A set with no test pictures of its own is scored on those that the audit held out.
    test = pd.DataFrame(written["test"]) if written["test"] else table[table.split == "test"].assign(context=0)
    files = list(test.file if written["test"] else test.path)
    plain = audit_pictures(folder / "train", folder / "plain", ignore=["measured", "named", "inferred"])
    # In the audit's own arithmetic, since `predict` would compute every picture again in float32.
    features = picture_features(files, FEATURES, image_size=IMAGE_SIZE, framing=Framing("squash", 1.0)).pooled
    for name, result in {"plain": plain, "handed over": audit}.items():
        model = load_model(result.model)
        row |= by_group(name, test, [model.classes[best] for best in model.model(torch.tensor(features)).argmax(1)])
    return row


def shortcuts(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    real = {"Dogs and cats": photographs.pets(30), "Waterbirds": photographs.waterbirds(), **photographs.unlabelled()}
    return (audited(name, pictures, work) for name, pictures in (real | photographs.biased()).items())


def false_alarms(photographs: Photographs, work: Path) -> Iterator[AccuracyRow]:
    even = "Dogs and cats, coats even", PictureSet(photographs.pets(300).train, [])
    return (audited(name, pictures, work) for name, pictures in [*photographs.unbiased(), even])


def by_group(model: str, test: pd.DataFrame, predicted: list[str]) -> AccuracyRow:
    groups = 100 * (test.label == predicted).groupby([test.label, test.context]).mean()
    return {f"{model}, worst": round(groups.min(), 1), f"{model}, balanced": round(groups.mean(), 1)}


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
    parts = {part.__name__: part for part in (shortcuts, false_alarms, copies)}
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
