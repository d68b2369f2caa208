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
from .columns import HEADERS, ONE_LABEL, PATHS, table_rows
from .finding import listed_name
from .listing import SPLIT_NAMES, Choices, Row, some, split_in_name, splits_of, stem_of
from .table_file import TABLE_SUFFIXES, MissingColumns, plain_header, read_table, read_text
from .units import is_unit_folder

LIST_SUFFIXES = (".txt", ".lst", ".list")
PATH_AND_LABEL = re.compile(rf"(?i)\"?(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\"?(?:[ \t,;]+(\S.*))?")
_OF_LABELS = re.compile(r"(?i)label|annotation|truth|metadata|manifest|^_classes")
_OF_GUESSES = re.compile(r"(?i)submission|predict|(?<![a-z])preds?(?![a-z])|result(?!\.json)")
_NAME_AND_LABEL = re.compile(r"(\S+)(?:\s+(.*))?")
_FURTHER = re.compile(r"(?:(?: +-?\d+(?:\.\d+)?){2,}| +\d*\.\d+| +(?:train|val|test))+$")
Lists = dict[SourceFile, list[Row]]
Find = Callable[[str, str, str, str], SourceFile | None]


def possible_lists(files: Sequence[SourceFile], any_text: bool = False) -> list[SourceFile]:
    """Every table, and the text files that are named for labels or a split, but none that describes one picture."""
    others = [file for file in files if file.name.lower().endswith((*TABLE_SUFFIXES, *LIST_SUFFIXES))]
    stems = {stem_of(file) for file in files if is_picture(file.name)} if others else set()
    return [
        file
        for file in others
        if stem_of(file) not in stems and not _OF_GUESSES.search(file.path.name)
        if any_text or file.name.lower().endswith(TABLE_SUFFIXES) or is_named_as_list(file)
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
    rows = _line_rows(file) if _lacks_header(file, choices) else table_rows(file, choices)
    is_withheld = {row.label for row in rows} == {"-1"}  # as Hugging Face marks a test split
    return [row._replace(label="") for row in rows] if is_withheld else rows


def _lacks_header(file: SourceFile, choices: Choices) -> bool:
    if file.name.lower().endswith((".csv", ".tsv")):
        # With more than a name and a label among the words, only a header can tell which is the label.
        cells = [cell.strip('" ') for cell in re.split("[,;\t]", read_text(file).partition("\n")[0])]
        words = [cell for cell in cells if re.search(r"[^\d.-]", cell) and not _is_split(cell)]
        return not choices.columns and any(map(is_picture, words)) and len(words) <= 2
    if not file.name.lower().endswith(LIST_SUFFIXES):
        return False
    try:
        return not read_table(file, {"path": (choices.columns.get("path", "path"), *HEADERS["path"])}, ["path"])
    except MissingColumns:
        return True


def _line_rows(file: SourceFile) -> list[Row]:
    """Lines such as `sketch/ant/1.jpg 0`: a name, perhaps a label, and perhaps further fields, such as a box."""
    lines = _lines(file)
    pattern = PATH_AND_LABEL if any(map(PATH_AND_LABEL.fullmatch, lines.values())) else _NAME_AND_LABEL
    names, fields = [], []
    for place, text in lines.items():
        match = pattern.fullmatch(text)
        if not match:
            raise UserError(f"{place}, is not a picture's path and a label, as in 'ant/1.jpg 0'; mend it")
        # AutoML puts the split before the name, and MXNet an index and the label.
        *before, name = re.split(r"(?i)\t|(?<=^train),|(?<=^test),|(?<=^validation),", match[1])
        names.append(name)
        fields.append(_fields(match[2] or "", text[match.end(1) :].lstrip('" ')[:1]) + before[-1:])
    several = [" ".join(row) for row in fields if len(row) > 1]
    words = {word for row in fields for word in row}
    are_tags = all(map(str.isdecimal, words)) and (len(set(map(len, fields))) > 1 or words <= {"0", "1"})
    if several and are_tags and pattern is PATH_AND_LABEL:
        raise UserError(f"{file} gives a picture several labels ('{several[0]}'); {ONE_LABEL}")
    columns, blank = list(itertools.zip_longest(*fields, fillvalue="")), ("",) * len(names)
    splits = next((c for c in columns if all(map(_is_split, c)) and len(set(c)) > 1), blank)
    first, *others = [c for c in columns if c is not splits and any(c)] or [blank]
    is_delimited = any(mark in text for text in lines.values() for mark in '\t,;"')
    labels, *further = [first] if is_delimited else _parted(first)
    units = next((c for c in (*further, *others) if all(map(is_unit_folder, c))), blank)
    split_of = splits_of(splits)
    return [
        Row(SourceFile(name, ""), label, split_of[split], units=((file.name, unit),) if unit else (), place=place)
        for name, label, split, unit, place in zip(names, labels, splits, units, lines, strict=True)
    ]


def _lines(file: SourceFile) -> dict[str, str]:
    """By their places, without comments or a header."""
    texts = enumerate(map(str.strip, unicodedata.normalize("NFC", read_text(file)).split("\n")), 1)
    lines = [(f"{file}, line {number}", text) for number, text in texts if text and not text.startswith("#")]
    has_header = lines and plain_header(lines[0][1].split()[0]) in PATHS and not PATH_AND_LABEL.fullmatch(lines[0][1])
    return dict(lines[1:] if has_header else lines)


def _parted(labels: Sequence[str]) -> list[Sequence[str]]:
    """The labels, and the fields that follow them. In `ant 31` the number may be one, and in `grade 1` it is not."""
    heads, lasts = [label.rpartition(" ")[0] for label in labels], [label.rpartition(" ")[2] for label in labels]
    if len(set(heads)) < 2 or not all(heads) or not all(last[-1].isdecimal() for last in lasts):
        return [labels]
    # Names such as `Boeing 707` and `Fokker 100` share no number, and have many pictures each.
    are_names = len(set(lasts)) == len(set(labels)) <= len(labels) / 5 and not all(map(is_unit_folder, lasts))
    return [labels] if are_names else [*_parted(heads), lasts]


def indexed_splits(files: Sequence[SourceFile]) -> dict[SourceFile, list[Row]]:
    """As in CUB, where images.txt numbers the pictures, and train_test_split.txt marks those to train on with 1."""
    texts = {file.name: file for file in files if file.name.endswith(".txt")}
    lists = {}
    for name, file in texts.items():
        index = texts.get(name.replace("train_test_split.txt", "images.txt"), file)
        if index != file:
            paths = dict(re.findall(r"(?m)^(\d+) (.+)$", read_text(index)))
            marks = re.findall(r"(?m)^(\d+) ([01])$", read_text(file))
            splits = {"0": "test", "1": "train"}
            lists[file] = [Row(SourceFile(paths.get(number, ""), ""), split=splits[mark]) for number, mark in marks]
    return lists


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
    _, own_split = place_of(file)
    for row in rows:
        name = listed_name(row.file.name)
        picture = find(row.file.name, folder, row.split or own_split, row.label) if name else None
        if picture is None:
            missing += [f"{name or 'no name'} (line {row.place.rpartition(' ')[2]})"] if row.label else []
            continue
        other = names.setdefault(picture, name)
        if other != name and not _is_same_name(other, name):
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
        return find(row.file.name, "", "", "") is not None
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
    twins = [file.name for file in kinds if uses[kinds[file]] > 1]
    if twins:
        raise UserError(f"there are several lists for one split ({some(twins)}); keep one, or give Manifest:file=ONE")
    splits = splits_of(split for _, split in places.values())
    rows = [
        row._replace(split=row.split or splits[split], context=domain if has_domains and split else row.context)
        for file, (domain, split) in places.items()
        for row in lists[file]
    ]
    return rows, domains if has_domains else []


def merged(rows: Sequence[Row]) -> list[Row]:
    """One list may label a picture, and another give its split or its unit. One that lies in two splits is in both."""
    by_file: dict[tuple[str, str | None], list[Row]] = {}
    for row in rows:
        by_file.setdefault((row.file.location, row.file.member), []).append(row)
    result = []
    for same in by_file.values():
        labelled = [row for row in same if row.label] or same[:1]
        other = next((row for row in labelled if row.label != labelled[0].label), None)
        if other:
            raise UserError(f"{labelled[0].place}, and {other.place}, give {other.file.name} two labels; {ONE_LABEL}")
        context, units = next((row.context for row in same if row.context), ""), sum((row.units for row in same), ())
        splits = dict.fromkeys(row.split for row in same if row.split) or {"": None}
        result += [labelled[0]._replace(split=split, context=context, units=units) for split in splits]
    return result


def named_by_folders(rows: list[Row], lists: Lists) -> list[Row]:
    """The numbered classes of plain lists take their folders' names, if each has one folder name of its own."""
    if not all(file.name.lower().endswith(LIST_SUFFIXES) for file in lists):
        return rows
    pairs = {(row.label, row.file.path.parent.name) for row in rows if row.label}
    name_of = dict(pairs)
    if len(pairs) == len(set(name_of.values()) - {""}) and all(map(str.isdecimal, name_of)):
        return [row._replace(label=name_of.get(row.label, "")) for row in rows]
    return rows
