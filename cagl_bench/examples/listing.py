"""The user's pictures as rows and as examples, and how their names are read."""

import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..errors import UserError
from ..sources.files import SourceFile

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORDS = {
    **SPLIT_NAMES,
    **dict.fromkeys(("trainval", "trn"), "train"),
    **dict.fromkeys(("holdout", "heldout", "eval", "evaluation"), "holdout"),
    **dict.fromkeys(("tst", "publictest", "privatetest"), "test"),
}
_SPLIT_WORD = re.compile(
    rf"(?ai:(?<![a-z])(train[ _/-]val|h[oe]ld[ _/-]out|{'|'.join(_SPLIT_WORDS)})(?:set|list|data|images)?)(?![^\W\d_])"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NO_VALUE = re.compile(r"(?i)|nan|n/a|na|<na>|null|\\n|-?inf|\?|#n/a|#(div/0|ref|value|num|null)!|#name\?")
_UNLABELLED = re.compile(
    r"_?(no ?(label|tag)s?|not labell?ed|un(labell?ed|tagged|annotated|sorted))( (images|data))?_?"
    r"|(seg |single |to |for )?pred(ict|ictions?)?"
)
CONTAINERS = ("images", "image", "imgs", "img", "pictures", "photos", "data", "jpegimages")
"""Names of folders that say nothing about their pictures."""
Layout = Literal["auto", "classes", "domains", "folders", "listed"]


@dataclass(frozen=True)
class Choices:
    """What the user says where the files can be read in two ways."""

    layout: Layout = "auto"
    columns: Mapping[str, str] = field(default_factory=dict)
    """By role, the header of its column, or "none"."""
    keep: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()
    """Plain names of the labels and folders that are never, or always, set aside."""


class Row(NamedTuple):
    """What a folder or one line of a list says about a picture."""

    file: SourceFile
    label: str = ""
    split: str = ""
    context: str = ""
    units: tuple[tuple[str, str], ...] = ()
    """Each with its kind, such as the column that gives it."""
    place: str = ""
    """The list and the line, for a message."""
    is_class: bool = False
    """Whether its label is known to be a class, even if that is called NA."""
    details: tuple[tuple[str, str], ...] = ()
    """The cells of a manifest that have no role, each with its header."""


class Example(NamedTuple):
    file: SourceFile
    part: str
    """Its split or its domain, or "" where the data gives no split."""
    label: str
    context: str = ""
    unit: str = ""
    """Such as a patient or a video, whose pictures must stay on one side of a split."""
    details: tuple[tuple[str, str], ...] = ()


class Listing(NamedTuple):
    rows: list[Row]
    notes: list[str]
    domains: list[str] = []


@dataclass(frozen=True)
class Collection:
    examples: list[Example]
    notes: list[str]
    domains: list[str] = field(default_factory=list)
    """The contexts, if they are domains that can each be held out."""

    def overview(self) -> list[str]:
        """What was read, to be said before any long work."""
        classes, parts = (Counter(getattr(example, name) for example in self.examples) for name in ("label", "part"))
        sizes = [f"{name} {classes[name]:,}" for name in ordered(classes)]
        given = ", ".join(f"{parts[name]:,} {name}" for name in ("train", "val", "test") if parts[name])
        split = f"The split is given: {given}." if parts.keys() - {"", "train"} else "A split will be made."
        split = f"The domains are {some(self.domains, 10)}." if self.domains else split
        return [
            f"Found {len(self.examples):,} pictures of {len(classes):,} classes ({some(sizes, 10)}). {split}",
            *self.notes,
        ]


def left_out(reason: str, names: Sequence[str]) -> list[str]:
    return [f"Pictures left out, {reason}: {len(names):,} ({some(names)})."] if names else []


def shared_folders(files: Iterable[SourceFile]) -> Sequence[str]:
    """Those that lie above all these files."""
    return os.path.commonprefix([file.name.split("/")[:-1] for file in files])


def stem_of(file: SourceFile) -> str:
    """As `file.path.stem`, which is too slow for every picture of a large set."""
    return file.name.rpartition("/")[2].rsplit(".", 1)[0]


def is_missing(value: str) -> bool:
    return bool(_NO_VALUE.fullmatch(value))


def some(items: Sequence[str], limit: int = 3) -> str:
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def ordered(names: Iterable[str]) -> list[str]:
    """Alphabetical, as in torchvision and DomainBed, but by value if all are whole numbers."""
    distinct = sorted(set(names))
    return sorted(distinct, key=int) if all(name.isdecimal() for name in distinct) else distinct


def folded(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).casefold()
    return (text if text.isprintable() else "".join(c for c in text if c.isprintable() or c.isspace())).strip()


def words_of(name: str) -> list[str]:
    """In lower case: `lungMask_2` gives lung, mask and 2."""
    return re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", name).lower())


@functools.lru_cache(1024)
def plain_name(name: str) -> str:
    """What is left of a name without its case, spacing, invisible characters, final stop or number format."""
    plain = folded(name).rstrip(".")
    if re.fullmatch(r"\d+([.,]\d+)?(e[+-]\d+)?", plain):
        return str(float(plain.replace(",", "."))).removesuffix(".0")
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", plain)


@functools.lru_cache(1024)
def split_in_name(name: str) -> tuple[str, str]:
    """What comes before a split's name, and that split: `real_train_kfold` gives real and train, `real` real and ""."""
    parted = _CAMEL_HUMP.sub("/", name)
    words = list(_SPLIT_WORD.finditer(parted))
    if not words:
        return name, ""
    before = parted[: words[-1].start()].replace("/", "").rstrip(" _-.")
    return before, _SPLIT_WORDS[re.sub(r"[\W_]", "", words[-1][1].lower())]


def splits_of(names: Iterable[str]) -> dict[str, str]:
    """The split that each of these names stands for, or "". What is held out beside a test split is for validation."""
    found = {name: split_in_name(name)[1] for name in set(names)}
    held_out = "val" if "test" in found.values() else "test"
    return {name: held_out if split == "holdout" else split for name, split in found.items()}


def check_spellings(kind: str, uses: Iterable[tuple[str, str]]) -> list[str]:
    """Refuse one name spelt in two ways. `uses` are (name, part) pairs; the result is notes for the table."""
    spellings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, part in set(uses):
        spellings[plain_name(name)][name].add(part)
    notes = []
    for parts_of in (spellings[key] for key in sorted(spellings) if len(spellings[key]) > 1):
        places = {name: ", ".join(sorted(parts)) for name, parts in sorted(parts_of.items())}
        names = " and ".join(f"{name!r} (in {place})" if place else repr(name) for name, place in places.items())
        if len({frozenset(parts) for parts in parts_of.values()}) > 1:
            raise UserError(f"the {kind} {names} look like one name; spell them alike, or make them clearly differ")
        notes.append(f"The {kind} {names} are kept apart.")  # side by side everywhere, like the letters A and a
    return notes


def is_unlabelled(name: str, siblings: Iterable[str], choices: Choices) -> bool:
    """Whether this label or folder stands for no class."""
    if name and plain_name(name) in choices.keep | choices.skip:
        return plain_name(name) in choices.skip
    code = "[A-Z]{2}" if name == "NA" else "[A-Za-z][a-z]"
    if name.lower() == "na" and sum(bool(re.fullmatch(code, other)) for other in siblings) > 2:
        raise UserError(f"among codes of two letters, {name} may be a class or no label; give keep=NA or skip=NA")
    return is_missing(name) or bool(_UNLABELLED.fullmatch(plain_name(name)))
