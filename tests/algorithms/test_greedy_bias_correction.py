"""The maths of Greedy Bias Correction."""

import io

import pytest
import torch
from helpers import finish, make_trainer
from torch import nn


def algorithm_with(**hparams):
    return make_trainer("GreedyBiasCorrection", "composition", **hparams).algorithm


INDEX = torch.arange(20)


@pytest.mark.parametrize("rate", [0, 0.17, 0.6, 1])
def test_contexts_are_resampled_at_the_rate_p(rate):
    algorithm = algorithm_with(resample=rate)
    before, after = algorithm.next_contexts(5000), algorithm.next_contexts(5000)
    assert (before != after).flatten(1).any(1).float().mean() == pytest.approx(rate, abs=0.02 if 0 < rate < 1 else 0)


@pytest.mark.parametrize(("context", "source"), [("previous", "refined"), ("reused", "context"), ("fresh", None)])
def test_what_becomes_the_next_context(context, source):
    algorithm = algorithm_with(context=context, resample=0)
    first, second = algorithm.image_chain(INDEX), algorithm.image_chain(INDEX)
    assert [step for step, image in first.items() if torch.equal(image, second["context"])] == [source] * bool(source)


def test_each_part_holds_every_class_once_in_a_new_order():
    algorithm, labels = algorithm_with(batches_per_update=5), torch.randperm(50) % 10
    parts = algorithm.parts(labels)
    assert sorted(torch.cat(parts).tolist()) == list(range(50))
    assert all(sorted(labels[part].tolist()) == list(range(10)) for part in parts)
    assert len({tuple(labels[part].tolist()) for part in parts}) == 5


@pytest.mark.parametrize("more", [{}, {"step_rule": "blended"}, {"random_start": True}])
def test_refinement_raises_the_loss_within_separate_budgets(more):
    algorithm = algorithm_with(refine_steps=8, step_size=6, object_budget=4, context_budget=16, **more)
    images, labels = torch.rand(20, 3, 8, 8), INDEX % 3
    foreground = torch.rand(20, 1, 8, 8) < 0.5
    refined, unprojected = algorithm.refine(images, foreground, labels)
    change = (refined - images).abs() * 255
    assert (change * foreground).max() == pytest.approx(4, abs=1e-3)
    assert (change * ~foreground).max() == pytest.approx(16, abs=1e-3)
    assert ((unprojected - images).abs() * 255 * foreground).max() == pytest.approx(16, abs=1e-3)
    assert refined.min() >= 0 and refined.max() <= 1
    before, after = (nn.functional.cross_entropy(algorithm.network(x), labels) for x in (images, refined))
    assert after > before


@pytest.mark.parametrize("batch_norm", ["live", "frozen"])
def test_batch_norm_is_off_during_refinement_and_restored_after(batch_norm):
    trainer = make_trainer("GreedyBiasCorrection", "composition", network="cnn", batch_norm=batch_norm, refine_steps=3)
    layer = next(module for module in trainer.algorithm.modules() if isinstance(module, nn.BatchNorm2d))
    modes = []
    layer.register_forward_pre_hook(lambda module, _: modes.append(module.training))
    trainer.train_step()
    live = batch_norm == "live"
    assert modes == [False, False, False, live]
    assert (layer.training, layer.num_batches_tracked) == (live, live)


def test_refinement_computes_no_weight_gradients():
    algorithm, wanted = algorithm_with(network="cnn", refine_steps=2), []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.convolution_backward.default:
                wanted.append(list(args[-1]))
            return function(*args, **(kwargs or {}))

    with Spy():
        algorithm.image_chain(INDEX)
    assert wanted == [[True, False, False]] * 8  # of input, weight and bias, in four layers and two steps
    assert all(parameter.grad is None for parameter in algorithm.parameters())


def test_contexts_survive_a_resume():
    def new_run():
        return make_trainer("GreedyBiasCorrection", "composition", resample=0.05, steps=8, batches_per_update=3)

    straight, file = new_run(), io.BytesIO()
    for _ in range(4):
        straight.advance()
    torch.save(straight.state_dict(), file)
    contexts = straight.algorithm.contexts.clone()
    finish(straight)

    resumed = new_run()
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert len(contexts) == 7 and torch.equal(resumed.algorithm.contexts, contexts)
    torch.testing.assert_close(finish(resumed).weights(), straight.weights(), rtol=0, atol=0)


@pytest.mark.slow
def test_it_removes_the_colour_bias_that_erm_learns():
    def conflicting_accuracy(algorithm):
        trainer = finish(make_trainer(algorithm, "BiasedDigits:ratio=100,split=dev", steps=300, evaluations=1))
        return trainer.records[-1]["metrics"]["test"]["conflicting_acc"]

    assert conflicting_accuracy("ERM") < 0.1
    assert conflicting_accuracy("GreedyBiasCorrection") > 0.5
