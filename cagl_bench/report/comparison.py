"""`--compare`: every row of a table against a baseline."""

from collections import defaultdict
from collections.abc import Sequence

from ..errors import unknown_name
from ..plugin.registry import normal_name
from ..results.score_table import Place, ScoreRow, ScoreTable
from .sheets import Sheet, SheetEntry, grid
from .significance import LEVEL, MIN_TRIALS, Difference, TableTests, mean_ranks

COLUMNS = ("baseline", "n_pairs", "difference", "ci_low", "ci_high", "p", "p_holm", "verdict", "mean_rank")


def find_baseline(name: str | None, tables: Sequence[ScoreTable]) -> str | None:
    """The label of the row that is meant."""
    if name is None:
        return None
    rows = [row for table in tables for row in table.rows]
    labels = {row.label: row.label for row in rows} | {row.stored_label: row.label for row in rows}
    matches = [name] if name in labels else [label for label in labels if normal_name(label) == normal_name(name)]
    if not matches:
        raise unknown_name("baseline row", name, labels)
    return labels[matches[0]]


def comparison_sheet(table: ScoreTable, label: str) -> Sheet:
    baseline = next((row for row in table.rows if row.label == label), None)
    theirs = baseline.scores if baseline else {}
    differences = TableTests(table).against(baseline) if baseline else {}
    ranks, overall_ranks, ranked_settings = _ranks(table)

    def entry(row: ScoreRow, column: str) -> SheetEntry:
        if (row.label, column) not in differences:
            return SheetEntry("baseline" if row is baseline else "")
        is_incomplete = row.scores[column].is_incomplete or theirs[column].is_incomplete
        return _entry(differences[row.label, column], table.metric.digits, is_incomplete)

    measure = table.metric.heading(table.view.metric).replace(" in percent", " in points")
    caption = (
        f"Difference in test {measure}, paired by trial, with its {1 - LEVEL:.0%} confidence "
        f"interval and the Holm-corrected p of a paired t-test. Selection: {table.view.selection}."
    )
    sheet = grid(table, f"{table.title} against {label}", caption, entry)
    sheet.notes = _notes(table, differences, ranked_settings if ranks else [])
    if ranks:
        sheet.header.append("mean rank")
        for row, entries in zip(table.rows, sheet.rows, strict=True):
            rank = ranks.get(row.label)
            entries.append(SheetEntry("" if rank is None else f"{rank:.2f}", value=rank))
    if baseline is None:
        sheet = Sheet(sheet.title, f"This table has no row {label} to compare with.", [], [])
    for row, column, _ in table.shown_scores():
        values = sheet.csv[row.label, column]
        values.update(mean_rank=overall_ranks.get(row.label), rank_among_equals=ranks.get(row.label))
        values["baseline"] = baseline and label
        if d := differences.get((row.label, column)):
            values.update(n_pairs=d.n, difference=d.mean, ci_low=d.low, ci_high=d.high, verdict=d.verdict)
            values.update(p=d.p, p_holm=d.p_holm)
    return sheet


def _entry(difference: Difference, digits: int, is_incomplete: bool) -> SheetEntry:
    if difference.mean is None:
        return SheetEntry(difference.verdict)
    details = [f"({difference.verdict})", *(["(incomplete)"] if is_incomplete else [])]
    if (p := difference.p_holm) is not None:
        shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
        details = [f"[{difference.low:.{digits}f}, {difference.high:.{digits}f}]", shown, *details]
    return SheetEntry(f"{difference.mean:+.{digits}f}", value=difference.mean, details=details)


def _notes(table: ScoreTable, differences: dict[Place, Difference], ranked_settings: list[str]) -> list[str]:
    notes, verdicts = [], [difference.verdict for difference in differences.values()]
    if n_tests := sum(difference.p is not None for difference in differences.values()):
        notes.append(f"Tests in Holm's correction: {n_tests}. The intervals are not corrected.")
    if "undecided" in verdicts:
        notes.append(f"Undecided: p > {LEVEL}. These trials are too few to tell; it does not mean equal.")
    if "too few trials" in verdicts:
        notes.append(f"Too few trials to decide: a test needs {MIN_TRIALS} that both rows have; raise --n_trials.")
    if ranked_settings:
        at = ", ".join(filter(None, ranked_settings)) or "the one setting"
        notes.append(f"Mean rank (1 is best, among rows with the same supervision, pretraining and draws) over: {at}.")
    if unranked := [row.label for row in table.rows if _is_incomplete(row)]:
        notes.append(f"Not ranked, as runs are missing: {'; '.join(unranked)}.")
    return notes + table.mark_notes()


def _is_incomplete(row: ScoreRow) -> bool:
    return any(row.scores[setting].is_incomplete for setting in row.cells)


def _ranks(table: ScoreTable) -> tuple[dict[str, float], dict[str, float], list[str]]:
    """Among the rows that were given the same; among all rows; and the settings that count.

    Those are the settings in which every ranked row has a score, so that none gains by missing a hard one.
    """
    rows = [row for row in table.rows if not row.about.caveat and not _is_incomplete(row)]
    scored = {row: [at for at in row.cells if row.scores[at].values] for row in rows}
    rows = [row for row in rows if scored[row]]
    settings = [column for column in table.columns if all(column in scored[row] for row in rows)]
    rivals = defaultdict(list)
    for row in rows:
        rivals[table.given(row, settings)].append(row)

    def ranks(contest: list[ScoreRow]) -> dict[str, float]:
        means = {row.label: [table.metric.sign * (row.scores[at].mean or 0) for at in settings] for row in contest}
        return mean_ranks(means) if len(contest) > 1 and settings else {}

    return {label: rank for equals in rivals.values() for label, rank in ranks(equals).items()}, ranks(rows), settings
