"""Attributes that CLIP reads from the pictures: the families of phrases.toml, and the user's own suspicions.

No wording has a class's name in it. So the names need mean nothing, and they cannot tip a score towards their class.
"""

import tomllib
from collections.abc import Iterator, Sequence
from importlib import resources

import numpy as np
from scipy import special

from ..features.backbone_inputs import FileInputs
from ..features.extraction import extract
from .attributes import Attribute, from_scores
from .clip import Clip
from .duplicates import unit_rows
from .pictures import AuditPictures

FAMILIES: dict[str, dict[str, list[str]]] = tomllib.loads(
    resources.files(__package__).joinpath("phrases.toml").read_text("utf-8")
)
THINGS, PLAIN = ("thing", "object", "animal"), "a photo of a {}"
LOGIT_SCALE = 100
"""CLIP's own, by which its similarities become log-odds."""


def named_attributes(pictures: AuditPictures, suspicions: Sequence[str]) -> Iterator[Attribute]:
    clip, files = Clip(), [example.file for example in pictures.examples]
    wordings = [wording for family in FAMILIES.values() for value in family.values() for wording in value]
    sentences = {
        wording: [part.format(thing) for part in wording.split(" | ") for thing in THINGS]
        for wording in (PLAIN, *wordings)
    }
    sentences |= {phrase: [f"{start} {phrase}" for start in sentences[PLAIN]] for phrase in suspicions}
    vectors = iter(unit_rows(clip.read([sentence for group in sentences.values() for sentence in group])))
    texts = unit_rows(np.array([np.mean([next(vectors) for _ in group], 0) for group in sentences.values()]))
    images = unit_rows(extract(clip, FileInputs(files, clip.traits, pictures.framing)).pooled)
    logits = dict(zip(sentences, LOGIT_SCALE * (texts @ images.T).astype(float), strict=True))
    for name, family in FAMILIES.items():
        best = np.column_stack([np.max([logits[wording] for wording in value], 0) for value in family.values()])
        yield _where_sure(name, list(family), best)
    for phrase in suspicions:
        yield from_scores(phrase, "named", [phrase, ""], np.column_stack([logits[phrase], logits[PLAIN]]))


def _where_sure(name: str, values: list[str], logits: np.ndarray) -> Attribute:
    """A value must be likelier than all the others together. Where none fits, the class would pick the winner."""
    attribute = from_scores(name, "named", values, logits)
    if "" not in values:
        return attribute
    best, unnamed = special.softmax(logits, 1).max(1), values.index("")
    is_unsure = (best < 0.5) & (attribute.of != unnamed)
    return attribute._replace(
        of=np.where(is_unsure, unnamed, attribute.of),
        runner_up=np.where(is_unsure, attribute.of, attribute.runner_up),
        doubt=np.where(is_unsure, best, attribute.doubt),
    )
