"""Planning, extending and superseding sweeps, and the mistakes that stop a launch."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import collect, csv_rows, csv_text, launch
from own_pictures import write_tree

from cagl_bench import data, train
from cagl_bench.launch import launcher
from cagl_bench.launch.executors.inline import train_here
from cagl_bench.launch.executors.slurm.task import on_allocated_device
from cagl_bench.launch.order import make_order
from cagl_bench.launch.plan import make_plan
from cagl_bench.launch.request import SweepRequest, builtin_sweeps, read_sweep
from cagl_bench.launch.rows import plan_rows
from cagl_bench.plugin.dataset import parse_dataset
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.settings import WorkerSettings

SMALL = ["--datasets", "ColoredDigits", "--steps", "4", "--checkpoint_freq", "2", "--n_trials", "1"]
ERM = [*SMALL, "--algorithms", "ERM"]
PLUGIN = """
import torch.nn.functional as F
from cagl_bench import Algorithm, register_algorithm

@register_algorithm("{name}")
class Plugin(Algorithm):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.x), batch.y) * {factor}
"""


def write_plugin(folder, name, factor):
    (path := folder / f"{name}.py").write_text(PLUGIN.format(name=name, factor=factor))
    return path


def finished(root):
    return {path.parent: path.stat().st_mtime_ns for path in root.glob("*/*/*/done")}


def test_a_sweep_leaves_whole_run_folders_and_prints_its_table(tmp_path, capsys):
    assert launch(tmp_path, *SMALL, "--algorithms", "erm", "lff", "--n-trials", "2", "--holdout_fraction=0.2") == 0
    assert "±" in capsys.readouterr().out
    assert [(row["algorithm"], row["setting"], row["n"]) for row in csv_rows(tmp_path)] == [
        ("ERM", "95", "2"),
        ("LfF", "95", "2"),
    ]
    for run in finished(tmp_path):
        models = {f"model-{rule}.pt" for rule in ("last", "test_val", "train_val")}
        assert {path.name for path in run.glob("[!.]*")} == {"run.json", "results.jsonl", "done", *models}
        assert torch.load(run / "model-last.pt", weights_only=True)["step"] == 4


def test_more_trials_draws_and_algorithms_extend_the_plan(tmp_path):
    launch(tmp_path / "stepwise", *ERM)
    before = finished(tmp_path / "stepwise")
    more = [*SMALL, "--n_trials", "2", "--n_hparams", "2", "--algorithms"]
    launch(tmp_path / "stepwise", *more, "ERM")
    launch(tmp_path / "stepwise", *more, "LfF")
    launch(tmp_path / "stepwise", *ERM)
    launch(tmp_path / "at_once", *more, "ERM", "LfF")
    assert before.items() < finished(tmp_path / "stepwise").items()
    assert len(finished(tmp_path / "stepwise")) == 8
    assert csv_text(tmp_path / "stepwise") == csv_text(tmp_path / "at_once")


def test_changed_settings_supersede_the_whole_cell(tmp_path, capsys):
    launch(tmp_path / "used", *ERM, "--n_trials", "2")
    for folder in ("used", "fresh"):
        launch(tmp_path / folder, *ERM, "--hparams", '{"lr": 0.01}')
    assert "superseded" in capsys.readouterr().err
    assert csv_text(tmp_path / "used") == csv_text(tmp_path / "fresh")
    assert len(finished(tmp_path / "used")) == 3
    assert "lr=0.01" in csv_rows(tmp_path / "used")[0]["overrides"]


@pytest.mark.slow
def test_an_edited_plugin_supersedes_its_runs_but_a_moved_one_does_not(tmp_path, capsys):
    flags = [*SMALL, "--algorithms", "Edited", "--plugin"]
    launch(tmp_path / "out", *flags, write_plugin(tmp_path, "Edited", 1), "--datasets", "ColoredDigits:ratio=90")
    old = csv_rows(tmp_path / "out")
    launch(tmp_path / "out", *flags, plugin := write_plugin(tmp_path, "Edited", -1))
    assert "superseded" in capsys.readouterr().err
    (new,) = csv_rows(tmp_path / "out")
    assert len(old) == 2 and new["mean"] != old[0]["mean"]
    command = [sys.executable, "-m", "cagl_bench.sweep", "launch", *flags, plugin.rename(tmp_path / "moved.py")]
    moved = subprocess.run([*command, "--output_dir", tmp_path / "out"], capture_output=True, text=True, check=True)
    assert "1 done; 0 to do" in moved.stderr


def test_identity_ignores_spelling_and_draws_ignore_their_neighbours():
    def specs(dataset, algorithms, **request):
        return make_plan(SweepRequest(datasets=(dataset,), algorithms=algorithms, **request), {}, None).specs

    few = specs("ColoredDigits:ratio=95", ("LfF",), n_hparams=2, n_trials=1)
    many = specs("colored_digits: ratio = 95.0, noise=5e-3", ("ERM", "LfF"), n_hparams=3, n_trials=2)
    assert few.items() < many.items()
    assert len({spec.hparams["q"] for spec in many.values() if spec.algorithm == "LfF"}) == 5


SWEEP = """datasets = "ColoredDigits"
algorithms = ["ERM", "GreedyBiasCorrection"]
n_trials = 1
n_hparams = 3
steps = 2

