"""pictures.csv: a row for each readable picture, which is also a manifest."""

import csv
from pathlib import Path

import numpy as np

from ..examples.finding import manifest_path
from ..sources.cells import as_text_cell
from .findings import Findings
from .groups import group_name
from .pictures import AuditPictures


def write_table(path: Path, pictures: AuditPictures, findings: Findings, predicted: np.ndarray) -> None:
    """The highest conflict comes first. `predicted` is -1 for a picture that has no prediction."""
    examples, groups, inferred = pictures.examples, findings.groups, findings.inferred
    paths, names = [manifest_path(example.file) for example in examples], [*pictures.classes, ""]
    first_copies = np.unique(pictures.copies.near, return_index=True)[1][pictures.copies.near]
    columns: dict[str, list[str] | np.ndarray] = {
        "path": paths,
        "label": [example.label for example in examples],
        "split": pictures.splits.tolist(),
        "predicted": [names[label] for label in predicted],
        "conflict": groups.conflict.round(4) + 0.0,
        "group": [group_name(e.label, groups.names[at]) for e, at in zip(examples, groups.contexts, strict=True)],
        "weight": findings.model.picture_weights.round(4),
        "inferred_context": [inferred.names[at] for at in inferred.contexts] if inferred else [""] * len(examples),
        "copy_of": ["" if first == row else paths[first] for row, first in enumerate(first_copies)],
    }
    for name in ("context", "unit"):
        values = [getattr(example, name) for example in examples]
        if any(values):
            columns[name] = values
    cells = [list(map(as_text_cell, cs)) if isinstance(cs, list) else cs.tolist() for cs in columns.values()]
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([column[row] for column in cells] for row in np.argsort(-groups.conflict, kind="stable"))
