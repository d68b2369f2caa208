"""pictures.csv: a row for each readable picture, which is also a manifest."""

import csv
from pathlib import Path

import numpy as np

from ..examples.finding import manifest_path
from ..sources.cells import as_text_cell
from .findings import Finding
from .pictures import AuditPictures
from .verdict import Conclusions


def write_table(path: Path, pictures: AuditPictures, conclusions: Conclusions, predicted: np.ndarray) -> None:
    """The highest conflict comes first. `predicted` is -1 for a picture that has no prediction."""
    examples, conflict, exact = pictures.examples, conclusions.conflict, pictures.copies.exact
    paths, names = [manifest_path(example.file) for example in examples], [*pictures.classes, ""]
    originals = [None if first == row else first for row, first in enumerate(pictures.originals)]

    def values(finding: Finding | None) -> list[str]:
        return list(map(finding.attribute.wording, finding.attribute.of)) if finding else [""] * len(examples)

    groups = zip(examples, values(conclusions.grouping), strict=True)
    columns: dict[str, list[str] | np.ndarray] = {
        "path": paths,
        "label": [example.label for example in examples],
        "split": pictures.splits.tolist(),
        "predicted": [names[label] for label in predicted],
        "conflict": conflict.round(6) + 0.0,
        "group": [f"{example.label}, {value}" if value else example.label for example, value in groups],
        "weight": conclusions.model.picture_weights.round(4),
        "inferred_context": values(next(iter(conclusions.survey.findings), None)),
        "copy_of": ["" if first is None else paths[first] for first in originals],
        "copy_kind": [
            "" if first is None else "exact" if exact[first] == exact[row] else "look-alike"
            for row, first in enumerate(originals)
        ],
    }
    for name in ("context", "unit"):
        given = [getattr(example, name) for example in examples]
        if any(given):
            columns[name] = given
    cells = [list(map(as_text_cell, cs)) if isinstance(cs, list) else cs.tolist() for cs in columns.values()]
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([column[row] for column in cells] for row in np.argsort(-conflict, kind="stable"))
