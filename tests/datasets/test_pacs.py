"""PACS, its augmentation and its sweep."""

import shutil
import zipfile
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import csv_rows, launch
from PIL import Image
from torchvision.transforms.v2 import functional as reference

from cagl_bench import UserError, get_algorithm_class
from cagl_bench.launch.request import read_sweep
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.resolution import default_hparams
from cagl_bench.vision import colour

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]


@pytest.fixture
def kfold(tmp_path):
    """The official layout, with two pictures a class and domain, whose red and green give their place away."""
    for d, c, n in np.ndindex(4, 7, 2):
        path = tmp_path / "kfold" / DOMAINS[d] / CLASSES[c] / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 12), (60 * d, 30 * c, n)).save(path)
    return tmp_path / "kfold"


def photo(data_dir, options=""):
    return expand_dataset(f"PACS:test_env=photo,{options}", data_dir)[0]


def test_the_development_split_holds_no_picture_of_the_held_out_domain(kfold, tmp_path):
    for path in list(kfold.glob("*/*/0.png")):
        shutil.copy(path, path.with_name("2.png"))
    official, dev = photo(tmp_path).data, photo(tmp_path, "split=dev").data
    assert sorted([*dev.train.rows, *dev.test.rows]) == official.train.rows.tolist()
    assert len(dev.test) == 21 and set(dev.test.contexts) == {0, 1, 3}


@pytest.mark.parametrize("packed", [False, True])
def test_the_official_layout_loads_and_a_missing_class_shifts_no_label(kfold, tmp_path, packed):
    shutil.rmtree(kfold / "cartoon" / "dog")
    if packed:
        with zipfile.ZipFile(tmp_path / "PACS.zip", "w") as archive:
            for path in kfold.rglob("*.png"):
                archive.write(path, path.relative_to(tmp_path))
        shutil.rmtree(kfold)
    data = photo(tmp_path).data
    assert (len(data.train), set(data.test.contexts), data.official) == (40, {2}, False)
    for split in (data.train, data.test):
        assert (split.images[split.rows, 0, 0, 0] == 60 * split.contexts).all()
        assert (split.images[split.rows, 1, 0, 0] == 30 * split.labels).all()


def test_a_broken_sketch_is_named_or_counted(kfold, tmp_path):
    (kfold / "sketch" / "dog" / "0.png").write_bytes(b"\x89PNG")
    with pytest.raises(UserError, match=r"sketch/dog/0.png.*skip_corrupt=true"):
        photo(tmp_path).load()
    data = photo(tmp_path, "skip_corrupt=true").data
    assert len(data.train) == 41
    assert "skipped: 1 of 56" in data.notes[0]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("photo", "../elsewhere", "no pictures of photo"),
        ("photo/dog", "photo/cat", "stray picture photo/cat"),
        ("photo/dog", "copy/photo/dog", "two folders of photo"),
    ],
)
def test_a_damaged_tree_is_refused(kfold, tmp_path, source, target, message):
    (kfold / source).rename(tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", kfold / target)
    with pytest.raises(UserError, match=message):
        photo(tmp_path).load()


def test_the_table_says_what_was_used(kfold, tmp_path, capsys):
    dataset = "PACS:recipe=paper,image_size=16,batch_norm=live,test_env=3"
    flags = ["--algorithms", "ERM", "--n_trials", 1, "--steps", 1, "--data_dir", tmp_path, "--skip_model_save"]
    assert launch(tmp_path / "runs", "--datasets", dataset, *flags) == 0
    table = capsys.readouterr().out
    assert all(words in table for words in ("resnet18", "16 pixels", "live BatchNorm"))
    assert csv_rows(tmp_path / "runs")[0]["setting"] == "sketch"


@pytest.mark.parametrize(("lr", "is_flagged"), [(0, True), (0.01, False)])
def test_a_run_that_learns_nothing_is_shown_as_such(kfold, tmp_path, capsys, lr, is_flagged):
    flags = ["--algorithms", "ERM", "--n_trials", 1, "--steps", 60, "--data_dir", tmp_path]
    flags += ["--hparams", f'{{"lr": {lr}, "network": "mlp", "evaluations": 1}}']
    with mock.patch(
        "cagl_datasets.domains.pictures.domain_augmentation", lambda x, size: x[..., :size, :size]
    ):  # jitter would erase these labels
        assert launch(tmp_path / "runs", "--datasets", "PACS:test_env=photo,image_size=8", *flags) == 0
    assert ("Did not converge: ERM at photo" in capsys.readouterr().out) == is_flagged


def test_table2_runs_every_method_with_the_papers_recipe():
    request = read_sweep("table2")
    datasets = expand_dataset(request.datasets[0])
    assert [dataset.setting for dataset in datasets] == DOMAINS
    assert (datasets[0].size, datasets[0].recipe.network, datasets[0].recipe.batch_norm) == (224, "resnet18", "frozen")
    assert len({get_algorithm_class(name) for name in request.algorithms}) == 17


def test_presets_follow_the_held_out_domain_however_it_is_spelt():
    def encoder_steps(domain):
        dataset = expand_dataset(f"PACS:recipe=paper,test_env={domain}")[0]
        return default_hparams(get_algorithm_class("IRMCon-IPW"), dataset)["encoder_steps"]

    assert encoder_steps("2") == encoder_steps("Photo") == encoder_steps("photo") != encoder_steps("cartoon")


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_colour_changes_agree_with_torchvision(name):
    x = torch.rand(4, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    x[:, :, 0], x[:, 1, 1], x[:, :, 2] = x[:, :1, 0], x[:, 2, 1], x[:, :, 2].round()  # greys, ties and pure colours
    amounts = torch.tensor([-0.3, -0.05, 0.1, 0.3]) + (name != "hue")
    expected = [getattr(reference, f"adjust_{name}")(image, float(a)) for image, a in zip(x, amounts, strict=True)]
    actual = getattr(colour, f"adjust_{name}")(x, amounts.view(-1, 1, 1, 1))
    torch.testing.assert_close(actual, torch.stack(expected))


def test_augmentation_treats_each_image_separately():
    torch.manual_seed(0)
    x = torch.rand(1, 3, 12, 12).repeat(500, 1, 1, 1)
    original, augmented = x.clone(), colour.domain_augmentation(x, 8)
    assert torch.equal(x, original)
    assert augmented.shape == (500, 3, 8, 8)
    assert 0 <= augmented.min() <= augmented.max() <= 1
    assert len(augmented.unique(dim=0)) == 500
    assert 30 < (augmented.std(1).amax((1, 2)) < 1e-6).sum() < 70
    assert colour.domain_augmentation(x.to("meta"), 8).is_meta
