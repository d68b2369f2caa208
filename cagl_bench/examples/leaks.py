"""Notes on pictures and units that lie on both sides of a split."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from .listing import Example, some


def leaks(examples: Sequence[Example], content: np.ndarray, held_out: Collection[str]) -> list[str]:
    """For each evaluated part that shares pictures or units with the training set, and for test if it does with val."""
    members = {name: np.array([example.part == name for example in examples]) for name in held_out}
    training = np.array([example.part not in held_out for example in examples])
    comparisons = [("train", training, name) for name in members]
    if {"val", "test"} <= members.keys():
        comparisons.append(("val", members["val"], "test"))
    notes = []
    for seen_name, seen, name in comparisons:
        if len(copies := np.flatnonzero(members[name] & np.isin(content, content[seen]))):
            notes.append(
                f"Duplicate pictures in both {seen_name} and {name}, which inflate scores: "
                f"{_pairs(examples, content, copies, seen)}."
            )
        first, second = (
            {examples[row].unit for row in np.flatnonzero(side).tolist()} for side in (seen, members[name])
        )
        if shared := sorted(first & second - {""}):
            notes.append(
                f"Units in both {seen_name} and {name}, which inflate scores: {len(shared):,} ({some(shared)})."
            )
    return notes


def copies_within(examples: Sequence[Example], content: np.ndarray, parts: Collection[str], fix: str) -> Iterator[str]:
    """For each of these parts, which trials divide into validation and test, if it holds a picture twice."""
    for name in parts:
        members = np.array([example.part == name for example in examples])
        rows = np.flatnonzero(members)
        if len(copies := np.delete(rows, np.unique(content[rows], return_index=True)[1])):
            yield (
                f"Duplicate pictures within {name}, which can fall into both validation and test: "
                f"{_pairs(examples, content, copies, members)}{fix}."
            )


def _pairs(examples: Sequence[Example], content: np.ndarray, copies: np.ndarray, seen: np.ndarray) -> str:
    distinct = copies[np.sort(np.unique(content[copies], return_index=True)[1])]
    twins = [(examples[row], examples[int(np.argmax(seen & (content == content[row])))]) for row in distinct[:3]]
    pairs = "; ".join(
        f"{copy.file.name}, listed again" if copy.file == twin.file else f"{copy.file.name} = {twin.file.name}"
        for copy, twin in twins
    )
    return f"{len(copies):,} ({pairs}{'; ...' if len(distinct) > len(twins) else ''})"


def joined_units(examples: Sequence[Example], content: np.ndarray) -> np.ndarray:
    """A number for each example, shared by those of one unit and by copies of one picture."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, first_of_unit = np.arange(len(examples)), dict[str, int]()
    unit_mates = [first_of_unit.setdefault(e.unit, row) if e.unit else row for row, e in enumerate(examples)]
    _, first, picture_of = np.unique(content, return_index=True, return_inverse=True)
    ends = np.concatenate([rows, rows]), np.concatenate([unit_mates, first[picture_of]])
    return connected_components(coo_array((np.ones(2 * len(rows)), ends), shape=(len(rows),) * 2), directed=False)[1]
