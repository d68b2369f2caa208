import numpy as np
import pytest
import torch
from helpers import launch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from cagl_bench import Network, get_algorithm_class, get_dataset_class, load_results
from cagl_bench.plugin.resolution import default_hparams, draw_values, search_space, with_overrides
from cagl_datasets import domainbed_mnist
from cagl_datasets.biased.digits import Digits

ERM = get_algorithm_class("ERM")


@pytest.fixture
def digits(monkeypatch):
    """Stand-ins for MNIST. The brightest pixel of each is 246 plus its digit, and the first two give its number."""

    def use(count):
        random = np.random.RandomState(0)
        images, labels = random.randint(1, 200, (count, 8, 8), np.uint8), random.randint(0, 10, count)
        images[:, 4, 4] = 246 + labels
        images[:, 0, 0], images[:, 0, 1] = divmod(np.arange(count), 200)
        everything = Digits(images, labels)
        parts = everything.subset(np.arange(count - 12)), everything.subset(np.arange(count - 12, count))
        monkeypatch.setattr(domainbed_mnist, "mnist", lambda data_dir: parts)
        return everything

    return use


def test_each_digit_is_in_one_domain_and_turned_as_torchvision_turns_it(digits):
    source, dataset = digits(60), get_dataset_class("RotatedMNIST")({"test_env": "5"})
    data = dataset.data
    assert list(data.contexts) == ["0", "15", "30", "45", "60", "75"] and dataset.setting == "75"
    used = []
    for split in (data.train, data.test):
        for image, label, domain in zip(split.images[split.rows], split.labels, split.contexts, strict=True):
            turned = (rotate(Image.fromarray(x), 15 * int(domain), InterpolationMode.BILINEAR) for x in source.images)
            used.append(next(row for row, x in enumerate(turned) if np.array_equal(x, image[0])))
            assert label == source.labels[used[-1]]
    assert sorted(used) == list(range(60)) and len(data.test) == 10


def test_the_digit_gives_three_labels_in_four_and_the_colour_its_domains_share(digits):
    digits(9000)
    everything = get_dataset_class("DomainBedColoredMNIST")().load_domains().train
    brightest = everything.images.max((2, 3))
    assert everything.images.shape[1] == 2 and not brightest.min(1).any()
    for domain, share in enumerate((0.9, 0.8, 0.1)):
        own = everything.contexts == domain
        assert own.sum() == 3000
        assert (brightest.argmax(1) == everything.labels)[own].mean() == pytest.approx(share, abs=0.02)
        assert ((brightest.max(1) - 246 < 5) == everything.labels)[own].mean() == pytest.approx(0.75, abs=0.02)


def test_another_data_seed_deals_anew(digits):
    digits(60)
    first, again, other = (get_dataset_class("RotatedMNIST")({"test_env": "0", "data_seed": k}) for k in (0, 0, 1))
    assert first.fingerprint == again.fingerprint != other.fingerprint


@pytest.mark.parametrize(
    ("test_envs", "held_out"), [(["2"], "-90%"), (["+80%"], "+80%"), (["+80%", "+90%"], '"+90%"+"+80%"')]
)
def test_signed_domains_are_held_out_by_number_or_name(digits, tmp_path, test_envs, held_out):
    digits(60)
    flags = ["--datasets", "DomainBedColoredMNIST", "--algorithms", "ERM", "--n_trials", 1, "--steps", 1]
    assert launch(tmp_path, *flags, "--test_envs", *test_envs) == 0
    assert held_out in set(load_results(tmp_path).setting)


def test_the_recipe_and_its_draws_are_domainbeds():
    dataset = get_dataset_class("RotatedMNIST")({"recipe": "domainbed"})
    recipe = dataset.recipe
    assert (recipe.lr, recipe.weight_decay, recipe.batch_size, recipe.batches) == (1e-3, 0, 64, "per_domain")
    assert recipe.evaluation_steps(recipe.steps, None) == {step + 1 for step in range(0, 5001, 100)}
    network = Network(recipe, (1, 28, 28), 10)
    assert sum(map(torch.numel, network.parameters())) == 640 + 73856 + 2 * 147584 + 2 * (64 + 3 * 128) + 1290
    draws = [draw_values(ERM, search_space(ERM, dataset), draw, 0) for draw in range(1, 300)]
    sizes, rates = (sorted(values[name] for values in draws) for name in ("batch_size", "lr"))
    assert sizes[0] == 8 and 450 < sizes[-1] < 512 and 10**-4.5 < rates[0] < 4e-5 and 3e-3 < rates[-1] < 10**-2.5
    assert {values["weight_decay"] for values in draws} == {0}


def test_a_number_of_evaluations_replaces_the_recipes_interval():
    defaults = default_hparams(ERM, get_dataset_class("RotatedMNIST")({"recipe": "domainbed"}))
    assert with_overrides(ERM, defaults, {"evaluations": 2})["evaluate_every"] == 0
