"""The lists that label or split pictures: which files they are, and the rows that they give."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from ..errors import UserError
from ..sources.files import SourceFile
from ..sources.pictures import SUFFIXES, is_picture
from .columns import HEADERS, ONE_LABEL, table_rows
from .finding import listed_name
from .listing import SPLIT_NAMES, Choices, Row, some, split_in_name, splits_of
from .table_file import TABLE_SUFFIXES, MissingColumns, read_table, read_text

LIST_SUFFIXES = (".txt", ".lst", ".list")
PATH_AND_LABEL = re.compile(rf"(?i)\"?(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\"?(?:[ \t,;]+(\S.*))?")
_OF_LABELS = re.compile(r"(?i)label|annotation|truth|metadata|manifest|^_classes")
_OF_GUESSES = re.compile(r"(?i)submission|pred|result")
_NAME_AND_LABEL = re.compile(r"(\S+)(?:\s+(.*))?")
_FURTHER = re.compile(r"(?:(?: +-?\d+(?:\.\d+)?){2,}| +\d*\.\d+| +(?:train|val|test))+$")
Find = Callable[[str, str, Sequence[str]], SourceFile | None]


def possible_lists(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Every table, and the text files that are named for labels or a split, but none that describes one picture."""
    others = [file for file in files if file.name.lower().endswith((*TABLE_SUFFIXES, *LIST_SUFFIXES))]
    stems = {file.path.stem for file in files if is_picture(file.name)} if others else set()
    return [
        file
        for file in others
        if file.path.stem not in stems and not _OF_GUESSES.search(file.path.stem)
        if file.name.lower().endswith(TABLE_SUFFIXES) or is_named_as_list(file)
    ]


def is_named_as_list(file: SourceFile) -> bool:
    return bool(_OF_LABELS.search(file.path.stem) or split_of_name(file))


def split_of_name(file: SourceFile) -> str:
    """`train_test_split.txt` is the list of no one split."""
    before, split = split_in_name(file.path.stem)
    return "" if split_in_name(before)[1] else split


def place_of(file: SourceFile) -> tuple[str, str]:
    """Its domain and its split, from `real_train.txt`, `real/train.txt` or `real/train/metadata.csv`."""
    path = file.path.with_suffix("") if split_of_name(file) else file.path.parent
    before, split = split_in_name(path.name)
    return (before or path.parent.name, split) if split else ("", "")


def read_list(file: SourceFile, choices: Choices) -> list[Row]:
    """With the names as they are written, in the place of files."""
    if not file.name.lower().endswith(LIST_SUFFIXES) or _has_header(file, choices):
        rows = table_rows(file, choices)
    else:
        rows = _line_rows(file)
    is_withheld = {row.label for row in rows} == {"-1"}  # as Hugging Face marks a test split
    return [row._replace(label="") for row in rows] if is_withheld else rows


def _has_header(file: SourceFile, choices: Choices) -> bool:
    try:
        return bool(read_table(file, {"path": (choices.columns.get("path", "path"), *HEADERS["path"])}, ["path"]))
    except MissingColumns:
        return False


def _line_rows(file: SourceFile) -> list[Row]:
    """Lines such as `sketch/ant/1.jpg 0`: a name, perhaps a label, and perhaps further fields, such as a box."""
    texts = enumerate(map(str.strip, unicodedata.normalize("NFC", read_text(file)).split("\n")), 1)
    lines = {f"{file}, line {number}": text for number, text in texts if text and not text.startswith("#")}
    pattern = PATH_AND_LABEL if any(map(PATH_AND_LABEL.fullmatch, lines.values())) else _NAME_AND_LABEL
    names, fields = [], []
    for place, text in lines.items():
        if not (match := pattern.fullmatch(text)):
            raise UserError(f"{place}, is not a picture's path and a label, as in 'ant/1.jpg 0'; mend it")
        names.append(match[1])
        fields.append(_fields(match[2] or "", text[match.end(1) :].lstrip('" ')[:1]))
    several = [" ".join(row) for row in fields if len(row) > 1]
    words = {word for row in fields for word in row}
    are_tags = all(map(str.isdecimal, words)) and (len(set(map(len, fields))) > 1 or words <= {"0", "1"})
    if several and are_tags and pattern is PATH_AND_LABEL:
        raise UserError(f"{file} gives a picture several labels ('{several[0]}'); {ONE_LABEL}")
    columns = [list(column) for column in itertools.zip_longest(*fields, fillvalue="")]
    splits = next((c for c in columns if all(map(_is_split, c)) and len(set(c)) > 1), [""] * len(names))
    labels, split_of = next((c for c in columns if c is not splits), [""] * len(names)), splits_of(splits)
    rows = zip(names, labels, splits, lines, strict=True)
    return [Row(SourceFile(name, ""), label, split_of[split], place=place) for name, label, split, place in rows]


