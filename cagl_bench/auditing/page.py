"""report.html."""

import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..protocol.sizes import FEWEST_TO_MEASURE
from ..report.page.shell import render_page
from .attributes import UNKNOWN
from .findings import LEAST_STRENGTH, ONE_SIDED_95
from .galleries import MAX_FINDINGS, MISTAKES, class_galleries, copy_lists, most_conflicting
from .measured import CONTEXT
from .pictures import AuditPictures
from .scores import GroupScores, score
from .summary import sentence
from .thumbnails import data_uris
from .verdict import HEADLINES, Conclusions

MAX_UNREADABLE = 1000


class ShownPicture(NamedTuple):
    image: str
    name: str
    label: str
    split: str
    own_prediction: str


def render_audit(source: Path, pictures: AuditPictures, conclusions: Conclusions, own: np.ndarray | None) -> str:
    """`own` holds the classes that the user's model predicts, or -1."""
    survey, grouping, copies = conclusions.survey, conclusions.grouping, copy_lists(pictures)
    galleries = {finding: class_galleries(pictures, finding) for finding in survey.findings[:MAX_FINDINGS]}
    wrong = np.zeros(0, int) if own is None else np.flatnonzero((own >= 0) & (own != pictures.labels))
    mistakes = most_conflicting(wrong, conclusions.conflict)[:MISTAKES]
    mislabelled = survey.mislabelled[:MISTAKES].tolist()
    rows = {*mistakes, *mislabelled, *(row for listed in copies.values() for pair in listed.pairs for row in pair)}
    rows.update(row for shown in galleries.values() for one in shown for row in (*one.supporting, *one.opposing))
    models = ({} if own is None else {"Your model": own}) | {"Plain model": conclusions.plain.predicted}
    if conclusions.correction:
        models["Corrected model"] = conclusions.correction.head.predicted
    return render_page(
        "audit.html",
        __package__,
        path=source,
        title=source.name or str(source),
        headline=HEADLINES[conclusions.verdict],
        pictures=pictures,
        conclusions=conclusions,
        survey=survey,
        sentences={finding: sentence(finding, pictures.classes) for finding in survey.findings},
        quoted=shlex.quote,
        has_own=own is not None,
        scores=score(pictures, grouping, models, (pictures.splits == pictures.held_out) & ~pictures.leaked),
        folded_scores=score(pictures, grouping, models, pictures.folds >= 0),
        labelled_scores=_by_context_labels(pictures, conclusions, models),
        galleries=galleries,
        copies=copies,
        mistakes=mistakes,
        mislabelled=mislabelled,
        shown=_shown(pictures, own, sorted(rows)),
        limits={
            "fewest": FEWEST_TO_MEASURE,
            "unreadable": MAX_UNREADABLE,
            "reported": LEAST_STRENGTH,
            "deviations": ONE_SIDED_95,
        },
    )


def _by_context_labels(
    pictures: AuditPictures, conclusions: Conclusions, models: dict[str, np.ndarray]
) -> GroupScores | None:
    """Unless the main table already goes by them."""
    given = next((finding for finding in conclusions.survey.tested if finding.attribute.name == CONTEXT), None)
    if given is None or given is conclusions.grouping:
        return None
    scored = (given.attribute.of != UNKNOWN) & (pictures.folds < 0) & ~pictures.leaked
    tested = scored & (pictures.splits == pictures.held_out)
    return score(pictures, given, models, tested if tested.any() else scored) if scored.any() else None


def _shown(pictures: AuditPictures, own: np.ndarray | None, rows: list[int]) -> dict[int, ShownPicture]:
    images = data_uris([pictures.examples[row].file for row in rows], pictures.framing.grey_bits)
    return {
        row: ShownPicture(
            image,
            pictures.examples[row].file.name,
            pictures.examples[row].label,
            pictures.splits[row],
            "" if own is None or own[row] < 0 else pictures.classes[own[row]],
        )
        for row, image in zip(rows, images, strict=True)
    }
