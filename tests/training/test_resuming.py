"""However a plugin holds its state, a resumed run goes on exactly, or an error names what cannot be saved."""

import array
import collections
import copy
import csv
import dataclasses
import enum
import functools
import io
import itertools
import logging
import random
import re
import threading
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import finish
from torch import nn
from torch.optim import SGD, lr_scheduler

from cagl_bench import Algorithm, Schedule, Sharing, Stage, register_algorithm, testing
from cagl_bench.training.state import UnsavableState

Pair = collections.namedtuple("Pair", "count total")
Phase = enum.Enum("Phase", "EARLY LATE")
SHARED_GENERATOR = np.random.RandomState(0)


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


@dataclasses.dataclass(frozen=True)
class Key:
    number: int


class Meter:
    def __init__(self):
        self.values, self.me = [], self

    def add(self, value):
        self.values.append(value)
        return sum(self.values)


class Ledger:
    def __init__(self):
        self.entries = {"count": 0}

    def state_dict(self):
        return self.entries

    def load_state_dict(self, entries):
        self.entries.clear()
        self.entries.update(entries)


class Base(Algorithm):
    """Two stages. `make` gives `self.held`, and `use` changes it and returns a number that the loss depends on."""

    when = "setup"

    def setup(self):
        self.held = self.make() if self.when == "setup" else None

    def begin(self):
        self.held = self.make() if self.when == "start" else self.held

    def stages(self):
        return [Stage("first", 3, update=self.update, start=self.begin), self.main_stage()]

    def loss(self, batch):
        if self.held is None:
            self.held = self.make()
        self.log(used=(used := float(self.use(self.held))))
        return F.cross_entropy(self.network(batch.x), batch.y) * (1 + used % 1)


def trainer_of(cls, dataset=None, **hparams):
    register_algorithm("Held")(type("Held", (cls,), {"__module__": __name__}))
    trainer = testing.make_trainer("Held", dataset or testing.TinyData(), {"network": "mlp", **hparams})
    trainer.set_lengths([3] * len(trainer.stages))
    return trainer


def reloaded(trainer, new):
    torch.save(trainer.state_dict(), file := io.BytesIO())
    fresh = new()
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return fresh


def assert_resumes(cls, dataset=testing.TinyData):
    def new():
        return trainer_of(cls, dataset(), warmup=0.5, cosine=True)

    straight, resumed = finish(new()), new()
    while not resumed.finished:
        resumed.advance()
        if resumed.steps_done in (2, 4):
            resumed = reloaded(resumed, new)
    torch.testing.assert_close(resumed.weights(), straight.weights(), rtol=0, atol=0)
    assert [record["losses"] for record in resumed.records] == [record["losses"] for record in straight.records]
    return resumed


def holding(make, use, when="setup"):
    return type("Holding", (Base,), {"make": make, "use": use, "when": when, "__module__": __name__})


def bump(container, key):
    container[key] += 1
    return container[key]


def bump_attribute(self, held):
    held.count += 1
    return held.count


def next_pair(self, held):
    self.held = Pair(held.count + 1, held.total + 1)
    return self.held.count + self.held.total


def longer(self, held):
    self.held = held + held[:1]
    return len(self.held)


def counter(self):
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def aliases(self):
    table, numbers = torch.zeros(2, 3), np.zeros(4)
    return [table, table, table[1], numbers, numbers[::2]]


def swap(self, held):
    held.reverse()
    return held[0].bias.data.add_(1).sum()


def flip(self, held):
    self.held = Phase.LATE if held is Phase.EARLY and self.step == 1 else held
    return self.held.value


