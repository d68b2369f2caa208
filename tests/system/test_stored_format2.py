"""What release 0.2.0 stored still opens, prints the same numbers, and goes on where it stopped."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import collect, launch
from stored_folders import assert_ends_as_it_would_have, assert_table

from cagl_bench import analyze, audit, load_model, predict, train
from cagl_bench.store.run_folder import RunFolder

FINISHED = ["finished", "plugin", "halved", "folder", "features"]
INTERRUPTED = ["interrupted", "two-stages-interrupted", "plugin-interrupted", "features-interrupted"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacked into the working folder; gives each folder's flags and tables."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("folder", [*FINISHED, *INTERRUPTED, "single", "export"])
def test_a_stored_folder_prints_the_same_numbers(stored, folder):
    assert_table(folder, stored[folder]["csv"])


@pytest.mark.parametrize("folder", FINISHED)
def test_launching_a_finished_sweep_again_runs_nothing(stored, steps, folder):
    assert launch(folder, *stored[folder]["flags"]) == 0
    assert steps == []
    assert_table(folder, stored[folder]["csv"])


def test_a_single_run_is_not_trained_again_and_its_model_loads(stored, steps):
    assert train.main([*stored["single"]["flags"], "--output_dir", "single"]) == 0
    assert steps == []
    assert load_model("single").probabilities(torch.rand(2, 3, 8, 8)).shape == (2, 10)


@pytest.mark.parametrize("folder", INTERRUPTED)
def test_an_interrupted_run_resumes(stored, steps, folder):
    assert launch(folder, *stored[folder]["flags"]) == 0
    (path,) = stored[folder]["last_losses"]
    assert len(steps) == RunFolder(Path(folder, path)).state().summary.steps - stored[folder]["steps_done"]
    assert_ends_as_it_would_have(folder, stored[folder])


def test_an_export_takes_the_same_runs_again(stored):
    assert collect("finished", "--export", "export") == 0
    assert_table("export", stored["export"]["csv"])


@pytest.mark.parametrize(("model", "table"), [("audit", "audit.csv"), ("features/*/*/draw*", "features.csv")])
def test_a_model_on_frozen_features_predicts_as_it_did(stored, model, table):
    folder = str(next(Path().glob(model)))
    assert predict.main([folder, "pictures", "--output", "now.csv", "--plugin", "backbone.py"]) == 0
    for now, then in zip(rows("now.csv"), rows(table), strict=True):
        assert (now["path"], now["predicted"]) == (then["path"], then["predicted"])
        assert float(now["probability"]) == pytest.approx(float(then["probability"]), abs=1e-4)


def test_an_audit_can_be_run_again_into_its_folder(stored):
    def splits():
        return {Path(row["path"]).parts[-2:]: row["split"] for row in rows("audit/pictures.csv")}

    before = splits()
    assert audit.main([*stored["audit"]["flags"], "--ignore", "named"]) == 0
    assert splits() == before


def test_stored_charts_and_figures_are_still_known_as_ours(stored):
    def files():
        return sorted(path for folder in ("charts", "finished/analysis") for path in Path(folder).glob("[!.]*"))

    before = files()
    assert collect("finished", "--charts", "charts", "--chart_kinds", "ranking") == 0
    assert analyze.main(["bias-head", "--input_dir", "finished", "--algorithms", "LfF"]) == 0
    assert files() == before
