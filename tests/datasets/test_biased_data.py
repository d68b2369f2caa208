"""Corrupted CIFAR-10, BAR and the authors' released files, on tiny files in the official formats."""

import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import csv_rows, finish, launch
from PIL import Image

from cagl_bench import UserError, get_algorithm_class, testing
from cagl_bench.launch.request import read_sweep
from cagl_bench.launch.rows import plan_rows
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.resolution import default_hparams
from cagl_datasets import bar
from cagl_datasets.biased import cifar as _cifar


def pixels(*shape, seed=0):
    return np.random.RandomState(seed).randint(256, size=shape).astype(np.uint8)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def one(text, data_dir=None):
    (dataset,) = expand_dataset(text, data_dir)
    return dataset


@pytest.fixture
def cifar_dir(tmp_path, monkeypatch):
    """Unpacked batches of 40 images, and stand-ins for the frost photographs."""
    folder = tmp_path / "cifar10/cifar-10-batches-py"
    folder.mkdir(parents=True)
    for seed, name in enumerate(_cifar.BATCH_MD5):
        batch = {"data": pixels(40, 3072, seed=seed), "labels": [*range(10)] * 4, "batch_label": name}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    for name in _cifar.FROST_MD5:
        save(path := tmp_path / "cifar10/frost" / name, pixels(200, 180, 3))
        monkeypatch.setitem(_cifar.FROST_MD5, name, hashlib.md5(path.read_bytes()).hexdigest())
    return tmp_path


def test_cifar_loads_alike_from_batches_unpacked_and_archived(cifar_dir):
    clean, unpacked = _cifar.cifar10(cifar_dir), one("CorruptedCIFAR10:ratio=95", cifar_dir).fingerprint
    assert np.array_equal(clean["test"], pixels(40, 3, 32, 32, seed=5)) and len(clean["train"]) == 200
    assert not clean["official"]
    shutil.make_archive(cifar_dir / "cifar10/cifar-10-python", "gztar", cifar_dir / "cifar10", "cifar-10-batches-py")
    shutil.rmtree(cifar_dir / "cifar10/cifar-10-batches-py")
    assert one("CorruptedCIFAR10:ratio=95", cifar_dir).fingerprint == unpacked


def test_cifar_is_official_by_the_checksums_of_its_batches(cifar_dir, monkeypatch):
    for path in (cifar_dir / "cifar10/cifar-10-batches-py").iterdir():
        monkeypatch.setitem(_cifar.BATCH_MD5, path.name, hashlib.md5(path.read_bytes()).hexdigest())
    assert one("CorruptedCIFAR10:ratio=95", cifar_dir).data.official


