"""What the page opens on: who is best where, whether that is more than noise, and how far the sweep has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...store.plan import Cell
from ...store.run_folder import RunState
from ..charts.figures import MILD_WARNINGS, numeric_axis, settings_of
from ..cost_sheet import draws_text, duration, steps_text
from ..given import in_words
from ..leads import Lead, find_leads
from ..runs import Run
from ..significance import MIN_TRIALS
from ..tables import Row, Table
from ..warnings import texts

MAX_NAMES = 4


class Line(NamedTuple):
    """One contest."""

    method: str
    score: str
    tone: str
    noise: str
    given: str = ""
    cost: str = ""


class Card(NamedTuple):
    title: str
    measure: str
    lines: dict[str, list[Line]]
    """By the column's name."""
    warnings: list[str]


class Answer(NamedTuple):
    tone: str
    headline: str
    evidence: list[str]
    cards: list[Card]


def answer(tables: Sequence[Table]) -> Answer:
    cards, main = [], []
    for table in tables:
        leads, lines, axis = find_leads(table), {}, numeric_axis(table) or ""
        for column in [table.average] if table.average and table.ranked(table.average) else settings_of(table):
            contests = sorted((lead for lead in leads if lead.column == column), key=_precedence)
            own = [_line(table, lead) for lead in contests] + _outside_the_contests(table, column, contests)
            lines[f"{axis} {column}".strip()] = own
            main += [(table, lead, len(contests) > 1) for lead in contests[:1]]
        warnings = sorted(table.warnings, key=lambda warning: warning.kind in MILD_WARNINGS)
        cards.append(Card(table.title, table.metric.heading(table.view.metric), lines, texts(warnings)))
    return Answer(*_banner(tables, main), cards)


def _precedence(lead: Lead) -> tuple[bool, bool, int]:
    """First comes the largest contest among rows that were given no further labels."""
    return (
        len(lead.rows) == 1,
        any(given.supervision or given.balanced_by_context for given in lead.given),
        -len(lead.rows),
    )