WAYS = {
    "tuple keys": (lambda self: {(0, 1): 0}, lambda self, held: bump(held, (0, 1))),
    "object keys": (lambda self: {Key(1): 0}, lambda self, held: bump(held, Key(1))),
    "parameter keys": (
        lambda self: {self.network.head.weight: 0, id(self.network.head.bias): 0},
        lambda self, held: bump(held, self.network.head.weight) + bump(held, id(self.network.head.bias)),
    ),
    "set": (lambda self: set(), lambda self, held: held.add((len(held), frozenset("a"))) or len(held)),
    "defaultdict": (
        lambda self: collections.defaultdict(lambda: collections.defaultdict(int)),
        lambda self, held: bump(held[self.step], "new") + bump(held["all"], 0),
    ),
    "Counter": (lambda self: collections.Counter(), lambda self, held: bump(held, np.int64(3))),
    "OrderedDict": (
        lambda self: collections.OrderedDict.fromkeys(range(7)),
        lambda self, held: held.move_to_end(next(iter(held))) or next(iter(held)),
    ),
    "deque": (lambda self: collections.deque(maxlen=3), lambda self, held: held.append(1) or len(held)),
    "namedtuple": (lambda self: Pair(0, torch.zeros(())), next_pair),
    "dataclass": (lambda self: Slotted(), bump_attribute),
    "namespace": (lambda self: types.SimpleNamespace(count=np.float32(0)), bump_attribute),
    "own class": (lambda self: Meter(), lambda self, held: held.add(1)),
    "own state_dict": (lambda self: Ledger(), lambda self, held: bump(held.entries, "count")),
    "bound method": (lambda self: functools.partial(Meter().add, 1), lambda self, held: held()),
    "enum": (lambda self: Phase.EARLY, flip),
    "bytes": (lambda self: b"\xff", longer),
    "strings": (lambda self: np.array(["a"], "U9"), lambda self, held: held.fill(held[0] + "a") or len(held[0])),
    "RandomState": (lambda self: np.random.RandomState(0), lambda self, held: held.randn()),
    "Random": (lambda self: random.Random(0), lambda self, held: held.gauss()),
    "default_rng": (lambda self: np.random.default_rng(0).random, lambda self, held: held()),
    "torch generator": (lambda self: torch.Generator(), lambda self, held: torch.rand((), generator=held)),
    "closure": (counter, lambda self, held: held()),
    "aliases": (aliases, lambda self, held: held[0].add_(1).sum() + held[2].sum() + bump(held[3], 0) + held[4][0]),
    "modules in a list": (lambda self: [nn.Linear(1, 1), nn.Linear(1, 1)], swap),
    "copied network": (lambda self: copy.deepcopy(self.network), lambda self, held: held.head.bias.data.add_(1).sum()),
    "labels": (lambda self: self.train_set.labels, lambda self, held: held.copy_((held + 1) % 3)[0]),
}


@pytest.mark.parametrize("when", ["setup", "start"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_state_is_restored_whenever_it_was_made(way, when):
    assert_resumes(holding(*WAYS[way], when))


class Plain(Algorithm):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.x), batch.y)


class Freezes(Plain):
    def setup(self):
        self.register_buffer("seen", torch.zeros(()), persistent=False)

    def stages(self):
        return [self.main_stage(name="all"), self.main_stage(start=lambda: self.network.features.requires_grad_(False))]

    def loss(self, batch):
        return super().loss(batch) * self.seen.add_(1).clone()


class Accumulates(Plain):
    def stages(self):
        return [self.main_stage(name="first"), self.main_stage()]

    def update(self, batch):
        self.loss(batch).backward()
        if self.step == 2:
            self.optimizer.step()
            self.optimizer.zero_grad()


class StartsAfresh(Plain):
    """A new head, optimiser, scheduler and hook in `start`, and a further group in a step."""

    def stages(self):
        return [Stage("first", 3, update=self.update, start=self.begin), Stage("second", 3, update=self.update)]

    def begin(self):
        self.network.head = nn.Linear(self.network.n_features, self.n_classes)
        self.network.head.register_forward_hook(lambda module, inputs, output: 2 * output)
        self.optimizer = SGD(self.network.head.parameters(), lr=0.1, momentum=0.9)
        self.scheduler = lr_scheduler.LambdaLR(self.optimizer, lambda step: 1 / (step + self.n_classes))

    def update(self, batch):
        super().update(batch)
        self.scheduler.step()


class Grows(Plain):
    def stages(self):
        return [Stage("first", 3, update=self.update), Stage("second", 3, update=self.update)]

    def update(self, batch):
        if "optimizer" not in vars(self):
            self.optimizer = self.make_optimizer(self.network.head)
        elif len(self.optimizer.param_groups) == 1:
            self.optimizer.add_param_group({"params": self.network.features.parameters(), "lr": 1e-4})
        return super().update(batch)


class AllInClosures(Plain):
    def stages(self):
        optimizer, order, count = SGD(self.parameters(), lr=0.1, momentum=0.9), random.Random(0), 0
        scheduler = lr_scheduler.StepLR(optimizer, 3)

        def update(batch):
            nonlocal count
            count += 1
            self.minimize(self.loss(batch) / count, optimizer)
            scheduler.step()

        return [
            Stage(name, 3, update=update, sampler=lambda _: torch.tensor(order.sample(range(60), 9))) for name in "ab"
        ]


class DrawsFromItsModule(Accumulates):
    def setup(self):
        SHARED_GENERATOR.seed(0)

    def loss(self, batch):
        return super().loss(batch) * SHARED_GENERATOR.rand()


@pytest.mark.parametrize("cls", [Freezes, Accumulates, StartsAfresh, Grows, AllInClosures, DrawsFromItsModule])
def test_training_machinery_is_restored(cls):
    assert_resumes(cls)


class Noisy(testing.TinyData):
    def setup(self):
        super().setup()
        self.noise, self.calls = torch.Generator().manual_seed(0), 0

    def augment(self, x):
        self.calls += 1
        return x + torch.rand(x.shape, generator=self.noise) / self.calls


