"""What the columns of a table of pictures mean: the path, the label, the split, the context and the units."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..errors import UserError
from ..sources.files import SourceFile
from .listing import SPLIT_NAMES, Choices, Row, is_missing, plain_name, some, splits_of
from .table_file import MissingColumns, TableFile, plain_header, read_table
from .units import unit_columns

_PICTURE = ("image", "img", "file", "picture", "photo")
_OF_PICTURE = ("path", "file", "file_name", "name", "", "url", "index", "id", "paths", "names")
PATHS = (
    *("path", "file_name", "file_path", "image_path", "image", "file", "img_filename", "fname"),
    *(f"{kind}_{part}" for part in _OF_PICTURE for kind in _PICTURE),
    *("paths", "images", "files", "name", "id_code", "isic_id", "id"),
)
HEADERS = {"path": PATHS, "label": ("label", "labels", "class", "class_name", "category"), "context": ("context",)}
_OTHER_LABELS = (
    "choice",
    "target",
    "class_id",
    "diagnosis",
    "dx",
    "breed",
    "species",
    "ground_truth",
    "ground_truth_label",
)
_OF_THE_CLASS = re.compile(r"^((label|class|category|target|y|pred(icted|iction)?)(_.*)?|index|unnamed.*)$")
_OF_AN_AUDIT = {"conflict", "inferred_context", "copy_of"}
_SPLIT_HEADERS = ("split", "partition")
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}  # as in Waterbirds and CelebA
_IS_MARKED = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_LIST = re.compile(r"""([\[({]|.*:\s*\[)\s*['"].*['"]\s*,\s*['"].*['"]\s*[\])}]+|\[\d+(, ?\d+)+\]""")
ONE_LABEL = "cagl-bench gives each picture one class, so keep one label, or make the combination a class such as 'a+b'"
MOST_SPELLINGS, MOST_NUMBERED_CONTEXTS, RANGES = 20, 10, 3


def table_rows(file: SourceFile, choices: Choices) -> list[Row]:
    """With the names as they are written, in the place of files. Where there is no column of labels, none has one."""
    named = {role: name for role, name in choices.columns.items() if name != "none"}
    columns = {**HEADERS, **{role: (name,) for role, name in named.items()}}
    is_roboflows = file.path.name.lower() == "_classes.csv"
    if is_roboflows:  # in which a class may have the name of a role
        columns = {role: names for role, names in columns.items() if role in ("path", *named)}
    table = read_table(file, columns, ["path", *named])
    free = {plain_header(name): at for at, name in enumerate(table.header) if name}
    free = {name: at for name, at in free.items() if at not in table.positions.values()}
    other_labels = [name for name in _OTHER_LABELS if name in free]
    if "label" not in table.positions and len(other_labels) == 1 and not is_roboflows:
        table.positions["label"] = free.pop(other_labels[0])
    # Columns of classes may be called `train` or `person`.
    are_classes = is_roboflows or ("label" not in table.positions and _are_classes(table, free))
    split_columns = {} if are_classes or "split" in choices.columns else _split_columns(table, free)
    if "split" in named:
        split_columns = _split_columns(table, {plain_header(named["split"]): table.positions["split"]}, is_named=True)
    units = {"unit": table.positions["unit"]} if "unit" in named else {}
    if "unit" not in choices.columns and not are_classes:
        units = {name: free[name] for name in unit_columns(list(free))}
    rest = [at for at in free.values() if at not in split_columns and at not in units.values()]
    labels = None if "label" in table.positions else _one_hot(table, rest, choices, is_roboflows)
    splits, is_audits = _splits(table, split_columns), free.keys() >= _OF_AN_AUDIT
    # Other names for the class or the picture, and an audit's own results, say nothing new about it.
    details = {name: at for name, at in free.items() if at in rest and not _OF_THE_CLASS.search(name)}
    details = (
        {}
        if labels or is_audits
        else {name: at for name, at in details.items() if name not in (*PATHS, *_OTHER_LABELS)}
    )
    return [
        Row(
            SourceFile(record["path"], ""),
            labels[position] if labels else record.get("label", ""),
            splits[position],
            record.get("context", "") if choices.columns.get("context") != "none" else "",
            tuple((name, table.rows[position][1][at]) for name, at in units.items()),
            f"{file}, line {line}",
            is_class=is_audits,
            details=tuple((table.header[at], table.rows[position][1][at]) for at in details.values()),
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


def _split_columns(table: TableFile, columns: dict[str, int], is_named: bool = False) -> dict[int, dict[str, str]]:
    """The one that tells training from test, or one of marks for each split, with what their values mean."""
    meanings = {
        name: split_meanings(name, {cells[at] for _, cells in table.rows}, is_named) for name, at in columns.items()
    }
    found = ["split"] if meanings.get("split") else [name for name in meanings if meanings[name]]
    if len(found) > 1 and any(_mark(value) is None for name in found for value in meanings[name]):
        raise UserError(f"{table.file} has several columns of splits ({some(found)}); choose one with split=COLUMN")
    return {columns[name]: meanings[name] for name in found}


def split_meanings(header: str, values: set[str], is_named: bool) -> dict[str, str]:
    """The split that each value stands for, or ""; nothing if the column is not one of splits."""
    if values == {""} or (len(values) > MOST_SPELLINGS and not is_named):
        return {}
    plain = {value: plain_name(value) for value in values}
    is_certain = is_named or header in _SPLIT_HEADERS
    # 0 and 1 alone could be either way.
    if _NUMBERED_SPLITS.keys() <= set(plain.values()) and (is_certain or header in ("set", "subset")):
        return {value: _NUMBERED_SPLITS.get(plain[value], "") for value in values}
    flag = re.fullmatch(r"(?:is_|in_)?([a-z]+(?:_out)?)(?:_set|_image)?", header)
    marked = splits_of([flag[1]])[flag[1]] if flag else ""
    if marked and all(_mark(value) is not None for value in values - {""}):
        unmarked = "test" if marked == "train" else "train"
        splits = {value: marked if _mark(value) else unmarked for value in values}
    else:
        splits = splits_of(values)
    is_plain = "" not in values and set(plain.values()) <= SPLIT_NAMES.keys()
    is_held_out = "" in values and {SPLIT_NAMES.get(plain[value]) for value in values - {""}} <= {"val", "test"}
    return splits if is_certain or is_plain or is_held_out or len(set(splits.values()) - {""}) > 1 else {}


def _splits(table: TableFile, columns: dict[int, dict[str, str]]) -> list[str]:
    splits = []
    for line, cells in table.rows:
        given = {meanings[cells[at]]: cells[at] for at, meanings in columns.items()}
        if "" in given:
            has = f"the split '{plain_name(given[''])}'" if given[""] else "no split"
            raise UserError(
                f"{table.file}, line {line}, has {has}; write train, val or test (or 0, 1 and 2, if all three occur), "
                "or have a split made with split=none"
            )
        splits.append(next((split for split in ("val", "test", "train") if split in given), ""))
    return splits


def _mark(value: str) -> bool | None:
    return _IS_MARKED.get(plain_name(value))


def _of_marks(table: TableFile, columns: Iterable[int], share: float) -> list[int]:
    """Those in which more than this share of the rows holds 0 or 1."""
    return [at for at in columns if sum(_mark(row[at]) is not None for _, row in table.rows) > share * len(table.rows)]


def _are_classes(table: TableFile, columns: dict[str, int]) -> bool:
    """Whether they are all of marks, no row has two, and they are not all named for splits."""
    is_of_marks = len(_of_marks(table, columns.values(), 0.5)) == len(columns) > 1
    return is_of_marks and not all(splits_of(columns).values()) and max(_marks_by_row(table, columns.values())) == 1


def _marks_by_row(table: TableFile, columns: Collection[int]) -> list[int]:
    return [sum(bool(_mark(cells[at])) for at in columns) for _, cells in table.rows]


def _one_hot(table: TableFile, columns: list[int], choices: Choices, is_certain: bool) -> list[str] | None:
    """Each row's class, from the columns that hold 0 and 1. Roboflow's may have blanks, remarks and unlabelled rows."""
    marked = _of_marks(table, columns, 0 if is_certain else 0.5)
    if not is_certain:
        counts = _marks_by_row(table, marked)
        are_findings = marked != columns and (max(counts) > 1 or 2 * sum(counts) < len(counts))
        if len(marked) < 2 or are_findings:
            return None
    labels = []
    for line, cells in table.rows:
        for at in marked:
            if cells[at] and _mark(cells[at]) is None:
                raise UserError(f"{table.file}, line {line}, has '{cells[at]}' for {table.header[at]}; write 0 or 1")
        names = [table.header[at] for at in marked if _mark(cells[at])]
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
        is_made_of_labels = len(words) > 1 and names.issuperset(words)
        if is_made_of_labels:
            orders[frozenset(words)].add(tuple(words))
        if is_list or (is_made_of_labels and len(orders[frozenset(words)]) > 1):
            raise UserError(f"the list gives a picture several labels ('{name}'); {ONE_LABEL}")
        if is_made_of_labels or re.search(r"\w\s*[|;]\s*\w", name):
            doubtful.append(f"'{name}'")
    return [f"Labels that look like several labels each count as one class: {some(doubtful)}."] if doubtful else []


def read_contexts(contexts: Sequence[str], header: str) -> tuple[list[str], list[str]]:
    """Gaps become "", and a measurement a few ranges of equal size. Numbers that name a site or the like stay."""
    gaps = _gaps_among(set(contexts))
    contexts = ["" if text in gaps else text for text in contexts]
    try:
        numbers = {text: float(text.replace(",", ".")) for text in set(contexts) - {""}}
    except ValueError:
        numbers = {}
    is_of_places = re.search(r"(?i)context|id$|site|hospital|cent(er|re)|location|camera|domain|place|group", header)
    are_names = is_of_places and all(n.is_integer() for n in numbers.values()) and 4 * len(numbers) < len(contexts)
    if len(numbers) <= MOST_NUMBERED_CONTEXTS or are_names:
        return contexts, []
    values = np.array([numbers[text] for text in contexts if text in numbers])
    edges = np.unique(np.quantile(values, np.arange(1, RANGES) / RANGES, method="lower"))
    bins = np.searchsorted(edges, values)
    names = {k: f"{values[bins == k].min():g} to {values[bins == k].max():g}" for k in np.unique(bins)}
    ranges = dict(zip(numbers, map(names.__getitem__, np.searchsorted(edges, list(numbers.values()))), strict=True))
    note = f"The context is a measurement with {len(numbers):,} values, so it is put into ranges: "
    return [ranges.get(text, "") for text in contexts], [note + ", ".join(names.values()) + "."]


def _gaps_among(values: set[str]) -> set[str]:
    """NA is a place among codes such as EU, and -1 a value beside 1 alone, or beside other negative numbers."""
    gaps = {value for value in values if is_missing(value)}
    if any(re.fullmatch("[A-Z]{2}", value) for value in values - gaps):
        gaps.discard("NA")
    minus_one = {value for value in values if re.fullmatch(r"-1([.,]0+)?", value)}
    others = values - gaps - minus_one
    is_a_value = others <= {"1", "+1", "1.0"} or any(re.match(r"-\d", value) for value in others)
    return gaps if is_a_value else gaps | minus_one
