import os
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import FEWER_REPEATS, launch
from own_pictures import write_picture, write_tree
from PIL import Image

from cagl_bench import UserError, get_dataset_class, load_model, testing
from cagl_bench.plugin.algorithm import misfit
from cagl_bench.plugin.networks import Network
from cagl_bench.plugin.recipe import Recipe
from cagl_bench.plugin.registry import ALGORITHMS
from cagl_bench.protocol.splits import split_for_trial
from cagl_bench.sources.pictures import ImageFormat
from cagl_bench.store.run_folder import RunFolder
from cagl_bench.store.spec import RunSpec
from cagl_bench.training.run import open_dataset
from cagl_bench.training.saved_models import save_models

PLUGIN = """
import torch
from torch import nn
from cagl_bench import get_algorithm_class, register_algorithm, register_network

@register_algorithm("Ordinary")
class Ordinary(get_algorithm_class("ERM")):
    pass

@register_algorithm("Shifted")
class Shifted(Ordinary):
    def setup(self):
        self.register_buffer("shifts", torch.zeros(0, 3))

    def update(self, batch):
        self.shifts = torch.cat([self.shifts, torch.tensor([[9.0, 0, 0]])])
        return super().update(batch)

    def predict(self, x):
        return self.network(x) + self.shifts.sum(0)

@register_algorithm("Forgetful")
class Forgetful(Ordinary):
    def predict(self, x):
        return self.network(x) + self.step

@register_network("pooled")
def pooled(shape):
    return nn.AdaptiveAvgPool2d(1)
"""
BUILT_IN = [name for name, algorithm in ALGORITHMS.all().items() if algorithm.__module__.startswith("cagl_algorithms")]


def trained(root, *flags, algorithm="ERM", size=8):
    """The folder of one run on root/pictures."""
    dataset = f"ImageFolder:root={write_tree(root / 'pictures')},test_env=night,image_size={size},fit=crop"
    assert launch(root / algorithm, "--datasets", dataset, "--algorithms", algorithm, "--n_trials", 1, *flags) == 0
    return next((root / algorithm).rglob("run.json")).parent


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("model"), "--steps", 30, "--checkpoint_freq", 3)


@pytest.mark.parametrize(("rule", "split"), [("test_val", "val"), ("train_val", "train_val"), ("last", None)])
def test_the_model_is_the_checkpoint_that_the_rule_picks(run, rule, split):
    spec, records = RunFolder(run).spec(), RunFolder(run).state().records
    record = max(records, key=lambda record: record["metrics"][split]["acc"]) if split else records[-1]
    test = split_for_trial(open_dataset(spec, None).data, 0, spec.holdout_fraction)["test"]
    files = sorted(run.parents[3].glob("pictures/*/*/*.png"))
    model, paths = load_model(run, selection=rule), [files[row] for row in test.rows]
    correct = [name == path.parent.name for name, path in zip(model.predict(paths), paths, strict=True)]
    assert (model.step, sum(correct) / len(correct)) == (record["step"], record["metrics"]["test"]["acc"])
    assert torch.equal(model.preprocess(paths), model.preprocess(test.images[test.rows]))


def test_it_needs_no_training_data_and_leaves_the_random_state(tmp_path, monkeypatch):
    moved = shutil.move(trained(tmp_path, "--steps", 30), tmp_path / "moved")
    shutil.rmtree(tmp_path / "pictures")
    monkeypatch.setenv("CAGL_CACHE_DIR", str(tmp_path / "no cache"))
    state = torch.get_rng_state()
    model = load_model(str(moved), "last")
    assert torch.equal(state, torch.get_rng_state())
    assert model.classes == ["ant", "bee", "cat"] and model.predict([]) == []
    assert model.predict(write_picture(tmp_path / "new.jpg", "bee")) == ["bee"]
    assert model.predict([Image.new("RGB", (50, 30), (60, 60, 220))]) == ["cat"]
    with pytest.raises(UserError, match=r"shape \(3, 8, 8\)"):
        model.predict(torch.zeros(1, 3, 9, 9))


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_every_algorithm_is_rebuilt_exactly(name, tmp_path):
    datasets = (testing.TinyData({"kind": kind}) for kind in ("domains", *testing.KINDS))
    dataset = next(dataset for dataset in datasets if not misfit(ALGORITHMS.get(name), dataset))
    trainer = testing.make_trainer(name, dataset, FEWER_REPEATS.get(name))
    trainer.set_lengths([2] * len(trainer.stages))
    while not trainer.finished:
        trainer.advance()
    folder, algorithm = RunFolder(tmp_path), trainer.algorithm.eval()
    folder.write_description(
        RunSpec("Tiny", {}, "", "", name, {**vars(algorithm.recipe), **vars(algorithm.hparams)}), {}
    )
    save_models(trainer, folder)
    folder.mark_done(trainer.records)
    x = torch.from_numpy(dataset.data.test.images) / 255
    assert torch.equal(load_model(tmp_path, "last")(x), algorithm.predict(x))


