"""What the columns of a table of pictures mean: the path, the label, the split, the context and the units."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import UserError
from ..sources.files import SourceFile
from .listing import Choices, Row, is_missing, plain_name, some, split_in_name, splits_of
from .table_file import MissingColumns, TableFile, plain_header, read_table
from .units import unit_columns

_PICTURE = ("image", "img", "file", "picture", "photo")
PATHS = (
    *("path", "file_name", "file_path", "image_path", "image", "file", "img_filename", "fname"),
    *(
        f"{kind}_{part}"
        for part in ("path", "file", "file_name", "name", "", "url", "index", "id")
        for kind in _PICTURE
    ),
    *("name", "id_code", "isic_id", "id"),
)
HEADERS = {"path": PATHS, "label": ("label", "labels", "class", "class_name", "category"), "context": ("context",)}
_OTHER_LABELS = ("choice", "target", "class_id", "diagnosis", "dx", "breed", "species")
_SPLIT_HEADERS = ("split", "partition")
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}  # as in Waterbirds and CelebA
_IS_MARKED = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_LIST = re.compile(r"""([\[({]|.*:\s*\[)\s*['"].*['"]\s*,\s*['"].*['"]\s*[\])}]+|\[\d+(, ?\d+)+\]""")
ONE_LABEL = "cagl-bench gives each picture one class, so keep one label, or make the combination a class such as 'a+b'"
MOST_NUMBERED_CONTEXTS, RANGES = 10, 3


def table_rows(file: SourceFile, choices: Choices) -> list[Row]:
    """With the names as they are written, in the place of files. Where there is no column of labels, none has one."""
    named = {role: name for role, name in choices.columns.items() if name != "none"}
    columns = {**HEADERS, **{role: (name,) for role, name in named.items()}}
    if is_roboflows := file.path.name.lower() == "_classes.csv":  # in which a class may have the name of a role
        columns = {role: names for role, names in columns.items() if role in ("path", *named)}
    table = read_table(file, columns, ["path", *named])
    free = {
        plain_header(name): at for at, name in enumerate(table.header) if name and at not in table.positions.values()
    }
    splits = _splits(table, {} if is_roboflows or "split" in choices.columns else free)
    units = {"unit": table.positions["unit"]} if "unit" in named else {}
    if "unit" not in choices.columns and not is_roboflows:
        units = {name: free.pop(name) for name in unit_columns(list(free))}
    if "label" not in table.positions and len(others := [name for name in _OTHER_LABELS if name in free]) == 1:
        table.positions["label"] = free[others[0]]
    labels = None if "label" in table.positions else _one_hot(table, free.values(), choices, is_roboflows)
    return [
        Row(
            SourceFile(record["path"], ""),
            labels[position] if labels else record.get("label", ""),
            splits[position],
            record.get("context", "") if choices.columns.get("context") != "none" else "",
            tuple((name, table.rows[position][1][at]) for name, at in units.items()),
            f"{file}, line {line}",
        )
        for position, (line, record) in enumerate(table.records())
    ]


def lack_of_labels(file: SourceFile) -> UserError:
    """For a list that gives none, when nothing else does."""
    try:
        read_table(file, HEADERS, ["path", "label"])
    except MissingColumns as error:
        return error
    return UserError(f"no picture that {file} lists has a label; give each its class")


def _splits(table: TableFile, free: dict[str, int]) -> list[str]:
    """From the column that the user named, or else from whichever tells training from test."""
    values = {name: [plain_name(cells[at]) for _, cells in table.rows] for name, at in free.items()}
    if "split" in table.positions:
        values = {
            plain_header(table.header[at := table.positions["split"]]): [plain_name(c[at]) for _, c in table.rows]
        }
    meanings = {name: _split_meanings(name, set(column), "split" in table.positions) for name, column in values.items()}
    found = [name for name in meanings if meanings[name]]
    if len(found) > 1 and all(set(values[name]) <= _IS_MARKED.keys() for name in found):  # a column for each split
        rows = zip(*([meanings[name][value] for value in values[name]] for name in found), strict=True)
        for name in found:
            del free[name]
        return ["val" if "val" in row else "test" if "test" in row else "train" for row in rows]
    if len(found := ["split"] if "split" in found else found) > 1:
        raise UserError(f"{table.file} has several columns of splits ({some(found)}); choose one with split=COLUMN")
    if not found:
        return [""] * len(table.rows)
    free.pop(name := found[0], None)
    for (line, _), value in zip(table.rows, values[name], strict=True):
        if not meanings[name].get(value):
            raise UserError(
                f"{table.file}, line {line}, has "
                + (f"the split '{value}'" if value else "no split")
                + "; write train, val or test (or 0, 1 and 2, if all three occur), or have a split made with split=none"
            )
    return [meanings[name][value] for value in values[name]]


def _split_meanings(header: str, values: set[str], is_named: bool) -> dict[str, str]:
    """The split that each value stands for; nothing if the column is not one of splits."""
    if values == {""} or (len(values) > 20 and not is_named):
        return {}
    is_certain = is_named or header in _SPLIT_HEADERS
    if values >= _NUMBERED_SPLITS.keys() and (is_certain or header in ("set", "subset")):  # 0 and 1 could be either way
        return _NUMBERED_SPLITS
    before, marked = split_in_name(header)
    if (
        marked
        and before in ("", "is", "in")
        and values <= {"", *_IS_MARKED}
        and re.fullmatch(r"(is_|in_)?[a-z]+(_out|_set|_image)?", header)
    ):
        marked = "test" if marked == "holdout" else marked
        return {
            value: marked if _IS_MARKED.get(value) else "test" if marked == "train" else "train" for value in values
        }
    splits = splits_of(values)
    is_of_splits = len(set(splits.values()) - {""}) > 1 or (
        all(splits[v] for v in values if v) and values != {"train", ""}
    )
    return splits if is_certain or is_of_splits else {}


def _one_hot(table: TableFile, columns: Iterable[int], choices: Choices, is_certain: bool) -> list[str] | None:
    """Each row's class, if these columns hold 0 and 1. Roboflow's may have blanks, remarks and unlabelled rows."""
    columns = list(columns)
    marks = {
        value: _IS_MARKED.get(plain_name(value)) for value in {cells[at] for _, cells in table.rows for at in columns}
    }
    if is_certain:
        columns = [at for at in columns if any(marks[cells[at]] is not None for _, cells in table.rows)]
    elif len(columns) < 2 or any(
        2 * sum(marks[row[at]] is None for _, row in table.rows) >= len(table.rows) for at in columns
    ):
        return None
    labels = []
    for line, cells in table.rows:
        if odd := [at for at in columns if cells[at] and marks[cells[at]] is None]:
            raise UserError(
                f"{table.file}, line {line}, has '{cells[odd[0]]}' for {table.header[odd[0]]}; write 0 or 1"
            )
        names = [table.header[at] for at in columns if marks[cells[at]]]
        if len(names) > 1:
            raise UserError(f"{table.file}, line {line}, gives a picture several labels ({some(names)}); {ONE_LABEL}")
        labels.append(names[0] if names else "none" if "zeros" in choices.keep else "")
    if "" in labels and not is_certain and "zeros" not in choices.skip:
        raise UserError(
            f"{table.file} has {labels.count(''):,} rows with 0 in every column of classes. If they are a class "
            "of their own, such as the healthy, give keep=zeros; if they have no label, give skip=zeros"
        )
    return labels


def check_single_labels(labels: Iterable[str]) -> list[str]:
    """Refuse labels that are clearly lists of tags, and give a note on those that may be."""
    names, doubtful = set(labels), []
    orders = defaultdict(set)
    for name in sorted(names):
        # 1,5 may be a grade between 1 and 2.
        listed, words = re.split(r"\s*(?:[|;]|,(?!5$))\s*", name), re.split(r"[\s|;,+/&]+", name)
        is_list = _LIST.fullmatch(name) or (len(listed) > 1 and names.issuperset(listed))
        if is_made_of_labels := len(words) > 1 and names.issuperset(words):
            orders[frozenset(words)].add(tuple(words))
        if is_list or (is_made_of_labels and len(orders[frozenset(words)]) > 1):
            raise UserError(f"the list gives a picture several labels ('{name}'); {ONE_LABEL}")
        if is_made_of_labels or re.search(r"\w\s*[|;]\s*\w", name):
            doubtful.append(f"'{name}'")
    return [f"Labels that look like several labels each count as one class: {some(doubtful)}."] if doubtful else []


def binned(contexts: Sequence[str], header: str) -> tuple[list[str], list[str]]:
    """A measurement becomes a few ranges with equally many pictures. Numbers that name a site or the like stay."""
    try:
        numbers = {text: float(text.replace(",", ".")) for text in set(contexts) if not is_missing(text)}
    except ValueError:
        numbers = {}
    is_of_places = re.search(r"(?i)context|id$|site|hospital|cent(er|re)|location|camera|domain|place|group", header)
    are_names = is_of_places and all(n.is_integer() for n in numbers.values()) and 4 * len(numbers) < len(contexts)
    if len(numbers) <= MOST_NUMBERED_CONTEXTS or are_names:
        marks = sorted({f"'{text}'" for text in contexts if text and is_missing(text)})
        return list(contexts), [f"What looks like a missing value counts as a context: {some(marks)}."] if marks else []
    values = np.array([numbers[text] for text in contexts if text in numbers])
    edges = np.unique(np.quantile(values, np.arange(1, RANGES) / RANGES, method="lower"))
    bins = np.searchsorted(edges, values)
    names = {k: f"{values[bins == k].min():g} to {values[bins == k].max():g}" for k in np.unique(bins)}
    ranges = {text: names[np.searchsorted(edges, number)] for text, number in numbers.items()}
    note = f"The context is a measurement with {len(numbers):,} values, so it is put into ranges: "
    return [ranges.get(text, "unknown") for text in contexts], [note + ", ".join(names.values()) + "."]
