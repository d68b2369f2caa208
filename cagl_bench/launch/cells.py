"""The cells of one data set setting, and the specs of their runs."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..code.built_ins import is_ours
from ..errors import UserError, describe
from ..hashing import digest
from ..loading.run_plugins import Plugin
from ..plugin import fields
from ..plugin.algorithm import caveat_of, misfit
from ..plugin.data import Data
from ..plugin.dataset import Dataset
from ..plugin.fields import instantiate
from ..plugin.optimizers import OPTIMIZERS
from ..plugin.recipe import Recipe, recipe_of, without_taken_names
from ..plugin.registry import ALGORITHMS, DATASETS
from ..plugin.resolution import default_hparams, draw_values, search_space, with_overrides
from ..protocol.selection import find_rule
from ..protocol.sizes import split_sizes
from ..protocol.splits import holdout_for, split_for_trial
from ..sources.cache import array_digest
from ..sources.dataset_text import format_dataset, split_dataset
from ..store.plan import Cell, PlannedRun, Skipped, StoredPlan
from ..store.spec import RunSpec
from ..vision.pretrained import NetworkCheck, not_for_vectors
from .request import SweepRequest
from .rows import RowPlan
from .run_sources import RunCode, Sources

DOMAIN_HOLDOUT = 0.2
PROTOCOL = (
    *("n_hparams", "n_hparams_from", "seed", "steps", "checkpoint_freq", "holdout_fraction", "leave_one_out"),
    *("selection", "halving", "reseed"),
)


@dataclass
class Plan:
    manifest: StoredPlan
    specs: dict[str, RunSpec] = field(default_factory=dict)
    """By path."""
    pixels: dict[str, float] = field(default_factory=dict)
    """By path, how many pixels the last stage trains on: a rough measure of a run's length."""
    plugins: set[Plugin] = field(default_factory=set)
    """All that the runs use."""


def canonical_options(dataset: Dataset) -> dict[str, Any]:
    """With the setting in its canonical spelling."""
    options = fields.as_json(vars(dataset.options))
    if dataset.setting_option and isinstance(options[dataset.setting_option], str):
        options[dataset.setting_option] = dataset.setting
    return options


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    """A sweep file cannot say None, which only ever stands for a default."""
    return {name: value for name, value in values.items() if value is not None}


def _added(*schemas: type) -> list[tuple[str, Any]]:
    return [item for schema in schemas for item in fields.added_fields(schema).items()]


def _set_by_hand(row: RowPlan, defaults: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """The method's own values that a row's label does not show, since a variant's name can hide anything."""
    hidden = {name: values[name] for name in row.variant.hparams if row.variant.name and values[name] != defaults[name]}
    tuned = {n: v for n, v in (fields.as_json(hidden) | row.unnamed).items() if n not in fields.field_types(Recipe)}
    namesake = ALGORITHMS.find(row.variant.name) if row.variant.name else None
    return tuned if namesake in (None, row.algorithm) else {"algorithm": row.algorithm.name, **tuned}


def _takeovers(algorithm: str, dataset: str) -> list[str]:
    return [
        f"{name} is a plugin's {registry.kind} here, not the built-in one of that name."
        for registry, name in ((ALGORITHMS, algorithm), (DATASETS, dataset))
        if registry.gave_way(name)
    ]


def _shares_with_context(needs: Iterable[str], data: Data) -> list[str]:
    given = {"context": ("training", data.train), "validation_context": ("validation", data.val or data.test)}
    return [
        f"Of the {name} examples, it uses only the {100 * split.has_context.mean():.3g}% that have a context label."
        for need, (name, split) in given.items()
        if need in needs and not split.has_context.all()
    ]


def _data_version(dataset: Dataset) -> str:
    data = dataset.data
    is_one_set = data.domains and data.train.images is data.test.images
    # Other floats may have been scaled by the training domains. Features are known by their pictures.
    if data.encoding or not (is_one_set and (data.features or data.train.images.dtype == np.uint8)):
        return ""
    labels = np.full((len(data.train.images), 2), -1)
    for split in data.splits().values():
        if split.images is data.train.images and split.contexts is not None:
            labels[split.rows] = np.column_stack([split.labels, split.contexts])
    return array_digest(data.train.images) + array_digest(labels)


def _location(dataset: Dataset) -> str:
    options = vars(dataset.options)
    paths = [value for name, value in options.items() if isinstance(value, Path) and name != dataset.setting_option]
    if not paths:
        return ""
    names = "+".join(f"{path.parent.name}/{path.name}" for path in paths)
    return f"{names}@{digest(list(map(str, paths)))[:10]}"


def _prepared(dataset: Dataset) -> Dataset:
    try:
        _ = dataset.fingerprint
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"data set {dataset.name} failed to load: {describe(error)}. Mend its load()") from error
    return dataset


