"""A table's charts as words and numbers. `drawings` gives them their look, on the page and in files alike."""

import functools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...plugin.fields import as_text
from ...results.sample_sizes import SPLIT_WORDS
from ...results.score_table import ScoreRow, ScoreTable
from ...results.scores import RunStates, Score, TableView
from ...results.supervision import MARK_MEANINGS
from ...store.plan import Cell, trial_of
from ..sheets import one_line
from ..standings import groups_of, marks_of, standings
from .series import MAX_MAP_SQUARES, CellReader, CellSeries, Columns, selection_split, spread

CAPTIONS = {
    "ranking": "A large dot is the mean, and a small one is a trial.",
    "ranks": (
        "A large dot is the mean rank, and a small one is the rank on a data set. An algorithm is ranked among those "
        "that were given the same, and 1 is best."
    ),
    "settings": "A line is the mean, and its band runs from the worst trial to the best. Settings are evenly spaced.",
    "curves": (
        "The runs behind the table's numbers. A line is the mean, its band runs from the worst trial to the best, and "
        "a diamond is a trial's selected checkpoint. Runs of different lengths have separate lines."
    ),
    "groups": (
        "Test accuracy in percent at the selected checkpoints, as the mean over trials. n is the number of the "
        "group's test examples in a trial, if the runs recorded it."
    ),
    "hparams": (
        "A dot is a run, at the checkpoint that the rule would take from it, and a diamond is the run that a trial "
        "selected. The other searched values vary too. No score here is from the test split."
    ),
    "budget": (
        "The table's number if only the first draws had been run. A line is the mean, and its band runs from the worst "
        "trial to the best. More draws can lower it, since the rule does not see the test split."
    ),
}
_NO_SEARCH = "This needs several finished draws (launch with --n_hparams above 1), and a rule that chooses among them."
ABSENT = {
    "ranking": "This needs a score.",
    "ranks": "This needs two algorithms that were given the same, and that have finished on several data sets.",
    "settings": "This needs scores at several numeric settings, such as bias ratios.",
    "curves": "This needs a run that has recorded this metric, and a rule that can choose among such runs.",
    "groups": (
        f"This needs finished runs with context labels and at most {MAX_MAP_SQUARES:,} groups. The exports of "
        "earlier releases lack these numbers."
    ),
    "hparams": _NO_SEARCH,
    "budget": _NO_SEARCH,
}
MILD_WARNINGS = ("data", "single_draw")
N_LEADERS = 3
SUBTITLE_LETTERS = 100


@dataclass
class ChartData:
    kind: str
    drawing: str
    setting: str | None
    """None if it is about the whole table."""
    words: dict[str, str | tuple[str, ...]]
    """`title`, its last part `topic`, `subtitle`, and the axes' titles `x` and `y`."""
    series: dict[str, list[Columns]]
    """By the row's label."""
    width: int = 480
    """Of the plot in a file. A page fits it to the window, between `narrowest` and `widest` with its labels."""
    height: int = 260
    row_height: int = 16
    """The plot grows to give each method this much."""
    narrowest: int = 0
    widest: int = 1200
    topic: str = ""
    """The split or the hyper-parameter, where a kind has several figures."""

    def rows(self, picked: list[str], order: list[str]) -> list[dict]:
        """The data for the picked methods, which take their colours by `order`. A ranking shows the rest in grey."""
        return [
            {name: value[k] if isinstance(value, tuple) else value for name, value in columns.items()}
            | {"slot": order.index(label) if label in picked else -1}
            for label, parts in self.series.items()
            if self.drawing == "ranking" or label in picked
            for columns in parts
            for k in range(len(columns["mean"]))
        ]