def test_cifar_loads_from_class_folders(tmp_path):
    for part in ("train", "test"):
        for k, name in enumerate(_cifar.CLASSES):
            save(tmp_path / f"cifar10/{part}/{name}/1.png", pixels(32, 32, 3, seed=k))
    clean = _cifar.cifar10(tmp_path)
    assert clean["train_labels"].tolist() == [*range(10)] and not clean["official"]
    assert np.array_equal(clean["test"][3].transpose(1, 2, 0), pixels(32, 32, 3, seed=3))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_batch_cannot_run_code(cifar_dir):
    (cifar_dir / "cifar10/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Touch(cifar_dir / "ran")))
    with pytest.raises(UserError, match="test_batch is not a CIFAR-10 batch.*would run"):
        _cifar.cifar10(cifar_dir)
    assert not (cifar_dir / "ran").exists()


def test_missing_batches_and_wrong_frost_are_named(cifar_dir):
    (cifar_dir / "cifar10/cifar-10-batches-py/data_batch_2").unlink()
    with pytest.raises(UserError, match="lacks data_batch_2"):
        _cifar.cifar10(cifar_dir)
    save(cifar_dir / "cifar10/frost/frost4.jpg", pixels(9, 9, 3))
    with pytest.raises(UserError, match="published frost4.jpg"):
        _cifar.frost_photos(cifar_dir)


def test_corruptions_follow_the_ratio_and_the_options(cifar_dir):
    data = one("CorruptedCIFAR10:ratio=55", cifar_dir).data
    assert np.mean(data.train.labels == data.train.contexts) == 0.55
    is_flat = data.train.images.std((1, 2, 3)) < 20
    assert np.array_equal(is_flat, data.train.contexts == data.contexts.index("contrast"))
    changes = ("ratio=55", "ratio=95", "ratio=55,severity=4", "ratio=55,data_seed=1", "ratio=55,split=dev")
    assert len({one(f"CorruptedCIFAR10:{change}", cifar_dir).fingerprint for change in changes}) == len(changes)
    assert one("CorruptedCIFAR10:ratio=55,recipe=paper", cifar_dir).fingerprint == data.fingerprint()


@pytest.fixture(scope="module")
def bar_dir(tmp_path_factory):
    """GitHub's archive, with 19 training and 5 test images a class."""
    root = tmp_path_factory.mktemp("bar")
    for k, name in enumerate(bar.CLASSES):
        for n in range(24):
            save(root / f"BAR-abc/{'train' if n < 19 else 'test'}/{name}_{n}.jpg", pixels(40, 60, 3, seed=24 * k + n))
    save(root / "BAR-abc/resources/teaser.png", pixels(9, 9, 3))
    shutil.make_archive(root / "bar/BAR", "zip", root, "BAR-abc")
    return root


def test_images_moved_into_bar_training_leave_the_evaluation_pool(bar_dir):
    original, high, low = (one(f"BAR:ratio={ratio}", bar_dir).data for ratio in (100, 99, 95))
    assert [(len(d.train), len(d.test)) for d in (original, high, low)] == [(114, 30), (115, 29), (120, 24)]
    assert not set(low.train.rows) & set(low.test.rows) and set(high.train.rows) < set(low.train.rows)
    assert np.bincount(low.test.labels).tolist() == [4] * 6 and not low.official
    with pytest.raises(UserError, match="raise the ratio"):
        one("BAR:ratio=60", bar_dir).load()


def test_bar_can_validate_on_the_first_fifth_of_its_test_list(bar_dir):
    usual, first = (one(f"BAR:ratio=100,validation={way}", bar_dir).data for way in ("random", "first"))
    assert usual.val is None and first.val.labels.tolist() == [0] * 5 + [1]
    assert [*first.val.rows, *first.test.rows] == usual.test.rows.tolist()


def test_bar_is_official_by_the_bytes_of_its_pictures(bar_dir, monkeypatch):
    content = b"".join(path.read_bytes() for path in sorted(bar_dir.glob("BAR-abc/*/*.jpg")))
    monkeypatch.setattr(bar, "OFFICIAL_SHA256", hashlib.sha256(content).hexdigest())
    assert one("BAR:ratio=95", bar_dir).data.official


def test_bar_loads_alike_unpacked_and_at_any_size(bar_dir, tmp_path):
    shutil.copytree(bar_dir / "BAR-abc", tmp_path / "bar")
    fingerprint = one("BAR:ratio=95", bar_dir).fingerprint
    assert one("BAR:ratio=95", tmp_path).fingerprint == one(f"BAR:ratio=95,root={bar_dir}/BAR-abc").fingerprint
    assert one("BAR:ratio=95", tmp_path).fingerprint == fingerprint
    for options, size in (("recipe=fast", 32), ("recipe=paper", 224), ("image_size=48", 48)):
        dataset = one(f"BAR:ratio=95,{options}", bar_dir)
        x = torch.tensor(dataset.data.train.images[:4]) / 255
        assert dataset.augment(x).shape == dataset.preprocess(x).shape == (4, 3, size, size)


def test_bar_follows_the_authors_lists_and_runs_none_of_their_code(bar_dir, tmp_path):
    root = shutil.copytree(bar_dir / "BAR-abc", tmp_path / "BAR")
    train, test = ["BAR/train/racing_0.jpg", "BAR/test/diving_20.jpg"], ["BAR/test/pole vaulting_19.jpg"]
    torch.save({"train": [train, [0, 1]], "test": [test, [2]]}, root / "dataset0.05.torch")
    torch.save(Touch(tmp_path / "ran"), root / "dataset0.01.torch")
    data = one(f"BAR:ratio=95,root={root}").data
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([4, 1], [3])
    with pytest.raises(UserError, match="dataset0.01.torch"):
        one(f"BAR:ratio=99,root={root}").load()
    assert not (tmp_path / "ran").exists()


def write_arrays(folder, side=28, seed=0):
    """200 images a part, a fifth of them conflicting."""
    labels = np.arange(200) % 10
    for part in ("train", "valid"):
        (folder / part).mkdir(parents=True)
        np.save(folder / part / "images.npy", pixels(200, side, side, 3, seed=seed))
        np.save(folder / part / "attrs.npy", np.stack([labels, (labels + (np.arange(200) < 40)) % 10], 1).astype("u1"))
    return folder


@pytest.mark.parametrize(("name", "side"), [("ColoredMNIST", 28), ("CorruptedCIFAR10", 32)])
def test_released_arrays_load_at_the_ratios_that_they_have(tmp_path, name, side):
    write_arrays(tmp_path / "all/bias0.005", side)
    write_arrays(tmp_path / "all/X-Skewed0.05-Severity4", side, seed=1)
    high, low = expand_dataset(f"{name}:root={tmp_path}/all")
    assert (high.setting, low.setting) == ("99.5", "95")
    assert np.array_equal(low.data.train.images.transpose(0, 2, 3, 1), pixels(200, side, side, 3, seed=1))
    assert low.data.test.contexts[:2].tolist() == [1, 2] and not low.data.official
    assert one(f"{name}:root={write_arrays(tmp_path / 'unnamed', side)}").setting == "80"
    for folder, held in (("all", "99.5, 95"), ("unnamed", "80")):
        with pytest.raises(UserError, match=f"at ratio {held}, not 99;"):
            one(f"{name}:ratio=99,root={tmp_path / folder}").load()


def test_feat_aug_folders_load(tmp_path):
    for k, name in enumerate(["1pct/align/3/7_3_3", "1pct/conflict/4/8_4_0", "1pct/valid/9_1_1", "test/5/1_5_2"]):
        save(tmp_path / f"{name}.png", pixels(28, 28, 3, seed=k))
    for root in (tmp_path, tmp_path / "1pct"):
        dataset = one(f"ColoredMNIST:root={root}")
        train, test = dataset.data.train, dataset.data.test
        assert (dataset.setting, train.labels.tolist(), train.contexts.tolist()) == ("99", [3, 4], [3, 0])
        assert np.array_equal(test.images[0].transpose(1, 2, 0), pixels(28, 28, 3, seed=3))
    with pytest.raises(UserError, match="28 pixels wide, not 32"):
        one(f"CorruptedCIFAR10:root={tmp_path}").load()


def test_bad_released_files_name_their_cause(tmp_path):
    root = write_arrays(tmp_path / "bias0.01")
    for text, cause in {
        f"ColoredMNIST:root={root}/none": "not a folder",
        f"ColoredMNIST:root={root}/valid": "neither",
        f"ColoredMNIST:root={root},split=dev": "generated data only",
        f"CorruptedCIFAR10:root={root}": "32×32×3",
    }.items():
        with pytest.raises(UserError, match=cause):
            one(text).load()
    np.save(root / "valid/attrs.npy", np.array([Touch(tmp_path / "ran")]), allow_pickle=True)
    with pytest.raises(UserError, match="cannot read"):
        one(f"ColoredMNIST:root={root}").load()
    assert not (tmp_path / "ran").exists()


def test_runs_on_different_copies_are_never_averaged(tmp_path, capsys):
    copies = [f"ColoredMNIST:root={write_arrays(tmp_path / f'{seed}-Skewed0.01', seed=seed)}" for seed in (0, 1)]
    assert launch(tmp_path / "runs", "--datasets", *copies, "--algorithms", "ERM", "--n_trials", 1, "--steps", 2) == 0
    assert "not the official release" in capsys.readouterr().out
    assert [(row["n"], row["official_data"]) for row in csv_rows(tmp_path / "runs")] == [("1", "false")] * 2


@pytest.mark.parametrize("name", ["table1", "table1-cmnist", "table1-cifar", "table1-bar", "irmcon-ablation"])
def test_sweeps_resolve_to_the_papers_recipes(name):
    request = read_sweep(name)
    published = {"ColoredMNIST": ("mlp", 50), "CorruptedCIFAR10": ("qi_resnet18", 50), "BAR": ("qi_resnet18", 250)}
    for dataset in (dataset for text in request.datasets for dataset in expand_dataset(text)):
        for row in plan_rows(request, {}):
            values = default_hparams(row.algorithm, dataset)
            assert (values["network"], values["epochs"]) == published[dataset.name]


def test_irmcon_presets_follow_recipe_and_ratio():
    texts = ("CorruptedCIFAR10:ratio=98,recipe=paper", "BAR:ratio=95")
    cifar, fast_bar = (default_hparams(get_algorithm_class("IRMCon-IPW"), one(text)) for text in texts)
    assert (cifar["context_network"], cifar["aux_weight"], cifar["weight_base"]) == ("qi_cnn", 2, 5e-3)
    assert (fast_bar["aux_weight"], fast_bar["weight_base"], fast_bar["weights_from"]) == (0, 0.08, 0.24)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["Rebias", "Feat-Aug", "IRMCon-IPW"])
@pytest.mark.parametrize("text", ["CorruptedCIFAR10:ratio=95", "BAR:ratio=95,image_size=32"])
def test_the_paper_recipes_train(cifar_dir, bar_dir, text, algorithm):
    dataset = one(f"{text},recipe=paper", bar_dir if text.startswith("BAR") else cifar_dir)
    trainer = testing.make_trainer(algorithm, dataset, {"batch_size": 8}, steps=1)
    assert trainer.algorithm.network.n_features == 2048
    assert finish(trainer).records[-1]["losses"]["loss"] > 0
