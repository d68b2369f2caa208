"""The one sheet of `--paper`: data sets as columns, a column for each metric, and how the rows stand over them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..results.score_table import AVERAGE
from ..results.supervision import MARK_MEANINGS
from .additions import TableSection
from .leads import TIE_MARK
from .paper import PaperColumn, PaperLayout
from .sheets import Sheet, SheetEntry
from .significance import LEVEL
from .standings import groups_of, marks_of, standings

ARROWS = {"better": "↑", "worse": "↓"}
MOST_TITLES = 3
UNREMARKABLE = ("data", "single_draw")
SheetColumn = tuple[str, str, dict[str, SheetEntry]]
"""The words that it shares with its neighbours, its whole heading, and its entries by row."""


def main_sheet(layout: PaperLayout, by_metric: Sequence[Sequence[TableSection]], name: str) -> Sheet:
    """From the sections of the arranged tables, for each metric."""
    sections = [section for own in by_metric for section in own]
    tables, sheets = [section.table for section in by_metric[0]], [section.sheets["scores"] for section in sections]
    columns, key = _score_columns(layout, by_metric), list[str]()
    if len(tables) > 1:
        more, key = _standing_columns(layout, by_metric)
        columns += more
    marks, groups = marks_of(tables), groups_of(tables)
    labels = [label for label in layout.names.values() if label in groups]
    labels = sorted(labels, key=groups.__getitem__) if layout.has_all_rows else labels
    rows = [
        [
            SheetEntry(f"{label} {marks[label]}".strip()),
            *(entries.get(label, SheetEntry("not run")) for *_, entries in columns),
        ]
        for label in labels
    ]
    if baseline := next((section.baseline for section in sections if section.baseline), None):
        test = f"a paired t-test over the trials, with Holm's correction in each data set, gives p ≤ {LEVEL}"
        key.append(f"↑ better and ↓ worse than {baseline}: {test}.")
    notes = key + _attributed(layout, sheets, lambda sheet: sheet.notes)
    key += [note for note in notes if note.startswith((TIE_MARK, "[In brackets]")) or ": [In brackets]" in note]
    key += [f"{TIE_MARK} is within the noise of the best."] * any(f": {TIE_MARK}" in note for note in notes)
    key += [f"{mark} {meaning}." for mark, meaning in MARK_MEANINGS.items() if any(mark in m for m in marks.values())]
    titles = dict.fromkeys(layout.name_of(sheet.title) for sheet in sheets)
    return Sheet(
        title="; ".join(titles) if len(titles) <= MOST_TITLES else f"Results on {len(titles)} data sets",
        caption=_caption(layout, sheets),
        header=["Algorithm", *(heading for _, heading, _ in columns)],
        rows=rows,
        notes=notes,
        spans=["", *(span for span, *_ in columns)],
        rules=[k for k in range(1, len(labels)) if groups[labels[k]] != groups[labels[k - 1]]],
        key=key + _selection_and_warnings(layout, sections),
        label=name,
    )


def _score_columns(layout: PaperLayout, by_metric: Sequence[Sequence[TableSection]]) -> list[SheetColumn]:
    found: dict[tuple[str, str], list[tuple[str, dict[str, SheetEntry]]]] = defaultdict(list)
    columns = list(layout.columns)
    for table, sheets, _ in (section for own in by_metric for section in own):
        domains = sheets["scores"].header[1 + len(table.columns) :]  # those that were held out together
        columns += [PaperColumn(table.title, domain) for domain in domains]
        for k, setting in enumerate([*table.columns, *domains], 1):
            entries = {row.label: line[k] for row, line in zip(table.rows, sheets["scores"].rows, strict=True)}
            entries = {label: SheetEntry("n/a") for label, _ in table.skipped} | entries
            for label, entry in entries.items() if "compare" in sheets else ():
                verdict = sheets["compare"].csv[label, setting].get("verdict")
                entry.text += f" {ARROWS[verdict]}" if verdict in ARROWS else ""
            if len(by_metric) == 1 or not table.is_empty:
                found[table.title, setting].append((table.view.metric, entries))
    shown = []
    for column in dict.fromkeys(columns):
        heading = layout.heading(column)
        for metric, entries in found[column.title, column.setting]:
            span = column.title if heading == f"{column.title} {column.setting}" else ""
            shown.append((heading, f"{heading} {metric}", entries) if len(by_metric) > 1 else (span, heading, entries))
    return shown


def _standing_columns(
    layout: PaperLayout, by_metric: Sequence[Sequence[TableSection]]
) -> tuple[list[SheetColumn], list[str]]:
    averages, ranks, notes = list[SheetColumn](), list[SheetColumn](), []
    for own in by_metric:
        (titles, by_row), table = standings([section.table for section in own]), own[0].table
        if not titles:
            continue
        metric = (_metrics(own)[0] if len(_metrics(own)) == 1 else "usual") * (len(by_metric) > 1)
        blank = {label: SheetEntry("") for label in layout.names.values()}
        means = {n: SheetEntry(f"{s.average:.{table.metric.digits}f}", value=s.average) for n, s in by_row.items()}
        places = {n: SheetEntry(f"{s.mean_rank:.2f}", value=s.mean_rank) for n, s in by_row.items() if s.ranks}
        heading = AVERAGE + f" of {len(titles)}" * (len(titles) < len(own))
        averages.append((heading * bool(metric), f"{heading} {metric}".strip(), blank | means))
        ranks += [("mean rank" * bool(metric), f"mean rank {metric}".strip(), blank | places)] * bool(places)
        if left_out := [layout.name_of(section.table.title) for section in own if section.table.title not in titles]:
            notes.append(f"The {heading}{metric and f' ({metric})'} leaves out {'; '.join(left_out)}.")
    about = "The average counts each data set once."
    about += " The rank is over the same data sets, among the rows that were given the same." * bool(ranks)
    return averages + ranks, [about, *notes] if averages else []


def _metrics(sections: Sequence[TableSection]) -> list[str]:
    return list(dict.fromkeys(section.table.view.metric for section in sections))


def _caption(layout: PaperLayout, sheets: Sequence[Sheet]) -> str:
    """The sentence on the scores and that on the selection each stand once, however the other differs."""
    scores = _attributed(layout, sheets, lambda sheet: [sheet.caption.partition(" Selection: ")[0]])
    rules = _attributed(layout, sheets, lambda sheet: ["Selection: " + sheet.caption.partition(" Selection: ")[2]])
    return " ".join(scores + rules)


def _selection_and_warnings(layout: PaperLayout, sections: Sequence[TableSection]) -> list[str]:
    """In few words, for a page on which the whole notes have no room."""
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for table, *_ in sections:
        names = [warning.kind.replace("_", " ") for warning in table.warnings if warning.kind not in UNREMARKABLE]
        for kind in names + ["selected with context labels"] * bool(table.selection_metrics_with_contexts):
            kinds[kind][layout.name_of(table.title)] = None
    listed = "; ".join(f"{kind} ({', '.join(titles)})" for kind, titles in kinds.items())
    return [f"Note: {listed}."] if kinds else []


def _attributed(layout: PaperLayout, sheets: Sequence[Sheet], texts: Callable[[Sheet], list[str]]) -> list[str]:
    """Each text once, after the data sets that it is true of, unless that is all of them."""
    owners: dict[str, dict[str, None]] = {}
    for sheet in sheets:
        for text in texts(sheet):
            owners.setdefault(text, {})[layout.name_of(sheet.title)] = None
    n_names = len({layout.name_of(sheet.title) for sheet in sheets})
    return [text if len(names) == n_names else f"{'; '.join(names)}: {text}" for text, names in owners.items()]