def test_a_data_sets_own_generator_is_restored_and_starts_afresh_in_each_run():
    alone, dataset = assert_resumes(Accumulates, Noisy), Noisy()
    torch.testing.assert_close(assert_resumes(Accumulates, lambda: dataset).weights(), alone.weights(), rtol=0, atol=0)


def test_constants_and_writers_are_no_obstacle(tmp_path):
    from torchvision import transforms

    def make(self):
        constants = [F.relu, len, np.exp, torch, nn.ReLU, tmp_path, logging.getLogger("mine"), torch.float32, Path]
        constants += [self.train_set.device, re.compile("a"), threading.Lock(), range(3), functools.cache(abs)]
        self.table = pd.DataFrame({"a": [1, 2]})
        return [csv.DictWriter(io.StringIO(), ["a"]), transforms.Compose([transforms.RandomCrop(4)]), constants]

    def use(self, held):
        if not hasattr(self, "opened_late"):
            self.opened_late = io.StringIO()
        return held[0].writerow({"a": 1}) + self.opened_late.write("step") + self.table["a"].loc[1]

    assert_resumes(holding(make, use))


@pytest.mark.parametrize(
    ("make", "use", "when", "cause"),
    [
        (lambda self: itertools.count(), lambda self, held: next(held), "setup", "a live iterator"),
        (lambda self: (k for k in range(99)), lambda self, held: next(held), "step", "a live iterator"),
        (lambda self: iter(torch.utils.data.DataLoader(range(99))), lambda self, held: next(held), "setup", "a live"),
        (lambda self: array.array("i", [0]), lambda self, held: bump(held, 0), "setup", "training has changed"),
        (lambda self: io.StringIO(), lambda self, held: held.write("a"), "start", "create it in setup"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_run_can_still_finish(make, use, when, cause):
    trainer = trainer_of(holding(make, use, when))
    trainer.advance()
    with pytest.raises(UnsavableState, match=rf"cannot save self\.held, because .*{cause}"):
        trainer.state_dict()
    assert finish(trainer).records
    with pytest.raises(AssertionError, match=r"self\.held"):
        testing.check_algorithm("Held")


def test_a_checkpoint_cannot_name_code_from_outside_the_plugin():
    trainer = trainer_of(cls := holding(lambda self: Meter(), lambda self, held: 0, "start"))
    trainer.advance()
    saved = trainer.state_dict()
    next(node for node in saved["algorithm"]["nodes"] if node["class"] == "Meter")["type"] = "fractions:Fraction"
    with pytest.raises(UnsavableState, match=r"cannot restore self\.held"):
        trainer_of(cls).load_state_dict(saved)


def rates_of(setup, after_step=lambda self: None, recorder=None):
    seen = []

    class Rated(Plain):
        def update(self, batch):
            loss = super().update(batch)
            after_step(self)
            return loss

    register_algorithm("Rated")(type("Rated", (Rated,), {"setup": setup}))
    trainer = testing.make_trainer("Rated", testing.TinyData(), {"steps": 4, "lr": 0.1}, recorder=recorder)
    trainer.algorithm.optimizer.register_step_pre_hook(
        lambda optimizer, *_: seen.append([float(group["lr"]) for group in optimizer.param_groups])
    )
    finish(trainer)
    return np.array(seen).T


def test_the_schedule_scales_each_groups_own_rate():
    def setup(self):
        self.optimizer = self.make_optimizer(self.network.head, schedule=Schedule((0.5,), 0.1))
        self.optimizer.add_param_group({"params": self.network.features.parameters(), "lr": 1e-3})

    np.testing.assert_allclose(rates_of(setup), [[0.1, 0.1, 0.01, 0.01], [1e-3, 1e-3, 1e-4, 1e-4]])


@pytest.mark.parametrize("replayed", [False, True])
def test_a_scheduler_or_a_rate_set_by_hand_is_left_alone(replayed):
    from tape import Tape

    def attach(self):
        self.scheduler = lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def halve(self):
        self.optimizer.param_groups[0]["lr"] *= 0.5

    for setup, after_step in ((attach, lambda self: self.scheduler.step()), (lambda self: None, halve)):
        found = rates_of(setup, after_step, Tape() if replayed else None)
        np.testing.assert_allclose(found, [[0.1, 0.05, 0.025, 0.0125]])


def test_a_late_hyper_parameter_without_a_search_range_is_checked_too():
    @register_algorithm("Promising")
    class Promising(Plain):
        @dataclasses.dataclass(frozen=True)
        class HParams:
            doubled: bool = False

        sharing = Sharing(["network"], ["doubled"])

        def stages(self):
            first = SGD(self.parameters(), lr=0.2 if self.hparams.doubled else 0.1)
            return [Stage("first", 3, self.loss, [first]), self.main_stage()]

    with pytest.raises(AssertionError, match="mend its `sharing`"):
        testing.check_algorithm("Promising")
