"""What a reader must know before trusting a table's numbers. Every format carries these same warnings."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..plugin.fields import as_assignments, as_text
from ..protocol.halving import judged_by, rungs
from ..protocol.selection import METRICS, RULES
from ..store.plan import Cell
from .sample_sizes import is_near, size_warnings
from .score_table import Place, ScoreTable, TableWarning, grouped
from .scores import MissingRun, Score, TableView
from .supervision import draws_by_trial, searched_recipe

MAX_NAMED_RUNS = 10
WHO = "{who}"
"""Stands in a sentence, before any text of the user's, for the cells that it is true of."""
_EVERYWHERE = [("", "")]
_Findings = Iterator[tuple[str, Iterable[Place], str]]
"""A kind, the cells that it is about, and a sentence."""
_CellFindings = Iterator[tuple[str, str]]


def find_warnings(table: ScoreTable) -> list[TableWarning]:
    found = [*_data(table), *_said_once(table, _data_notes), *_code(table), *_copies(table), *_budgets(table)]
    for check in (_search, _sizes, _missing, _convergence):
        found += _said_once(table, check)
    return [
        TableWarning(kind, table.title, row, setting, text)
        for kind, places, text in (*found, *_failures(table))
        for row, setting in dict.fromkeys(places)
    ]


def why_no_score(view: TableView, score: Score, cell: Cell) -> str:
    rule = RULES[view.selection]
    if refusal := rule.refusal(view.selection, view.select_by):
        return refusal
    if score.unrecorded:
        return score.unrecorded
    if score.chosen:
        return _why_undefined(view.metric, cell)
    if rule.requirement:
        return f"--selection {view.selection} needs {rule.requirement}"
    if rule.sight:
        return f"--selection {view.selection} gave no checkpoint a number, or these runs have no {view.select_by}"
    return _why_undefined(view.select_by, cell)


def _why_undefined(metric: str, cell: Cell) -> str:
    if metric in ("aligned_acc", "conflicting_acc") and cell.contexts:
        return f"{metric} needs each class to have a context of its own, and such examples in the split; use acc"
    if metric in METRICS:
        return f"{cell.dataset} does not have the context labels that {metric} needs; use acc"
    needs = {"weighted_acc": "the labelled groups of the training set", "auroc": "two classes"}
    lack = f", which lacks {needs[metric]}" if metric in needs else ""
    return f"{metric} has no value on this split of {cell.dataset}{lack}; use another metric"


def _said_once(table: ScoreTable, check: Callable[[ScoreTable, Cell, Score], _CellFindings]) -> _Findings:
    found = grouped((place, one) for place, cell, score in table.scored_cells for one in check(table, cell, score))
    for (kind, text), places in found.items():
        if text.startswith(f"For {WHO}: ") and len(set(places)) == len(table.scored_cells):
            yield kind, _EVERYWHERE, text.removeprefix(f"For {WHO}: ")
        elif len(places) == 1 and kind in ("missing", "no_score", "not_converged"):  # a single cell is named in full
            yield kind, places, text.replace(WHO, " at ".join(filter(None, places[0])), 1)
        else:
            yield kind, places, text.replace(WHO, table.who(places), 1)


def _data(table: ScoreTable) -> _Findings:
    if not table.cells[0].official:
        text = "The data is not the official release, so scores do not compare with published ones."
        yield "unofficial_data", _EVERYWHERE, text
    if table.cells[0].data_name:
        text = "Other data of this name has a table of its own, and the scores of the two do not compare."
        yield "mixed_data", _EVERYWHERE, text
    uneven = [
        (row.label, table.average)
        for row in table.rows
        if table.average in row.scores and len({as_assignments(c.overrides | c.tuned) for c in row.cells.values()}) > 1
    ]
    if uneven:
        rows = "; ".join(label for label, _ in uneven)
        yield "mixed_settings", uneven, f"The average is over domains that were run with different settings: {rows}."


