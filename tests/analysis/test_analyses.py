"""analyze embedding, weights, bias-head and gradcam, on a plugin whose right answers are known."""

import errno
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import launch, make_trainer
from torch import nn

from cagl_bench import analyze

PLUGIN = """
import numpy as np
import torch
from cagl_bench import Algorithm, Data, Dataset, Recipe, Split, register_algorithm, register_dataset

NAMES = ["$\\\\oops$", "=1+1", "_<b>caf\\udce9"]

@register_dataset("Tinted")
class Tinted(Dataset):
    "Noise, with the context's channel brighter. Every tenth training image conflicts."
    recipe = Recipe(network="cnn", batch_size=16, steps=4, evaluations=2)

    def load(self):
        def split(labels, contexts):
            images = np.random.RandomState(0).rand(len(labels), 3, 8, 8) / 4
            images[np.arange(len(labels)), contexts] += 0.5
            return Split(images.astype("float32"), labels, contexts)
        n = np.arange(180)
        return Data(split(n % 3, (n + (n % 10 == 0)) % 3), split(n % 3, n // 3 % 3), NAMES, NAMES, aligned=True)

@register_algorithm("ReadsTint")
class ReadsTint(Algorithm):
    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch.x), batch.y)

    def context_features(self, x):
        return x.mean((2, 3))

    biased_logits = context_features

    def example_weights(self):
        contexts = self.context_features(self.train_set.images(torch.arange(180), False)).argmax(1)
        return 1 + 8.0 * (contexts != self.train_set.labels)

@register_algorithm("Grows")
class Grows(ReadsTint):
    def setup(self):
        super().setup()
        self.register_buffer("seen", torch.zeros(0))
        self.register_buffer("latest", None)

    def loss(self, batch):
        self.seen, self.latest = torch.cat([self.seen, torch.ones(1)]), batch.y
        return super().loss(batch)

@register_algorithm("Forgets")
class Forgets(ReadsTint):
    shift = 0

    def loss(self, batch):
        self.shift = 10
        return super().loss(batch)

    def predict(self, x):
        return self.network(x) + self.shift
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    from cagl_bench.plugin.registry import ALGORITHMS, DATASETS

    folder = tmp_path_factory.mktemp("analyses")
    (folder / "tint.py").write_text(PLUGIN)
    flags = ["--plugin", folder / "tint.py", "--datasets", "Tinted", "--algorithms", "ReadsTint", "ERM", "LfF"]
    with pytest.MonkeyPatch.context() as patch:
        for registry in (ALGORITHMS, DATASETS):
            registry.all()
            patch.setattr(registry, "_entries", dict(registry._entries))
        assert launch(folder, *flags, "--n_trials", 2) == 0
        yield folder


def run(what, folder, *flags):
    return analyze.main([what, "--input_dir", str(folder), "--device", "cpu", *map(str, flags)])


def numbers(folder, stem):
    path = folder / "analysis" / f"{stem}-test_val.csv"
    assert [path.with_suffix(suffix).read_bytes()[1:4] for suffix in (".png", ".pdf")] == [b"PNG", b"PDF"]
    return pd.read_csv(path)


def test_the_probe_reads_context_and_not_class(sweep, capsys):
    assert run("embedding", sweep, "--algorithms", "ReadsTint", "ERM") == 0
    assert "ERM on Tinted, trial 0: it has no context features" in capsys.readouterr().err
    points = numbers(sweep, "embedding-ReadsTint-on-Tinted-trial-0")
    assert points.context_probe_acc[0] == 100 and points.class_probe_acc[0] < 45
    assert len(points) == 144 and "'=1+1" in set(points.context)


def test_weights_balance_the_contexts_and_find_the_conflicting_images(sweep):
    assert run("weights", sweep, "--algorithms", "ReadsTint", "--trials", 1) == 0
    shares = numbers(sweep, "weights-ReadsTint-on-Tinted-trial-1")
    own = shares[shares["class"] == shares.context]
    assert np.allclose(own[["before", "after", "auroc", "conflicting_after"]], [90, 50, 1, 50])
    images = numbers(sweep, "weights-ReadsTint-on-Tinted-trial-1-images")
    assert ((images.image % 10 == 0) == (images.end == "heaviest")).all()


def test_bias_head_puts_methods_side_by_side(sweep, capsys):
    assert run("bias-head", sweep) == 0
    assert "ERM on Tinted: it has no biased head" in capsys.readouterr().err
    curves = numbers(sweep, "bias-head-Tinted")
    assert set(curves.algorithm) == {"ReadsTint", "LfF"} and set(curves.trials) == {2}
    assert list(curves[curves.algorithm == "ReadsTint"].train_acc) == [90, 90]


@pytest.mark.slow
def test_gradcam_shows_both_models_and_marks_mistakes(sweep, capsys):
    pytest.importorskip("captum")
    assert run("gradcam", sweep, "--algorithms", "LfF", "ReadsTint") == 0
    assert "the context model of ReadsTint" in capsys.readouterr().err
    rows = numbers(sweep, "gradcam-LfF-on-Tinted-trial-0")
    assert set(zip(rows.model, rows.layer.str.split(".").str[0], strict=True)) == {
        ("classifier", "network"),
        ("context model", "biased"),
    }
    assert (rows.correct == (rows["class"] == rows.predicted)).all() and not rows.correct.all()


def test_gradcam_points_at_the_evidence_and_declines_an_mlp():
    pytest.importorskip("captum")
    from cagl_bench.analysis.gradcam import AlgorithmOutput, explain
    from cagl_bench.analysis.job import DoesNotApply

    algorithm, x = make_trainer("ERM", network="mlp").algorithm.eval(), torch.zeros(1, 3, 8, 8)
    with pytest.raises(DoesNotApply, match="no convolutional"):
        explain(AlgorithmOutput(algorithm, "predict"), x)
    convolution = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(convolution.weight)
    algorithm.network = nn.Sequential(convolution, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x[0, 1, 2, 5], x[0, 0, 6, 6] = 1, 0.5
    found = explain(AlgorithmOutput(algorithm, "predict"), x)
    assert found.predictions == [1]
    assert found.heat.nonzero().tolist() == found.guided.nonzero().tolist() == [[0, 2, 5]]


def test_the_selected_checkpoint_is_the_one_reopened(sweep):
    from cagl_bench.analysis.job import Analysis, AnalysisRequest

    for rule in ("test_val", "last"):
        job = Analysis(AnalysisRequest("weights", [sweep], selection=rule))
        for finished in (run for runs in job.finished(all_trials=True) for run in runs):
            model = job.reopen(finished)
            test = model.splits["test"]
            predicted = model.algorithm(model.images("test", np.arange(len(test)))).argmax(1).cpu().numpy()
            records = map(json.loads, (finished.run.folder.path / "results.jsonl").read_text().splitlines())
            recorded = {record["step"]: record["metrics"]["test"]["acc"] for record in records}
            assert (predicted == test.labels).mean() == recorded[finished.step]


def test_what_does_not_apply_says_why(sweep, tmp_path, capsys):
    def refused(message, *words):
        return run(*words) == 2 and message in capsys.readouterr().err

    assert refused("no results in", "weights", tmp_path)
    assert refused("does not weight examples", "weights", sweep, "--algorithms", "ERM")
    assert refused("Did you mean 'LfF'", "weights", sweep, "--algorithms", "LfG")
    copy = shutil.copytree(sweep, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pt"))
    assert refused("--skip_model_save", "embedding", copy)
    (next(copy.glob("*/LfF/draw0-trial0-*")) / "model-last.pt").write_bytes(b"torn")
    assert refused("cannot be read", "embedding", copy)


def test_a_model_is_rebuilt_as_load_model_does(sweep, tmp_path, capsys):
    from cagl_bench.analysis.job import Analysis, AnalysisRequest

    flags = ["--plugin", sweep / "tint.py", "--datasets", "Tinted", "--n_trials", 1]
    assert launch(tmp_path, *flags, "--algorithms", "Grows", "Forgets") == 0
    job = Analysis(AnalysisRequest("weights", [tmp_path], selection="last", algorithms=["Grows"], device="cpu"))
    grown = job.reopen(next(job.finished())[0]).algorithm
    assert grown.seen.tolist() == [1] * 4 and grown.latest.shape == (16,)
    assert run("weights", tmp_path, "--algorithms", "Forgets") == 2
    assert "does not predict as it did in training" in capsys.readouterr().err


def test_an_edited_table_stays(sweep, tmp_path):
    edited = tmp_path / "bias-head-Tinted-test_val.csv"
    assert run("bias-head", sweep, "--output_dir", tmp_path) == 0
    table = edited.read_text()
    edited.write_text("mine")
    assert run("bias-head", sweep, "--output_dir", tmp_path) == 0
    assert edited.read_text() == "mine" and edited.with_suffix(".2.csv").read_text() == table


def test_a_read_only_folder_is_refused_with_the_fix(sweep, monkeypatch, capsys):
    def mkdir(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "mkdir", mkdir)
    assert run("bias-head", sweep, "--output_dir", sweep / "new") == 2
    assert "(Read-only file system); give another --output_dir" in capsys.readouterr().err
