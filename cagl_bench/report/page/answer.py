"""What the page opens on: who is best where, whether that is more than noise, and how far the sweep has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...protocol.selection import RULES
from ...results.score_table import ScoreTable, counted, texts
from ...results.scores import RunStates
from ...results.supervision import MARK_MEANINGS, in_words
from ...store.plan import Cell
from ..charts.figures import MILD_WARNINGS, setting_name, settings_of
from ..cost_sheet import draws_text, duration, steps_text
from ..leads import Lead, find_leads

MAX_NAMES = 4
Contests = list[tuple[ScoreTable, Lead]]


class ContestLine(NamedTuple):
    """One contest."""

    method: str
    score: str
    tone: str
    noise: str
    given: str = ""
    cost: str = ""


class DatasetCard(NamedTuple):
    title: str
    measure: str
    lines: dict[str, list[ContestLine]]
    """By the column's name."""
    selection: str
    warnings: list[str]


class Answer(NamedTuple):
    tone: str
    headline: str
    evidence: list[str]
    cards: list[DatasetCard]
    key: list[str]
    """What the marks on the cards mean."""


def answer(tables: Sequence[ScoreTable], baseline: str | None = None) -> Answer:
    cards, main, is_divided = [], [], False
    for table in tables:
        leads, lines = find_leads(table, baseline), {}
        for column in [table.average] if table.average and table.ranked(table.average) else settings_of(table):
            contests = sorted((lead for lead in leads if lead.column == column), key=_precedence)
            own = [_line(table, lead) for lead in contests] + _outside_the_contests(table, column, contests)
            lines[setting_name(table, column)] = own
            main += [(table, lead) for lead in contests[:1]]
            is_divided |= len(contests) > 1
        warnings = sorted(table.warnings, key=lambda warning: warning.kind in MILD_WARNINGS)
        measure, selection = table.metric.heading(table.view.metric), table.protocol().partition(". Selection")[2]
        cards.append(DatasetCard(table.title, measure, lines, f"Selection{selection}", texts(warnings)))
    names = "".join(line.method for card in cards for lines in card.lines.values() for line in lines)
    key = [f"{mark} {meaning}" for mark, meaning in MARK_MEANINGS.items() if mark in names]
    return Answer(*_banner(tables, main, is_divided), cards, key)


def _precedence(lead: Lead) -> tuple[bool, bool, int]:
    """First comes the largest contest among rows that were given no further labels."""
    return (
        len(lead.rows) == 1,
        any(given.supervision or given.balanced_by_context for given in lead.given),
        -len(lead.rows),
    )


