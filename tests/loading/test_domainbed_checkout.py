"""`--domainbed DIR`, on a miniature checkout. benchmarks/domainbed_classes.py takes a real one."""

import copy
import sys

import pytest
import torch
from helpers import csv_rows, launch, make_trainer
from manual_blocks import run_commands
from miniature_checkout import edit, write_checkout
from own_pictures import write_tree

from cagl_bench import Network, Recipe, UserError, load_model, run_sweep, testing
from cagl_bench.loading.domainbed.featurizer import Featurizer
from cagl_bench.loading.plugin_files import load_plugin_files
from cagl_bench.plugin.fields import as_json
from cagl_bench.plugin.registry import ALGORITHMS
from cagl_bench.store.run_folder import RunFolder

DIGITS = ["--datasets", "ColoredDigits", "--steps", "3", "--checkpoint_freq", "3", "--n_trials", "1"]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield write_checkout(tmp_path / "My DomainBed")
    for name in [name for name in sys.modules if name.partition(".")[0] == "domainbed"]:
        del sys.modules[name]


@pytest.fixture
def loaded(checkout):
    load_plugin_files([checkout])


@pytest.fixture
def sweep(checkout, tmp_path):
    def run(names, *flags):
        algorithms = [f"domainbed:{name}" for name in names.split()]
        return launch(tmp_path / "runs", *DIGITS, "--domainbed", checkout, "--algorithms", *algorithms, *flags)

    return run


def runs(root):
    return [RunFolder(path.parent) for path in sorted(root.rglob("run.json"))]


def test_additions_are_found_and_run_only_by_name(loaded):
    assert set(ALGORITHMS.members()) == {f"domainbed:{name}" for name in ("ERM", "Wobbly", "Sharp", "Unlisted")}
    assert not any(":" in name for name in ALGORITHMS.all())


def test_the_class_gets_each_domains_normalised_pictures_and_takes_its_own_steps(loaded):
    trainer = make_trainer("domainbed:ERM", "domains", normalize="imagenet", dropout=0)
    alone, train_set = copy.deepcopy(trainer.algorithm.model), trainer.algorithm.train_set
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for step in range(3):
        batch = train_set.fetch(trainer.samplers[0](step))
        domains = [((batch.x[rows] - mean) / std, batch.y[rows]) for rows in batch.by_context().values()]
        assert [len(y) for _, y in domains] == [4, 4, 4]
        assert trainer.algorithm.update(batch) == alone.update(domains, None)


@pytest.mark.parametrize("name", ["Wobbly", "Unlisted"])
def test_a_class_resumes_exactly(checkout, name):
    assert {"plain", "domains"} <= set(testing.check_algorithm(f"domainbed:{name}", [checkout], {"network": "mlp"}))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Wobbly", "Unlisted"])
def test_a_class_trains_and_resumes_on_cuda(checkout, name):
    assert testing.check_algorithm(f"domainbed:{name}", [checkout], {"network": "mlp"}, "cuda")


def test_a_class_is_scored_on_shuffled_batches_of_one_domain(loaded, monkeypatch):
    trainer = make_trainer("domainbed:ERM", "domains")
    algorithm, split, batches = trainer.algorithm, trainer.evaluate.splits["train"], []
    stored = torch.cat(list(trainer.evaluate.batches(algorithm, "train"))).flatten(1)

    def oracle(x):
        batches.append(torch.cdist(x.flatten(1), stored).argmin(1).numpy())
        return torch.eye(algorithm.n_classes)[split.labels[batches[-1]]]

    monkeypatch.setattr(trainer.evaluate, "splits", {"train": split})
    monkeypatch.setattr(algorithm, "predict", oracle)
    assert trainer.evaluate(algorithm)["train"]["acc"] == 1
    assert sorted(row for rows in batches for row in rows) == list(range(len(split)))
    assert all(len(set(split.contexts[rows])) == 1 and len(rows) <= 64 for rows in batches)
    assert list(batches[0]) != sorted(batches[0])


def test_values_and_draws_are_the_registrys(sweep, tmp_path):
    assert sweep("Wobbly", "--n_hparams", "2", "--n_trials", "2") == 0
    specs = [run.spec() for run in runs(tmp_path)]
    found = {(spec.draw, spec.trial): (spec.hparams["lr"], spec.hparams["lambda"]) for spec in specs}
    assert found == {(0, 0): (0.01, 1), (0, 1): (0.01, 1), (1, 0): (1 / 100, 1 / 100), (1, 1): (1 / 101, 1 / 101)}


def test_the_class_sees_its_own_keys(loaded):
    given = make_trainer("domainbed:Wobbly", domainbed_warmup=7, noise=0.1, lr=0.5).algorithm.model.hparams
    assert given.items() >= {"warmup": 7, "noise": 0.1, "lr": 0.5, "lambda": 1}.items()
    assert "noise" not in make_trainer("domainbed:Wobbly").algorithm.model.hparams


def test_class_balanced_batches_keep_the_domains_apart(loaded):
    dataset = testing.TinyData({"kind": "context"})  # in each context, one class is ten times as common as another
    trainer = make_trainer("domainbed:ERM", dataset, class_balanced=True, batch_size=400)
    train_set = trainer.algorithm.train_set
    for number, index in enumerate(trainer.samplers[0](0).chunk(3)):
        assert (train_set.contexts[index] == number).all()
        counts = train_set.labels[index].unique(return_counts=True)[1]
        assert len(counts) == 2 and counts.min() > 160