[hparams]
batch_size = 100000

[[variants]]
algorithm = "LfF"
grid = {q = [0.5, 1]}
search = {loss_decay = {uniform = [0.1, 0.2]}}
"""


@pytest.mark.parametrize("saved", [SWEEP.encode(), SWEEP.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_sweep_file_sets_values_grids_and_searches(tmp_path, saved, capsys):
    (tmp_path / "mine.toml").write_bytes(saved)
    assert launch(tmp_path / "out", tmp_path / "mine.toml", "--n_hparams", "2") == 0
    assert "Skipped GreedyBiasCorrection: it needs a data set that composes" in capsys.readouterr().out
    assert [row["algorithm"] for row in csv_rows(tmp_path / "out")] == ["ERM", "LfF (q=0.5)", "LfF (q=1)"]
    drawn = [RunFolder(run).spec().hparams for run in (tmp_path / "out").glob("*/LfF/draw1-*")]
    assert sorted(values["q"] for values in drawn) == [0.5, 1.0]
    assert all(0.1 <= values["loss_decay"] < 0.2 and values["lr"] == 1e-3 for values in drawn)


def test_the_datasets_flag_also_narrows_variants_with_their_own(tmp_path):
    variant = '[[variants]]\nalgorithm = "{}"\ndatasets = ["{}"]\n'
    text = variant.format("ERM", "BiasedDigits") + variant.format("LfF", "ColoredDigits:ratio=90")
    (tmp_path / "s.toml").write_text(text)
    assert launch(tmp_path / "out", tmp_path / "s.toml", *SMALL) == 0
    assert [(row["algorithm"], row["setting"]) for row in csv_rows(tmp_path / "out")] == [("LfF", "90")]


@pytest.mark.parametrize("name", builtin_sweeps())
def test_built_in_sweeps_name_only_what_exists(name):
    request = read_sweep(name)
    assert request.description and plan_rows(request, {})
    for text in (*request.datasets, *(text for variant in request.variants for text in variant.datasets)):
        dataset_class, options = parse_dataset(text)
        dataset_class(options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algorithms", "IRMCon-IWP"], "Did you mean 'IRMCon-IPW'?"),
        (["--datasets", "ColouredDigits"], "Did you mean 'ColoredDigits'?"),
        (["--datasets", "ColoredDigits:ratio=0.99"], "did you mean 99?"),
        (["--datasets", "ColoredDigits:ratio=101"], "from 10 (unbiased) to 100"),
        (["--datasets", "ColoredDigits:ratio=nan"], "must be a finite number"),
        (["--datasets", "ColoredDigits:raito=95"], "Did you mean 'ratio'?"),
        (["--datasets", "ColoredDigits:95"], "as in ColoredDigits:ratio=95"),
        (["--hparams", '{"batchsize": 5}'], "Did you mean 'batch_size'?"),
        (["--hparams", '{"q": 0.5}'], "unknown hyper-parameter 'q'"),
        (["--hparams", '{"lr": "fast"}'], "'lr' must be a finite number"),
        (["--hparams", '{"batch_size": 2.5}'], "must be a whole number"),
        (["--hparams", '{"batch_size": 0}'], "must be at least 1"),
        (["--hparams", '{"network": "resnet81"}'], "Did you mean 'resnet18'?"),
        (["--hparams", "{lr: 1}"], "not a JSON object"),
        (["--holdout_fraction", "1"], "must be from 0 to 0.99"),
        (["--n_trials", "0"], "flag 'n_trials' must be at least 1"),
        (["--n_trials", "1000000000"], "over the limit"),
        (["--plugin", "nowhere.py"], "cannot read plugin"),
        (["--partition", "gpu"], "add --command_launcher slurm"),
        (["--selection", "train_val"], "--holdout_fraction above 0"),
        (["--no_such_flag"], "unrecognized arguments"),
    ],
)
def test_mistakes_stop_the_launch_with_one_line(tmp_path, capsys, flags, message):
    assert launch(tmp_path / "out", *ERM, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.toml", "datasets = [ColoredDigits]", "not valid TOML"),
        ("s.toml", "n_trails = 3", "Did you mean 'n_trials'?"),
        ("s.toml", 'n_trials = "three"', "must be a whole number"),
        ("s.toml", "[grid]\nlr = 0.1", "must be a list"),
        ("s.toml", "[search]\nlr = {log_uniform = [-5, -3]}", "give values, not exponents"),
        ("s.toml", "[search]\nlr = [1, 2]", "search.lr must be"),
        ("s.toml", '[[variants]]\nname = "x"', "needs algorithm"),
        ("s.toml", '[slurm]\npartiton = "x"', "Did you mean 'partition'?"),
        ("p.py", "def broken(:", "SyntaxError"),
        ("p.py", "\nimport not_installed", "line 2, failed to load: ModuleNotFoundError"),
        ("p.py", PLUGIN.format(name="erm", factor=1), "is taken"),
        ("p.py", PLUGIN.format(name="Bare", factor=1) + "    class HParams:\n        a: int = 1", "@dataclass"),
    ],
)
def test_broken_files_stop_the_launch(tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content)
    assert launch(tmp_path / "out", *(["--plugin"] if name.endswith(".py") else []), tmp_path / name, *ERM) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_failed_runs_are_named_and_the_others_go_on(tmp_path, capsys):
    trigger = tmp_path / "trigger"
    trigger.write_text("0")
    raising = write_plugin(tmp_path, "Raising", f"(1 / int(open({str(trigger)!r}).read()) if self.step == 2 else 1)")
    diverging = write_plugin(tmp_path, "Diverging", "(float('nan') if self.step == 2 else 1)")
    flags = [*SMALL, "--plugin", raising, diverging, "--algorithms", "Raising", "Diverging", "ERM"]
    assert launch(tmp_path / "out", *flags) == 1
    table = capsys.readouterr().out
    assert "ZeroDivisionError: division by zero (stage train, step 3)" in table
    assert "diverged: the loss is nan (stage train, step 3)" in table
    assert [row["n"] for row in csv_rows(tmp_path / "out")] == ["0", "0", "1"]

    trigger.write_text("1")
    assert launch(tmp_path / "out", *flags) == 1
    assert [row["n"] for row in csv_rows(tmp_path / "out")] == ["0", "0", "1"]
    launch(tmp_path / "out", *flags, "--retry_failed")
    assert [row["n"] for row in csv_rows(tmp_path / "out")] == ["1", "0", "1"]


def test_train_gives_the_sweeps_numbers_and_guards_its_folder(tmp_path, capsys):
    launch(tmp_path / "sweep", *ERM, "--n_trials", "2")
    flags = ["--dataset", "ColoredDigits", "--steps", "4", "--checkpoint_freq", "2", "--device", "cpu", "--output_dir"]
    for trial in "01":
        assert train.main([*flags, str(tmp_path / "single" / trial), "--trial_seed", trial]) == 0
    assert csv_text(tmp_path / "single") == csv_text(tmp_path / "sweep")
    assert train.main([*flags, str(tmp_path / "single" / "0"), "--hparams", '{"lr": 1}']) == 2
    assert "choose another --output_dir" in capsys.readouterr().err
    assert json.loads((tmp_path / "single" / "0" / "run.json").read_text())["format_version"] == 2


def test_a_view_that_the_runs_cannot_give_says_what_it_needs(tmp_path, capsys):
    launch(tmp_path, *ERM)
    assert collect(tmp_path, "--selection", "train_val") == 2
    assert "--holdout_fraction above 0" in capsys.readouterr().err


@pytest.mark.parametrize(("lr", "is_flagged"), [(0, True), (0.01, False)])
def test_a_run_that_learns_nothing_is_named_where_there_are_no_domains(tmp_path, capsys, lr, is_flagged):
    flags = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--n_trials", 1, "--steps", 40]
    assert launch(tmp_path, *flags, "--hparams", json.dumps({"lr": lr})) == 0
    assert ("Did not converge: ERM at 95" in capsys.readouterr().out) == is_flagged


def test_a_huge_grid_is_refused_before_it_is_built(tmp_path, capsys):
    names = ("lr", "weight_decay", "dropout", "decay_by", "warmup", "evaluate_after", "epochs", "q", "loss_decay")
    (tmp_path / "s.toml").write_text(
        "[grid]\n" + "".join(f"{name} = {[k / 20 for k in range(1, 11)]}\n" for name in names)
    )
    assert launch(tmp_path / "out", tmp_path / "s.toml", *SMALL, "--algorithms", "LfF") == 2
    assert "at least 1,000,000,000 runs" in capsys.readouterr().err


def test_one_late_draw_is_one_run(tmp_path, steps):
    flags = ["--dataset", "ColoredDigits", "--steps", "2", "--hparams_seed", "1234567", "--device", "cpu"]
    assert train.main([*flags, "--output_dir", str(tmp_path)]) == 0 and steps == [0, 1]


@pytest.mark.parametrize("name", ["../../elsewhere", "/tmp/elsewhere", "a/../../.."])
def test_a_sweeps_name_stays_inside_runs(tmp_path, name):
    (tmp_path / "s.toml").write_text(f'name = "{name}"')
    assert make_order(str(tmp_path / "s.toml"), {}).root.resolve().is_relative_to(Path("runs").resolve())


def test_the_dummy_launcher_prints_no_script_that_a_folders_name_could_extend(tmp_path, capsys):
    assert launch(tmp_path / "x\ntouch made\n", *ERM, "--command_launcher", "dummy") == 0
    assert "\ntouch made\n" not in (printed := capsys.readouterr().out) and "no sbatch script" in printed


QUITTING = """
import sys
from cagl_bench import get_algorithm_class, get_dataset_class, register_algorithm, register_dataset

