"""From a request to run specs. Every mistake that can be found before training is found here."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..code.variables import isolated
from ..errors import UserError
from ..hashing import digest
from ..inputs.picture_dataset import PictureDataset
from ..loading.run_plugins import PluginReader
from ..messages import say
from ..plugin import fields
from ..plugin.dataset import Dataset, expand_dataset, parse_dataset
from ..plugin.registry import DATASETS
from ..plugin.resolution import default_hparams, with_overrides
from ..store.plan import Cell, StoredPlan
from ..vision.pretrained import pretrained_size
from .cells import DatasetPlanner, Plan, canonical_options
from .request import SweepRequest
from .rows import RowPlan, check_size, plan_rows
from .run_sources import Sources


def make_plan(
    request: SweepRequest,
    flag_hparams: Mapping[str, Any],
    data_dir: Path | None,
    trials: Iterable[int] | None = None,
    sources: Sources | None = None,
) -> Plan:
    """Prepares the data as it goes, since a run's identity holds the data's fingerprint."""
    rows = plan_rows(request, flag_hparams)
    if request.n_hparams_from >= request.n_hparams:
        raise UserError("--n_hparams_from must be below --n_hparams, which is where the draws end")
    sources, trials = sources or Sources(PluginReader(), None), list(trials or ())
    wanted: dict[str, tuple[Dataset, dict[int, tuple[RowPlan, str]]]] = {}
    size_of = functools.cache(pretrained_size)
    for texts, group in _grouped(request, rows).items():
        for text in texts:
            for named, row in itertools.product(expand_dataset(text, data_dir), group):
                dataset = _sized_for(row, named, size_of) if _leaves_size_open(text, named) else named
                wanted.setdefault(digest(dataset.name, canonical_options(dataset)), (dataset, {}))[1][id(row)] = (
                    row,
                    text,
                )
    counts = (
        len(row.variant.trials or trials) or request.n_trials for _, rows in wanted.values() for row, _ in rows.values()
    )
    check_size(sum(counts) * (request.n_hparams - request.n_hparams_from))
    plan = Plan(StoredPlan(request.name, adopted=sources.adopted))
    for line in dict.fromkeys(line for dataset, _ in wanted.values() for line in dataset.overview()):
        say(line)
    for key in list(wanted):
        dataset, members = wanted.pop(key)  # so that each data set is closed before the next is opened
        for row, _ in members.values():  # now, since loading the data may change the plugins' variables
            sources.reader.plugins(row.algorithm.name, dataset.name)
        with isolated([DATASETS.get(dataset.name)]):
            DatasetPlanner(plan, request, dataset, trials or range(request.n_trials), sources).add(members.values())
    _check_distinct(plan.manifest)
    for cell in plan.manifest.cells:
        cell.definition = digest(cell.definition, [fields.as_json(row.fixed) for row in rows if row.label == cell.row])
    if not plan.specs:
        reasons = "; ".join(f"{item.row} on {item.table}: {item.reason}" for item in plan.manifest.skipped)
        raise UserError(f"no algorithm fits these data sets ({reasons}); choose others")
    return plan


def _grouped(request: SweepRequest, rows: list[RowPlan]) -> dict[tuple[str, ...], list[RowPlan]]:
    groups: dict[tuple[str, ...], list[RowPlan]] = {}
    for row in rows:
        groups.setdefault(row.variant.datasets or request.datasets, []).append(row)
    if () in groups:
        raise UserError("no data set is named; give --datasets, or datasets = [...] in the sweep file")
    return groups


def _leaves_size_open(text: str, dataset: Dataset) -> bool:
    """A data set that declares an image_size of its own has a protocol to keep."""
    general = PictureDataset.Options.__dataclass_fields__["image_size"]
    return general in dataclasses.fields(dataset.options) and "image_size" not in parse_dataset(text)[1]


def _sized_for(row: RowPlan, dataset: Dataset, size_of: Callable[[str, bool | Path], int]) -> Dataset:
    """At the size of the row's pretrained network, or of the largest that it searches."""
    values = with_overrides(row.algorithm, default_hparams(row.algorithm, dataset), row.fixed)
    space = {name: searched for name, searched in (row.search or {}).items() if name not in row.fixed}
    choices = [(values[name], *(space[name].values if name in space else ())) for name in ("network", "pretrained")]
    size = max(itertools.starmap(size_of, itertools.product(*choices)))
    return dataset.with_options(image_size=size) if size else dataset


def _check_distinct(manifest: StoredPlan) -> None:
    """Join the cells that differ only in their trials, and refuse those that only share a name."""
    cells: dict[tuple[str, ...], Cell] = {}
    for cell in manifest.cells:
        twin = cells.setdefault(cell.key, cell)
        if twin.signature == cell.signature:
            cells[cell.key] = twin.extended(cell)
        elif {run.slot for run in twin.runs}.isdisjoint(run.slot for run in cell.runs):
            # Settings that were tuned trial by trial.
            cells[cell.key] = dataclasses.replace(
                twin.extended(cell),
                signature=digest(twin.signature, cell.signature),
                defaults=digest(twin.defaults, cell.defaults),
                overrides=_by_trial(twin.overrides, cell.overrides),
                tuned=_by_trial(twin.tuned, cell.tuned),
                sources=twin.sources | cell.sources,
            )
        else:
            raise UserError(f"two different cells are both called '{cell}'; give each variant its own name")
    manifest.cells, manifest.skipped = list(cells.values()), list(dict.fromkeys(manifest.skipped))


def _by_trial(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value if first.get(name) == second.get(name) else "by trial" for name, value in (first | second).items()
    }