def _names(rows: Iterable[Row]) -> str:
    names = [row.label for row in rows]
    if len(names) > MAX_NAMES:
        names[MAX_NAMES - 1 :] = [f"{len(names) - MAX_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _noise(lead: Lead) -> tuple[str, str]:
    if len(lead.rows) == 1:
        return "", "No other complete row was given the same."
    second, score = lead.rows[1], lead.leader.scores[lead.column]
    gap = f"{abs((score.mean or 0) - (second.scores[lead.column].mean or 0)):.{score.digits}f}"
    start = f"Best of {len(lead.rows)}, {gap} ahead of {second.label}"
    if lead.is_clear:
        return "good", f"{start}. The lead is larger than the noise."
    if lead.tied:
        return "caution", f"{start}. Its lead over {_names(lead.tied)} is within the noise."
    hint = f" (a test needs {MIN_TRIALS})" * ("too few" in lead.why_untested)
    return "caution", f"{start}. Its lead over {_names(lead.untested)} is not tested: {lead.why_untested}{hint}."


def _line(table: Table, lead: Lead) -> Line:
    row, score = lead.leader, lead.leader.scores[lead.column]
    draws = draws_text(table, row, [lead.column] if lead.column in row.cells else row.cells)
    spent = [f"{draws} draw{'s' * (draws != '1')} each", f"{steps_text(score.cost).replace('≥', 'at least')} steps"]
    if score.cost.cpu_seconds is not None:
        spent.append(f"{duration(score.cost.cpu_seconds)} of CPU time")
    elif score.cost.wall_seconds:
        spent.append(f"{duration(score.cost.wall_seconds)} of wall time")
    given, cost = f"Given: {in_words(lead.given)}.", f"Cost of all trials: {', '.join(spent)}."
    return Line(row.marked_label, score.text(table.view.error), *_noise(lead), given, cost)


def _outside_the_contests(table: Table, column: str, contests: list[Lead]) -> list[Line]:
    """The best mean of all, if no contest has it."""
    ranked = table.ranked(column)
    if not ranked:
        return [Line("No score", "", "", "")]
    if any(lead.leader is ranked[0] for lead in contests):
        return []
    score = ranked[0].scores[column]
    why = "some of its runs are missing" if score.is_incomplete else "it has a caveat"
    text = f"The highest mean{' so far' * score.is_incomplete}, but it is not ranked, as {why}."
    return [Line(ranked[0].marked_label, score.counted_text(table.view.error), "caution", text)]


def _banner(tables: Sequence[Table], main: list[tuple[Table, Lead, bool]]) -> tuple[str, str, list[str]]:
    scores = [score for table in tables for row in table.rows for score in row.scores.values()]
    if not any(score.values for score in scores):
        if any(score.n_runs for score in scores):
            return "bad", "These runs give no score under this rule and metric.", ["The warnings below say why."]
        return "bad", "No run has finished, so there is no score.", []
    evidence = []
    if any(score.problems for score in scores):
        evidence.append("Rows with missing or failed runs are not ranked, so this may still change.")
    contests = [(table, lead) for table, lead, _ in main if len(lead.rows) > 1]
    if not contests:
        if len(scores) == 1 and main:
            table, lead, _ = main[0]
            score = lead.leader.scores[lead.column].text(table.view.error)
            headline = f"{lead.leader.label} scores {score} on {_place(table, lead.column)}."
            return "", headline, ["There is no other method to compare it with."]
        return "caution", "There is no ranking: no two complete rows were given the same.", evidence
    if any(has_others for *_, has_others in main):
        evidence.insert(0, _apart(contests))
    tone = "good" if all(lead.is_clear for _, lead in contests) and not any(s.problems for s in scores) else "caution"
    if len(contests) == 1:
        table, lead = contests[0]
        among = f" among {len(lead.rows)} comparable methods" * (len(lead.rows) < len(table.rows))
        noise = "and its lead is larger than the noise" if lead.is_clear else "but its lead is within the noise"
        noise = noise if lead.is_clear or lead.tied else "but its lead cannot be tested"
        return tone, f"{lead.leader.label} is best on {_place(table, lead.column)}{among}, {noise}.", evidence
    wins = Counter(lead.leader.label for _, lead in contests).most_common()
    top, n = [label for label, count in wins if count == wins[0][1]], len(contests)
    where = "data sets" if len({table.title for table, _ in contests}) == n else "settings"
    every = "both" if n == 2 else f"all {n}"
    if len(top) == 1:
        among = " among comparable methods" * any(has_others for *_, has_others in main)
        headline = f"{top[0]} is best{among} on {every if wins[0][1] == n else f'{wins[0][1]} of {n}'} {where}."
    else:
        headline = f"No method wins most often: {len(wins)} are best on some of the {n} {where}."
    kinds = Counter("clear" if lead.is_clear else "tied" if lead.tied else "untested" for _, lead in contests)
    words = {"clear": "larger than the noise", "tied": "within the noise", "untested": "not testable"}
    shares = {kind: every if count == n else f"{count} of {n}" for kind, count in kinds.items()}
    noise = ", ".join(f"{text} on {shares[kind]}" for kind, text in words.items() if kind in shares)
    return tone, headline, [f"The best method's lead is {noise}.", *evidence]


def _apart(contests: list[tuple[Table, Lead]]) -> str:
    text = "A method is ranked only against those that were given the same labels, weights and number of draws."
    higher = {
        row.label: row
        for table, lead in contests
        for row in table.ranked(lead.column)[: table.ranked(lead.column).index(lead.leader)]
        if not row.scores[lead.column].is_incomplete and not row.about.caveat
    }
    if not higher:
        return text
    scores, was = ("score", "were") if len(higher) > 1 else ("scores", "was")
    where = " in at least one case" * (len(contests) > 1)
    return f"{text} {_names(higher.values())} {scores} higher{where}, but {was} given something else."


def _place(table: Table, column: str) -> str:
    return f"{table.title} ({column})" if column else table.title


@dataclass
class Progress:
    """Of every planned run, whichever rule looks at it."""

    states: dict[tuple[object, str], str] = field(default_factory=dict)
    missing: dict[tuple[str, str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """The runs' paths, by cell, state and cause."""

    def add(self, cell: Cell, states: list[tuple[Run, RunState]]) -> None:
        for run, state in states:
            self.states[run.root, run.plan.path] = state.name
            if state.name != "done":
                self.missing[str(cell), state.name, state.cause].append(run.plan.path)

    def summary(self) -> str:
        counts = Counter(self.states.values())
        done, n = counts.pop("done", 0), len(self.states)
        if not counts:
            return "Its one run has finished." if n == 1 else f"All {n:,} runs have finished."
        rest = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        return f"{done:,} of {n:,} run{'s' * (n > 1)} finished; {rest}."