@register_algorithm("Quits")
class Quits(get_algorithm_class("ERM")):
    {algorithm}

@register_dataset("Gone")
class Gone(get_dataset_class("ColoredDigits")):
    {dataset}
"""


@pytest.mark.parametrize(
    ("algorithm", "dataset", "code"),
    [
        ("def loss(self, batch): sys.exit()", "pass", 1),
        ("def setup(self): sys.exit(0)", "pass", 1),
        ("declines = classmethod(lambda cls, dataset: sys.exit())", "pass", 2),
        ("pass", "def load(self): sys.exit()", 2),
        ("pass", "def setup(self): sys.exit()", 2),
    ],
)
def test_a_plugin_that_exits_is_a_failure_that_names_the_place(tmp_path, capsys, algorithm, dataset, code):
    (plugin := tmp_path / "quitting.py").write_text(QUITTING.format(algorithm=algorithm, dataset=dataset))
    flags = ["--plugin", str(plugin), "--steps", "2", "--n_trials", "1"]
    assert launch(tmp_path / "out", *flags, "--datasets", "Gone", "--algorithms", "Quits") == code
    assert f"was called at {plugin}, line" in capsys.readouterr().err
    assert data.main(["prepare", "Gone", "--plugin", str(plugin)]) == (0 if dataset == "pass" else 2)


def test_a_launcher_prints_its_own_table_when_a_later_one_supersedes_it(tmp_path, capsys, monkeypatch):
    def train_and_be_superseded(*given):
        monkeypatch.setattr(launcher, "train_here", train_here)
        assert launch(tmp_path, *ERM, "--hparams", '{"lr": 0.1}') == 0
        assert "lr=0.1" in capsys.readouterr().out
        return train_here(*given)

    monkeypatch.setattr(launcher, "train_here", train_and_be_superseded)
    assert launch(tmp_path, *ERM) == 0
    printed = capsys.readouterr()
    assert "ERM" in printed.out and "lr=0.1" not in printed.out and "has superseded" in printed.err


def test_a_removed_domain_leaves_the_table(tmp_path):
    write_tree(tmp_path / "pictures", ["bad", "day", "night"], count=6)
    flags = ["--datasets", f"ImageFolder:root={tmp_path / 'pictures'},image_size=8", "--algorithms", "ERM", *SMALL[2:]]
    launch(tmp_path / "used", *flags)
    shutil.rmtree(tmp_path / "pictures" / "bad")
    for folder in ("used", "fresh"):
        launch(tmp_path / folder, *flags)
    assert csv_text(tmp_path / "used") == csv_text(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("device", "gpus", "expected"), [("auto", "", "cpu"), ("auto", "3", "auto"), ("cuda", "", "cuda")]
)
def test_a_slurm_job_takes_no_gpu_that_it_was_not_given(monkeypatch, device, gpus, expected):
    monkeypatch.setenv("SLURM_JOB_GPUS", gpus)
    assert on_allocated_device(WorkerSettings(device=device)).device == expected


def test_domains_that_ran_on_different_pictures_share_no_table(tmp_path, capsys):
    pictures = write_tree(tmp_path / "pictures", count=6)
    flags = ["--datasets", f"ImageFolder:root={pictures},image_size=8", "--algorithms", "ERM", *SMALL[2:]]
    launch(tmp_path / "out", *flags)
    assert "data=" not in capsys.readouterr().out
    next(pictures.rglob("0.png")).unlink()
    launch(tmp_path / "out", *flags, "--test_envs", "dusk")
    tables = {row["setting"]: row["options"] for row in csv_rows(tmp_path / "out")}
    assert tables["day"] == tables["night"] != tables["dusk"] and "average" not in tables