def _code(table: ScoreTable) -> _Findings:
    hashes: dict[str, dict[str, list[Place]]] = defaultdict(dict)
    for place, _, score in table.scored_cells:
        for label, code in sorted(score.code):
            hashes[label].setdefault(code, []).append(place)
    splits: dict[str, list[str]] = defaultdict(list)
    for label, versions in hashes.items():
        if len(versions) > 1:
            within = [place for place, n in Counter(p for at in versions.values() for p in at).items() if n > 1]
            if within:
                split = f"{len(versions)} versions, pooled within {table.who(within)}"
            else:
                split = ", and ".join(f"one version for {table.who(places)}" for places in versions.values())
            splits[split].append(label)
    for split, labels in splits.items():
        affected = [place for label in labels for places in hashes[label].values() for place in places]
        yield "mixed_code", affected, f"Mixed code of {', '.join(labels)}: {split}."
    partly = []
    for row in table.rows:
        pools = [list(row.cells)] if table.average in row.scores else [[setting] for setting in row.cells]
        for settings in pools:
            pooled = [row.scores[setting] for setting in settings]
            if any(score.code for score in pooled) and any(score.has_unrecorded_code for score in pooled):
                partly += [(row.label, setting) for setting in settings]
    if partly:
        text = f"Possibly mixed code for {table.who(partly)}: some runs record their code, and older ones do not."
        yield "mixed_code", partly, text


def _copies(table: ScoreTable) -> _Findings:
    found = [
        (place, f"Copies of one run disagree: {kept} counts, and {' and '.join(others)} does not.")
        for place, _, score in table.scored_cells
        for kept, *others in score.disagreeing
    ]
    for place, text in found[:MAX_NAMED_RUNS]:
        yield "copies_disagree", [place], text
    if rest := [place for place, _ in found[MAX_NAMED_RUNS:]]:
        yield "copies_disagree", rest, f"The copies of {len(rest)} more runs disagree, for {table.who(rest)}."


def _budgets(table: ScoreTable) -> _Findings:
    trials, draws, ways = [], [], []
    for place, cell, score in table.scored_cells:
        counts = draws_by_trial(cell).values()
        fewest, most = min(counts, default=0), max(counts, default=0)
        trials.append((place, str(score.n_expected)))
        draws.append((place, str(most) if fewest == most else f"{fewest} to {most} by trial"))
        # A last stage of one step, such as DFR's, is over before halving could stop it.
        if score.values and rungs(most) and (score.stopped or (score.cost.last_stage_steps or 0) != score.n_runs):
            way = "halved" if score.stopped else "full"
            ways.append((place, f"{way} and reseeded" if score.fresh_seeds else way))
    by_trials, by_draws, by_way = grouped(trials), grouped(draws), grouped(ways)
    if len(by_trials) > 1:
        yield "unequal_trials", _EVERYWHERE, f"Unequal numbers of trials: {_unequal(table, by_trials)}."
    if list(by_draws) == ["1"]:
        yield "single_draw", _EVERYWHERE, "One draw of hyper-parameters, with no search."
    elif table.searches and (len(by_draws) > 1 or not draws[0][1].isdecimal()):
        yield "unequal_draws", _EVERYWHERE, f"Unequal numbers of hyper-parameter draws: {_unequal(table, by_draws)}."
    if table.searches and len(by_way) > 1:
        yield "unequal_search", _EVERYWHERE, f"Unequal searches: {_unequal(table, by_way)}."


def _unequal(table: ScoreTable, counts: dict[str, list[Place]]) -> str:
    """The commonest count comes last, and needs no list of names."""
    *rare, usual = sorted(counts, key=lambda count: len(counts[count]))
    last = f"{usual} for {table.who(counts[usual])}" if len(counts[usual]) <= 3 else f"{usual} for the rest"
    return ", and ".join([*(f"{count} for {table.who(counts[count])}" for count in rare), last])