class DatasetPlanner:
    """Adds the cells of one data set setting to a plan."""

    def __init__(
        self, plan: Plan, request: SweepRequest, dataset: Dataset, trials: Sequence[int], sources: Sources
    ) -> None:
        self.plan, self.request, self.dataset, self.trials = plan, request, _prepared(dataset), trials
        self.sources, self.data_version = sources, _data_version(dataset)
        self.usual_holdout = DOMAIN_HOLDOUT if dataset.data.domains else 0.0
        self.holdout = self.usual_holdout or find_rule(request.selection).holdout
        if request.holdout_fraction is not None:
            self.holdout = request.holdout_fraction
        composition = dataset.composition()
        if self.holdout and composition is not None and composition.renders:
            flag = "--holdout_fraction" if request.holdout_fraction else f"--selection {request.selection}"
            raise UserError(f"{dataset.name} renders its training images, so none can be held out; drop {flag}")
        split_for_trial(dataset.data, 0, self.holdout)
        self._sizes = functools.cache(functools.partial(split_sizes, dataset.data))
        self.partners = {"": dataset, **(dataset.leave_one_out() if request.leave_one_out else {})}
        self._templates: dict[tuple[str, int], RunSpec] = {}
        self._networks: dict[tuple[str, bool | Path], NetworkCheck] = {}
        shape = dataset.data.test.images.shape[1:]
        self.input_shape = tuple(dataset.preprocess(torch.zeros(1, *shape)).shape[1:])
        width, rows, columns = self.input_shape
        self.example_pixels = width / 3 if dataset.data.features else rows * columns
        defaults = fields.defaults(dataset.Options) | fields.former_values(dataset.Options)
        changed = {n: v for n, v in vars(dataset.options).items() if v != defaults[n] and n != dataset.setting_option}
        self.shown_options = dataset.shown_options()
        self.variant = fields.as_assignments({name: self.shown_options[name] for name in changed})

    def add(self, rows: Iterable[tuple[RowPlan, str]]) -> None:
        """Each row comes with the data set as the user wrote it."""
        for row, text in rows:
            cell = self._cell(row)
            if reason := misfit(row.algorithm, self.dataset, row.fixed):
                self.plan.manifest.skipped.append(Skipped(cell.title, row.label, reason))
                continue
            for trial in row.variant.trials or self.trials:
                for partner, dataset in self.partners.items():
                    if not partner or not misfit(row.algorithm, _prepared(dataset), row.fixed):
                        cell.runs += self._runs(row, trial, partner, cell)
            cell.asked = [self._asked(row, text)]
            self.plan.manifest.cells.append(cell)

    def _asked(self, row: RowPlan, text: str) -> dict[str, Any]:
        options = split_dataset(text)[1]
        if (option := self.dataset.setting_option) and option not in self._template("", 0).path_options:
            options |= _without_none({option: canonical_options(self.dataset)[option]})
        search = {name: {searched.kind: list(searched.values)} for name, searched in (row.search or {}).items()}
        tables = {"hparams": _without_none(fields.as_json(row.fixed)), "search": row.search != {} and search}
        usual, classes = SweepRequest(), (row.algorithm, DATASETS.get(self.dataset.name))
        return {
            "trials": list(row.variant.trials or self.trials),
            "dataset": format_dataset(self.dataset.name, options),
            "variant": {
                "algorithm": row.algorithm.name,
                **{key: table for key, table in tables.items() if table != {}},
            },
            "protocol": {
                key: vars(self.request)[key] for key in PROTOCOL if vars(self.request)[key] != vars(usual)[key]
            },
            "plugins": [],
            "of_plugins": [cls.name for cls in classes if not is_ours(cls.__module__)],
        }

    def _space(self, row: RowPlan) -> dict[str, Any]:
        space = search_space(row.algorithm, self.dataset, row.fixed) if row.search is None else row.search
        return {name: distribution for name, distribution in space.items() if name not in row.fixed}

    def _runs(self, row: RowPlan, trial: int, partner: str, cell: Cell) -> list[PlannedRun]:
        defaults, space = default_hparams(row.algorithm, self.dataset), self._space(row)
        runs: dict[str, PlannedRun] = {}
        for draw in range(self.request.n_hparams_from, self.request.n_hparams):
            values = with_overrides(row.algorithm, defaults, draw_values(row.algorithm, space, draw, trial))
            spec = self._spec(row, with_overrides(row.algorithm, values, row.fixed), draw, trial, partner)
            if spec.identity not in runs:  # a draw that repeats an earlier one would repeat its run
                runs[spec.identity] = PlannedRun(spec.path, draw, trial, partner)
                self.plan.specs[spec.path] = spec
                if not partner and not (trial and self.dataset.episodic):
                    cell.sizes[str(trial)] = self._sizes(trial, spec.holdout_fraction)
                cell.sources.update(self._code(row, spec.hparams).by_name)
                examples = spec.hparams["epochs"] * len(self.dataset.data.train)
                if steps := spec.steps or spec.hparams["steps"]:
                    examples = steps * spec.hparams["batch_size"]
                self.plan.pixels[spec.path] = examples * self.example_pixels
        return list(runs.values())

    def _spec(self, row: RowPlan, values: dict[str, Any], draw: int, trial: int, partner: str) -> RunSpec:
        instantiate(row.algorithm.HParams, values)
        OPTIMIZERS.get(recipe_of(values, row.algorithm.HParams).optimizer)
        added_to_recipe = without_taken_names(fields.added_fields(Recipe), row.algorithm.HParams)
        if self.dataset.data.features and values["normalize"] != "none":
            raise not_for_vectors("normalize is for pixels", self.dataset)
        network = self._network(values)
        values = network.normalized(values, row.fixed)
        code, holdout = self._code(row, values), holdout_for(row.algorithm.needs_on(self.dataset), self.holdout)
        division = ["stratified holdout"] if holdout and self.dataset.data.stratified_holdout else []
        version = row.algorithm.frozen_version if self.dataset.data.features else 1
        marks = [*network.marks, *division, *[f"version {version} on frozen features"] * (version != 1)]
        return dataclasses.replace(
            self._template(partner, trial if self.dataset.episodic else 0),
            algorithm=row.algorithm.name,
            hparams=fields.as_json(values),
            added_hparams=[*added_to_recipe.items(), *_added(row.algorithm.HParams)],
            holdout_fraction=holdout,
            draw=draw,
            trial=trial,
            sources=code.sources + marks,
            code=code.planned,
        )

    def _code(self, row: RowPlan, values: dict[str, Any]) -> RunCode:
        code = self.sources.of_run(row.algorithm.name, self.dataset.name, values, vars(self.dataset.options))
        self.plan.plugins.update(code.plugins)
        return code

    def _template(self, partner: str, episode: int) -> RunSpec:
        """A spec with all that the algorithm has no part in."""
        if (partner, episode) not in self._templates:
            dataset = self.partners[partner]
            if episode:
                dataset = type(dataset.without_features())(vars(dataset.options), dataset.data_dir, episode)
            dataset = _prepared(dataset)
            self._templates[partner, episode] = RunSpec(
                dataset=dataset.name,
                options=canonical_options(dataset),
                added_options=_added(dataset.Options),
                setting=dataset.setting,
                fingerprint=dataset.fingerprint,
                algorithm="",
                hparams={},
                seed=self.request.seed,
                steps=self.request.steps,
                checkpoint_freq=self.request.checkpoint_freq,
                holdout_fraction=self.holdout,
                path_options=[name for name, value in vars(dataset.options).items() if isinstance(value, Path)],
            )
        return self._templates[partner, episode]

    def _network(self, values: dict[str, Any]) -> NetworkCheck:
        key = (values["network"], values["pretrained"])
        if key not in self._networks:
            self._networks[key] = NetworkCheck(*key, self.dataset).adopting(self.sources.root, self.sources.adopted)
        return self._networks[key]

    def _cell(self, row: RowPlan) -> Cell:
        dataset, data, request = self.dataset, self.dataset.data, self.request
        values = with_overrides(row.algorithm, default_hparams(row.algorithm, dataset), row.fixed)
        values = self._network(values).normalized(values, row.fixed)
        given = without_taken_names(vars(dataset.recipe), row.algorithm.HParams)
        recipe, space = with_overrides(row.algorithm, {}, given), self._space(row)
        overrides = {name: values[name] for name in given if values[name] != recipe[name]}
        if not values["steps"]:
            overrides.pop("steps", None)
        protocol = {"steps": request.steps, "checkpoint_freq": request.checkpoint_freq, "seed": request.seed}
        overrides.update({name: value for name, value in protocol.items() if value})
        if self.holdout != self.usual_holdout:
            overrides["holdout_fraction"] = self.holdout
        ranges = {name: (distribution.kind, distribution.values) for name, distribution in space.items()}
        identity = self._spec(row, values, 0, 0, "").identity
        forgone = {"scene"} if values.get("scene") is False else set()
        return Cell(
            dataset=dataset.name,
            setting=dataset.setting,
            row=row.label,
            algorithm=row.algorithm.name,
            signature=digest(identity, ranges),
            runs=[],
            variant=self.variant,
            options=fields.as_json(self.shown_options),
            fingerprint=dataset.fingerprint,
            official=data.official,
            data_notes=[
                *data.notes,
                *data.context_notes(),
                *_shares_with_context(row.algorithm.needs_on(dataset), data),
                *self._network(values).notes,
                *_takeovers(row.algorithm.name, dataset.name),
                *row.algorithm.notes_on(dataset, values),
            ],
            classes=list(data.classes),
            contexts=list(data.contexts),
            domains=data.domains,
            given_validation=data.val is not None,
            recipe={**fields.as_json(recipe), **({} if data.features else {"input_size": self.input_shape[-1]})},
            overrides=fields.as_json(overrides),
            tuned=_set_by_hand(row, default_hparams(row.algorithm, dataset), values),
            searched=sorted(space),
            supervision=sorted(set(row.algorithm.needs_on(dataset)) - forgone, reverse=True),
            caveat=caveat_of(row.algorithm, values),
            defaults=identity,
            definition=digest(protocol, self.holdout),
            location=_location(dataset),
            noun="example" if data.encoding else "picture",
            data_version=self.data_version,
            metric="" if dataset.metric == "acc" else dataset.metric,
            select_by="" if dataset.select_by == "acc" else dataset.select_by,
        )
