"""Units: the pictures of one patient, video or the like, and the copies of one picture, which no split may part."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence

import numpy as np

from .listing import CONTAINERS, SPLIT_NAMES, Row, folded, is_missing, shared_folders, some, stem_of, words_of

_KINDS = "unit|patient|subject|participant|donor|lesion|study|video|clip|slide|specimen|recording|speaker|writer"
# These often mean something else, unless a number or a word such as "id" follows.
_WEAK_KINDS = (
    "person|individual|user|animal|plant|case|exam|examination|encounter|visit|session|series|sequence|seq|track|scan"
    "|wsi|subj|pat"
)
_ID = "(?:instance)?(?:id|uid|uuid|no|nr|num|number|name|code|key|idx|index|identifier|#|path|file|filename)"
_COLUMN = re.compile(
    rf"[a-z]*?({_KINDS}|{_WEAK_KINDS}){_ID}|(?:id|source|src|original)?({_KINDS}|person|individual|case|pid|mrn)"
)
_FOLDER = re.compile(
    rf"(?i)(?:(?:{_KINDS}|{_WEAK_KINDS}|sub|vid|pt)[ _-]?(?:id)?[ _-]?[a-z]{{0,3}}\d|(?:p|s|id)[ _-]?\d\d)[\w -]*"
)
_IN_UNITS = re.compile(rf"(?i)(?:{_KINDS}|case|scan|exam|studie)s/\D*\d")
_FILE = re.compile(
    rf"(?i)(?<![a-z])((?:{_KINDS}|person|subj?|vid|case)[ _-]?\d+)[ _-]+[^\W_]"
    r"|^(v_[a-z]+_g\d\d)_c\d\d"  # UCF101, whose clips of one group are cut from one video
    r"|^(.+?)[ _-]+(?:frame|slice|patch|tile)[ _-]?\d"
    r"|^(\d+)[ _-](?:left|right)|^(p\d\d+)[ _-]"
)
_CHANGES = r"aug(?:mented|mentation)?|[hv]?flip(?:ped|lr|tb|h|v)?|mirror(?:ed)?|rot(?:ated?|ation)?|\d+deg"
_AUGMENTED = re.compile(
    r"(?i)(?:_(?:jpe?g|png|bmp|webp))?\.rf\.[0-9a-z]+$"  # Roboflow
    r"|^.*?_original_|\.\w+_[0-9a-f-]{36}$"  # Augmentor
    rf"|^aug(?:mented)?[ _-](?:\d+[ _-](?=.*\D))?|(?:[ _-](?:{_CHANGES})(?:[ _-]?\d+)?)+$"
)
_PEOPLE = ("unit", "patient", "pat", "pid", "mrn", "subject", "subj", "participant", "donor", "person", "individual")
FEWEST_FOLDERS = 3
"""Fewer, such as day and night in each class, could not be divided into three splits."""


def unit_columns(headers: Sequence[str]) -> list[str]:
    """The plain headers that name a unit, with those that name a person first."""
    matches = ((header, _COLUMN.fullmatch(header.replace("_", ""))) for header in headers)
    kinds = {header: match[1] or match[2] for header, match in matches if match}
    return sorted(kinds, key=lambda header: kinds[header] not in _PEOPLE)


def is_unit_folder(name: str) -> bool:
    return bool(_FOLDER.fullmatch(name))


def are_numbered(names: Iterable[str]) -> bool:
    return all(re.search(r"\d", name) for name in names)


def name_units(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    """Each row's unit, or "" if it stands alone, and notes."""
    groups, names, used = np.arange(len(rows)), [""] * len(rows), []
    labels = [row.label for row in rows]
    for kind, values in _values_by_kind(rows).items():
        keys = [_key(value) if value else "" for value in values]
        if not any(keys) or (kind != "unit" and _is_no_unit(keys, labels)):
            continue
        wider = joined(groups.tolist(), keys)
        before, after = len(np.unique(groups)), len(np.unique(wider))
        if all(names) and 2 * after <= before:
            continue  # a study that is numbered within its patient would join everyone
        if after < before:
            used.append(kind)
        groups, names = wider, [name or value for name, value in zip(names, values, strict=True)]
    units = _one_name_each(groups.tolist(), names)
    note = f"Units, whose pictures stay together: {len(set(units) - {''}):,}, from {some(used)}"
    return units, [f"{note}; unit=none ignores them."] if used else []


def _values_by_kind(rows: Sequence[Row]) -> dict[str, list[str]]:
    by_kind: dict[str, list[str]] = defaultdict(lambda: [""] * len(rows))
    for position, row in enumerate(rows):
        for kind, value in row.units:
            by_kind[kind][position] = "" if is_missing(value) or value.lower() in ("unknown", "none") else value
    by_kind["the paths"] = _named_in_paths(rows)
    by_kind["the folders inside the classes"] = _inside_classes(rows)
    by_kind["the names of augmented copies"] = _originals(rows)
    return by_kind


