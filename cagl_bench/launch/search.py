"""The rounds of a search that halves its draws or trains its winners again.

Every decision is worked out anew from the runs' records, so a launch that was interrupted goes on where it stood, and
neither the launcher nor the order of the runs changes the outcome.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..hashing import derive_seed
from ..protocol import halving
from ..protocol.selection import RULES, best_of
from ..results.runs import Run
from ..results.scores import TableView, finished_draws, read_states, score_cell
from ..store.plan import Cell, PlannedRun, StoredPlan
from ..store.run_folder import RunFolder, RunState
from ..store.spec import RunSpec
from .cells import Plan
from .request import SweepRequest

Wanted = dict[str, float]
"""By a run's path, the fraction of its last stage that it should reach."""
WHOLE = 1.0


class SearchRounds:
    def __init__(self, root: Path, plan: Plan, request: SweepRequest, retry_failed: bool) -> None:
        self.root, self.plan, self.request, self.retry_failed = root, plan, request, retry_failed
        self._tried: dict[str, set[float]] = defaultdict(set)

    def rounds(self) -> Iterator[dict[str, RunSpec]]:
        """The caller carries out each before it asks for the next. They end early if one leaves a run behind."""
        while wanted := self._halved():
            if any(fraction in self._tried[path] for path, fraction in wanted.items()):
                return
            for path, fraction in wanted.items():
                self._tried[path].add(fraction)
            yield {
                path: dataclasses.replace(self.plan.specs[path], pause_at=None if fraction == WHOLE else fraction)
                for path, fraction in wanted.items()
            }
        yield self._reseeded()

    def _view(self, cell: Cell) -> tuple[TableView, int]:
        table = [other for other in self.plan.manifest.cells if other.title == cell.title]
        view = TableView(self.request.selection).of(table)
        return view, view.chooser.sign

    def _halved(self) -> Wanted:
        wanted, kept, cut = Wanted(), set[str](), dict[str, str]()
        for cell in self.plan.manifest.cells:
            view, sign = self._view(cell)
            for trial in sorted({run.trial for run in cell.runs}):
                runs = [run for run in cell.runs if run.trial == trial]
                states = dict(zip(runs, map(self._state, runs), strict=True))
                alive, fraction = self._advance(cell, states, view, sign)
                for run, state in states.items():
                    if run.draw not in alive:
                        cut[run.path] = halving.judged_by(view.selection, view.select_by)
                        continue
                    kept.add(run.path)
                    if self._is_short_of(run, state, fraction):
                        wanted[run.path] = max(fraction, wanted.get(run.path, 0))
        for path in cut.keys() - kept:  # two rows may share a run
            RunFolder(self.root / path).mark_stopped(cut[path])
        return wanted

    def _state(self, run: PlannedRun) -> RunState:
        return RunFolder(self.root / run.path).state(models=True)

    def _advance(
        self, cell: Cell, states: dict[PlannedRun, RunState], view: TableView, sign: int
    ) -> tuple[set[int], float]:
        """Make the cuts that can be made. Returns the draws that are left, and how far they must get next."""
        alive = {run.draw for run in states}
        for fraction, kept in halving.rungs(len(alive)) if self.request.halving else ():
            contenders = {run: state for run, state in states.items() if run.draw in alive}
            if any(self._is_short_of(run, state, fraction) for run, state in contenders.items()):
                return alive, fraction
            so_far = [
                (Run(run, self.root), RunState("done", records=tuple(records)))
                for run, state in contenders.items()
                if (records := _up_to(state, fraction))
            ]
            scores: dict[int, float | None] = dict.fromkeys(alive)
            for draws in finished_draws(cell, so_far).values():
                for number, one in draws.items():
                    best = best_of(RULES[view.selection], [one.draw], view.select_by, sign)
                    scores[number] = best[0] if best else None
            alive = halving.survivors(scores, kept)
        return alive, WHOLE

    def _is_short_of(self, run: PlannedRun, state: RunState, fraction: float) -> bool:
        if state.name == "failed":
            return self.retry_failed and not self._tried[run.path]
        return state.name != "unreadable" and not _up_to(state, fraction)

    def _reseeded(self) -> dict[str, RunSpec]:
        """Adds the fresh runs to the plan. They keep their trial's split, or its validation images would be tested."""
        specs: dict[str, RunSpec] = {}
        if not self.request.reseed:
            return specs
        stored = {cell.key: cell for cell in StoredPlan.read(self.root).cells}  # with the draws of earlier launches
        for cell in self.plan.manifest.cells:
            whole = stored.get(cell.key, cell)
            score = score_cell(whole, read_states([Run(run, self.root) for run in whole.runs]), self._view(cell)[0])
            winners = {(trial, choice.draw) for trial, (_, choice) in score.winners.items()}
            size = max(self.plan.pixels[run.path] for run in cell.runs)
            for run in [run for run in whole.runs if (run.trial, run.draw) in winners and not run.fresh]:
                if run.also_held_out and not RULES[self.request.selection].needs_partners:
                    continue
                searched = self.plan.specs.get(run.path) or RunFolder(self.root / run.path).spec()
                for fresh in range(1, self.request.reseed + 1):
                    spec = dataclasses.replace(searched, seed=derive_seed("reseed", searched.seed, fresh) % 2**31)
                    cell.runs.append(run._replace(path=spec.path, fresh=fresh))
                    self.plan.specs[spec.path] = specs[spec.path] = spec
                    self.plan.pixels[spec.path] = size
        return specs


def _up_to(state: RunState, fraction: float) -> tuple | None:
    if not state.records:
        return None
    records = halving.up_to(state.records, fraction, state.summary.length or state.records[-1]["step"])
    return None if records is None else tuple(records)