@pytest.mark.parametrize("features", ["", ",features=cnn"])
def test_a_sweep_gives_a_table_and_a_model(checkout, tmp_path, features):
    text = f"ImageFolder:root={write_tree(tmp_path / 'pictures', count=3)},test_env=day,image_size=8{features}"
    flags = {"steps": 3, "n_trials": 1, "command_launcher": "inline", "device": "cpu", "output_dir": tmp_path / "runs"}
    before = sorted(checkout.rglob("*"))
    table = run_sweep(datasets=text, algorithms="domainbed:Wobbly", domainbed=checkout, **flags).table()
    assert "registry's values for RotatedMNIST" in table and "has changed" not in table
    assert sorted(checkout.rglob("*")) == before
    (run,) = runs(tmp_path)
    assert run.state().records[-1]["losses"]["domains"] == 2
    ALGORITHMS.forget_family("domainbed")
    assert [row["algorithm"] for row in csv_rows(tmp_path / "runs")] == ["domainbed:Wobbly"]
    with pytest.raises(UserError, match="--domainbed DIR"):
        load_model(run.path, "last")
    assert load_model(run.path, "last", plugins=[checkout]).classes == ["ant", "bee", "cat"]


def test_an_edit_runs_again_only_what_it_can_reach(sweep, checkout, steps):
    def reruns(*change):
        steps.clear()
        edit(checkout, *change)
        assert sweep("ERM Wobbly") == 0
        return steps.count(0)

    assert sweep("ERM Wobbly") == 0
    assert reruns("algorithms.py", "class Sharp(", "class Sharper(") == 0
    assert reruns("algorithms.py", '"noise", 0.5', '"noise", 0.25') == 1
    assert reruns("hparams_registry.py", '"lambda": 1', '"lambda": 2') == 1
    assert reruns("algorithms.py", "momentum=0.5", "momentum=0.25") == 2


@pytest.mark.slow
def test_a_worker_process_gives_the_same_records(sweep, checkout, tmp_path):
    (file := tmp_path / "sweep.toml").write_text(f'domainbed = "{checkout.name}"\nalgorithms = ["domainbed:Wobbly"]')
    assert sweep("Wobbly") == 0
    flags = {"steps": 3, "checkpoint_freq": 3, "n_trials": 1, "workers": 1, "device": "cpu"}
    run_sweep(file, datasets="ColoredDigits", command_launcher="local", output_dir=tmp_path / "pool", **flags)
    here, there = ([record["losses"] for record in run.state().records] for run in runs(tmp_path))
    assert here == there


@pytest.mark.parametrize(
    ("name", "flags", "code", "words"),
    [
        ("Wobly", [], 2, "domainbed:Wobbly"),
        ("ERM", ["--hparams", '{"resnet18": true}'], 2, 'set "network"'),
        ("Wobbly", ["--hparams", '{"warmup": 0.5}'], 2, "domainbed_warmup"),
        ("ERM", ["--domainbed", "nowhere"], 2, "nowhere is not a DomainBed checkout"),
        ("Sharp", [], 1, "No module named 'a_package_that_is_missing'"),
    ],
)
def test_a_mistake_is_named(sweep, capsys, name, flags, code, words):
    assert sweep(name, *flags) == code
    assert words in "".join(capsys.readouterr())


def test_a_fault_in_the_checkout_is_named_with_its_line(sweep, checkout, capsys):
    edit(checkout, "additions.py", "import torch", "import torch\n1 / 0")
    assert sweep("ERM") == 2
    assert "additions.py, line 3, failed to load" in capsys.readouterr().err


def test_a_rate_that_is_meant_for_another_network_gets_a_note(loaded):
    dataset, algorithm = testing.TinyData({"kind": "domains"}), ALGORITHMS.get("domainbed:ERM")
    dataset.name = "PACS"

    def is_noted(**changes):
        hparams = {**vars(dataset.recipe), **algorithm.defaults_on(dataset), **changes}
        return any("meant for fine-tuning" in note for note in algorithm.notes_on(dataset, hparams))

    assert [is_noted(), is_noted(lr=0.1), is_noted(pretrained=True)] == [True, False, False]


def test_a_resnet_takes_the_further_channel_that_a_class_adds():
    recipe = Recipe(network="resnet18", batch_norm="frozen")
    torch.manual_seed(0)
    usual = Network(recipe, (3, 8, 8), 1).features
    torch.manual_seed(0)
    wider = Featurizer((4, 8, 8), {"cagl_recipe": as_json(vars(recipe))}).train()
    x = torch.rand(2, 3, 8, 8)
    moved = torch.cat([0 * x[:, :1], x[:, 1:], x[:, :1]], 1)  # the fourth channel has the first one's filters
    assert torch.allclose(wider(moved), usual(x), atol=1e-4)


@pytest.mark.slow
def test_the_documented_commands(checkout, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAGL_DATA_DIR", str(tmp_path))
    checkout.rename("DomainBed")
    write_tree(tmp_path / "VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), count=2)
    run_commands("from-domainbed.md", capsys, having="--domainbed")
    assert {row["algorithm"] for row in csv_rows(tmp_path / "runs" / "both")} == {"ERM", "domainbed:ERM"}


def test_a_resnet_is_refused_on_frozen_features(tmp_path, capsys):
    text = f"ImageFolder:root={write_tree(tmp_path / 'pictures', count=2)},test_env=day,image_size=8,features=cnn"
    assert (
        launch(tmp_path / "runs", "--datasets", text, "--algorithms", "ERM", "--hparams", '{"network": "resnet18"}')
        == 2
    )
    assert "takes pixels" in capsys.readouterr().err


def test_a_file_that_the_checkout_reads_as_it_loads_counts(checkout, sweep, tmp_path, steps):
    edit(checkout, "algorithms.py", "class Wobbly", f"SCALE = open({str(tmp_path / 'scale')!r}).read()\nclass Wobbly")
    for scale in "112":
        (tmp_path / "scale").write_text(scale)
        assert sweep("ERM") == 0
    assert len(steps) == 2 * 3
