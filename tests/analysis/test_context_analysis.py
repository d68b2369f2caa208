"""The background attack, the context bias and `analyze context`."""

import itertools

import pandas as pd
import pytest
import torch
from helpers import launch
from torch import nn

from cagl_bench import Composition, Objects, analyze
from cagl_bench.analysis.context import (
    PosedObjects,
    _attack_figure,
    _bias_figure,
    attack_background,
    attacked_accuracy,
    context_bias,
)
from cagl_bench.analysis.figures import plain_style


@pytest.mark.parametrize("epsilon", [0, 8 / 255, 1])
def test_the_attack_spares_the_foreground_and_keeps_its_budget(epsilon):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 4))
    images, mask = torch.rand(32, 3, 8, 8), (torch.rand(32, 1, 8, 8) - 0.5).clamp(min=0)  # a soft mask
    attacked, survived = attack_background(model, images, mask, model(images).argmax(1), epsilon, steps=5)
    foreground = (mask > 0).expand_as(images)
    assert torch.equal(attacked[foreground], images[foreground])
    assert 0.9 * epsilon <= (attacked - images).abs().max() <= epsilon + 1e-6
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert survived.all() == (epsilon == 0) and survived.any() == (epsilon < 1)


class GreyContexts(Composition):
    def sample_contexts(self, n):
        return torch.full((n, 1, 1, 2), 0.5)

    def finish(self, images):
        return (images * 255).round() / 255  # has no gradient


@pytest.mark.parametrize(
    ("weight", "epsilon", "start", "expected"),
    [(0, 1, "random", 1), (2, 0.2, "random", 1), (2, 0.3, "random", 0), (2, 0.1, "previous", 0.5)],
)
def test_attacked_accuracy_of_a_linear_model(weight, epsilon, start, expected):
    """The first pixel is the object and gives a margin of 0.5, which the second undoes by moving 0.5 / weight."""

    def model(x):
        score = 1000 * (x[:, 0, 0, 0] - 0.5 + weight * (x[:, 0, 0, 1] - 0.5))  # so confident that softmax saturates
        return torch.stack([0 * score, score], 1)

    batch = PosedObjects(Objects(torch.ones(1, 1, 1, 2), torch.tensor([[[[1.0, 0.0]]]])), torch.tensor([1]))
    assert attacked_accuracy(model, GreyContexts(), [batch] * 4, epsilon, start, steps=5) == expected


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ([[0, 0, 0, 0], [1, 1, 1, 1]], (0, 0, 0, 0, 0, 0)),
        ([[0, 0, 0, 1], [1, 1, 0, 1]], (0.75, 0.5, 0.5, 0.375, 0.5, 0)),  # equal errors make the upper bound tight
        ([[0, 0, 0, 1], [1, 1, 1, 1]], (0.375, 0.25, 0.5, 0.1875, 0.25, 0)),
        ([[0, 0, 1, 1], [0, 0, 1, 1]], (1, 1, 1, 0.5, None, 1)),  # it sees only the context
        ([[0, 0, 0, 0], [0, 0, 0, 0]], (0, 1, 2, 0, None, 0.5)),  # constant: no bias, and no upper bound
    ],
)
def test_bias_and_bounds_are_exact(predictions, expected):
    assert context_bias(torch.tensor(predictions), torch.tensor([0, 1])) == pytest.approx(expected)


def test_k_is_the_papers_for_two_classes():
    predictions = torch.randint(2, (7, 9), generator=torch.Generator().manual_seed(0))
    signs = 2 * predictions.double() - 1
    hinge = (1 - signs * signs.mean(1, keepdim=True)).clamp(min=0)
    assert pytest.approx(hinge.mean().item()) == context_bias(predictions, torch.zeros(7, dtype=torch.long)).K


def test_the_bounds_hold_for_every_small_classifier_of_three_classes():
    for predictions in itertools.product(range(3), repeat=6):
        bias = context_bias(torch.tensor(predictions).view(2, 3), torch.tensor([0, 2]))
        assert bias.lower_bound - 1e-12 <= bias.risk <= (2 if bias.upper_bound is None else bias.upper_bound + 1e-12)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    datasets, algorithms = ["BiasedDigits:ratio=100", "ColoredDigits"], ["ERM", "GreedyBiasCorrection"]
    assert launch(folder, "--datasets", *datasets, "--algorithms", *algorithms, "--steps", 150, "--n_trials", 1) == 0
    return folder


def test_analyze_context_tells_a_biased_model_from_an_agnostic_one(sweep, capsys):
    assert analyze.main(["context", "--input_dir", str(sweep), "--selection", "last", "--epsilons", "0", "255"]) == 0
    printed = capsys.readouterr()
    assert "does not apply" in printed.out and "ColoredDigits" in printed.err
    names = {f"context-{name}.{suffix}" for name in ("attack", "bias") for suffix in ("csv", "png", "pdf")}
    assert {path.name for path in (sweep / "analysis").glob("[!.]*")} == names
    bias = pd.read_csv(sweep / "analysis/context-bias.csv").groupby("algorithm").K.mean()
    assert bias["ERM"] > 1.5 * bias["GreedyBiasCorrection"]
    accuracy = pd.read_csv(sweep / "analysis/context-attack.csv").groupby(["algorithm", "epsilon"]).accuracy.mean()
    assert accuracy["GreedyBiasCorrection", 0] > 30 + max(accuracy["ERM", 0], accuracy["GreedyBiasCorrection", 255])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--datasets ColoredDigits", "needs a compositional data set"),
        ("--algorithms EMR", "Did you mean 'ERM'"),
        ("--trials 7", "no finished run"),
        ("--selection train_val", "--holdout_fraction"),
        ("--epsilons 300", "from 0 to 255"),
        ("--n_objects 1", "at least 4"),
    ],
)
def test_mistakes_are_named(sweep, capsys, flags, message):
    assert analyze.main(["context", "--input_dir", str(sweep), *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_thirty_models_fit_the_figures_and_look_different():
    rows = [
        {"dataset": "D", "algorithm": f"M{k}", "K": k / 20, "risk": k / 25, "epsilon": 0, "accuracy": k}
        for k in range(30)
    ]
    frame = pd.concat(pd.DataFrame(rows).assign(start=start) for start in ("random", "previous"))
    with plain_style():
        figures = _attack_figure(frame), _bias_figure(frame)
    for figure in figures:
        figure.draw_without_rendering()
        assert len({(line.get_color(), line.get_marker()) for line in figure.axes[-1].lines}) == 30
        assert figure.bbox.contains(*figure.axes[-1].get_legend().get_window_extent().min)