def _fields(text: str, mark: str) -> list[str]:
    """Where only spaces part them, a label may hold spaces too, and the further fields are numbers or a split."""
    if mark in (",", ";") or "\t" in text:
        return [field.strip() for field in next(csv.reader([text], delimiter=mark if mark in (",", ";") else "\t"))]
    if re.fullmatch(r"[\d\s,]+", text):
        return re.split(r"[\s,]+", text)
    further = _FURTHER.search(text)
    return [text[: further.start()], *further[0].split()] if further else [text.strip('"')]


def _is_split(word: str) -> bool:
    return word.lower() in SPLIT_NAMES


def found_rows(file: SourceFile, rows: Sequence[Row], find: Find, base: object) -> list[Row]:
    """With their files. One that has no label may be missing, as the test pictures of a competition often are."""
    found, missing, folder = [], [], file.path.parent.as_posix().removeprefix(".")
    names: dict[SourceFile, str] = {}
    for row in rows:
        name = listed_name(row.file.name)
        picture = find(row.file.name, folder, (row.split or place_of(file)[1], row.label)) if name else None
        if picture is None:
            missing += [f"{name or 'no name'} (line {row.place.rpartition(' ')[2]})"] if row.label else []
            continue
        if (other := names.setdefault(picture, name)) != name and not _is_same_name(other, name):
            raise UserError(f"{row.place}, names {name}, and both that and {other} lead to {picture}; mend the paths")
        found.append(row._replace(file=picture))
    if missing:
        raise UserError(
            f"{file} lists missing pictures: {some(missing, 20)}. Give paths relative to {base}, or name their column "
            "with path=COLUMN"
        )
    return found


def names_one(row: Row, find: Find) -> bool:
    try:
        return find(row.file.name, "", ()) is not None
    except UserError:  # it names several
        return True


def _is_same_name(first: str, second: str) -> bool:
    shorter, longer = sorted((re.sub(r"\.\w+$", "", name) for name in (first, second)), key=len)
    return f"/{longer}".endswith(f"/{shorter}")


def with_places(lists: dict[SourceFile, list[Row]]) -> tuple[list[Row], list[str]]:
    """All rows, with the split, and perhaps the domain, that each list's name gives. Also gives those domains."""
    places = {file: place_of(file) for file in lists}
    if any(split == "val" for _, split in places.values()):  # then trainval.txt only repeats the two beside it
        places = {file: place for file, place in places.items() if not re.search("train.?val", file.path.stem)}
    domains = sorted({domain for domain, split in places.values() if split})
    has_domains = len(domains) > 1 and all((domain, "train") in places.values() for domain in domains)
    kinds = {file: (file.path.parent, place, bool(lists[file][0].label)) for file, place in places.items() if place[1]}
    uses = Counter(kinds.values())
    if twins := [file.name for file in kinds if uses[kinds[file]] > 1]:
        raise UserError(f"there are several lists for one split ({some(twins)}); keep one, or name one file")
    splits = splits_of(split for _, split in places.values())
    rows = [
        row._replace(split=row.split or splits[split], context=domain if has_domains and split else row.context)
        for file, (domain, split) in places.items()
        for row in lists[file]
    ]
    return rows, domains if has_domains else []
