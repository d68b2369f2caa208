"""`--test_bias`: the accuracy that each model would have on a test set of another bias, with no further training."""

from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from ..results.score_table import ScoreRow, ScoreTable
from ..results.scores import Score
from .sheets import Sheet, SheetEntry


def check_biases(biases: Sequence[float]) -> None:
    for bias in biases:
        if not 0 <= bias <= 100:
            raise UserError(f"a test bias is a percentage from 0 to 100, not {bias:g}")


def column_name(bias: float) -> str:
    return f"acc_at_bias_{bias:g}"


def score_at_bias(score: Score, bias: float) -> Score:
    """A test set with `bias` percent of aligned images is a mixture of the aligned and the conflicting ones."""
    tests = {trial: choice.record["metrics"]["test"] for trial, (_, choice) in score.chosen.items()}
    values = {
        trial: bias * test["aligned_acc"] + (100 - bias) * test["conflicting_acc"]
        for trial, test in tests.items()
        if "aligned_acc" in test and "conflicting_acc" in test
    }
    return Score(values, score.n_expected, n_runs=score.n_runs, n_runs_expected=score.n_runs_expected)


class ShiftedBias:
    def __init__(self, table: ScoreTable, biases: Sequence[float]) -> None:
        self.table, self.biases = table, biases

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        return {column_name(bias): score_at_bias(row.scores[column], bias).mean for bias in self.biases}

    def sheet(self) -> Sheet:
        table, title, rows = self.table, f"{self.table.title} at other test biases", []
        for row in table.rows:
            for setting in filter(row.cells.__contains__, table.columns):
                scores = [score_at_bias(row.scores[setting], bias) for bias in self.biases]
                if scores[0].values:
                    entries = [SheetEntry(score.counted_text(table.view.error), value=score.mean) for score in scores]
                    rows.append([SheetEntry(row.marked_label), SheetEntry(setting), *entries])
        if not rows:
            return Sheet(title, "This needs finished runs whose test set has aligned and conflicting images.", [], [])
        caption = (
            "Test acc in percent when each column's percentage of the test images is in its class's own context: the "
            f"aligned and conflicting accuracies, mixed in that proportion. Selection: {table.view.selection}."
        )
        header = ["Algorithm", "trained at", *(f"{bias:g}" for bias in self.biases)]
        return Sheet(title, caption, header, rows, table.mark_notes())
