"""Where a spurious feature flips between domains, the methods that compare domains beat ERM."""

import numpy as np
import pytest
from helpers import finish, make_trainer

from cagl_bench import Data, Dataset, Recipe, Split


class FlippingFeature(Dataset):
    """Two pixels. One agrees with the label 80% of the time everywhere; the other, as often as the domain says."""

    name = "FlippingFeature"
    recipe = Recipe(lr=3e-3, batch_size=256, steps=300, cosine=True, evaluations=1)

    def load(self):
        random = np.random.RandomState(0)

        def split(sizes, agreements, first_domain):
            domains = np.repeat(np.arange(len(sizes)), sizes)
            labels = random.randint(2, size=len(domains))
            agrees = random.rand(2, len(labels)) < [np.full(len(labels), 0.8), np.array(agreements)[domains]]
            pixels = np.where(agrees, 2.0 * labels - 1, 1 - 2.0 * labels)
            return Split(pixels.T.reshape(-1, 1, 1, 2), labels, domains + first_domain)

        return Data(split([3200, 800], [0.98, 0.6], 0), split([2000], [0.1], 2), domains=True)


def accuracy(name, **hparams):
    return finish(make_trainer(name, FlippingFeature(), **hparams)).records[-1]["metrics"]["test"]["acc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hparams"),
    [
        ("IRM", {"irm_penalty_anneal_iters": 50}),
        ("VREx", {"vrex_penalty_anneal_iters": 50}),
        ("GroupDRO", {"groupdro_eta": 0.1}),
    ],
)
def test_they_keep_to_the_stable_feature(name, hparams):
    assert accuracy("ERM") < 0.2
    assert accuracy(name, **hparams) > 0.7