class ChartGatherer:
    """Give `add` to `build_views`, so that the charts come from the very reading that the tables do."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str, str, TableView], CellSeries] = {}

    def add(self, cell: Cell, states: RunStates, scores: dict[TableView, Score]) -> None:
        reader = CellReader(cell, states)
        for view, score in scores.items():
            self._series[cell.title, cell.row, cell.setting, view] = reader.series(view, score)

    def figures(self, table: ScoreTable) -> list[ChartData]:
        maker = _ChartMaker(table)
        figures = [*maker.against_setting(), *(maker.ranking(table.average, None) if table.average else ())]
        for setting in settings_of(table):
            rows = [row for row in table.rows if setting in row.cells]
            found = [(row, self._series[table.title, row.stored_label, setting, table.view]) for row in rows]
            figures += [*maker.ranking(setting, setting), *maker.of_runs(setting, found)]
        return [figure for figure in figures if figure.series]


def ranks_figure(tables: Sequence[ScoreTable]) -> list[ChartData]:
    """One over all the data sets, if any row is ranked on several."""
    by_row, groups, marks = standings(tables).by_row, groups_of(tables), marks_of(tables)
    ranked = sorted((groups[label], own.mean_rank, label) for label, own in by_row.items() if own.mean_rank)
    series: dict[str, list[Columns]] = {}
    for place, (_, mean, label) in enumerate(ranked):
        name = f"{label} {marks[label]}".strip()
        common, ranks = {"method": shown(name), "digits": 1, "rank": place, "unit": "on"}, by_row[label].ranks
        dots = {"mean": tuple(ranks.values()), "trial": tuple(map(shown, ranks))}
        series[label] = [common | {"mean": (round(mean, 2),), "text": f"{mean:.2f}"}, common | dots]
    if not series:
        return []
    words = _ChartMaker(tables[0], "".join(marks.values())).words("ranks", "All data sets", "ranks", "Rank", "")
    return [ChartData("ranks", "ranking", None, words, series, height=40, row_height=20, widest=760)]


def file_stem(figure: ChartData, view: TableView) -> str:
    title = re.sub(r"[^\w.]+", "-", str(figure.words["title"]), flags=re.ASCII).strip("-.")
    return f"{title[-120:]}-{view.selection}-{view.metric}"


def settings_of(table: ScoreTable) -> list[str]:
    return [column for column in table.columns if any(column in row.cells for row in table.rows)]


def leaders(table: ScoreTable, setting: str) -> list[str]:
    """The methods that charts show at first: the best of each contest, the best few of all, and ERM."""
    ranked, contests = table.ranked(setting), table.contests(setting).values()
    winners = [rows[0].label for rows in contests if len(rows) > 1][:N_LEADERS]
    rows = [row for k, row in enumerate(ranked) if k < N_LEADERS or row.label in winners]
    present = [row for row in table.rows if setting in row.scores]
    plain = [row for row in present if row.stored_label == "ERM"] or [r for r in present if r.about.algorithm == "ERM"]
    waiting = [row for row in present if not row.scores[setting].values][: max(0, N_LEADERS - len(rows))]
    return list(dict.fromkeys(row.label for row in [*rows, *waiting, *plain[:1]]))


def setting_name(table: ScoreTable, column: str) -> str:
    """A bare number says little, so it follows its option's name."""
    return f"{_numeric_option(table) or ''} {column}".strip()


def _numeric_option(table: ScoreTable) -> str | None:
    """The name of the option that the columns vary, if they are numbers, such as bias ratios."""
    if not all(column.replace(".", "", 1).isdecimal() for column in table.columns):
        return None
    names = table.cells[0].options
    return next((n for n in names if all(as_text(c.options.get(n)) == c.setting for c in table.cells)), "setting")


@functools.lru_cache(4096)  # a page asks for each class and context in every view
def shown(text: str) -> str:
    """A notebook gets a chart inside a script, which these would end if no zero-width space parted them."""
    text = one_line(text).replace("‖", "||")  # the charts' font lacks it, and a PNG would change the whole label's
    return re.sub(r"(?i)<(?=/script|!--)", "<\u200b", text)


