"""findings.json, and the sentences in which it and the page state a finding."""

from typing import Any

import numpy as np

from .findings import ONE_SIDED_95, Finding
from .pictures import AuditPictures
from .verdict import HEADLINES, Conclusions

MOST_CLAUSES = 8


def sentence(finding: Finding, classes: list[str]) -> str:
    leanings = sorted(sorted(finding.leanings, key=lambda at: at.elsewhere - at.share)[:MOST_CLAUSES])
    clauses = [
        f"{'those' if at else 'Pictures'} of {classes[label]} are {'mostly' if share > 0.5 else 'often'} "
        + finding.attribute.values[value]
        for at, (label, value, share, _) in enumerate(leanings)
    ]
    more = len(finding.leanings) - len(leanings)
    ending = f", and {more:,} more lean in other ways." if more else "."
    return "; ".join(clauses) + ending if clauses else f"No class stands out for “{finding.attribute.name}”."


def summary(pictures: AuditPictures, conclusions: Conclusions) -> dict[str, Any]:
    survey, names = conclusions.survey, [example.file.name for example in pictures.examples]
    return {
        "verdict": conclusions.verdict,
        "headline": HEADLINES[conclusions.verdict],
        "findings": [_described(finding, pictures) for finding in survey.findings],
        "doubts": conclusions.doubts,
        "tested": [{"attribute": f.attribute.name, "strength": round(f.strength, 3)} for f in survey.tested],
        "ignored": [finding.name for finding in survey.ignored],
        "left_out": survey.left_out or None,
        "leaked": [names[row] for row in np.flatnonzero(pictures.has_trained_copy)],
        "mislabelled": [names[row] for row in survey.mislabelled],
        "model": "corrected" if conclusions.is_corrected else "plain",
        "failures": [failure._asdict() for failure in conclusions.failures],
    }


def _described(finding: Finding, pictures: AuditPictures) -> dict[str, Any]:
    attribute, classes = finding.attribute, pictures.classes
    by_class = {
        name: row for name, row in zip(classes, finding.association.shares, strict=True) if not np.isnan(row[0])
    }
    return {
        "name": finding.name,
        "attribute": attribute.name,
        "kind": attribute.kind,
        "strength": round(finding.strength, 3),
        "at_least": round(finding.association.bound(-ONE_SIDED_95), 3),
        "classes": [classes[leaning.label] for leaning in finding.leanings],
        "sentence": sentence(finding, classes),
        "shares": {
            name: {attribute.wording(at): round(row[at], 3) for at in np.flatnonzero(row).tolist()}
            for name, row in by_class.items()
        },
    }
