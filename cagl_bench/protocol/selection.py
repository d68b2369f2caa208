"""The rules that pick one checkpoint of one draw for a trial."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..errors import UserError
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
    for position, record in enumerate(draw.records if metric == "acc" else ()):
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
    of_one_draw: str = ""
    """The description where there is no draw to choose."""
    metrics: tuple[str, ...] = METRICS
    """What it can maximise; none if it looks at no score."""
    chooses_checkpoint: bool = True
    uses_every_draw: bool = True

    def refusal(self, name: str, select_by: str) -> str:
        if not self.metrics or select_by in self.metrics:
            return ""
        can = " or ".join(self.metrics)
        return f"--selection {name} can only select by {can}, not by {select_by}; drop --select_by, or use another rule"


RULES = {
    "test_val": Rule(
        _validated_on("val"),
        "checkpoint and draw chosen on a validation split of the test distribution",
        of_one_draw="checkpoint chosen on a validation split of the test distribution",
    ),
    "train_val": Rule(
        _validated_on("train_val"),
        "checkpoint and draw chosen on held-out training data",
        requirement="runs launched with --holdout_fraction above 0",
        of_one_draw="checkpoint chosen on held-out training data",
    ),
    "last": Rule(
        _last,
        "the last checkpoint of the default hyper-parameters",
        requirement="draw 0",
        metrics=(),
        chooses_checkpoint=False,
        uses_every_draw=False,
    ),
    "oracle": Rule(
        _validated_on("val", last_only=True),
        "the last checkpoint of the draw that is best on the test distribution",
        of_one_draw="the last checkpoint",
        chooses_checkpoint=False,
    ),
    "leave_one_out": Rule(
        _leave_one_out,
        "checkpoint and draw chosen by leaving each training domain out in turn",
        requirement="a domain data set launched with --leave_one_out",
        of_one_draw="checkpoint chosen by leaving each training domain out in turn",
        metrics=("acc",),  # the only one that is recorded for each held-out domain
    ),
}


def check_rule(rule: str, select_by: str) -> None:
    if refusal := RULES[rule].refusal(rule, select_by):
        raise UserError(refusal)


def select(rule: str, draws: Sequence[Draw], select_by: str = "acc") -> Choice | None:
    """The best candidate. As in DomainBed, ties go to a draw's earliest checkpoint, then to the highest draw."""
    best: tuple[float, int, int] | None = None
    choice = None
    for draw in draws:
        for score, record in RULES[rule].candidates(draw, select_by):
            if score is not None and (best is None or (score, draw.number, -record["step"]) > best):
                best, choice = (score, draw.number, -record["step"]), Choice(draw.number, record)
    return choice
