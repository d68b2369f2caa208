"""Labels that are not one plain name: one column for each class, several tags in one cell, or a mark for no value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from ..errors import UserError
from .listing import plain_name, some
from .table_file import TableFile

ONE_LABEL = "cagl-bench gives each picture one class, so keep one label, or make the combination a class such as 'a+b'"
UNLABELLED = ("unlabeled", "unlabelled")  # Roboflow's column for pictures with no class
_LIST = re.compile(r"""[\[({]\s*['"].*['"]\s*,\s*['"].*['"]\s*[\])}]|\[\d+(, ?\d+)+\]""")
_NO_VALUE = re.compile(r"(?i)nan|n/a|na|<na>|null|\\n|-?inf|\?|#n/a|#(div/0|ref|value|num|null)!|#name\?")
_IS_MARKED = {"0": False, "false": False, "1": True, "true": True}


def one_hot_labels(table: TableFile, *, is_certain: bool = False) -> list[str] | None:
    """Each row's class, or "" if it has none. None unless the columns without a role all hold 0 or 1.

    If it `is_certain` that each class has a column, a blank counts as 0, and columns of remarks are passed over.
    """
    columns = [at for at, name in enumerate(table.header) if name and at not in table.positions.values()]
    values = {cells[at] for _, cells in table.rows for at in columns}
    is_marked = {value: _IS_MARKED.get(plain_name(value)) for value in values}
    if is_certain:
        columns = [at for at in columns if any(is_marked[cells[at]] is not None for _, cells in table.rows)]
    elif len(columns) < 2 or None in is_marked.values():
        return None
    columns = [at for at in columns if plain_name(table.header[at]) not in UNLABELLED]
    labels = []
    for line, cells in table.rows:
        if odd := [at for at in columns if cells[at] and is_marked[cells[at]] is None]:
            raise UserError(
                f"{table.file}, line {line}, has '{cells[odd[0]]}' for {table.header[odd[0]]}; write 0 or 1"
            )
        names = [table.header[at] for at in columns if is_marked[cells[at]]]
        if len(names) > 1:
            raise UserError(f"{table.file}, line {line}, gives a picture several labels ({some(names)}); {ONE_LABEL}")
        labels.append("".join(names))
    return labels


def check_single_labels(source: object, labels: Iterable[str]) -> list[str]:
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
            raise UserError(f"{source} gives a picture several labels ('{name}'); {ONE_LABEL}")
        if is_made_of_labels or re.search(r"\w\s*[|;]\s*\w", name):
            doubtful.append(f"'{name}'")
    return [f"Labels that look like several labels each count as one class: {some(doubtful)}."] if doubtful else []


def missing_value_notes(kind: str, values: Iterable[str]) -> list[str]:
    """Only a note, since NA may be North America."""
    marks = [f"'{value}' ({count:,})" for value, count in sorted(Counter(values).items()) if _NO_VALUE.fullmatch(value)]
    return [f"What looks like a missing value counts as a {kind} of its own: {some(marks)}."] if marks else []
