"""The checkpoint of one run that its sweep's table scores."""

from pathlib import Path

from ..errors import UserError
from ..protocol.selection import check_rule, find_rule
from ..store.plan import FILE_NAME, Cell, PlannedRun, StoredPlan
from ..store.run_folder import RunFolder
from .runs import Run
from .scores import TableView, read_states, score_cell
from .warnings import why_no_score


def chosen_step(folder: RunFolder, selection: str, select_by: str) -> tuple[int, str]:
    """The step, and the metric that chose it. The run competes with no other draw."""
    cell, table, runs = _in_its_sweep(folder.path.resolve()) or _alone(folder)
    view = TableView(selection, "acc", select_by).of(table)
    check_rule(selection, view.select_by)
    if not find_rule(selection).chooses_checkpoint:
        return folder.state().records[-1]["step"], view.select_by
    score = score_cell(cell, read_states(runs), view)
    for _, choice in score.chosen.values():
        return choice.record["step"], view.select_by
    reason = "runs that it compares are unfinished" if score.problems else why_no_score(view, score, cell)
    otherwise = "; otherwise use train_val or last" if find_rule(selection).needs_partners else ""
    raise UserError(f"{selection} chooses no checkpoint of {folder.path}: {reason}{otherwise}")


def _in_its_sweep(path: Path) -> tuple[Cell, list[Cell], list[Run]] | None:
    """Its cell, the cells of its table, and the run with those that serve it under leave-one-out."""
    for root in (path, *path.parents[2:3]):
        cells = StoredPlan.read(root).cells if (root / FILE_NAME).is_file() else []
        name = path.relative_to(root).as_posix()
        for cell in cells:
            for own in (run for run in cell.runs if run.path == name and not run.also_held_out):
                twins = (run for run in cell.runs if (run.sample, run.draw) == (own.sample, own.draw))
                runs = [Run(run._replace(fresh=0), root) for run in twins]
                return cell, [other for other in cells if other.title == cell.title], runs
    return None


def _alone(folder: RunFolder) -> tuple[Cell, list[Cell], list[Run]]:
    """A run that was copied out of its sweep, or superseded, goes by what it was trained under."""
    spec, description = folder.spec(), folder.description()
    plan = PlannedRun(".", spec.draw, spec.trial)
    cell = Cell(spec.dataset, spec.setting, spec.algorithm, spec.algorithm, "", [plan])
    cell.select_by, cell.metrics = description.get("select_by", ""), description.get("metrics", {})
    return cell, [cell], [Run(plan, folder.path)]
