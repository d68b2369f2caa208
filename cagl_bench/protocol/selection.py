"""The rules that pick one checkpoint of one draw for a trial."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..store.run_folder import Record

METRICS = ("acc", "group_mean_acc", "worst_group_acc", "aligned_acc", "conflicting_acc")


class Draw(NamedTuple):
    """The finished runs of one draw in one trial."""

    number: int
    records: Sequence[Record]
    leave_one_out: Mapping[str, Sequence[Record]] = {}
    """For each training domain, the records of the run that held it out too; empty unless all are there."""


class Choice(NamedTuple):
    draw: int
    record: Record


Candidates = Iterator[tuple[float | None, Record]]


def _validated_on(split: str, *, last_only: bool = False) -> Callable[[Draw, str], Candidates]:
    def candidates(draw: Draw, metric: str) -> Candidates:
        for record in draw.records[-1:] if last_only else draw.records:
            yield record["metrics"].get(split, {}).get(metric), record

    return candidates


def _last(draw: Draw, metric: str) -> Candidates:
    if draw.number == 0 and draw.records:
        yield 0.0, draw.records[-1]


def _leave_one_out(draw: Draw, metric: str) -> Candidates:
    for position, record in enumerate(draw.records):
        scores = []
        for domain, others in draw.leave_one_out.items():
            # A recipe that counts epochs gives these runs other step numbers but the same checkpoints.
            twins = [others[position]] if len(others) == len(draw.records) else _at_step(others, record["step"])
            scores += [twin["metrics"]["test"]["domain_acc"][domain] for twin in twins]
        if scores and len(scores) == len(draw.leave_one_out):
            yield sum(scores) / len(scores), record


def _at_step(records: Sequence[Record], step: int) -> list[Record]:
    return [record for record in records if record["step"] == step]


class Rule(NamedTuple):
    candidates: Callable[[Draw, str], Candidates]
    description: str
    requirement: str = ""


RULES = {
    "test_val": Rule(_validated_on("val"), "checkpoint and draw chosen on a validation split of the test distribution"),
    "train_val": Rule(
        _validated_on("train_val"),
        "checkpoint and draw chosen on held-out training data",
        "runs launched with --holdout_fraction above 0",
    ),
    "last": Rule(_last, "the last checkpoint of the default hyper-parameters", "draw 0"),
    "oracle": Rule(
        _validated_on("val", last_only=True), "the last checkpoint of the draw that is best on the test distribution"
    ),
    "leave_one_out": Rule(
        _leave_one_out,
        "checkpoint and draw chosen by leaving each training domain out in turn",
        "a domain data set launched with --leave_one_out",
    ),
}


def select(rule: str, draws: Sequence[Draw], select_by: str = "acc") -> Choice | None:
    """The best candidate. As in DomainBed, ties go to a draw's earliest checkpoint, then to the highest draw."""
    best: tuple[float, int, int] | None = None
    choice = None
    for draw in draws:
        for score, record in RULES[rule].candidates(draw, select_by):
            if score is not None and (best is None or (score, draw.number, -record["step"]) > best):
                best, choice = (score, draw.number, -record["step"]), Choice(draw.number, record)
    return choice