def _listed(texts: Iterable[str]) -> str:
    names = list(dict.fromkeys(texts))
    if len(names) > MAX_NAMES:
        names[MAX_NAMES - 1 :] = [f"{len(names) - MAX_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _noise(lead: Lead) -> tuple[str, str]:
    if len(lead.rows) == 1:
        return "", "No other finished algorithm was given the same."
    second, score = lead.rows[1], lead.leader.scores[lead.column]
    gap = f"{abs((score.mean or 0) - (second.scores[lead.column].mean or 0)):.{score.digits}f}"
    start = f"Best of {len(lead.rows)} algorithms, and {gap} ahead of {second.label}"
    if lead.is_clear:
        return "good", f"{start}. The lead is larger than the noise."
    rivals = _listed(row.label for row in lead.tied or lead.untested)
    verdict = "within the noise" if lead.tied else f"not tested: {lead.why_untested}"
    return "caution", f"{start}. Its lead over {rivals} is {verdict}."


def _line(table: ScoreTable, lead: Lead) -> ContestLine:
    row, score = lead.leader, lead.leader.scores[lead.column]
    draws = draws_text(table, row, [lead.column] if lead.column in row.cells else row.cells)
    steps = steps_text(score.cost).replace("≥", "at least")
    spent = ["1 draw each" if draws == "1" else f"{draws} draws each", f"{steps} steps"]
    if score.cost.cpu_seconds is not None:
        spent.append(f"{duration(score.cost.cpu_seconds)} of CPU time")
    elif score.cost.wall_seconds:
        spent.append(f"{duration(score.cost.wall_seconds)} of wall time")
    given, cost = _given(table, lead), f"Cost of all trials: {', '.join(spent)}."
    return ContestLine(row.marked_label, score.text(table.view.error), *_noise(lead), given, cost)


def _given(table: ScoreTable, lead: Lead) -> str:
    """In training, and then in selection."""
    seen = []
    if table.chosen_by and "val" in RULES[table.view.selection].splits:
        is_given = table.cells[0].given_validation
        seen.append("the given validation split" if is_given else "labelled examples of the test distribution")
    if table.selection_metrics_with_contexts:
        seen.append("context labels")
    if not seen:
        return f"Given: {in_words(lead.given)}."
    return f"Given in training: {in_words(lead.given)}. Given in selection: {', with '.join(seen)}."


def _outside_the_contests(table: ScoreTable, column: str, contests: list[Lead]) -> list[ContestLine]:
    """The best mean of all, if no contest has it."""
    ranked = table.ranked(column)
    if not ranked:
        return [ContestLine("No score", "", "", "")]
    if any(lead.leader is ranked[0] for lead in contests):
        return []
    score = ranked[0].scores[column]
    text = "The best mean, but it is not ranked, as it has a caveat."
    if score.is_incomplete:
        text = "The best mean so far, but it is not ranked, as some of its runs are missing."
    return [ContestLine(ranked[0].marked_label, score.counted_text(table.view.error), "caution", text)]


def _banner(tables: Sequence[ScoreTable], main: Contests, is_divided: bool) -> tuple[str, str, list[str]]:
    """From the first contest of each column. `is_divided` says whether some column has others."""
    scores = [score for table in tables for *_, score in table.shown_scores()]
    if not any(score.values for score in scores):
        if any(score.n_runs for score in scores):
            return "bad", "These runs give no score under this rule and metric.", ["The warnings below say why."]
        return "bad", "No run has finished, so there is no score.", []
    is_early = any(score.problems for score in scores)
    if not (contests := [(table, lead) for table, lead in main if len(lead.rows) > 1]):
        if len(scores) == 1 and main:
            table, lead = main[0]
            headline = f"{lead.leader.label} scores {scores[0].text(table.view.error)} on {_place(table, lead.column)}."
            return "", headline, ["There is no other algorithm to compare it with."]
        if len(labels := {row.label for table in tables for row in table.rows}) == 1:
            return "caution" if is_early else "", f"There is no ranking, as {labels.pop()} is the only algorithm.", []
        if is_early:
            return "caution", "There is no ranking yet, as too few algorithms have finished all their runs.", []
        return "caution", "There is no ranking: no two algorithms were given the same.", []
    evidence = list(_unranked(contests, is_divided))
    if is_early:
        evidence.append("Rows with missing or failed runs are not ranked, so this may still change.")
    tone = "good" if all(lead.is_clear for _, lead in contests) and not is_early else "caution"
    if len(contests) > 1:
        return tone, _most_wins(contests, len(tables), is_divided), [_noise_of_all(contests), *evidence]
    table, lead = contests[0]
    among = f" among {len(lead.rows)} comparable algorithms" if len(lead.rows) < len(table.rows) else ""
    noise = "and its lead is larger than the noise" if lead.is_clear else "but its lead is within the noise"
    noise = noise if lead.is_clear or lead.tied else "but its lead cannot be tested"
    return tone, f"{lead.leader.label} is best on {_place(table, lead.column)}{among}, {noise}.", evidence


def _most_wins(contests: Contests, n_tables: int, is_divided: bool) -> str:
    """A data set counts once, however many settings it has, and goes to the algorithm that is best on most of them."""
    by_title: dict[str, list[str | None]] = defaultdict(list)
    for table, lead in contests:
        by_title[table.title].append(lead.leader.label)
    if len(by_title) == 1:
        ((title, votes),) = by_title.items()
        where = f"settings of {title}"
    else:
        votes = [_commonest(labels) for labels in by_title.values()]
        where = "data sets" if len(votes) == n_tables else "data sets that have a ranking"
    if (top := _commonest(votes)) is None:
        return f"No one algorithm is best on most of the {len(votes)} {where}."
    among = " among comparable algorithms" if is_divided else ""
    return f"{top} is best{among} on {_share(votes.count(top), len(votes))} {where}."


def _commonest(labels: Sequence[str | None]) -> str | None:
    """None if there is a tie."""
    (label, count), *rest = Counter(labels).most_common(2)
    return None if rest and rest[0][1] == count else label


def _share(count: int, n: int) -> str:
    return f"{count} of {n}" if count < n else "both" if n == 2 else f"all {n}"


def _noise_of_all(contests: Contests) -> str:
    words = ("larger than the noise", "within the noise", "not testable")
    kinds = Counter(words[0 if lead.is_clear else 1 if lead.tied else 2] for _, lead in contests)
    if len(kinds) == 1:
        return f"{_share(len(contests), len(contests)).capitalize()} leads are {next(iter(kinds))}."
    parts = (f"{kinds[kind]} {'are' if kinds[kind] > 1 else 'is'} {kind}" for kind in words if kind in kinds)
    return f"Of the {len(contests)} leads, {_listed(parts)}."


def _unranked(contests: Contests, is_divided: bool) -> Iterator[str]:
    """Why complete rows that have a better mean than a leader do not lead."""
    if is_divided:
        yield "An algorithm is ranked only against those that were given the same labels, weights and number of draws."
    ahead = defaultdict(list)
    for table, lead in contests:
        for row in table.ranked(lead.column)[: table.ranked(lead.column).index(lead.leader)]:
            if not row.scores[lead.column].is_incomplete:
                ahead[bool(row.about.caveat)].append(row.label)
    for has_caveat, labels in sorted(ahead.items()):
        reason = "a row with a caveat (§) is not ranked" if has_caveat else "had been given something else"
        yield f"{_listed(labels)} scored better in at least one case, but {reason}."


def _place(table: ScoreTable, column: str) -> str:
    return f"{table.title} ({setting_name(table, column)})" if column else table.title


@dataclass
class RunCounts:
    """Of every planned run, whichever rule looks at it."""

    states: dict[tuple[object, str], str] = field(default_factory=dict)
    missing: dict[tuple[str, str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """The runs' paths, by cell, state and cause."""

    def add(self, cell: Cell, states: RunStates) -> None:
        for run, state in states:
            self.states[run.root, run.plan.path] = state.name
            if state.name not in ("done", "stopped"):
                self.missing[str(cell), state.name, state.cause].append(run.plan.path)

    def summary(self) -> str:
        counts = Counter(self.states.values())
        done, n = counts.pop("done", 0), len(self.states)
        if not counts:
            return "Its one run has finished." if n == 1 else f"All {n:,} runs have finished."
        rest = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        return f"{done:,} of {counted(n, 'run')} finished; {rest}."