def test_a_data_sets_own_way_of_reading_pictures_is_kept(tmp_path, monkeypatch):
    class Negative(ImageFormat):
        def apply(self, picture):
            return 255 - super().apply(picture)

    monkeypatch.setattr(get_dataset_class("ImageFolder"), "image_format", lambda self: Negative(8))
    model = load_model(trained(tmp_path, "--steps", 1))
    assert model.preprocess(Image.new("RGB", (9, 9), "white")).max() == 0


def test_a_model_file_cannot_run_code(run, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    copy = shutil.copytree(run, tmp_path / "copy")
    torch.save({"weights": Payload()}, copy / "model-last.pt")
    with pytest.raises(UserError, match="more than plain weights"):
        load_model(copy, "last")
    assert not (tmp_path / "ran").exists()


def test_mistakes_name_the_fix(run, tmp_path):
    for arguments, message in [
        ((run.parents[2],), f"such as .*{run.name}"),
        ((run, "best"), "unknown selection"),
        ((run, "leave_one_out"), "use train_val or last"),
        ((trained(tmp_path, "--steps", 1, "--skip_model_save"),), "--skip_model_save"),
    ]:
        with pytest.raises(UserError, match=message):
            load_model(*arguments)


@pytest.fixture
def plugin_runs(tmp_path, monkeypatch):
    """Runs of the plugin's parts, in a process that has since forgotten them."""
    from cagl_bench.loading import plugin_files as loading
    from cagl_bench.plugin import registry

    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    flags = ("--plugin", plugin, "--steps", 2)

    def isolate(patch):
        for known in (registry.ALGORITHMS, registry.NETWORKS):
            patch.setattr(known, "_entries", dict(known._entries))
        patch.setattr(loading, "_plugin_files", {})

    with monkeypatch.context() as patch:
        isolate(patch)
        runs = {name: trained(tmp_path, *flags, algorithm=name) for name in ("Ordinary", "Shifted", "Forgetful")}
        runs["pooled"] = trained(tmp_path, *flags, "--hparams", '{"network": "pooled"}')
    isolate(monkeypatch)
    return plugin, runs


def test_a_plugin_runs_only_when_the_caller_names_it(plugin_runs):
    plugin, runs = plugin_runs
    assert load_model(runs["Ordinary"]).classes == ["ant", "bee", "cat"]
    for name, message in (("Shifted", "the algorithm Shifted"), ("pooled", "the network pooled")):
        with pytest.raises(UserError, match=f"needs {message}; give its file"):
            load_model(runs[name])
    assert load_model(runs["Shifted"], "last", plugins=[plugin]).predict(Image.new("RGB", (8, 8), "blue")) == ["ant"]
    assert load_model(runs["pooled"]).model.n_features == 3
    with pytest.raises(UserError, match="does not predict as it did in training"):
        load_model(runs["Forgetful"], "last")


@pytest.mark.slow
@pytest.mark.parametrize(("network", "features"), [("resnet18", 512), ("timm/resnet10t", 512), ("cnn", 128)])
def test_backbones_take_grey_pictures(network, features):
    built = Network(Recipe(network=network), (1, 16, 16), 5)
    assert (built.n_features, built(torch.rand(2, 1, 16, 16)).shape) == (features, (2, 5))


@pytest.mark.parametrize(
    ("hparams", "message"), [('{"network": "resnet19"}', "Did you mean"), ('{"pretrained": true}', "no pretrained")]
)
def test_a_wrong_backbone_stops_the_launch(tmp_path, capsys, hparams, message):
    dataset = f"ImageFolder:root={write_tree(tmp_path / 'pictures')},image_size=8"
    assert launch(tmp_path / "out", "--datasets", dataset, "--algorithms", "ERM", "--hparams", hparams) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_pretrained_weights_are_opt_in_noted_and_not_needed_to_load(tmp_path, capsys):
    timm, name = pytest.importorskip("timm"), "resnet18.a1_in1k"
    try:
        published = timm.create_model(name, pretrained=True).conv1.weight
    except (OSError, RuntimeError) as error:
        pytest.skip(f"cannot download {name}: {error}")
    for pretrained in ("false", "true"):
        hparams = f'{{"network": "timm/{name}", "pretrained": {pretrained}, "lr": 0}}'
        run = trained(tmp_path / pretrained, "--steps", 1, "--hparams", hparams, size=16)
        assert ("pretrained" in capsys.readouterr().out) == (pretrained == "true")
        assert torch.equal(load_model(run).model.features[1].conv1.weight, published) == (pretrained == "true")
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    subprocess.run(
        [sys.executable, "-c", f"import cagl_bench; cagl_bench.load_model({str(run)!r})"], env=offline, check=True
    )
