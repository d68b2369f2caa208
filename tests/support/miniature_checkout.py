"""A package with the layout and the conventions of a DomainBed checkout, and classes of our own invention."""

FILES = {
    "__init__.py": "",
    "datasets.py": 'import a_package_that_is_missing\nDATASETS = ["PACS", "VLCS", "RotatedMNIST"]\n',
    "lib/misc.py": "def seed_hash(draw, trial):\n    return 100 * draw + trial\n",
    "networks.py": "def Featurizer(shape, hparams):\n    raise NotImplementedError\n",
    "hparams_registry.py": """
def default_hparams(algorithm, dataset):
    values = dict(lr=0.01 if dataset == "RotatedMNIST" else 0.001, weight_decay=0.0, batch_size=4)
    values.update(class_balanced=False, resnet18=False)
    if algorithm == "Wobbly":
        values.update({"lambda": 1, "warmup": 2})
    return values


def random_hparams(algorithm, dataset, seed):
    values = default_hparams(algorithm, dataset)
    return values | {name: 1 / seed for name in ("lr", "lambda") if name in values}
""",
    "additions.py": """
import torch


class Unlisted(torch.nn.Linear):
    def __init__(self, shape, classes, domains, hparams):
        super().__init__(shape[0], classes)

    def predict(self, x):
        return self(x.mean((2, 3)))

    def update(self, minibatches):
        self.bias.data += 1
""",
    "algorithms.py": """
import copy

import numpy
import torch
from a_package_that_is_missing import sharpen

from domainbed import networks
from domainbed.additions import Unlisted

ALGORITHMS = ["ERM", "Wobbly"]


class ERM(torch.nn.Module):
    def __init__(self, shape, classes, domains, hparams):
        super().__init__()
        self.hparams, self.body = hparams, networks.Featurizer(shape, hparams)
        self.top = torch.nn.Linear(self.body.n_outputs, classes)
        self.descent = torch.optim.SGD(self.parameters(), hparams["lr"], momentum=0.5)

    def predict(self, x):
        return self.top(self.body(x))

    def weigh(self, risks):
        return risks.mean()

    def update(self, minibatches, unlabeled):
        risks = [torch.nn.functional.cross_entropy(self.predict(x), y) for x, y in minibatches]
        self.zero_grad()
        (loss := self.weigh(torch.stack(risks))).backward()
        self.descent.step()
        return {"loss": loss.item(), "domains": len(risks)}


class Wobbly(ERM):
    "Keeps state outside its state_dict, makes modules and optimisers as it goes, and asks for a GPU."

    count = 0

    def weigh(self, risks):
        self.count += 1
        if self.count == self.hparams["warmup"]:
            self.descent = torch.optim.Adam(self.parameters(), self.hparams["lr"])
            self.spare = copy.deepcopy(self.top)
        noise = torch.ones(1, device="cuda").cuda() * numpy.random.rand() * self.hparams.get("noise", 0.5)
        return risks.mean() + self.hparams["lambda"] * (noise * risks).max()


class Sharp(ERM):
    def weigh(self, risks):
        return sharpen(risks)


class Abstract(ERM):
    def __init__(self, shape, classes, domains, hparams, kernel):
        pass
""",
}


def write_checkout(root):
    for name, text in FILES.items():
        (path := root / "domainbed" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def edit(root, name, old, new):
    assert old in (text := (path := root / "domainbed" / name).read_text())
    path.write_text(text.replace(old, new))
