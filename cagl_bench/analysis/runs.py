"""The finished runs that an analysis looks at, with their data and models."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch

from ..errors import UserError, describe, unknown_name
from ..plugin.algorithm import Algorithm
from ..plugin.dataset import Dataset
from ..plugin.registry import normal_name
from ..results.loading import Run, load_folders
from ..results.manifest import Cell
from ..results.scores import View, read_states, score_cell
from ..results.selection import RULES
from ..training.loop import Trainer
from ..training.process import available_devices
from ..training.run import open_dataset


@dataclass
class FinishedRun:
    """The draw and checkpoint that a selection rule picked for one trial of one cell."""

    cell: Cell
    trial: int
    run: Run
    step: int
    data_dir: Path | None
    device: torch.device

    def __str__(self) -> str:
        return f"{self.cell}, trial {self.trial}"

    def open_dataset(self) -> Dataset:
        """From `--data_dir`, or else from where the run found it."""
        if self.run.stored:
            raise UserError(f"{self.run.root} holds records but no models; give the folder that `launch` wrote to")
        recorded = Path(self.run.folder.description().get("data_dir", ""))
        usable = recorded if recorded.is_absolute() and recorded.is_dir() else None
        return open_dataset(self.run.folder.spec(), self.data_dir or usable)

    def load_model(self, dataset: Dataset) -> Algorithm:
        """The algorithm with the weights of the chosen checkpoint, in evaluation mode."""
        for path in sorted(self.run.folder.path.glob("model-*.pt")):
            try:
                saved = torch.load(path, map_location="cpu", weights_only=True)
            except Exception as error:
                raise UserError(
                    f"{path} is damaged ({describe(error)[:100]}); delete its run and launch again"
                ) from None
            if saved["step"] == self.step:
                algorithm = Trainer(self.run.folder.spec(), dataset, self.device).algorithm
                algorithm.load_state_dict(saved["weights"])
                return algorithm.eval()
        raise UserError(
            f"{self} has no saved model for step {self.step}; "
            "launch without --skip_model_save, and select by last, test_val or train_val"
        )


def finished_runs(args: argparse.Namespace) -> list[FinishedRun]:
    """For the flags of `analyze`, in the order of the tables."""
    cells = load_folders([args.input_dir]).cells
    datasets = _wanted("data set", args.datasets, {cell.dataset for cell, _ in cells})
    rows = _wanted("algorithm", args.algorithms, {name for cell, _ in cells for name in (cell.row, cell.algorithm)})
    device, found = torch.device(available_devices(args.device)[0]), []
    for cell, runs in cells:
        if cell.dataset in datasets and rows & {cell.row, cell.algorithm}:
            for trial, (run, choice) in score_cell(cell, read_states(runs), View(args.selection)).chosen.items():
                if trial in args.trials or not args.trials:
                    found.append(FinishedRun(cell, trial, run, choice.record["step"], args.data_dir, device))
    if not found:
        requirement = RULES[args.selection].requirement
        hint = f"--selection {args.selection} needs {requirement}" if requirement else "check `sweep status`"
        raise UserError(f"{args.input_dir} holds no finished run that matches; {hint}")
    return found


def _wanted(kind: str, given: list[str], present: set[str]) -> set[str]:
    by_normal_name = {normal_name(name): name for name in present}
    for name in given:
        if normal_name(name) not in by_normal_name:
            raise unknown_name(kind, name, present)
    return {by_normal_name[normal_name(name)] for name in given} or present
