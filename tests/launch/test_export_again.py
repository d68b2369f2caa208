"""An export trains its cells again."""

import shutil

import pytest
from helpers import collect, csv_rows, launch, start

import cagl_bench
from cagl_bench.store.plan import StoredPlan

PLUGIN = """
from scaling import FACTOR
from cagl_bench import get_algorithm_class, register_algorithm

@register_algorithm("ClassBalanced")
class Mine(get_algorithm_class("ERM")):
    def loss(self, batch):
        return super().loss(batch) ** FACTOR
"""
SWEEP = """
datasets = ["ColoredDigits:ratio=90"]
algorithms = ["ClassBalanced"]
plugins = ["mine.py"]
n_trials = 1
n_hparams = 2
steps = 4
seed = 3
selection = "blind"
search = { lr = { log_uniform = [0.001, 0.1] } }
variants = [{ algorithm = "ERM", grid = { dropout = [0.1] } }]
"""


def scores(folder):
    return {row["algorithm"]: round(float(row["mean"]), 3) for row in csv_rows(folder, selection="blind")}


@pytest.fixture
def export(tmp_path):
    (home := tmp_path / "home").mkdir()
    for name, text in {"mine.py": PLUGIN, "scaling.py": "FACTOR = 2", "own.toml": SWEEP}.items():
        (home / name).write_text(text)
    assert launch(home / "runs", home / "own.toml") == 0
    (home / "scaling.py").write_text("FACTOR = 3  # edited after the launch")
    assert collect(home / "runs", "--export", tmp_path / "export") == 0
    shutil.rmtree(home)
    return tmp_path / "export"


def test_an_export_keeps_its_groups_and_its_winners_and_runs_none_of_its_code(export, tmp_path, capsys):
    assert cagl_bench.load_charts(export).groups(methods="ClassBalanced").to_dict()
    capsys.readouterr()
    assert collect(export, "--selection", "blind", "--algorithms", "ERM", "--best_hparams") == 0
    (tmp_path / "best.toml").write_text(capsys.readouterr().out)
    assert launch(tmp_path / "best", tmp_path / "best.toml") == 0
    assert scores(tmp_path / "best").items() <= scores(export).items()
    (export / "trap.py").write_text("raise SystemExit('it ran')")
    (export / "sweep.toml").write_text('plugins = ["trap.py"]\n' + (export / "sweep.toml").read_text())
    for source in (export, export / "sweep.toml"):
        assert launch(tmp_path / "again", source, "--algorithms", "ERM") == 0
    assert scores(tmp_path / "again") == scores(tmp_path / "best")


def test_what_several_launches_asked_for_is_exported_whole(tmp_path):
    (tmp_path / "own.toml").write_text(
        'datasets = ["ColoredDigits:data_seed=3"]\nalgorithms = ["ERM", "IRM"]\nn_trials = 1\nsteps = 2\n'
        "search = { irm_lambda = { choice = [1, 10, 100, 1000] } }"
    )
    for flags in (["--n_hparams", 2, "--select_by", "ece"], ["--n_hparams", 3, "--n_hparams_from", 2]):
        assert launch(tmp_path / "runs", tmp_path / "own.toml", *flags) == 0
    assert collect(tmp_path / "runs", "--export", tmp_path / "export") == 0
    assert launch(tmp_path / "again", tmp_path / "export", "--datasets", "ColoredDigits:ratio=95") == 0
    first, again = (StoredPlan.read(tmp_path / name) for name in ("runs", "again"))
    assert again.asked == first.asked and len(again.cells[0].runs) == 1
    assert {path[-10:] for path in again.run_paths()} == {path[-10:] for path in first.run_paths()}


@pytest.mark.slow
def test_another_process_trains_a_plugins_cell_to_the_same_score(export, tmp_path):
    words = ["launch", export, "--output_dir", tmp_path / "again", "--command_launcher", "inline"]
    refused = start("sweep", *words)
    (plugin,) = export.glob("plugins/*/mine.py")
    assert f"add --plugin {plugin}" in refused.communicate()[1] and refused.returncode == 2
    start("sweep", *words, "--plugin", plugin).communicate()
    assert scores(tmp_path / "again") == scores(export)
