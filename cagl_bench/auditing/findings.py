"""From the pictures to what an audit finds: a verdict, the groups, and the model to hand over."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..discovery.evidence import FEWEST_PICTURES, ShortcutSearch, search
from ..discovery.placement import AGAINST, Placement
from ..discovery.views import views
from ..messages import say
from .given_contexts import GivenContexts, given_contexts
from .groups import ContextGroups, class_groups, completed, crossed, given_groups, inferred_groups
from .heads import LinearHead, train_head
from .pictures import AuditPictures

FEWEST_TO_SEARCH = 100
"""Training pictures. With fewer, those that go against a pattern are too few to tell from chance."""
LEAST_OWN_CLASS_RANK = 0.75


class Verdict(Enum):
    SHORTCUT = auto()
    MISLABELLED = auto()
    """Pictures gather among another class's, but nothing in them shows their own class."""
    INSEPARABLE = auto()
    """Colour or a mark tells the classes apart, and no picture goes against it."""
    TOO_FEW = auto()
    NONE = auto()


@dataclass(frozen=True)
class Findings:
    verdict: Verdict
    search: ShortcutSearch
    given: GivenContexts | None
    inferred: ContextGroups | None
    """If a shortcut was inferred, whether or not the labels also show it."""
    groups: ContextGroups
    """Those that the corrected model is trained on."""
    uses_inferred: bool
    plain: LinearHead
    corrected: LinearHead | None

    @property
    def model(self) -> LinearHead:
        return self.corrected or self.plain


def examine(pictures: AuditPictures) -> Findings:
    labels, folds, train = pictures.labels, pictures.folds, pictures.train
    say("Looking for a shortcut in the scenes, the colours and any marks.")
    found = search(views(pictures.scene, pictures.thumbnails, labels, folds), labels, folds, pictures.distinct)
    placement, given = found.best.placement, given_contexts(pictures)
    say("Training a plain model.")
    plain = train_head(pictures.pooled, labels, folds)
    is_mislabelled = found.is_found and own_class_rank(plain, placement, labels, train) < LEAST_OWN_CLASS_RANK
    inferred = inferred_groups(pictures, placement) if found.is_found and not is_mislabelled else None
    labelled = given_groups(given) if given and given.is_shortcut else None
    is_explained = False
    if inferred and labelled:
        flagged = train[(inferred.against & labelled.has_context)[train]]
        is_explained = 2 * labelled.against[flagged].sum() >= len(flagged)
        groups = completed(labelled, inferred) if is_explained else crossed(labelled, inferred)
    else:
        groups = inferred or labelled or class_groups(placement.conflict)
    corrected = None
    if groups.against[train].any():
        say("Training the corrected model.")
        corrected = train_head(pictures.pooled, labels, folds, groups.contexts)
    if inferred or labelled:
        verdict = Verdict.SHORTCUT
    elif is_mislabelled:
        verdict = Verdict.MISLABELLED
    elif (
        len(pictures.distinct) < FEWEST_TO_SEARCH or np.median(np.bincount(labels[pictures.distinct])) < FEWEST_PICTURES
    ):
        verdict = Verdict.TOO_FEW
    else:
        verdict = Verdict.INSEPARABLE if found.separating_views else Verdict.NONE
    uses_inferred = inferred is not None and not is_explained
    return Findings(verdict, found, given, inferred, groups, uses_inferred, plain, corrected)


def own_class_rank(plain: LinearHead, placement: Placement, labels: np.ndarray, train: np.ndarray) -> float:
    """How often a flagged picture looks more like its own class than a typical picture of its rival context does.

    A wrong label gives 0.5, since the picture then is one of those.
    """
    is_flagged = placement.conflict[train] > AGAINST
    flagged, typical, ranks = train[is_flagged], train[~is_flagged], list[float]()
    for label, rival in np.unique(np.column_stack([labels[flagged], placement.rival[flagged]]), axis=0):
        scores = plain.log_probabilities[:, label]
        others = np.sort(scores[typical[placement.usual[labels[typical]] == rival]])
        if len(others):
            own = scores[flagged[(labels[flagged] == label) & (placement.rival[flagged] == rival)]]
            ranks.extend(np.searchsorted(others, own) / len(others))
    return float(np.mean(ranks)) if ranks else 1.0
