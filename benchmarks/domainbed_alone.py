"""The other side of domainbed_classes.py: a checkout with its own networks and registry, and nothing of cagl-bench.

It reads weights and batches from a file, and writes back what each update returned.
"""

import random
import sys

import numpy as np
import torch
from torch import nn
from torchvision.transforms.functional import normalize

FIRST_PHASES = ("iters", "linear_steps")
"""The endings of the hyper-parameters that count the steps of a warm-up."""
MLP_WIDTH = 256
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def seed(step: int) -> None:
    for seed_generator in (torch.manual_seed, np.random.seed, random.seed):
        seed_generator(step)


def layers_of(model: nn.Module) -> list[nn.Module]:
    """Those with weights, also in plain lists. They are sorted by type, since the two sides order types differently."""
    listed = [item for value in vars(model).values() if isinstance(value, list) for item in value]
    modules = nn.ModuleList([model, *(item for item in listed if isinstance(item, nn.Module))]).modules()
    layers = [module for module in modules if not list(module.children()) and list(module.parameters())]
    return sorted(layers, key=lambda layer: type(layer).__name__)


def updates(case: dict) -> list[dict]:
    from domainbed import algorithms, hparams_registry

    hparams = {"mlp_width": MLP_WIDTH, "mlp_depth": 3, "mlp_dropout": 0.0}  # for its featurizer of vectors
    hparams |= hparams_registry.default_hparams(case["name"], "RotatedMNIST") | case["hparams"]
    batches = [
        [(x.flatten(1) if case["are_features"] else normalize(x, *IMAGENET).contiguous(), y) for x, y in minibatches]
        for minibatches in case["batches"]
    ]
    shape, n_domains = tuple(batches[0][0][0].shape[1:]), len(batches[0])
    model = algorithms.get_algorithm_class(case["name"])(shape, case["n_classes"], n_domains, hparams)
    for layer, weights in zip(layers_of(model), case["weights"], strict=True):
        layer.load_state_dict(weights)
    losses = []
    for step, minibatches in enumerate(batches):
        seed(step)
        losses.append({key: float(value) for key, value in model.update(minibatches, None).items()})
    return losses


def main() -> None:
    checkout, file = sys.argv[1:]
    sys.path.insert(0, checkout)
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)
    torch.Tensor.cuda = lambda tensor, *_: tensor  # RDM and TRM ask for a GPU outright
    found = {}
    for key, case in torch.load(file, weights_only=True).items():
        try:
            found[key] = updates(case)
        except Exception as error:
            found[key] = repr(error)
    torch.save(found, file)


if __name__ == "__main__":
    main()