def _key(value: str) -> str:
    """P7 and p7, or 7 and 7.0, are one unit."""
    return re.sub(r"^(\d+)\.0$", r"\1", folded(value))


def _is_no_unit(keys: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether they are all alike, answer a question, or are the classes by another name."""
    distinct = set(keys)
    is_class = len(set(zip(keys, labels, strict=True))) == len(set(labels)) == len(distinct)
    return len(distinct) == 1 or distinct <= {"", "0", "1", "no", "yes", "false", "true"} or is_class


def _one_name_each(groups: Sequence[int], names: Sequence[str]) -> list[str]:
    """Each group takes the name of its first row. Two kinds may count from 1 alike."""
    first: dict[int, str] = {}
    taken: set[str] = set()
    for group, name in zip(groups, names, strict=True):
        if group not in first:
            first[group] = f"{name} ({group})" if name and name in taken else name
            taken.add(name)
    return [first[group] for group in groups]


def _named_in_paths(rows: Sequence[Row]) -> list[str]:
    """The outermost folder that is named like a unit, or else such a part of the file's name."""
    shared, units = len(shared_folders(row.file for row in rows)), []
    for row in rows:
        folders = row.file.name.split("/")[:-1]
        inside = list(zip(["", *folders], folders, strict=False))[shared:]
        names = [name for above, name in inside if is_unit_folder(name) or _IN_UNITS.match(f"{above}/{name}")]
        units.append(next((name for name in names if name not in (row.label, row.context)), "") or _in_file_name(row))
    return units


def _in_file_name(row: Row) -> str:
    """Words that the class or the split explains, as in pizza_slice_1.jpg, name no unit."""
    match = _FILE.search(stem_of(row.file))
    name = next(filter(None, match.groups())) if match else ""
    return name if name and set(words_of(name)).difference(words_of(row.label), SPLIT_NAMES) else ""


def _inside_classes(rows: Sequence[Row]) -> list[str]:
    """The outermost folders that divide the class folders, as in CLASS/PATIENT/picture, if every picture has one."""
    paths = [[name for name in row.file.name.split("/")[:-1] if name.lower() not in CONTAINERS] for row in rows]
    if any(row.label not in path for row, path in zip(rows, paths, strict=True)):
        return []
    inner = [[n for n in path[path.index(r.label) :] if n != r.label] for r, path in zip(rows, paths, strict=True)]
    for names in zip(*inner, strict=False):
        if len(set(names)) < FEWEST_FOLDERS or _is_no_unit(names, [row.label for row in rows]):
            continue
        if not any(row.split or row.context for row in rows):
            return list(names)
        if are_numbered(set(names)):  # a number may recur in another split or domain, and mean something else there
            return ["/".join(path[: path.index(name) + 1]) for path, name in zip(paths, names, strict=True)]
        break
    return []


def _originals(rows: Sequence[Row]) -> list[str]:
    """For the copies that Roboflow, Augmentor or a script has made of a picture, and for that picture, its name."""
    own = [(row.label, stem_of(row.file)) for row in rows]
    namesakes = Counter(own)
    keys = [(label, _original(label, stem, namesakes)) for label, stem in own]
    augmented = {key for key, name in zip(keys, own, strict=True) if key != name}
    # Where each folder counts from 1, a copy belongs to the picture in its own folder.
    return [
        f"{posixpath.dirname(row.file.name) if namesakes[key] > 1 else key[0]}/{key[1]}" if key in augmented else ""
        for row, key in zip(rows, keys, strict=True)
    ]


def _original(label: str, stem: str, known: Container[tuple[str, str]]) -> str:
    """Without an exporter's marks, or the words that it adds to another picture's name, as in 7_brighter beside 7."""
    plain = _AUGMENTED.sub("", stem)
    for end in re.finditer(r"(?<=[\d)])[ _-]+(.)", plain):
        if (label, plain[: end.start()]) in known and (end[1].isalpha() or stem.lower().startswith("aug")):
            return plain[: end.start()]
    return plain


def joined(*kinds: Sequence[Hashable]) -> np.ndarray:
    """A number for each row, shared by rows that are linked by equal keys of any kind. The key "" links nothing."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, mates = len(kinds[0]), []
    for keys in kinds:
        first: dict[Hashable, int] = {}
        mates += [row if key == "" else first.setdefault(key, row) for row, key in enumerate(keys)]
    links = coo_array((np.ones(len(mates)), (np.tile(np.arange(count), len(kinds)), mates)), shape=(count, count))
    return connected_components(links, directed=False)[1]
