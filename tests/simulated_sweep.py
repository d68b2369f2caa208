"""Output folders with simulated records, for testing and timing reports without training."""

import dataclasses
import json

import numpy as np

from cagl_bench import Recipe
from cagl_bench.store.plan import Cell, PlannedRun, StoredPlan
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.store.spec import RunSpec

DIGITS = [str(k) for k in range(10)]
RECIPE = dataclasses.asdict(Recipe())
AWKWARD_NAMES = ["<script>alert(1)</script>", "a_b 50% | *c* & $x^2$ #1 {\\}", "=1+1", "[x](y) --é 中"]


def write_sweep(root, levels, settings=("99",), trials=3, draws=1, checkpoints=4, noise=0.01, **about):
    """`levels` gives each row's accuracy, which its middle checkpoint reaches; the last is 2 points lower.

    Each later setting adds 3 points. `about` sets fields of the cells: a value, or a function of the row.
    """
    random, cells = np.random.RandomState(0), []
    for row, level in levels.items():
        for position, setting in enumerate(settings):
            fields = {"dataset": "ColoredMNIST", "classes": DIGITS, "contexts": DIGITS, "searched": ["lr", "decay"]}
            fields |= {"options": {"ratio": setting}, "recipe": RECIPE}
            fields |= {name: value(row) if callable(value) else value for name, value in about.items()}
            cell = Cell(setting=setting, row=row, algorithm=row, signature=f"{row}{setting}{fields}", runs=[], **fields)
            for trial, draw in np.ndindex(trials, draws):
                hparams = {"lr": 10 ** random.uniform(-4, -2), "decay": draw and 10 ** random.uniform(-7, -4)}
                spec = RunSpec(cell.dataset, {}, setting, "", row, hparams, trial, draw)
                peak = level + 0.03 * position + noise * random.randn()
                curve = [peak - 0.02 * abs(k / (checkpoints / 2) - 1) for k in range(1, checkpoints + 1)]
                records = [_record(100 * (k + 1), acc, cell, random) for k, acc in enumerate(curve)]
                _write_run(root / spec.path, spec, records)
                cell.runs.append(PlannedRun(spec.path, draw, trial))
            cells.append(cell)
    StoredPlan("simulated", cells).write(root)
    return root


def _record(step, acc, cell, random):
    scores = {"acc": acc, "group_mean_acc": acc, "worst_group_acc": (1 - acc) / 2}
    scores |= {"aligned_acc": 1.0, "conflicting_acc": (acc - 0.1) / 0.9}
    groups = (acc + 0.1 * random.randn(len(cell.classes), len(cell.contexts))).clip(0, 1).round(3).tolist()
    metrics = {"train": scores, "train_val": scores, "val": scores, "test": {**scores, "group_acc": groups}}
    return {"step": step, "metrics": metrics, "losses": {}, "seconds": 0}


def _write_run(path, spec, records):
    """Without the engine's syncs to disk, which would take most of the time."""
    path.mkdir(parents=True)
    (path / "run.json").write_text(json.dumps({"format_version": 1, "spec": dataclasses.asdict(spec)}))
    (path / "results.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (path / "done").write_text(json.dumps({"records": len(records)}))


def fail_run(root, index, cause):
    folder = RunFolder(root / StoredPlan.read(root).run_paths()[index])
    (folder.path / "done").unlink()
    folder.mark_failed(cause)
