"""DomainBed's protocol and flags, from pictures to tables and back to a sweep file."""

import statistics

import pytest
import torch
from helpers import collect, csv_rows, launch
from own_pictures import write_tree

from cagl_bench import sweep, train
from cagl_bench.store.plan import StoredPlan
from cagl_bench.store.run_folder import RunFolder

DOMAINS = ["day", "dusk", "night"]
# So slow a rate that checkpoints and draws differ.
BRIEF = ("--steps", 3, "--checkpoint_freq", 1, "--hparams", '{"network": "mlp", "batch_size": 2}', "--skip_model_save")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return f"ImageFolder:root={write_tree(tmp_path_factory.mktemp('pictures'))},image_size=8"


@pytest.fixture(scope="module")
def swept(dataset, tmp_path_factory):
    root, sizes = tmp_path_factory.mktemp("sweep"), ("--n_hparams", 2, "--n_trials", 2)
    assert launch(root, "--datasets", dataset, "--algorithms", "ERM", *sizes, "--leave_one_out", *BRIEF) == 0
    return root


def runs_in(root):
    folders = [RunFolder(path.parent) for path in root.rglob("run.json")]
    return [(folder.spec(), [record["metrics"] for record in folder.state().records]) for folder in folders]


@pytest.mark.parametrize("rule", ["train_val", "oracle", "leave_one_out"])
def test_each_rule_agrees_with_its_definition(swept, rule):
    runs = {(frozenset(spec.setting.split("+")), spec.trial, spec.draw): steps for spec, steps in runs_in(swept)}
    assert len(runs) == (3 + 3) * 2 * 2

    def result(domain, trial):
        others = [other for other in DOMAINS if other != domain]

        def at(draw, step, split, *also):
            return runs[frozenset([domain, *also]), trial, draw][step][split]["domain_acc"]

        def validation(draw, step):
            if rule == "oracle":
                return at(draw, step, "val")[domain] if step == 2 else -1
            if rule == "train_val":
                return sum(at(draw, step, "train_val")[other] for other in others)
            return sum(at(draw, step, "test", other)[other] for other in others)

        draw, step = max(((draw, step) for draw in (1, 0) for step in range(3)), key=lambda pair: validation(*pair))
        return 100 * at(draw, step, "test")[domain]

    expected = {domain: statistics.fmean(result(domain, trial) for trial in (0, 1)) for domain in DOMAINS}
    expected["average"] = statistics.fmean(expected.values())
    assert {row["setting"]: float(row["mean"]) for row in csv_rows(swept, selection=rule)} == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["train_val", "leave_one_out"])
def test_the_best_settings_launch_and_repeat_the_winning_runs(swept, tmp_path, capsys, rule):
    assert collect(swept, "--best_hparams", "--selection", rule) == 0
    (tmp_path / "best.toml").write_text(capsys.readouterr().out)
    assert launch(tmp_path / "again", tmp_path / "best.toml", "--skip_model_save") == 0
    assert "lr=by trial" in capsys.readouterr().out
    original = {spec.identity: steps for spec, steps in runs_in(swept)}
    assert all(original[spec.identity] == steps for spec, steps in runs_in(tmp_path / "again"))
    first, second = (
        [(r["setting"], r["mean"], r["std"]) for r in csv_rows(root, selection=rule)]
        for root in (swept, tmp_path / "again")
    )
    assert first == second


def test_domainbeds_flags(dataset, swept, tmp_path, capsys):
    flags = ["--datasets", dataset, "--algorithms", "ERM", "--n_hparams_from", 1, "--n_hparams", 2, "--n_trials", 1]
    flags += ["--single_test_envs", "--skip_confirmation", "--holdout_fraction", 0.2]
    flags += ["--task", "domain_generalization", "--data_dir", tmp_path, "--seed", 0, *BRIEF]
    assert launch(tmp_path / "one", *flags, "--test_envs", 2) == 0
    ((spec, steps),) = runs_in(tmp_path / "one")
    assert (spec.setting, spec.draw) == ("night", 1) and spec.path in StoredPlan.read(swept).run_paths()
    lines = capsys.readouterr().out.splitlines()
    header, row = (next(line for line in lines if line.startswith(word)).split() for word in ("Algorithm", "ERM"))
    assert header[1:] == ["night", "average"] and len([word for word in row if word[0].isdigit()]) == 1
    assert sweep.main(["delete_incomplete", *map(str, flags), "--output_dir", str(tmp_path / "one")]) == 0
    assert len(runs_in(tmp_path / "one")) == 1

    flags = ["--dataset", dataset, "--test_envs", 2, "--hparams_seed", 1, "--trial_seed", 0, "--device", "cpu", *BRIEF]
    assert train.main([*flags, "--uda_holdout_fraction", 0, "--output_dir", tmp_path / "train"]) == 0
    assert runs_in(tmp_path / "train") == [(spec, steps)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--datasets", "SVIRO"], "ImageFolder:root="),
        (["--task", "domain_adaptation"], "--task is not supported"),
        (["--uda_holdout_fraction", "0.1"], "not supported"),
        (["--save_model_every_checkpoint"], "not supported"),
        (["--test_envs", "0", "1", "2"], "leaves no domain"),
        (["--test_envs", "3"], "unknown domain '3'"),
        (["--command_launcher", "multi_gpu"], "GPU|CUDA"),
    ],
)
def test_what_is_not_supported_says_so(dataset, tmp_path, capsys, flags, message):
    if "multi_gpu" in flags and torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    assert launch(tmp_path, "--datasets", dataset, "--algorithms", "ERM", *flags) == 2
    error = capsys.readouterr().err
    assert any(words in error for words in message.split("|"))
