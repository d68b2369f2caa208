"""Steps of the papers' convolutional networks: ResNet-18 against a bare loop, and Greedy Bias Correction's speed.

Times are CPU time on one thread, or wall time on a GPU. No evaluation is included.
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from turns import in_turns

from cagl_bench import Data, Dataset, Split
from cagl_bench.commands.flags import at_least_one
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.testing import make_trainer
from cagl_bench.training.process import prepare_process
from cagl_bench.training.settings import WorkerSettings
from cagl_datasets.biased.digits import CLASSES
from cagl_datasets.rendering.cutouts import draw_character

CIFAR, DIGITS = "CorruptedCIFAR10:ratio=95,recipe=paper", "DigitMNIST:recipe=paper"
# Long enough that no measurement reaches the only evaluation, at the end.
UNEVALUATED = {"steps": 1_000_000, "evaluations": 1}
STEPS = {"cpu": 8, "cuda": 200}
WARM_UP_STEPS = {"cpu": 2, "cuda": 20}


def noise(count: int, *shape: int) -> Split:
    return Split(np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8), np.arange(count) % 10)


def bare_loop(network: nn.Module, x: Tensor, y: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimizer.step()

    return step


def timed_after_warm_up(steps: int, device: str, *functions: Callable[[], None]) -> list[float]:
    """Seconds a call."""
    in_turns(*((function, WARM_UP_STEPS[device]) for function in functions), turns=1, device=device)
    turns = min(steps, 20)
    return [total / steps for total in in_turns(*((f, steps) for f in functions), turns=turns, device=device)]


def resnet_step(dataset: Dataset, steps: int, device: str) -> str:
    trainer = make_trainer("ERM", dataset, UNEVALUATED, device)
    batch = trainer.algorithm.train_set.fetch(trainer.samplers[0](0))
    bare_step = bare_loop(copy.deepcopy(trainer.algorithm.network), batch.x, batch.y)
    engine, bare = timed_after_warm_up(steps, device, trainer.advance, bare_step)
    return f"ResNet-18 step: engine {engine * 1e3:.2f} ms, bare loop {bare * 1e3:.2f} ms: {engine / bare:.2f}×"


def bias_correction_rate(dataset: Dataset, steps: int, device: str) -> str:
    """An image counts once, however many passes refine it."""
    trainer = make_trainer("GreedyBiasCorrection", dataset, UNEVALUATED, device)
    trainer.advance()
    trainer.step = trainer.total_steps // 2  # augmentation is at full strength from 17% of a run on
    (seconds,) = timed_after_warm_up(steps, device, trainer.advance)
    images = dataset.recipe.batch_size
    return f"Greedy Bias Correction: {images / seconds:.1f} images a second ({seconds * 1e3:.1f} ms for {images})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--device", choices=tuple(STEPS), default="cpu")
    parser.add_argument("--steps", type=at_least_one, help="of each side (default: 8 on a CPU, 200 on a GPU)")
    parser.add_argument("--only", choices=("resnet", "bias_correction"))
    parser.add_argument("--random_images", action="store_true", help="read no data: use noise, and a bundled font")
    args = parser.parse_args()
    prepare_process(WorkerSettings(device=args.device))
    steps = args.steps or STEPS[args.device]
    cifar, digits = (expand_dataset(text, args.data_dir)[0] for text in (CIFAR, DIGITS))
    if args.random_images:
        font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        cifar.data = Data(noise(50_000, 3, 32, 32), noise(100, 3, 32, 32))
        digits.data = digits.with_objects([draw_character(digit, font) for digit in CLASSES], noise(100, 1, 28, 28))
    if args.only != "bias_correction":
        print(resnet_step(cifar, steps, args.device), flush=True)
    if args.only != "resnet":
        print(bias_correction_rate(digits, steps, args.device))


if __name__ == "__main__":
    main()
