"""Output folders with simulated records, for testing and timing reports without training."""

import dataclasses
import json

import numpy as np

from cagl_bench import Recipe
from cagl_bench.protocol.metric_catalogue import BUILT_IN
from cagl_bench.store.plan import Cell, PlannedRun, StoredPlan
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.store.spec import RunSpec

DIGITS = [str(k) for k in range(10)]
RECIPE = dataclasses.asdict(Recipe())
AWKWARD_NAMES = ["<script>alert(1)</script>", "a_b 50% | *c* & $x^2$ #1 {\\}", "=1+1", "[x](y) --é 中"]


def write_sweep(root, levels, settings=("99",), trials=3, draws=1, checkpoints=4, noise=0.01, current=False, **about):
    """`levels` gives each row's accuracy, which its middle checkpoint reaches; the last is 2 points lower.

    Each later setting adds 3 points. `about` sets fields of the cells: a value, or a function of the row.
    Runs hold what release 0.1.0 recorded. With `current` they hold all metrics, their cost and their groups' sizes.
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
                records = [_record(100 * (k + 1), acc, cell, random, current) for k, acc in enumerate(curve)]
                sizes = [[100 + i + 10 * j for j in range(len(cell.contexts))] for i in range(len(cell.classes))]
                summary = {"steps": 150 * checkpoints, "cpu_seconds": 2.5, "group_sizes": sizes} if current else {}
                _write_run(root / spec.path, spec, records, summary)
                cell.runs.append(PlannedRun(spec.path, draw, trial))
            cells.append(cell)
    StoredPlan("simulated", cells).write(root)
    return root


def _record(step, acc, cell, random, all_metrics=False):
    scores = {"acc": acc, "group_mean_acc": acc, "worst_group_acc": (1 - acc) / 2}
    scores |= {"aligned_acc": 1.0, "conflicting_acc": (acc - 0.1) / 0.9}
    if all_metrics:
        scores |= {name: acc * random.uniform(0.9, 1) for name in BUILT_IN if name not in scores}
    groups = (acc + 0.1 * random.randn(len(cell.classes), len(cell.contexts))).clip(0, 1).round(3).tolist()
    metrics = {"train": scores, "train_val": scores, "val": scores, "test": {**scores, "group_acc": groups}}
    if all_metrics:  # and no two splits alike
        for split in ("train", "train_val", "val"):
            metrics[split] = {name: round(value + 0.01 * random.randn(), 8) for name, value in scores.items()}
    return {"step": step, "metrics": metrics, "losses": {}, "seconds": 0}


def _write_run(path, spec, records, summary=()):
    """Without the engine's syncs to disk, which would take most of the time."""
    path.mkdir(parents=True)
    (path / "run.json").write_text(json.dumps({"format_version": 1, "spec": dataclasses.asdict(spec)}))
    (path / "results.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (path / "done").write_text(json.dumps({"records": len(records), **dict(summary)}))


def fail_run(root, index, cause):
    folder = RunFolder(root / StoredPlan.read(root).run_paths()[index])
    (folder.path / "done").unlink()
    folder.mark_failed(cause)
