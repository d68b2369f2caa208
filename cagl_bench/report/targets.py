"""Where a run holds out several domains, a column for each of them beside the column of their mean."""

import dataclasses

from ..results.score_table import ScoreRow, ScoreTable
from ..results.scores import Score
from ..store.plan import Cell
from .sheets import Sheet, SheetEntry


def column_name(domain: str) -> str:
    return f"acc_on_{domain}"


class HeldOutDomains:
    def __init__(self, table: ScoreTable) -> None:
        self.table = table
        self.scores = {
            (row.label, setting): _by_domain(cell, row.scores[setting])
            for row in table.rows
            for setting, cell in row.cells.items()
            if table.view.metric == "acc" and cell.domains and "+" in setting and setting not in cell.contexts
        }
        self.places = list(dict.fromkeys((at, domain) for (_, at), scores in self.scores.items() for domain in scores))

    def csv_columns(self) -> list[str]:
        return [column_name(domain) for _, domain in self.places]

    def columns(self, row: ScoreRow, column: str) -> dict[str, float | None]:
        return {column_name(name): score.mean for name, score in self.scores.get((row.label, column), {}).items()}

    def annotate(self, sheet: Sheet) -> None:
        """Add the columns to the table's own sheet."""
        for setting, domain in self.places:
            sheet.header.append(domain if len(self.table.columns) == 1 else f"{domain} of {setting}")
            for row, entries in zip(self.table.rows, sheet.rows, strict=True):
                score = self.scores.get((row.label, setting), {}).get(domain, Score({}, 0))
                entries.append(SheetEntry(score.counted_text(self.table.view.error), value=score.mean))
        if self.places:
            sheet.notes.append("Domains that are held out together share a checkpoint, and their column is their mean.")


def _by_domain(cell: Cell, score: Score) -> dict[str, Score]:
    found = {trial: score.chosen[trial][1].record["metrics"]["test"].get("domain_acc", {}) for trial in score.values}
    values = {name: {trial: 100 * acc[name] for trial, acc in found.items() if name in acc} for name in cell.contexts}
    return {name: dataclasses.replace(score, values=by_trial) for name, by_trial in values.items() if by_trial}
