"""Asking of every attribute whether it goes with the classes."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from ..discovery.evidence import ShortcutSearch, search
from ..discovery.placement import AGAINST
from ..discovery.views import views
from ..errors import unknown_name
from ..messages import say
from .attributes import AttributeKind
from .clip import ClipMissing
from .findings import Finding, weigh
from .heads import LinearHead
from .inferred import VIEWS, are_mislabelled, as_strong_as, inferred_attribute, merged, twins_of
from .measured import measured_attributes
from .named import FAMILIES, named_attributes
from .pictures import AuditPictures

STRONG = 1e-4
"""The search's model of chance is rough. With weaker evidence than this, another attribute must bear it out."""
WIDEST_STAMP = 0.1
"""A stamp is the same in every picture. Detail that scatters more may be the object's own, if that keeps its place."""


class Survey(NamedTuple):
    tested: list[Finding]
    """The strongest first, without those that the user ignores."""
    ignored: list[Finding]
    search: ShortcutSearch
    mislabelled: np.ndarray
    """The rows of the training pictures that seem to have the wrong class, the likeliest first."""
    unconfirmed: list[str]
    """The views in which the search has a hint that nothing bears out."""
    skipped: list[str]
    """The kinds of attribute that were not tested."""
    left_out: str
    """Why the named attributes could not be tested, if so."""

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in self.tested if finding.is_reported]


def survey(pictures: AuditPictures, plain: LinearHead, suspicions: Sequence[str], ignore: Sequence[str]) -> Survey:
    skipped = [kind for kind in get_args(AttributeKind) if kind in map(str.casefold, ignore)]
    attributes, left_out = [] if "measured" in skipped else list(measured_attributes(pictures)), ""
    if "named" not in skipped:
        say("Asking CLIP what the pictures show.")
        try:
            attributes += named_attributes(pictures, suspicions)
        except ClipMissing as error:
            say(left_out := f"Places, colours, styles and other named attributes were left out, since {error}.")
            skipped.append("named")
    tested = [weigh(attribute, pictures) for attribute in attributes]

    say("Looking for a shortcut in the scenes, the colours and any marks.")
    labels, folds, train = pictures.labels, pictures.folds, pictures.train
    found = search(views(pictures.scene, pictures.thumbnails, labels, folds), labels, folds, pictures.distinct)
    is_mislabelled = found.is_found and are_mislabelled(plain, found.best, pictures)
    gathered = [found.best] if found.is_found and not is_mislabelled else []
    unconfirmed = []
    candidates = gathered + [c for c in found.separating if not gathered or c.view != found.best.view]
    for candidate in [] if "inferred" in skipped else candidates:
        inferred = weigh(inferred_attribute(candidate, pictures), pictures)
        twins = twins_of(inferred, tested, train)
        if gathered and candidate is found.best:
            is_sure = found.chance < STRONG or any(other.view == candidate.view for other in found.separating)
        else:
            is_sure = candidate.view != "mark" or candidate.scatter <= WIDEST_STAMP
        if twins and (both := merged(inferred, twins[0], pictures)):
            tested.remove(twins[0])
            tested.insert(0, as_strong_as(both, twins) if both.attribute.kind == "inferred" else both)
        elif twins or is_sure:
            tested.insert(0, as_strong_as(inferred, twins))
        elif not any(map(inferred.answers_to, ignore)):
            unconfirmed.append(inferred.attribute.name)

    tested.sort(key=lambda finding: -finding.strength)
    _check_ignored(ignore, tested)
    ignored = [finding for finding in tested if any(map(finding.answers_to, ignore))]
    conflict = found.best.placement.conflict[train]
    wrong = train[np.argsort(-conflict, kind="stable")][: is_mislabelled * np.sum(conflict > AGAINST)]
    return Survey([f for f in tested if f not in ignored], ignored, found, wrong, unconfirmed, skipped, left_out)


def _check_ignored(ignore: Sequence[str], tested: list[Finding]) -> None:
    """A name is good if it could have been a finding's, so that one command serves many folders."""
    known = [*get_args(AttributeKind), *(name for name, _ in VIEWS.values()), *FAMILIES]
    known += [value for family in FAMILIES.values() for value in family if value]
    for name in ignore:
        if name.casefold() not in known and not any(finding.answers_to(name) for finding in tested):
            raise unknown_name("attribute to ignore", name, [finding.attribute.name for finding in tested])
