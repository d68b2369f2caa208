import gzip

import numpy as np
import pytest
from helpers import launch
from stand_ins import write_mnist

from cagl_bench import UserError
from cagl_bench.plugin.data import Data, Split
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.protocol.splits import split_for_trial
from cagl_datasets.biased import digits as _digits
from cagl_datasets.biased.contexts import assign_contexts
from cagl_datasets.colored_mnist import COLOURS

MNIST_CLASS_SIZES = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]


@pytest.mark.parametrize("data_seed", [0, 1])
@pytest.mark.parametrize(
    ("ratio", "conflicting"), [(99.9, 60), (99.8, 119), (99.5, 300), (99, 598), (98, 1199), (95, 3000), (100, 0)]
)
def test_conflicting_counts_are_the_published_ones(ratio, conflicting, data_seed):
    labels = np.repeat(np.arange(10), MNIST_CLASS_SIZES)
    assert (assign_contexts(labels, ratio, data_seed) != labels).sum() == conflicting


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    """It has 40 made-up digits in each of MNIST's parts."""
    write_mnist(tmp_path, monkeypatch)
    return tmp_path


def test_digits_are_painted_in_their_contexts_colours(data_dir):
    data = expand_dataset("ColoredMNIST:ratio=100", data_dir)[0].data
    assert (data.train.labels == data.train.contexts).all() and (data.test.labels != data.test.contexts).mean() > 0.5
    colours = data.test.images.sum((2, 3)) / _digits.mnist(data_dir)[1].images.sum((1, 2))[:, None]
    assert np.abs(colours - np.array(list(COLOURS.values()))[data.test.contexts]).max() < 0.03


def test_the_dev_split_holds_only_training_digits(data_dir):
    train, dev = _digits.mnist(data_dir, "dev")
    assert len(dev.labels) and len(train.labels) + len(dev.labels) == 40
    assert train.images.sum() + dev.images.sum() == _digits.mnist(data_dir)[0].images.sum()


def test_packed_files_do_and_corrupt_ones_are_named(data_dir):
    (data_dir / "MNIST").mkdir()
    unpacked = (data_dir / "mnist").rename(data_dir / "MNIST" / "raw") / "t10k-labels-idx1-ubyte"
    packed, content = unpacked.with_suffix(".gz"), gzip.compress(unpacked.read_bytes())
    unpacked.unlink()
    packed.write_bytes(content[:-10])
    with pytest.raises(UserError, match="t10k-labels-idx1-ubyte.gz is corrupt.*Delete it"):
        _digits.mnist(data_dir)
    packed.write_bytes(content)
    assert _digits.mnist(data_dir)[1].labels[:3].tolist() == [0, 1, 2]


def test_a_failed_download_stops_the_launch(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_digits, "MIRRORS", [f"{tmp_path.as_uri()}/gone/"])
    assert launch(tmp_path / "out", "--datasets", "ColoredMNIST", "--data_dir", tmp_path) == 2
    assert f"Put it at {tmp_path}/mnist/train-images-idx3-ubyte.gz by hand" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("trial", range(3))
def test_a_digits_copies_stay_on_one_side_of_the_split(trial):
    splits = split_for_trial(expand_dataset("ColoredDigits")[0].data, trial, 0.0)
    val, test = (set(splits[name].units) for name in ("val", "test"))
    assert not val & test
    assert len(val) == int(0.2 * len(val | test))


def test_a_split_depends_on_the_trial_and_not_on_labels():
    def validation_rows(labels, trial):
        split = Split(np.zeros((50, 1, 2, 2), np.uint8), labels)
        return split_for_trial(Data(split, split), trial, 0.0)["val"].rows.tolist()

    assert validation_rows(np.arange(50) % 2, 0) == validation_rows(np.arange(50) // 25, 0)
    assert validation_rows(np.arange(50) % 2, 0) != validation_rows(np.arange(50) % 2, 1)