def _search(table: ScoreTable, cell: Cell, score: Score) -> _CellFindings:
    with_defaults = {run.trial for run in cell.runs if not run.draw}
    if draws := sorted({run.draw for run in cell.runs if run.trial not in with_defaults}):
        which = f"draw {draws[0]}" if len(draws) == 1 else f"draws from {draws[0]} to {draws[-1]}"
        where = " in some trials" if with_defaults else ""
        yield "random_draw", f"Not the default hyper-parameters for {WHO}: only random {which}{where}."
    rule = judged_by(table.view.selection, table.view.select_by)
    for other in sorted(set(score.stopped) - {rule}):
        text = f"Halving went by {other} for {WHO}, so {rule} chooses only among the draws that it kept"
        yield "halved_by_other_rule", f"{text}; launch without --halving to finish them all."
    if score.lacks_fresh_seeds:
        text = f"Not from fresh seeds for {WHO}, since some of these winners have no fresh runs"
        yield "not_reseeded", f"{text}; launch with --reseed and --selection {table.view.selection}."
    if names := searched_recipe(cell):
        winners = [run.hparams() for run, _ in score.chosen.values()]
        chosen = {name: " or ".join(sorted({as_text(values.get(name)) for values in winners})) for name in names}
        text = f"the scores are of {as_assignments(chosen)}" if winners else ", ".join(names)
        yield "searched_recipe", f"* Searches the recipe ({WHO}): {text}."


def _data_notes(table: ScoreTable, cell: Cell, score: Score) -> _CellFindings:
    return (("data", f"For {WHO}: {note}") for note in cell.data_notes)


def _sizes(table: ScoreTable, cell: Cell, score: Score) -> _CellFindings:
    return ((kind, f"For {WHO}: {text}") for kind, text in size_warnings(table, cell, score))


def _missing(table: ScoreTable, cell: Cell, score: Score) -> _CellFindings:
    n, planned = len(score.values), score.n_expected
    if score.problems:
        states = ", ".join(f"{count} {state}" for state, count in Counter(p.state for p in score.problems).items())
        runs = f", on {score.n_runs} of {score.n_runs_expected} runs" if score.n_runs_expected > planned else ""
        for text in filter(None, (f"{states}; {n} of {planned} trials count{runs}", score.unrecorded)):
            yield "missing", f"Missing for {WHO}: {text}."
    elif not n:
        yield "no_score", f"No score for {WHO}: {why_no_score(table.view, score, cell)}."
    elif n < planned:
        reason = why_no_score(table.view, Score({}, 0, unrecorded=score.unrecorded), cell)
        yield "missing", f"Missing for {WHO}: {planned - n} of {planned} trials give no score, as {reason}."


def _convergence(table: ScoreTable, cell: Cell, score: Score) -> _CellFindings:
    """The score of a model that hardly fits its own training data still counts."""
    fits = [choice.record["metrics"].get("train") for _, choice in score.chosen.values()]
    if count := sum(is_near(fit["acc"], 1 / len(cell.classes)) for fit in fits if fit and cell.classes):
        text = f"in {count} of {len(fits)} trials; training accuracy is near chance"
        yield "not_converged", f"Did not converge: {WHO}, {text}."


def _failures(table: ScoreTable) -> _Findings:
    causes: dict[str, list[tuple[Place, MissingRun]]] = defaultdict(list)
    for place, _, score in table.scored_cells:
        for problem in score.problems:
            if problem.cause:
                causes[problem.cause].append((place, problem))
    groups = list(causes.values())
    rest = f"... and {sum(map(len, groups[MAX_NAMED_RUNS:]))} more; `sweep status` lists them all."
    for position, group in enumerate(groups):
        run, state, cause = group[0][1]
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        text = f"{state.capitalize()}: {run.plan.path}{others}: {cause}" if position < MAX_NAMED_RUNS else rest
        yield "diverged" if cause.startswith("diverged") else state, [place for place, _ in group], text
