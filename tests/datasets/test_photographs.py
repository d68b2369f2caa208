"""Waterbirds and CelebA, on miniatures with the real layouts."""

import hashlib
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import launch
from stand_ins import write_celeba, write_waterbirds

from cagl_bench import Framing, Source, UserError, get_dataset_class
from cagl_bench.plugin.dataset import expand_dataset
from cagl_datasets import waterbirds

pytestmark = pytest.mark.usefixtures("own_cache")
PIXELS = {"features": "none", "image_size": 14}


def groups(split):
    return list(zip(split.labels.tolist(), split.contexts.tolist(), strict=True))


def shown_labels(split):
    return split.images[split.rows].mean((2, 3)).argmax(1).tolist()


def test_the_bare_names_mean_dinov2_and_the_worst_group():
    for name, framing in (("Waterbirds", Framing("squash", 0.875, "flip")), ("CelebA", Framing("crop", 1.0, "flip"))):
        (dataset,) = expand_dataset(name)
        assert (dataset.options.features, dataset.recipe.network) == ("dinov2", "linear")
        assert dataset.metric == dataset.select_by == "worst_group_acc" and dataset.pictures.framing() == framing
        assert dataset.with_options(features="none").with_options(split="dev").recipe.network == "cnn"


@pytest.mark.parametrize("place", ["waterbirds", waterbirds.RELEASE, f"waterbirds/{waterbirds.RELEASE}"])
def test_waterbirds_has_the_listed_splits_and_groups(tmp_path, place):
    write_waterbirds(tmp_path / place, per_group=1)
    data = waterbirds.Waterbirds(PIXELS, tmp_path).data
    for number, split in enumerate(data.splits().values()):
        assert groups(split) == [(0, 0), (0, 1), (1, 0), (1, 1)] and shown_labels(split) == [0, 0, 1, 1]
        assert split.rows.tolist() == list(range(4 * number, 4 * number + 4))
    assert data.aligned and not data.official and "has the test distribution" in data.notes[0]


def test_waterbirds_is_official_with_the_right_counts(tmp_path, monkeypatch):
    assert np.sum(waterbirds.Waterbirds.official_counts, 1).tolist() == [4795, 1199, 5794]
    assert np.sum(get_dataset_class("CelebA").official_counts, 1).tolist() == [162770, 19867, 19962]
    write_waterbirds(tmp_path / "waterbirds")
    monkeypatch.setattr(waterbirds.Waterbirds, "official_counts", np.full((3, 4), 2))
    assert waterbirds.Waterbirds(PIXELS, tmp_path).data.official


def test_the_development_split_reads_no_test_picture(tmp_path):
    folder = write_waterbirds(tmp_path / "waterbirds")
    for path in folder.glob("*/*.jpg"):
        if int(path.stem) > 16:
            path.unlink()
    data = waterbirds.Waterbirds({**PIXELS, "split": "dev"}, tmp_path).data
    assert groups(data.val) == groups(data.test) and sorted([*data.val.rows, *data.test.rows]) == list(range(8, 16))
    with pytest.raises(UserError, match="17.jpg"):
        _ = waterbirds.Waterbirds(PIXELS, tmp_path).data


def test_the_archive_is_checked_and_gives_the_same_data(tmp_path, monkeypatch):
    folder = write_waterbirds(tmp_path / "unpacked" / "waterbirds")
    with tarfile.open(archive := tmp_path / f"{waterbirds.RELEASE}.tar.gz", "w:gz") as tar:
        tar.add(folder, waterbirds.RELEASE)
    with pytest.raises(UserError, match="SHA-256 is not 56c51b77"):
        _ = waterbirds.Waterbirds(PIXELS, tmp_path).data
    source = replace(waterbirds.SOURCE, sha256=hashlib.sha256(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(waterbirds, "SOURCE", source)
    assert len({waterbirds.Waterbirds(PIXELS, place).fingerprint for place in (tmp_path, folder.parent)}) == 1


def test_celeba_is_read_from_either_release(tmp_path, monkeypatch):
    monkeypatch.delattr(Source, "_download")
    folder, celeba = write_celeba(tmp_path / "celeba"), get_dataset_class("CelebA")
    dataset = celeba(PIXELS, tmp_path)
    for split in dataset.data.splits().values():
        assert groups(split) == [(0, 0), (0, 1), (1, 0), (1, 1)] and shown_labels(split) == [0, 0, 1, 1]
    shutil.make_archive(folder / "img_align_celeba", "zip", folder, "img_align_celeba")
    for name, header in (("list_attr_celeba", "image_id "), ("list_eval_partition", "image_id partition\n")):
        text = header + (folder / f"{name}.txt").read_text().removeprefix("12\n")
        (folder / f"{name}.csv").write_text("\n".join(",".join(line.split()) for line in text.splitlines()))
        (folder / f"{name}.txt").unlink()
    assert celeba(PIXELS, tmp_path).fingerprint == dataset.fingerprint
    (folder / "img_align_celeba.zip").unlink()
    (folder / "img_align_celeba" / "000005.jpg").unlink()
    with pytest.raises(UserError, match="lacks 1 of CelebA's pictures, such as 000005.jpg"):
        _ = celeba(PIXELS, tmp_path).data


def test_features_and_pixels_get_a_table_each(tmp_path, capsys):
    write_waterbirds(tmp_path / "waterbirds")
    datasets = [f"Waterbirds:features={name},image_size=16" for name in ("tiny_backbone", "none")]
    flags = ("--algorithms", "GroupDRO", "--steps", 2, "--n_trials", 1, "--data_dir", tmp_path)
    assert launch(tmp_path / "runs", "--datasets", *datasets, *flags) == 0
    shown = capsys.readouterr().out
    assert "features=none" in shown and "features=tiny_backbone@" in shown and shown.count("Frozen features of") == 1
