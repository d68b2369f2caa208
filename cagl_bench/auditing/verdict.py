"""From the pictures to all that an audit concludes: the findings, a verdict, and the model to hand over."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special, stats

from ..discovery.association import FEWEST_UNITS
from ..discovery.placement import AGAINST
from ..examples.listing import some
from ..messages import say
from .choice import Correction, correct
from .failures import Failure, failures
from .findings import ONE_SIDED_95, Finding
from .heads import LinearHead, train_head
from .inferred import SLOPE
from .measured import CONTEXT
from .pictures import AuditPictures
from .survey import Survey, survey

Verdict = Literal["shortcut", "mislabelled", "undecided", "none"]
HEADLINES: dict[Verdict, str] = {
    "shortcut": "A shortcut was found.",
    "mislabelled": "Some pictures seem to have the wrong class.",
    "undecided": "The audit could not tell whether there is a shortcut.",
    "none": "No shortcut was found.",
}
RULED_OUT, LARGE = 0.4, 0.5
"""The strengths of a 70 to 30 split, which an all-clear must rule out, and of Cohen's large effect."""
FEWEST_TO_SEARCH = 100
"""Units in training. With fewer, those that go against a pattern are too few to tell from chance."""
LARGE_GAP, GAP_LEVEL = 10, 0.01


class Accuracies(NamedTuple):
    """Of the plain model, in percent. Each is NaN if it has no picture."""

    training: float
    """Cross-validated."""
    held_out: float
    with_copies: float
    without_copies: float
    has_gap: bool


@dataclass(frozen=True)
class Conclusions:
    verdict: Verdict
    doubts: list[str]
    """What stands in the way of an all-clear, besides the findings."""
    survey: Survey
    plain: LinearHead
    correction: Correction | None
    accuracies: Accuracies
    failures: list[Failure]

    @property
    def is_corrected(self) -> bool:
        return self.correction is not None and self.correction.is_better

    @property
    def model(self) -> LinearHead:
        return self.correction.head if self.correction and self.is_corrected else self.plain

    @property
    def conflict(self) -> np.ndarray:
        """From 0 to 1: by the strongest finding or, if there is none or labels seem wrong, by the search."""
        if self.survey.findings and self.verdict != "mislabelled":
            return self.survey.findings[0].conflict
        return special.expit(SLOPE * (self.survey.search.best.placement.conflict - AGAINST))

    @property
    def grouping(self) -> Finding | None:
        """The finding whose values divide the classes into groups."""
        return self.correction.finding if self.correction else next(iter(self.survey.findings), None)


def examine(
    pictures: AuditPictures, suspicions: Sequence[str], ignore: Sequence[str], own: np.ndarray | None
) -> Conclusions:
    """`own` holds the classes that the user's model predicts, or -1."""
    say("Training a plain model.")
    plain = train_head(pictures.pooled, pictures.labels, pictures.folds)
    surveyed = survey(pictures, plain, suspicions, ignore)
    correction, correctable = None, [finding for finding in surveyed.findings if finding.against[pictures.train].any()]
    if correctable:
        say("Training a corrected model.")
        # The first with enough exceptions to learn from, and the user's own contexts before the others.
        correctable.sort(key=lambda f: (f.against[pictures.train].sum() < FEWEST_UNITS, f.attribute.name != CONTEXT))
        correction = correct(pictures, plain, correctable[0])
    accuracies = _accuracies(pictures, plain)
    doubts = _doubts(pictures, surveyed, accuracies)
    strongest = max((finding.strength for finding in surveyed.findings if finding.is_certain), default=0.0)
    verdict: Verdict = "undecided" if doubts or surveyed.findings else "none"
    if len(surveyed.mislabelled) and strongest < LARGE:
        verdict = "mislabelled"
    elif strongest:
        verdict = "shortcut"
    failing = [] if own is None else failures([finding.attribute for finding in surveyed.tested], pictures, own)
    return Conclusions(verdict, doubts, surveyed, plain, correction, accuracies, failing)


def _accuracies(pictures: AuditPictures, plain: LinearHead) -> Accuracies:
    is_right, is_held_out = plain.predicted == pictures.labels, pictures.splits == pictures.held_out
    sets = pictures.folds >= 0, is_held_out & ~pictures.leaked, is_held_out, is_held_out & ~pictures.has_trained_copy
    training, held_out, *others = (100 * float(is_right[rows].mean()) if rows.any() else np.nan for rows in sets)
    counts = [[np.sum(is_right & rows), np.sum(~is_right & rows)] for rows in sets[:2]]
    has_gap = training - held_out >= LARGE_GAP and stats.fisher_exact(counts).pvalue < GAP_LEVEL
    return Accuracies(training, held_out, others[0], others[1], bool(has_gap))


def _doubts(pictures: AuditPictures, surveyed: Survey, accuracies: Accuracies) -> list[str]:
    sizes = np.bincount(pictures.labels[pictures.distinct], minlength=len(pictures.classes))
    if sizes.sum() < FEWEST_TO_SEARCH or np.sum(sizes >= FEWEST_UNITS) < 2:
        return [f"There are too few pictures to tell: training has {sizes.sum():,}, counting each unit once."]
    small = [name for name, size in zip(pictures.classes, sizes, strict=True) if size < FEWEST_UNITS]
    open_names = [
        finding.attribute.name
        for finding in surveyed.tested
        if not finding.is_reported and RULED_OUT <= finding.association.bound(ONE_SIDED_95) < 1
    ]
    partial = [
        finding.attribute.name
        for finding in surveyed.tested
        if finding.association.sizes.any() and np.sum(finding.association.sizes < FEWEST_UNITS) > len(small)
    ]
    doubts = {
        f"The {' and '.join(surveyed.skipped)} attributes were not tested.": surveyed.skipped,
        f"Some classes have too few pictures with a known {some(partial)}.": partial,
        f"These classes have too few pictures to be tested: {some(small)}.": small,
        f"A link with the classes is not ruled out for {some(open_names, 5)}.": open_names,
        f"The classes may differ in their {' or '.join(surveyed.unconfirmed)}, but nothing bears that out.": (
            surveyed.unconfirmed
        ),
        "The pictures vary too much for a shortcut that has no name to stand out.": (
            not surveyed.search.best.is_testable
        ),
        "Something that the audit did not find differs between the splits.": accuracies.has_gap,
    }
    return [sentence for sentence, holds in doubts.items() if holds]
