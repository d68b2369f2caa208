"""A data set's own metrics, plugins' metrics and rules, and the weights that follow them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import collect, csv_rows, launch

import cagl_bench
from cagl_bench import UserError, load_model, load_results, register_selection
from cagl_bench.protocol.metric_catalogue import FUNCTIONS
from cagl_bench.protocol.selection import RULES, Draw, best_of
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.training.scoring import BestWeights, Scoring

DATA = """
import numpy as np
from cagl_bench import *

@register_dataset("Plain")
class Plain(Dataset):
    recipe = Recipe(network="mlp", steps=12, evaluations=12, lr=0.01, batch_size=16)

    def load(self):
        random = np.random.RandomState(0)
        labels, contexts = random.randint(2, size=(2, 400))
        images = (random.randn(400, 1, 4, 4) + 0.3 * labels[:, None, None, None]).astype("float32")
        everything = Split(images, labels, contexts)
        return Data(everything.subset(np.arange(100)), everything.subset(np.arange(100, 400)))

@register_dataset("Own")
class Own(Plain):
    metric, select_by = "worst_group_acc", "ece"
"""
SCORES = """
import numpy as np
from cagl_bench import register_metric, register_selection

@register_metric("nll", higher_is_better=False, percent=False)
def nll(probabilities, labels, contexts):
    return -np.log(probabilities[np.arange(len(labels)), labels]).mean()

@register_selection("third", splits=["train"])
def third(checkpoints):
    return [-abs(checkpoint.step - 3) for checkpoint in checkpoints]
"""


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "data.py").write_text(DATA)
    (tmp_path / "scores.py").write_text(SCORES)

    def run(*flags, datasets=("Plain",), trials=1):
        words = ["--plugin", tmp_path / "data.py", "--datasets", *datasets, "--algorithms", "ERM"]
        return launch(tmp_path / "out", *words, "--n_trials", trials, *flags)

    return run


def records(folder):
    return RunFolder(next(folder.glob("*/*/*/run.json")).parent).state().records


def best(folder, metric, sign=1):
    return max(records(folder), key=lambda record: sign * record["metrics"]["val"][metric])


def test_each_table_takes_its_data_sets_metrics_until_a_launch_names_others(sweep, tmp_path, capsys):
    out = tmp_path / "out"

    def shown(**view):
        return {row["dataset"]: (row["metric"], row["select_by"]) for row in csv_rows(out, **view)}

    assert sweep(datasets=["Plain", "Own"]) == 0
    assert "Test worst_group_acc in percent" in capsys.readouterr().out
    assert shown() == {"Plain": ("acc", "acc"), "Own": ("worst_group_acc", "ece")}
    assert shown(metric="acc", select_by="acc")["Own"] == ("acc", "acc")
    assert float(csv_rows(out)[0]["mean"]) == pytest.approx(load_results(out).acc[0])
    for row in load_results(out).itertuples():
        assert load_model(row.run).step == row.step
    assert collect(out, "--format", "html") == 0
    assert "<option selected>usual</option>" in capsys.readouterr().out

    assert sweep("--select_by", "auroc") == 0 == sweep()
    assert capsys.readouterr().err.count("0 to do") == 2
    assert collect(out, "--export", tmp_path / "export") == 0
    assert shown() == {"Plain": ("acc", "auroc"), "Own": ("worst_group_acc", "auroc")}
    assert [row["select_by"] for row in csv_rows(tmp_path / "export")] == ["auroc"] * 2


def test_load_model_gives_the_tables_checkpoint_or_says_that_it_was_not_kept(sweep, tmp_path):
    out = tmp_path / "out"
    assert sweep("--select_by", "ece") == 0
    (run,), kept = load_results(out).run, {best(out, "ece", -1)["step"], 12}
    assert load_model(run).step == best(out, "ece", -1)["step"] and load_model(run, "oracle").step == 12
    others = {name: best(out, name)["step"] for name in ("acc", "worst_group_acc", "auroc", "worst_class_acc")}
    name, step = next((name, step) for name, step in others.items() if step not in kept)
    with pytest.raises(UserError, match=f"step {step} .* not kept.* --select_by {name}"):
        load_model(run, select_by=name)


@pytest.mark.slow
def test_a_plugins_metric_and_rule_reach_workers_and_tables_need_no_plugin(sweep, tmp_path):
    out, plugin = tmp_path / "out", tmp_path / "scores.py"
    flags = ["--metric", "nll", "--select_by", "nll", "--selection", "third", "--command_launcher", "local"]
    assert sweep("--plugin", plugin, *flags) == 0
    (run,) = load_results(out).run
    assert load_model(run, "third").step == 3 == load_results(out, selection="third").step[0]
    expected = best(out, "nll", -1)["metrics"]["test"]["nll"]
    assert load_results(out).nll[0] == expected
    code = (
        "import sys; from cagl_bench.collect_results import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    text = subprocess.check_output([sys.executable, "-c", code, "--input_dir", out], encoding="utf-8")
    assert "Test nll (lower is better)" in text and f"{expected:.3f}" in text


def test_an_edited_or_unrecorded_metric_is_never_pooled(sweep, tmp_path, capsys):
    out, plugin = tmp_path / "out", tmp_path / "scores.py"
    assert sweep() == 0 == sweep("--plugin", plugin, trials=2)
    (row,) = csv_rows(out, metric="nll")
    assert row["n"] == "1" and "never recorded nll" in row["warnings"]
    plugin.write_text(SCORES.replace("np.log(", "np.log2("))
    assert collect(out, "--plugin", plugin, "--select_by", "nll") == 2
    assert "another version of its code" in capsys.readouterr().err
    assert sweep("--plugin", plugin, trials=3) == 0
    FUNCTIONS.forget("nll")
    assert csv_rows(out, metric="nll")[0]["n"] == "1"
    assert load_results(out).nll.notna().tolist() == [False, False, True]


@pytest.mark.slow
def test_a_scripts_metric_reaches_workers(sweep, tmp_path):
    @cagl_bench.register_metric("contexts_seen", percent=False, needs_contexts=True)
    def contexts_seen(probabilities, labels, contexts):
        return len(np.unique(contexts))

    assert sweep("--command_launcher", "local") == 0
    assert csv_rows(tmp_path / "out", metric="contexts_seen")[0]["mean"] == "2.0"


def record(step, **val):
    return {"step": step, "metrics": {"train": val, "val": val, "test": {"acc": 0.123}}, "losses": {}}


def test_a_rule_sees_no_test_score_and_only_the_context_metrics_that_it_names():
    seen = []
    register_selection("spy")(lambda checkpoints: seen.extend(checkpoints) or [c.score["val"] for c in checkpoints])
    history = [record(1, ece=0.3, worst_group_acc=0.456), record(2, ece=0.1), record(3, ece=0.2)]
    assert best_of(RULES["spy"], [Draw(0, history)], "ece", -1)[1].record["step"] == 2
    assert "0.123" not in json.dumps(seen) and "0.456" not in json.dumps(seen)
    with pytest.raises(UserError, match="may see only"):
        register_selection("cheat", splits=["test"])


def test_resuming_under_another_metric_keeps_no_wrong_best():
    history = [record(1, acc=0.9, ece=0.3), record(2, acc=0.5, ece=0.1), record(3, acc=0.5, ece=0.2)]
    weights = BestWeights(Scoring("ece"), "acc")
    weights.restore(history[:2], {"test_val": {"step": 1, "score": 0.9}})
    weights.update(history, dict)
    assert weights.by_rule == {}
    weights.update([*history, record(4, ece=0.05)], dict)
    assert weights.by_rule["test_val"]["step"] == 4
