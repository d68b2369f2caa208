"""A request's algorithms, variants and grids, spelt out as table rows."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import UserError, unknown_name
from ..plugin.algorithm import Algorithm, get_algorithm_class
from ..plugin.fields import as_assignments
from ..plugin.hparams import Distribution
from ..plugin.registry import ALGORITHMS
from ..plugin.resolution import hparam_schemas, with_overrides
from .request import NO_SEARCH, SweepRequest, Variant

MAX_RUNS = 200_000


@dataclass(frozen=True)
class RowPlan:
    label: str
    algorithm: type[Algorithm]
    variant: Variant
    fixed: dict[str, Any]
    """Every value that the file or the flags set."""
    unnamed: dict[str, Any]
    """Those of them that the label does not already stand for."""
    search: dict[str, Distribution] | None
    """None for the algorithm's own search space."""


def plan_rows(request: SweepRequest, flag_hparams: Mapping[str, Any]) -> list[RowPlan]:
    names = request.algorithms or (() if request.variants else tuple(ALGORITHMS.all()))
    plain = dict.fromkeys(get_algorithm_class(name).name for name in names)
    variants = [*(Variant(name) for name in plain), *request.variants]
    known = {name for variant in variants for name in hparam_schemas(get_algorithm_class(variant.algorithm))}
    for name in (*request.hparams, *request.grid, *request.search, *flag_hparams):
        if name not in known:
            raise unknown_name("hyper-parameter", name, known)
    check_size(sum(math.prod(map(len, _grid(variant, request, flag_hparams).values())) for variant in variants))
    return [row for variant in variants for row in _variant_rows(variant, request, flag_hparams)]


def check_size(n_runs: int) -> None:
    if n_runs > MAX_RUNS:
        raise UserError(
            f"this sweep has at least {n_runs:,} runs, over the limit of {MAX_RUNS:,}; ask for fewer draws, trials or "
            "grid points"
        )


def _grid(variant: Variant, request: SweepRequest, flag_hparams: Mapping[str, Any]) -> dict[str, list[Any]]:
    schemas = hparam_schemas(get_algorithm_class(variant.algorithm))
    shared = {name: points for name, points in request.grid.items() if name in schemas and name not in variant.hparams}
    # A flag fixes a value outright, so a grid over it collapses.
    grid = _layered(shared | variant.grid, flag_hparams)
    return {name: points for name, points in grid.items() if name not in flag_hparams}


def _layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later values win. `epochs` also wins over an earlier `steps`, which would otherwise set the length."""
    values: dict[str, Any] = {}
    for layer in layers:
        if "epochs" in layer and "steps" not in layer:
            values.pop("steps", None)
        values.update(layer)
    return values


def _variant_rows(variant: Variant, request: SweepRequest, flag_hparams: Mapping[str, Any]) -> list[RowPlan]:
    algorithm = get_algorithm_class(variant.algorithm)
    schemas = hparam_schemas(algorithm)

    def own(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in schemas}

    search = {**own(request.search), **variant.search}
    for name in (*variant.search, *variant.grid):
        if name not in schemas:
            raise unknown_name(f"hyper-parameter of {algorithm.name}", name, schemas)
    for name in search:
        if name in request.hparams or name in variant.hparams or name in request.grid or name in variant.grid:
            raise UserError(f"'{name}' is both set and searched for {algorithm.name}; keep one of the two")
    grid = _grid(variant, request, flag_hparams)
    rows = []
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        fixed = _layered(own(request.hparams), variant.hparams, point, own(flag_hparams))
        with_overrides(algorithm, {}, fixed)
        shown = point if variant.name else {name: fixed[name] for name in (*variant.hparams, *point) if name in fixed}
        label = (variant.name or algorithm.name) + (f" ({as_assignments(shown)})" if shown else "")
        unnamed = {name: value for name, value in fixed.items() if name not in (*variant.hparams, *point)}
        space = {} if variant.search is NO_SEARCH else search if request.search or variant.search else None
        rows.append(RowPlan(label, algorithm, variant, fixed, {**unnamed, **own(flag_hparams)}, space))
    return rows
