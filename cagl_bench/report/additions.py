"""What flags add to a table: more sheets when printed, more columns in CSV."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..protocol.metric_catalogue import check_biases
from ..protocol.selection import RULES
from ..results.score_table import ScoreRow, ScoreTable, texts
from ..results.scores import Score, TableView
from ..results.tables import Views
from . import comparison, cost_sheet, leads, published
from .sheets import Sheet, SheetEntry, grid, score_sheet

SELECTING_RULES = tuple(name for name, rule in RULES.items() if rule.scores_checkpoints_alone or rule.own_score)


@dataclass(frozen=True)
class Additions:
    published: bool = False
    compare: str | None = None
    selection_effect: bool = False
    test_bias: Sequence[float] = ()
    cost: bool = False
    ties: bool = False

    def __post_init__(self) -> None:
        check_biases(self.test_bias)

    def views(self, view: TableView) -> list[TableView]:
        """The views that must be built to show `view` with these additions."""
        rules = ("last", *SELECTING_RULES) if self.selection_effect else ()
        return [view, *(dataclasses.replace(view, selection=rule) for rule in rules)]

    def csv_columns(self) -> list[str]:
        columns = [*published.COLUMNS] if self.published else []
        columns += comparison.COLUMNS if self.compare is not None else ()
        if self.selection_effect:
            columns += ["last_mean", *(f"{rule}_{what}" for rule in SELECTING_RULES for what in ("mean", "gain"))]
        columns += dict.fromkeys(f"acc_at_bias_{bias:g}" for bias in self.test_bias)
        columns += cost_sheet.COLUMNS if self.cost else ()
        columns += leads.COLUMNS if self.ties else ()
        return columns


class TableSection(NamedTuple):
    table: ScoreTable
    sheets: dict[str, Sheet]
    """Its `scores`, and then those that were added."""
    baseline: str | None = None


def sections(views: Views, view: TableView, additions: Additions) -> list[TableSection]:
    found, baseline = [], comparison.find_baseline(additions.compare, views[view])
    for position, table in enumerate(views[view]):
        sheets = {"scores": score_sheet(table)}
        if additions.published:
            published.add_published(table, sheets["scores"])
        if additions.ties:
            leads.mark_ties(table, sheets["scores"], baseline)
        _add_held_out_domains(table, sheets["scores"])
        if baseline is not None:
            sheets["compare"] = comparison.comparison_sheet(table, baseline)
        if additions.selection_effect:
            sheets["selection"] = _selection_sheet(*(views[other][position] for other in additions.views(view)[1:]))
        if additions.test_bias:
            sheets["bias"] = _bias_sheet(table, additions.test_bias)
        if additions.cost:
            sheets["cost"] = cost_sheet.cost_sheet(table)
        found.append(TableSection(table, sheets, baseline))
    return found


def _add_held_out_domains(table: ScoreTable, sheet: Sheet) -> None:
    """Where a run holds out several domains, a column for each of them beside the column of their mean."""
    columns: dict[tuple[str, str], dict[str, Score]] = {}
    for (label, setting), cell, score in table.scored_cells:
        if table.view.metric == "acc" and cell.domains and "+" in setting and setting not in cell.contexts:
            tests = {trial: score.test_metrics(trial).get("domain_acc", {}) for trial in score.values}
            for domain in cell.contexts:
                if values := {trial: 100 * acc[domain] for trial, acc in tests.items() if domain in acc}:
                    columns.setdefault((setting, domain), {})[label] = dataclasses.replace(score, values=values)
                    sheet.csv[label, setting][f"acc_on_{domain}"] = statistics.fmean(values.values())
    for (setting, domain), scores in columns.items():
        sheet.header.append(domain if len(table.columns) == 1 else f"{domain} of {setting}")
        for row, entries in zip(table.rows, sheet.rows, strict=True):
            score = scores.get(row.label, Score({}, 0))
            entries.append(SheetEntry(score.counted_text(table.view.error), value=score.mean))
    if columns:
        sheet.notes.append("Domains that are held out together share a checkpoint, and their column is their mean.")


def _selection_sheet(last: ScoreTable, *selecting: ScoreTable) -> Sheet:
    """How much of each score is owed to model selection, from one table under `last` and under other rules."""

    def entry(row: ScoreRow, column: str) -> SheetEntry:
        score = row.scores.get(column, Score({}, 0))
        text = f"last {score.mean:.{score.digits}f}{score.count()}" if score.values else ""
        return SheetEntry(text, value=score.mean)

    caption = (
        f"Test {last.metric.heading(last.view.metric)} with no selection (last), then under each rule with its gain "
        "over last. The gain comes from choosing the checkpoint, and the draw where there are several."
    )
    sheet, digits = grid(last, f"{last.title}: what selection adds", caption, entry), last.metric.digits
    for table in selecting:
        rule = table.view.selection
        for (row, column, score), (*_, plain) in zip(table.shown_scores(), last.shown_scores(), strict=True):
            sheet.csv[row.label, column] |= {"last_mean": plain.mean, f"{rule}_mean": score.mean}
            if gains := score.gaps_to(plain):
                gain = sheet.csv[row.label, column][f"{rule}_gain"] = statistics.fmean(gains)
                text = f"{rule} {score.mean:.{digits}f} ({gain:+.{digits}f}){score.count()}"
                sheet.entries[row.label, column].details.append(text)
    warnings = texts(warning for table in selecting if not table.is_empty for warning in table.warnings)
    sheet.notes = list(dict.fromkeys([*last.mark_notes(), *warnings]))
    return sheet


def _bias_sheet(table: ScoreTable, biases: Sequence[float]) -> Sheet:
    """The accuracy that each model would have on a test set of another bias, with no further training."""
    caption = (
        "Test acc in percent when each column's percentage of the test examples is in its class's own context: the "
        f"aligned and conflicting accuracies, mixed in that proportion. Selection: {table.view.selection}."
    )
    header = ["Algorithm", "trained at", *(f"{bias:g}" for bias in biases)]
    sheet = Sheet(f"{table.title} at other test biases", caption, header, [], table.mark_notes())
    for row, setting, score in table.shown_scores():
        tests = {trial: score.test_metrics(trial) for trial in score.chosen}
        if tests := {trial: test for trial, test in tests.items() if test.keys() >= {"aligned_acc", "conflicting_acc"}}:
            sheet.rows.append([SheetEntry(row.marked_label), SheetEntry(setting)])
            for bias in biases:
                values = {k: bias * t["aligned_acc"] + (100 - bias) * t["conflicting_acc"] for k, t in tests.items()}
                mixed = dataclasses.replace(score, values=values, digits=1)
                sheet.rows[-1].append(SheetEntry(mixed.counted_text(table.view.error), value=mixed.mean))
                sheet.csv[row.label, setting][f"acc_at_bias_{bias:g}"] = mixed.mean
    needs = "This needs finished runs whose test set has aligned and conflicting examples."
    return sheet if sheet.rows else Sheet(sheet.title, needs, [], [])
