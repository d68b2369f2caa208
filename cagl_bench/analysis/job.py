"""What every analysis shares: choosing runs, reopening them, saying why one is skipped, and saving figures."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..errors import UserError, describe
from ..hashing import digest
from ..loading.plugin_files import load_plugin_files
from ..messages import say
from ..plugin.algorithm import Algorithm
from ..plugin.data import Split
from ..plugin.dataset import Dataset
from ..plugin.devices import available_devices
from ..plugin.registry import ALGORITHMS, DATASETS
from ..plugin.training_set import TrainingSet
from ..protocol.metric_catalogue import USUAL
from ..protocol.selection import RULES, check_rule
from ..report.formats import as_plain_text
from ..report.page.build import ANALYSIS_FOLDER
from ..report.sheets import Sheet, SheetEntry
from ..results.loading import load_folders
from ..results.runs import Run, narrowed_to
from ..results.scores import TableView, read_states, score_cell
from ..store.outputs import check_owned
from ..store.plan import Cell
from ..training import tensor_files
from ..training.loop import Trainer
from ..training.randomness import own_randomness
from ..training.run import open_dataset
from ..training.saved_models import load_weights, predicts_as_saved
from .figures import FIGURES, plain_style, save_figure

SummaryRows = list[dict[str, Any]]


class DoesNotApply(UserError):
    """Why an analysis has nothing to say about a run. The other runs are still analysed."""


@dataclass
class FinishedRun:
    cell: Cell
    run: Run
    step: int

    @property
    def trial(self) -> int:
        return self.run.plan.trial

    def __str__(self) -> str:
        fresh = f", fresh seed {self.run.plan.fresh}" if self.run.plan.fresh else ""
        return f"{self.cell}, trial {self.trial}{fresh}"

    def saved(self) -> dict[str, Any]:
        """The content of its model file."""
        paths = sorted(self.run.folder.path.glob("model-*.pt"))
        if not paths:
            raise DoesNotApply("it has no saved model; exports and runs with --skip_model_save keep none")
        for path in paths:
            try:
                saved = tensor_files.load(path)
            except Exception as error:
                raise DoesNotApply(f"{path} cannot be read ({describe(error)[:80]}); train the run again") from None
            if saved["step"] == self.step:
                return saved
        raise DoesNotApply(
            f"the model of step {self.step} was not kept; use --selection test_val, train_val or last, with the "
            "--select_by that it was trained under"
        )


class ReopenedModel:
    """The run's algorithm, in evaluation mode with its saved weights, and its trial's splits."""

    def __init__(self, trainer: Trainer, saved: dict[str, Any]) -> None:
        """`saved` is the content of the model file."""
        self.algorithm: Algorithm = trainer.algorithm
        self.dataset: Dataset = trainer.evaluate.dataset
        self.splits: dict[str, Split] = trainer.splits
        self.device, self._stores = trainer.device, trainer.evaluate.stores
        try:
            load_weights(self.algorithm, saved["weights"], self.device)
            same = predicts_as_saved(self.algorithm, self.dataset.preprocess, saved, self.device)
        except RuntimeError:
            raise DoesNotApply("its saved model does not fit the algorithm's present code; train it again") from None
        if not same:
            raise DoesNotApply(
                "its saved model does not predict as it did in training. Use the code that trained it, and keep all "
                "that `predict` reads in parameters and buffers"
            )
        self.algorithm.eval()

    def training_picture(self, position: int) -> Tensor:
        """Under frozen features, the picture that they were taken from."""
        if not self.dataset.data.features:
            return self.images("train", np.array([position]))[0]
        example = int(np.argmax(self.dataset.data.train.rows == self.splits["train"].rows[position]))
        return self._pictures.images(torch.tensor([example]), augment=False)[0]

    @functools.cached_property
    def _pictures(self) -> TrainingSet:
        pixels = self.dataset.without_features()
        return TrainingSet(pixels, pixels.data.train, pixels.recipe, (), torch.device("cpu"), seed=0)

    def images(self, split: str, positions: np.ndarray) -> Tensor:
        """As the network sees them, without augmentation."""
        index = torch.from_numpy(np.ascontiguousarray(positions)).to(self.device)
        if split == "train":
            return self.algorithm.train_set.images(index, augment=False)
        return self.dataset.preprocess(self._stores[split][index])


@dataclass(frozen=True)
class AnalysisRequest:
    """Which runs to analyse, and how."""

    what: str
    input_dir: Sequence[Path]
    output_dir: Path | None = None
    selection: str = "test_val"
    datasets: Sequence[str] = ()
    algorithms: Sequence[str] = ()
    settings: Sequence[str] = ()
    trials: Sequence[int] = ()
    device: str = "auto"
    data_dir: Path | None = None
    plugin: Sequence[Path] = ()
    # For `context` alone.
    epsilons: Sequence[float] = ()
    attack_steps: int = 0
    n_objects: int = 0
    n_contexts: int = 0
    select_by: str = USUAL


class Analysis:
    def __init__(self, args: AnalysisRequest) -> None:
        self.args, self.device = args, torch.device(available_devices(args.device)[0])
        self.cells = narrowed_to(load_folders(args.input_dir), args.datasets, args.algorithms, args.settings).cells
        self.skipped: list[str] = []
        self._dataset: tuple[Any, Dataset] | None = None
        load_plugin_files(args.plugin)

    def finished(self, *, all_trials: bool = False) -> Iterator[list[FinishedRun]]:
        """Each cell's selected runs: those of `--trials`, or else of its first finished trial, or of all."""
        rule = self.args.selection
        for cell, runs in self.cells:
            view = TableView(rule, "acc", self.args.select_by).of([c for c, _ in self.cells if c.title == cell.title])
            check_rule(rule, view.select_by)
            score = score_cell(cell, read_states(runs), view)
            found = [FinishedRun(cell, run, choice.record["step"]) for run, choice in score.chosen.values()]
            if self.args.trials:
                found = [run for run in found if run.trial in self.args.trials]
            if found:
                yield found if all_trials or self.args.trials else found[:1]
            elif score.unrecorded:
                self.skipped.append(f"{cell}: {score.unrecorded}")
            elif score.chosen or score.problems or not RULES[rule].requirement:
                self.skipped.append(f"{cell}: it has no finished run{' in those trials' if self.args.trials else ''}")
            else:
                self.skipped.append(f"{cell}: --selection {rule} needs {RULES[rule].requirement}")

    @contextmanager
    def attempting(self, subject: object) -> Iterator[None]:
        """Notes a `DoesNotApply` and carries on. Figures are made inside it, for their style."""
        try:
            with plain_style(), own_randomness(0, self.device):
                yield
        except DoesNotApply as reason:
            self.skipped.append(f"{subject}: {reason}")

    def each_model(self, analyze: Callable[["Analysis", FinishedRun, ReopenedModel], Mapping[str, Any]]) -> SummaryRows:
        summary = []
        for run in (run for runs in self.finished() for run in runs):
            with self.attempting(run):
                summary.append({"run": str(run), **analyze(self, run, self.reopen(run))})
        return summary

    def reopen(self, run: FinishedRun) -> ReopenedModel:
        saved, spec = run.saved(), run.run.folder.spec()
        check_owned(FIGURES, self.folder(run))
        for registry, name in ((ALGORITHMS, spec.algorithm), (DATASETS, spec.dataset)):
            if registry.find(name) is None:
                raise DoesNotApply(f"{name} is not installed; give its file with --plugin")
        return ReopenedModel(Trainer(spec, self.dataset(run), self.device), saved)

    def dataset(self, run: FinishedRun) -> Dataset:
        """From `--data_dir`, or else from where the run found it."""
        if run.run.stored:
            raise UserError(f"{run.run.root} holds records but no models; give the folder that `launch` wrote to")
        spec, recorded = run.run.folder.spec(), Path(run.run.folder.description().get("data_dir", ""))
        key = (spec.dataset, spec.options, spec.fingerprint)
        if self._dataset is None or self._dataset[0] != key:
            usable = recorded if recorded.is_absolute() and recorded.is_dir() else None
            self._dataset = (key, open_dataset(spec, self.args.data_dir or usable))
        return self._dataset[1]

    def folder(self, run: FinishedRun) -> Path:
        return self.args.output_dir or run.run.root / ANALYSIS_FOLDER

    def save(self, figure: Figure, rows: Sequence[Mapping[str, Any]], run: FinishedRun, name: str) -> None:
        stem = re.sub(r"[^\w.+]+", "-", name).strip("-.")
        if len(stem.encode()) > 150 or re.search(r"[^\w.+ ,()=-]", name):  # two such names must not share a file
            stem = f"{stem[:40]}-{digest(name)[:6]}"
        save_figure(figure, rows, self.folder(run), f"{self.args.what}-{stem}-{self.args.selection}")

    def conclude(self, summary: SummaryRows | None) -> None:
        if summary == []:
            raise UserError(
                f"{self.args.what} applies to none of these runs. " + ". ".join(dict.fromkeys(self.skipped))
            )
        for reason in dict.fromkeys(self.skipped):
            say(f"skipped {reason}")
        if summary is None:
            return
        header = list(dict.fromkeys(name for row in summary for name in row))
        rows = [[SheetEntry(_text(row.get(name, ""))) for name in header] for row in summary]
        print(as_plain_text(Sheet(self.args.what, f"Selection: {self.args.selection}.", header, rows)))


def _text(value: Any) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)
