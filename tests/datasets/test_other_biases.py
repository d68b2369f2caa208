"""PositionMNIST, TextureMNIST and TwoBiasMNIST, on made-up digits."""

import numpy as np
import pytest
import torch

from cagl_algorithms.stat_swap import with_statistics_of
from cagl_bench import get_dataset_class
from cagl_datasets.biased.digits import Digits
from cagl_datasets.position_mnist import PLACES

CONTEXTS = np.arange(10)


def paint(name, grey, contexts=CONTEXTS):
    return get_dataset_class(name)({}).paint(grey, contexts, np.random.RandomState(0))


def noise(n):
    return np.random.RandomState(0).randint(256, size=(n, 28, 28)).astype(np.uint8)


def test_a_digit_is_moved_whole_to_the_place_of_its_context():
    grey, contexts = noise(30), np.arange(30) * 7 % 10
    images = paint("PositionMNIST", grey, contexts)
    assert (images.shape, images.dtype) == ((30, 1, 40, 40), np.uint8)
    for image, digit, context in zip(images, grey, contexts, strict=True):
        top, left = PLACES[context]
        assert np.array_equal(image[0], np.pad(digit, ((top, 12 - top), (left, 12 - left))))


def test_places_are_distinct_and_their_neighbours_are_close():
    distances = np.linalg.norm(np.array(PLACES)[:, None] - np.array(PLACES), axis=2) + 99 * np.eye(10)
    assert 3 < distances.min() <= distances.min(1).max() < 5


def test_textures_differ_in_pattern_and_not_in_statistics():
    backgrounds = paint("TextureMNIST", np.zeros((10, 28, 28), np.uint8)).reshape(10, -1)
    assert set(backgrounds.mean(1)) == set(backgrounds.std(1)) == {64}
    assert np.abs(np.corrcoef(backgrounds) - np.eye(10)).max() < 0.51


def test_a_digit_is_blended_over_the_texture_of_its_context():
    grey, contexts = noise(30), np.arange(30) * 7 % 10
    backgrounds = paint("TextureMNIST", np.zeros((10, 28, 28), np.uint8))[contexts]
    images, ink = paint("TextureMNIST", grey, contexts), grey[:, None] / 255
    assert (images.shape, images.dtype) == ((30, 1, 28, 28), np.uint8)
    assert np.abs(images - (255 * ink + backgrounds * (1 - ink))).max() < 1


@pytest.mark.parametrize(("name", "digit"), [("PositionMNIST", noise(1)), ("TextureMNIST", 0 * noise(1))])
def test_swapping_statistics_leaves_the_context_in_place(name, digit):
    images = torch.from_numpy(paint(name, digit.repeat(10, 0))) / 255
    torch.testing.assert_close(with_statistics_of(images, images.roll(1, 0)), images, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["PositionMNIST", "TextureMNIST"])
def test_the_data_is_biased_as_asked_and_the_same_every_time(name, monkeypatch):
    labels, dataset_class = np.arange(1000) % 10, get_dataset_class(name)
    digits = Digits(noise(1000), labels, np.arange(1000))
    monkeypatch.setattr(dataset_class, "digits", lambda _: (digits, digits))
    data = dataset_class({"ratio": 91}).data
    assert (data.train.contexts == labels).mean() == 0.91
    assert (data.test.contexts == labels).mean() == 0.1
    repainted = dataset_class({}).paint(digits.images, data.train.contexts, np.random.RandomState(1))
    assert np.array_equal(data.train.images, repainted)
    assert len(data.contexts) == 10
    assert dataset_class.recipe == get_dataset_class("ColoredMNIST").recipe


def test_two_biases_each_follow_the_ratio_and_are_independent():
    labels, dataset = np.arange(20000) % 10, get_dataset_class("TwoBiasMNIST")({})
    colours, textures = np.divmod(dataset.contexts_of(labels, 91), 10)
    assert (colours == labels).mean() == (textures == labels).mean() == 0.91
    assert ((colours != labels) & (textures != labels)).mean() == pytest.approx(0.09**2, abs=0.002)
    blank, inked = (paint("TwoBiasMNIST", np.full((100, 28, 28), v, np.uint8), np.arange(100)) for v in (0, 255))
    assert (blank[:10] == blank[90:]).all() and len(np.unique(blank, axis=0)) == 10
    assert (inked[::10] == inked[9::10]).all() and len(np.unique(inked, axis=0)) == 10
