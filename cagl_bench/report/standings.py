"""How the rows stand over several data sets: their groups, their averages and their mean ranks."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..results.score_table import ScoreTable
from ..results.supervision import MARK_MEANINGS, MARKS
from .significance import mean_ranks


class Standing(NamedTuple):
    average: float
    ranks: dict[str, float]
    """By data set, among the rows that were given the same. It is empty for a row that has no such rival."""

    @property
    def mean_rank(self) -> float | None:
        return statistics.fmean(self.ranks.values()) if self.ranks else None


class Standings(NamedTuple):
    titles: list[str]
    """The data sets that count."""
    by_row: dict[str, Standing]


def groups_of(tables: Sequence[ScoreTable]) -> dict[str, tuple[bool, ...]]:
    """By label, which of `MARKS` a row has anywhere. Sorted, they run from the least help to the most."""
    needs = defaultdict(set)
    for cell in (cell for table in tables for cell in table.cells):
        needs[cell.row].update(cell.supervision)
    order = sorted(MARKS, key=lambda need: ("validation" not in need, need != "context"))
    return {label: tuple(need in own for need in order) for label, own in needs.items()}


def marks_of(tables: Sequence[ScoreTable]) -> dict[str, str]:
    """By label, the marks that a row has in any of the tables."""
    found = defaultdict[str, str](str)
    for row in (row for table in tables for row in table.rows):
        found[row.label] += row.marks
    return {label: "".join(mark for mark in MARK_MEANINGS if mark in own) for label, own in found.items()}


def standings(tables: Sequence[ScoreTable]) -> Standings:
    """Each data set counts once. Of the data sets that some row has, those count that keep the most cells in play."""
    means: dict[str, dict[str, float]] = defaultdict(dict)
    for table in tables:
        columns = [table.average] if table.average else table.columns
        for row in table.rows:
            scores = [row.scores[column] for column in columns if column in row.scores]
            if len(scores) == len(columns) and all(score.values and not score.is_incomplete for score in scores):
                means[row.label][table.title] = statistics.fmean(score.mean or 0 for score in scores)
    choices = dict.fromkeys(tuple(own) for own in means.values() if len(own) > 1)
    titles = max(choices, key=lambda c: len(c) * sum(own.keys() >= set(c) for own in means.values()), default=())
    signs = {table.title: table.metric.sign for table in tables}
    if len({signs[title] for title in titles}) != 1:  # an accuracy and an error have no average
        return Standings([], {})
    found = {
        label: Standing(statistics.fmean(own[title] for title in titles), {})
        for label, own in means.items()
        if own.keys() >= set(titles)
    }
    rivals, groups = defaultdict(list), groups_of(tables)
    for label in found:
        rows = [(table, row) for table in tables for row in table.rows if row.label == label and table.title in titles]
        if not any(row.about.caveat for _, row in rows):
            given = [(one.pretrained, one.balanced_by_context) for t, row in rows for one in t.given(row, row.cells)]
            rivals[groups[label], frozenset(given)].append(label)
    for labels in (labels for labels in rivals.values() if len(labels) > 1):
        for title in titles:
            # An export's rounding must not break a tie.
            column = {label: [signs[title] * round(means[label][title], 3)] for label in labels}
            for label, rank in mean_ranks(column).items():
                found[label].ranks[title] = rank
    return Standings(list(titles), found)
