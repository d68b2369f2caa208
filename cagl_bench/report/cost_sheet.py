"""`--cost`: what each row was given, and what its runs cost."""

from collections.abc import Iterable

from ..results.score_table import ScoreRow, ScoreTable
from ..results.scores import Cost, total
from ..results.supervision import in_words
from .sheets import Sheet, SheetEntry

COLUMNS = ("steps", "cpu_seconds", "wall_seconds")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def steps_text(cost: Cost) -> str:
    return f"≥ {cost.last_stage_steps:,}" if cost.steps is None else f"{cost.steps:,}"


def draws_text(table: ScoreTable, row: ScoreRow, settings: Iterable[str]) -> str:
    counts = sorted({given.draws for given in table.given(row, settings)})
    return f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])


def cost_sheet(table: ScoreTable) -> Sheet:
    costs = [total(row.scores[setting].cost for setting in row.cells) for row in table.rows]
    over = "draws, trials and settings" if any(len(row.cells) > 1 for row in table.rows) else "draws and trials"
    caption = (
        f"Draws are those of one trial. Steps and times are sums over all {over}, of the finished runs that "
        f"{table.view.selection} looks at."
    )
    header = ["Algorithm", "Given", "Draws", "Runs", "Steps", "CPU time", "Wall time"]
    rows = [_entries(table, row, cost) for row, cost in zip(table.rows, costs, strict=True)]
    sheet = Sheet(f"{table.title}: given and spent", caption, header, rows, table.mark_notes())
    if all(cost.cpu_seconds is None for cost in costs):
        sheet.notes.insert(0, "These runs did not record their CPU time.")
        del header[-2]
        for entries in rows:
            del entries[-2]
    if any(cost.steps is None for cost in costs):
        sheet.notes.insert(0, "≥ counts the steps of the last stage alone, as these runs did not record the others.")
    for row, column, score in table.shown_scores():
        sheet.csv[row.label, column] = {name: getattr(score.cost, name) for name in COLUMNS}
    return sheet


def _entries(table: ScoreTable, row: ScoreRow, cost: Cost) -> list[SheetEntry]:
    given, scores = table.given(row, row.cells), [row.scores[setting] for setting in row.cells]
    done, planned = sum(score.n_runs for score in scores), sum(score.n_runs_expected for score in scores)
    n_stopped = sum(len(score.stopped) for score in scores)
    runs = (str(done) if done == planned else f"{done} of {planned}") + (f" ({n_stopped} stopped)" if n_stopped else "")
    spent = [SheetEntry(steps_text(cost), value=cost.steps or cost.last_stage_steps)]
    for seconds in (cost.cpu_seconds, cost.wall_seconds):
        spent.append(SheetEntry("not recorded" if seconds is None else duration(seconds), value=seconds))
    return [
        SheetEntry(row.marked_label),
        SheetEntry(in_words(given)),
        SheetEntry(draws_text(table, row, row.cells), value=max(one.draws for one in given)),
        SheetEntry(runs, value=done),
        *(entry if done else SheetEntry("") for entry in spent),
    ]
