"""What a reader must know before trusting a table's numbers. Every format carries these same warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ..plugin.fields import as_assignments, as_text
from ..protocol.halving import judged_by, rungs
from ..protocol.selection import METRICS, RULES
from ..store.plan import Cell
from .sample_sizes import LEAST_PROGRESS, size_warnings
from .score_table import Place, ScoreTable, TableWarning, grouped
from .scores import MissingRun, Score, TableView
from .supervision import draws_by_trial, searched_recipe

MAX_NAMED_RUNS = 10
NEAR_CHANCE = "training accuracy is near chance"
_Findings = Iterator[tuple[str, Iterable[Place], str]]
"""A kind, the cells that it is about, and a sentence."""
_EVERYWHERE = [("", "")]


def find_warnings(table: ScoreTable) -> list[TableWarning]:
    checks = (_data, _settings, _code, _copies, _trials, _draws, _search, _searched_recipe, _sizes, _scores, _failures)
    return [
        TableWarning(kind, table.title, row, setting, text)
        for check in checks
        for kind, places, text in check(table)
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


def _cells(table: ScoreTable) -> Iterator[tuple[Place, Cell, Score]]:
    for row in table.rows:
        for setting, cell in row.cells.items():
            yield (row.label, setting), cell, row.scores[setting]


def _said_once(table: ScoreTable, found: Iterable[tuple[Place, str, str]]) -> _Findings:
    """From a place, a kind and a sentence. The sentence names its cells unless it is true of all."""
    places: dict[tuple[str, str], list[Place]] = defaultdict(list)
    for place, kind, text in found:
        places[kind, text].append(place)
    for (kind, text), members in places.items():
        if len(set(members)) == len(table.cells):
            yield kind, _EVERYWHERE, text
        else:
            yield kind, members, f"For {table.who(members)}: {text}"


def _data(table: ScoreTable) -> _Findings:
    if not table.cells[0].official:
        text = "The data is not the official release, so scores do not compare with published ones."
        yield "unofficial_data", _EVERYWHERE, text
    if table.cells[0].data_name:
        text = "Other data of this name has a table of its own, and the scores of the two do not compare."
        yield "mixed_data", _EVERYWHERE, text
    yield from _said_once(table, ((at, "data", note) for at, cell, _ in _cells(table) for note in cell.data_notes))


def _settings(table: ScoreTable) -> _Findings:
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
    for place, _, score in _cells(table):
        for label, code in sorted(score.code):
            hashes[label].setdefault(code, []).append(place)
    splits: dict[str, list[str]] = defaultdict(list)
    affected: dict[str, list[Place]] = {}
    for label, versions in hashes.items():
        if len(versions) > 1:
            within = [place for place, n in Counter(p for at in versions.values() for p in at).items() if n > 1]
            if within:
                split = f"{len(versions)} versions, pooled within {table.who(within)}"
            else:
                split = ", and ".join(f"one version for {table.who(places)}" for places in versions.values())
            splits[split].append(label)
            affected.setdefault(split, []).extend(place for places in versions.values() for place in places)
    for split, labels in splits.items():
        yield "mixed_code", affected[split], f"Mixed code of {', '.join(labels)}: {split}."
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
        for place, _, score in _cells(table)
        for kept, *others in score.disagreeing
    ]
    for place, text in found[:MAX_NAMED_RUNS]:
        yield "copies_disagree", [place], text
    if rest := [place for place, _ in found[MAX_NAMED_RUNS:]]:
        yield "copies_disagree", rest, f"The copies of {len(rest)} more runs disagree, for {table.who(rest)}."


def _unequal(table: ScoreTable, counts: dict[str, list[Place]]) -> str:
    """The commonest count comes last, and needs no list of names."""
    *rare, usual = sorted(counts, key=lambda count: len(counts[count]))
    last = f"{usual} for {table.who(counts[usual])}" if len(counts[usual]) <= 3 else f"{usual} for the rest"
    return ", and ".join([*(f"{count} for {table.who(counts[count])}" for count in rare), last])


def _trials(table: ScoreTable) -> _Findings:
    counts = grouped((place, str(score.n_expected)) for place, _, score in _cells(table))
    if len(counts) > 1:
        yield "unequal_trials", _EVERYWHERE, f"Unequal numbers of trials: {_unequal(table, counts)}."


def _draws(table: ScoreTable) -> _Findings:
    budgets, lone = [], []
    for place, cell, _ in _cells(table):
        counts = draws_by_trial(cell)
        fewest, most = min(counts.values(), default=0), max(counts.values(), default=0)
        budgets.append((place, str(most) if fewest == most else f"{fewest} to {most} by trial"))
        with_defaults = {run.trial for run in cell.runs if not run.draw}
        if draws := sorted({run.draw for run in cell.runs if run.trial not in with_defaults}):
            which = f"draw {draws[0]}" if len(draws) == 1 else f"draws from {draws[0]} to {draws[-1]}"
            lone.append((place, which + (" in some trials" if with_defaults else "")))
    by_budget = grouped(budgets)
    if list(by_budget) == ["1"]:
        yield "single_draw", _EVERYWHERE, "One draw of hyper-parameters, with no search."
    elif table.searches and (len(by_budget) > 1 or not budgets[0][1].isdecimal()):
        yield "unequal_draws", _EVERYWHERE, f"Unequal numbers of hyper-parameter draws: {_unequal(table, by_budget)}."
    for which, places in grouped(lone).items():
        yield "random_draw", places, f"Not the default hyper-parameters for {table.who(places)}: only random {which}."


def _search(table: ScoreTable) -> _Findings:
    rule, cells = judged_by(table.view.selection, table.view.select_by), list(_cells(table))
    for other, places in grouped((p, by) for p, _, score in cells for by in set(score.stopped) - {rule}).items():
        text = f"Halving went by {other} for {table.who(places)}, so {rule} chooses only among the draws that it kept"
        yield "halved_by_other_rule", places, f"{text}; launch without --halving to finish them all."
    if places := [place for place, _, score in cells if score.lacks_fresh_seeds]:
        text = f"Not from fresh seeds for {table.who(places)}, since some of these winners have no fresh runs"
        yield "not_reseeded", places, f"{text}; launch with --reseed and --selection {table.view.selection}."
    ways = grouped(
        (place, ("halved" if score.stopped else "full") + " and reseeded" * bool(score.fresh_seeds))
        for place, cell, score in cells
        if score.values and rungs(max(draws_by_trial(cell).values(), default=0))
    )
    if table.searches and len(ways) > 1:
        yield "unequal_search", _EVERYWHERE, f"Unequal searches: {_unequal(table, ways)}."


def _searched_recipe(table: ScoreTable) -> _Findings:
    found = []
    for place, cell, score in _cells(table):
        if names := searched_recipe(cell):
            winners = [run.hparams() for run, _ in score.chosen.values()]
            chosen = {name: " or ".join(sorted({as_text(values.get(name)) for values in winners})) for name in names}
            found.append((place, f"the scores are of {as_assignments(chosen)}" if winners else ", ".join(names)))
    for text, places in grouped(found).items():
        yield "searched_recipe", places, f"* Searches the recipe ({table.who(places)}): {text}."


def _sizes(table: ScoreTable) -> _Findings:
    found = ((place, *one) for place, cell, score in _cells(table) for one in size_warnings(table, cell, score))
    return _said_once(table, found)


def _each(table: ScoreTable, places: list[Place]) -> str:
    """A single cell is named in full."""
    return " at ".join(filter(None, places[0])) if len(places) == 1 else table.who(places)


def _scores(table: ScoreTable) -> _Findings:
    missing, empty, stuck = [], [], []
    for place, cell, score in _cells(table):
        if score.problems:
            states = ", ".join(f"{n} {state}" for state, n in Counter(p.state for p in score.problems).items())
            runs = f", on {score.n_runs} of {score.n_runs_expected} runs" * (score.n_runs_expected > score.n_expected)
            missing.append((place, f"{states}; {len(score.values)} of {score.n_expected} trials count{runs}"))
            missing.append((place, score.unrecorded))
        elif not score.values:
            empty.append((place, why_no_score(table.view, score, cell)))
        elif lacking := score.n_expected - len(score.values):
            reason = why_no_score(table.view, Score({}, 0, unrecorded=score.unrecorded), cell)
            missing.append((place, f"{lacking} of {score.n_expected} trials give no score, as {reason}"))
        if count := _unconverged(score, cell):
            stuck.append((place, f"{count} of {len(score.chosen)}"))
    for text, places in grouped(missing).items():
        yield "missing", places, f"Missing for {_each(table, places)}: {text}."
    for text, places in grouped(empty).items():
        yield "no_score", places, f"No score for {_each(table, places)}: {text}."
    for text, places in grouped(stuck).items():
        yield "not_converged", places, f"Did not converge: {_each(table, places)}, in {text} trials; {NEAR_CHANCE}."


def _unconverged(score: Score, cell: Cell) -> int:
    """How many trials chose a model that hardly fits its own training data. Their scores still count."""
    if not cell.classes:
        return 0
    chance = 1 / len(cell.classes)
    fits = [choice.record["metrics"].get("train") for _, choice in score.chosen.values()]
    return sum(fit["acc"] < chance + LEAST_PROGRESS * (1 - chance) for fit in fits if fit)


def _failures(table: ScoreTable) -> _Findings:
    causes: dict[str, list[tuple[Place, MissingRun]]] = defaultdict(list)
    for place, _, score in _cells(table):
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
