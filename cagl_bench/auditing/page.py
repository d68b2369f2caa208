"""report.html."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..discovery.placement import AGAINST
from ..protocol.sizes import FEWEST_TO_MEASURE
from ..report.page.shell import render_page
from .findings import Findings, Verdict
from .galleries import class_galleries, copy_lists, mistakes
from .groups import given_groups
from .pictures import AuditPictures
from .scores import score
from .thumbnails import data_uris

HEADLINES = {
    Verdict.SHORTCUT: "A shortcut was found.",
    Verdict.MISLABELLED: "No shortcut was found, but some pictures seem to have the wrong class.",
    Verdict.INSEPARABLE: "The classes can be told apart without looking at the objects.",
    Verdict.TOO_FEW: "No shortcut was found, but there are too few pictures to tell.",
    Verdict.NONE: "No shortcut was found.",
}
STRONG = 1e-4
MAX_UNREADABLE, MAX_LABELS_SHOWN = 1000, 30


class ShownPicture(NamedTuple):
    image: str
    name: str
    label: str
    split: str
    conflict: float
    own_prediction: str


def render_audit(source: Path, pictures: AuditPictures, findings: Findings, own: np.ndarray | None) -> str:
    """`own` holds the classes that the user's model predicts, or -1."""
    groups, given, train = findings.groups, findings.given, pictures.train
    galleries, copies = class_galleries(pictures, groups), copy_lists(pictures)
    wrong = [] if own is None else mistakes(pictures, groups, own)
    rows = {*wrong, *(row for gallery in galleries for row in (*gallery.typical, *gallery.unusual))}
    rows.update(row for listed in copies.values() for pair in listed.pairs for row in pair)
    models = {"Plain model": findings.plain.predicted} if own is None else {"Your model": own}
    if findings.corrected:
        models["Corrected model"] = findings.corrected.predicted
    elif own is not None:
        models["Plain model"] = findings.plain.predicted
    held_out = "test" if "test" in pictures.splits else "val"
    is_held_out = (pictures.splits == held_out) & ~pictures.leaked
    labelled_scores = None
    if given:
        by_label = given_groups(given)
        scored = by_label.has_context & (is_held_out if by_label.has_context[is_held_out].any() else pictures.folds < 0)
        scored &= ~pictures.leaked
        if scored.any() and (groups.contexts is not given.contexts or not is_held_out[scored].any()):
            labelled_scores = score(pictures, by_label, models, scored)
    return render_page(
        "audit.html",
        __package__,
        title=source.name or str(source),
        headline=HEADLINES[findings.verdict],
        verdict=findings.verdict.name.lower(),
        pictures=pictures,
        findings=findings,
        is_strong=findings.search.chance < STRONG,
        n_flagged=int((findings.search.best.placement.conflict[train] > AGAINST).sum()),
        n_against=int(groups.against[train].sum()),
        has_own=own is not None,
        held_out=held_out,
        scores=score(pictures, groups, models, is_held_out),
        folded_scores=score(pictures, groups, models, pictures.folds >= 0),
        labelled_scores=labelled_scores,
        galleries=galleries,
        copies=copies,
        mistakes=wrong,
        shown=_shown(pictures, findings, own, sorted(rows)),
        fewest=FEWEST_TO_MEASURE,
        max_unreadable=MAX_UNREADABLE,
        max_labels=MAX_LABELS_SHOWN,
    )


def _shown(
    pictures: AuditPictures, findings: Findings, own: np.ndarray | None, rows: list[int]
) -> dict[int, ShownPicture]:
    images = data_uris([pictures.examples[row].file for row in rows], pictures.framing.grey_bits)
    return {
        row: ShownPicture(
            image,
            pictures.examples[row].file.name,
            pictures.examples[row].label,
            pictures.splits[row],
            findings.groups.conflict[row],
            "" if own is None or own[row] < 0 else pictures.classes[own[row]],
        )
        for row, image in zip(rows, images, strict=True)
    }
