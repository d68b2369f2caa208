"""Units: the pictures of one patient, video or the like, and the copies of one picture, which no split may part."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .listing import CONTAINERS, Row, folded, is_missing, shared_folders, some

_KINDS = "unit|patient|subject|participant|donor|lesion|study|video|clip|slide|specimen|recording|speaker|writer"
# These often mean something else, unless a number or a word such as "id" follows.
_WEAK_KINDS = (
    "person|individual|user|animal|plant|case|exam|examination|encounter|visit|session|series|sequence|seq|track|scan"
    "|wsi|subj|pat"
)
_ID = "(?:instance)?(?:id|uid|uuid|no|nr|num|number|name|code|key|idx|index|identifier)"
_COLUMN = re.compile(rf"[a-z]*?({_KINDS}|{_WEAK_KINDS}){_ID}|({_KINDS}|person|individual|case|pid|mrn)")
_FOLDER = re.compile(
    rf"(?i)(?:(?:{_KINDS}|{_WEAK_KINDS}|sub|vid|pt)[ _-]?(?:id)?[ _-]?[a-z]{{0,3}}\d|(?:p|s|id)[ _-]?\d\d)[\w -]*"
)
_FILE = re.compile(r"(?i)((?:patient|subject|sub|participant|lesion|study|video|vid|case)[ _-]?\d+)[ _-]+[^\W_]")
_CHANGES = r"aug(?:mented|mentation)?|[hv]?flip(?:ped|lr|tb|h|v)?|mirror(?:ed)?|rot(?:ated?|ation)?|\d+deg"
_AUGMENTED = re.compile(
    r"(?i)(?:_(?:jpe?g|png|bmp|webp))?\.rf\.[0-9a-z]+$"  # Roboflow
    r"|^.*?_original_|\.\w+_[0-9a-f-]{36}$"  # Augmentor
    rf"|^aug(?:mented)?[ _-](?:\d+[ _-](?=.*\D))?|(?:[ _-](?:{_CHANGES})(?:[ _-]?\d+)?)+$"
)
_PEOPLE = ("unit", "patient", "pat", "pid", "mrn", "subject", "subj", "participant", "donor", "person", "individual")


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
    by_kind: dict[str, list[str]] = defaultdict(lambda: [""] * len(rows))
    for position, row in enumerate(rows):
        for kind, value in row.units:
            by_kind[kind][position] = "" if is_missing(value) or value.lower() in ("unknown", "none") else value
    by_kind["the paths"] = _named_in_paths(rows)
    by_kind["the folders inside the classes"] = _inside_classes(rows)
    by_kind["the names of augmented copies"] = _originals(rows)
    groups, names, used = np.arange(len(rows)), [""] * len(rows), []
    labels = [row.label for row in rows]
    for kind, values in by_kind.items():
        # P7 and p7, or 7 and 7.0, are one unit.
        keys = [re.sub(r"^(\d+)\.0$", r"\1", folded(value)) if value else "" for value in values]
        if not any(keys):
            continue
        if kind != "unit" and len(set(zip(keys, labels, strict=True))) == len(set(labels)) == len(set(keys)):
            continue  # it is the class by another name
        wider = joined(groups.tolist(), keys)
        before, after = len(np.unique(groups)), len(np.unique(wider))
        if not all(names) or 2 * after > before:  # a study that is numbered within its patient would join everyone
            used += [kind] if after < before else []
            groups, names = wider, [name or value for name, value in zip(names, values, strict=True)]
    first: dict[int, str] = {}
    taken: set[str] = set()
    for group, name in zip(groups.tolist(), names, strict=True):
        if group not in first:  # two kinds may count from 1 alike
            first[group] = f"{name} ({group})" if name and name in taken else name
            taken.add(name)
    units = [first[group] for group in groups.tolist()]
    note = (
        f"Units, whose pictures stay together: {len(set(units) - {''}):,}, from {some(used)}; unit=none ignores them."
    )
    return units, [note] if used else []


def _named_in_paths(rows: Sequence[Row]) -> list[str]:
    """The outermost folder that is named like a unit, or else the start of the file's name."""
    shared, units = len(shared_folders(row.file for row in rows)), []
    for row in rows:
        *folders, last = row.file.name.split("/")
        named = (name for name in folders[shared:] if is_unit_folder(name) and name not in (row.label, row.context))
        start = _FILE.match(posixpath.splitext(last)[0])
        units.append(next(named, start[1] if start else ""))
    return units


def _inside_classes(rows: Sequence[Row]) -> list[str]:
    """The folder beneath each picture's class folder, if every picture has one, as in CLASS/PATIENT/picture."""
    paths = []
    for row in rows:
        folders = [name for name in row.file.name.split("/")[:-1] if name.lower() not in CONTAINERS]
        if row.label not in folders or not (
            inner := [n for n in folders[folders.index(row.label) :] if n != row.label]
        ):
            return []
        paths.append(folders[: folders.index(inner[0]) + 1])
    names = [path[-1] for path in paths]
    if not any(row.split or row.context for row in rows):
        return names
    # A number may recur in another split or domain, and mean something else there.
    return list(map("/".join, paths)) if are_numbered(set(names)) else []


def _originals(rows: Sequence[Row]) -> list[str]:
    """For the copies that Roboflow, Augmentor or a script has made of a picture, and for that picture, its name."""
    stems = [posixpath.splitext(posixpath.basename(row.file.name))[0] for row in rows]
    keys = [(row.label, _AUGMENTED.sub("", stem)) for row, stem in zip(rows, stems, strict=True)]
    augmented = {key for key, stem in zip(keys, stems, strict=True) if key[1] != stem}
    # Where each folder counts from 1, a copy belongs to the picture in its own folder.
    namesakes = Counter((row.label, stem) for row, stem in zip(rows, stems, strict=True))
    return [
        f"{posixpath.dirname(row.file.name) if namesakes[key] > 1 else key[0]}/{key[1]}" if key in augmented else ""
        for row, key in zip(rows, keys, strict=True)
    ]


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