class _ChartMaker:
    def __init__(self, table: ScoreTable, marks: str = "") -> None:
        self.table = table
        self.measure = table.metric.heading(table.view.metric).replace(" in percent", ", %")
        self.labels = {row.label: row.marked_label for row in table.rows}
        marks += "".join(row.marks for row in table.rows)
        remarks = [f"Selection: {table.view.selection}" + (f" by {table.chosen_by}." if table.chosen_by else ".")]
        remarks += [f"{mark}\N{NO-BREAK SPACE}{meaning}." for mark, meaning in MARK_MEANINGS.items() if mark in marks]
        if kinds := dict.fromkeys(w.kind.replace("_", " ") for w in table.warnings if w.kind not in MILD_WARNINGS):
            remarks.append(f"See the table's warnings: {', '.join(kinds)}.")
        self.remarks = " ".join(remarks)

    def words(self, kind: str, place: str, topic: str, x: str, y: str) -> dict[str, str | tuple[str, ...]]:
        return {
            "title": shown(f"{place}: {topic}"),
            "topic": shown(topic),
            "subtitle": tuple(textwrap.wrap(shown(f"{CAPTIONS[kind]} {self.remarks}"), SUBTITLE_LETTERS)),
            "x": shown(x),
            "y": shown(y),
        }

    def _named(self, row: ScoreRow, column: str | None, parts: Iterable[Columns], **more: object) -> list[Columns]:
        method = shown(self.labels[row.label] + (row.scores[column].count() if column is not None else ""))
        return [{**columns, "method": method, "digits": self.table.metric.digits, **more} for columns in parts]

    def _place(self, column: str) -> str:
        return f"{self.table.title} {column}".strip()

    def ranking(self, column: str, setting: str | None) -> Iterator[ChartData]:
        table, series = self.table, {}
        for rank, row in enumerate(table.ranked(column)):
            score = row.scores[column]
            values = tuple(round(value, score.digits) for value in score.values.values())
            mean = {"mean": (round(score.mean or 0, score.digits),), "text": score.counted_text(table.view.error)}
            parts: list[Columns] = [mean, {"mean": values, "trial": tuple(map(trial_of, score.values))}]
            series[row.label] = self._named(row, None, parts, rank=rank, unit="trial")
        words = self.words("ranking", self._place(column), "ranking", f"Test {self.measure}", "")
        yield ChartData("ranking", "ranking", setting, words, series, height=40, row_height=20, widest=760)

    def against_setting(self) -> Iterator[ChartData]:
        axis = _numeric_option(self.table)
        if not axis or len(self.table.columns) == 1:
            return
        settings, series = sorted(self.table.columns, key=float), {}
        for row in self.table.rows:
            values = (list(row.scores[name].values.values()) if name in row.scores else [] for name in settings)
            if line := spread(range(len(settings)), values, self.table.metric):
                places = tuple(settings[k] for k in line["x"])
                counts = tuple(row.scores[name].count() for name in places)
                series[row.label] = self._named(row, None, [line], part=0, place=places, count=counts, unit=shown(axis))
        words = self.words("settings", self.table.title, f"scores against {axis}", axis, f"Test {self.measure}")
        yield ChartData("settings", "settings", None, words, series, widest=760)

    def of_runs(self, setting: str, found: list[tuple[ScoreRow, CellSeries]]) -> Iterator[ChartData]:
        place = self._place(setting)
        for split in found[0][1].curves:
            series = {row.label: self._named(row, setting, one.curves[split], unit="step") for row, one in found}
            y = f"{SPLIT_WORDS[split].capitalize()} {self.measure}"
            words = self.words("curves", place, f"{SPLIT_WORDS[split]} curves", "Step of the last stage", y)
            series = {label: parts for label, parts in series.items() if parts}
            yield ChartData("curves", "curves", setting, words, series, topic=split)
        for row, one in found:
            yield from (self._map(row, setting, columns) for columns in one.groups)
        y = f"{SPLIT_WORDS[selection_split(self.table.view.selection)].capitalize()} {self.measure}"
        for row, one in found:
            for name, (axis, parts) in one.hparams.items():
                words = self.words("hparams", place, f"{self.labels[row.label]}, {name}", name, y)
                if axis == "category":
                    parts = [columns | {"x": tuple(map(shown, columns["x"]))} for columns in parts]
                series = {row.label: self._named(row, setting, parts, unit=shown(name))}
                yield ChartData("hparams", f"hparams_{axis}", setting, words, series, height=190, topic=name)
        series = {row.label: self._named(row, setting, one.budget, unit="draws") for row, one in found if one.budget}
        words = self.words("budget", place, "search budget", "Draws tried", f"Test {self.measure}")
        yield ChartData("budget", "budget", setting, words, series, widest=760)

    def _map(self, row: ScoreRow, setting: str, columns: Columns) -> ChartData:
        classes, contexts = tuple(map(shown, columns["class"])), tuple(map(shown, columns["context"]))
        across, down = len(set(contexts)), len(set(classes))
        parts = self._named(row, setting, [columns | {"class": classes, "context": contexts}], digits=int(across <= 6))
        square, margin = (80 if across <= 4 else 46), 32 + min(7 * max(map(len, classes)), 130)
        return ChartData(
            "groups",
            "groups_upright" if max(map(len, contexts)) <= (10 if across <= 2 else 4) else "groups",
            setting,
            self.words("groups", self._place(setting), f"{self.labels[row.label]} by group", "Context", "Class"),
            {row.label: parts},
            width=square * across,
            height=(44 if down <= 4 else 32) * down,
            narrowest=margin + (46 if across <= 6 else 30) * across,
            widest=max(margin + square * across, 280),
        )
