"""The user's pictures as a list of examples, and the checks that folders and manifests share."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import UserError
from ..sources.files import SourceFile

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Example(NamedTuple):
    file: SourceFile
    part: str
    """Its split or its domain."""
    label: str
    context: str = ""
    unit: str = ""
    """Such as a patient or a video, whose pictures must stay on one side of a split."""


@dataclass(frozen=True)
class Collection:
    """An example's part is train, val or test, or "" where the data gives no split."""

    examples: list[Example]
    notes: list[str]
    domains: list[str] = field(default_factory=list)
    """The contexts, if they are domains that can each be held out."""


def some(items: Sequence[str], limit: int = 3) -> str:
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def ordered(names: Iterable[str]) -> list[str]:
    """Alphabetical, as in torchvision and DomainBed, but by value if all are whole numbers."""
    distinct = sorted(set(names))
    return sorted(distinct, key=int) if all(name.isdecimal() for name in distinct) else distinct


def folded(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).casefold()
    return (text if text.isprintable() else "".join(c for c in text if c.isprintable() or c.isspace())).strip()


def plain_name(name: str) -> str:
    """What is left of a name without its case, spacing, invisible characters, final stop or number format."""
    plain = folded(name).rstrip(".")
    if re.fullmatch(r"\d+([.,]\d+)?(e[+-]\d+)?", plain):
        return str(float(plain.replace(",", "."))).removesuffix(".0")
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", plain)


def split_in_name(name: str) -> tuple[str, str]:
    """What comes before a split's name, and that split: `real_train_kfold` gives real and train, `real` real and ""."""
    words = [word for word in re.finditer(r"[^\W\d_]+", name) if word[0].lower() in SPLIT_NAMES]
    return (name[: words[-1].start()].rstrip(" _-."), SPLIT_NAMES[words[-1][0].lower()]) if words else (name, "")


def check_spellings(kind: str, uses: Iterable[tuple[str, str]]) -> list[str]:
    """Refuse one name spelt in two ways. `uses` are (name, part) pairs; the result is notes for the table."""
    spellings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, part in set(uses):
        spellings[plain_name(name)][name].add(part)
    notes = []
    for parts_of in (spellings[key] for key in sorted(spellings) if len(spellings[key]) > 1):
        places = {name: ", ".join(sorted(parts)) for name, parts in sorted(parts_of.items())}
        names = " and ".join(repr(name) + f" (in {place})" * bool(place) for name, place in places.items())
        if len({frozenset(parts) for parts in parts_of.values()}) > 1:
            raise UserError(f"the {kind} {names} look like one name; spell them alike, or make them clearly differ")
        notes.append(f"The {kind} {names} are kept apart.")  # side by side everywhere, like the letters A and a
    return notes
