"""The rules that pick one checkpoint of one draw for a trial."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..code.installed import load_installed_plugins
from ..errors import UserError, describe, unknown_name
from ..plugin.registry import Registry
from ..store.run_folder import Record
from .metric_catalogue import BUILT_IN, F, add_function, check_plugin_name

METRICS = ("acc", "group_mean_acc", "worst_group_acc", "aligned_acc", "conflicting_acc")
"""Those that every release records. `metric_catalogue` has them all."""
SELECTION_SPLITS = ("train", "train_val", "val")
BLIND_SCORE, BLIND_ERROR = "blind_acc", "blind_error"
BLIND_MARGIN = 1.5
"""The length of each error bar, in standard errors. Two such bars part at about two standard errors of the gap."""
FUNCTIONS = Registry("selection rule", in_identity=False)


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
"""Checkpoints with their scores, of which the highest wins. A `sign` of -1 says that a lower metric is better."""


def _validated_on(split: str, *, last_only: bool = False) -> Callable[[Draw, str, int], Candidates]:
    def candidates(draw: Draw, metric: str, sign: int) -> Candidates:
        for record in draw.records[-1:] if last_only else draw.records:
            score = record["metrics"].get(split, {}).get(metric)
            yield None if score is None else sign * score, record

    return candidates


def _last(draw: Draw, metric: str, sign: int) -> Candidates:
    if draw.number == 0 and draw.records:
        yield 0.0, draw.records[-1]


def _blind_bounds(draw: Draw, metric: str, sign: int) -> Candidates:
    """Each score less its noise. A small holdout gives many ties, and the later checkpoint is then the safer one."""
    for position, (score, record) in enumerate(_validated_on("train_val")(draw, BLIND_SCORE, 1)):
        yield None if score is None else score - _noise(record) + 1e-9 * position / len(draw.records), record


def _blind(draw: Draw, metric: str, sign: int) -> Candidates:
    """The last checkpoint, and then draw 0, give way only to a score whose error bar lies wholly above their own."""
    bounds = [(bound, record) for bound, record in _blind_bounds(draw, metric, sign) if bound is not None]
    if bounds:
        bound, record = max(bounds, key=lambda one: one[0] + 2 * _noise(one[1]) * (one is bounds[-1]))
        yield bound + 2 * _noise(record) * (draw.number == 0), record


def _noise(record: Record) -> float:
    """Runs that did not record it keep the choices that they were stored with."""
    return BLIND_MARGIN * record["metrics"]["train_val"].get(BLIND_ERROR, 0.0)


def _leave_one_out(draw: Draw, metric: str, sign: int) -> Candidates:
    for position, record in enumerate(draw.records if metric == "acc" else ()):
        scores = []
        for domain, others in draw.leave_one_out.items():
            # A recipe that counts epochs gives these runs other step numbers but the same checkpoints.
            at_step = (other for other in others if other["step"] == record["step"])
            twins = [others[position]] if len(others) == len(draw.records) else at_step
            scores += [twin["metrics"]["test"]["domain_acc"][domain] for twin in twins]
        if scores and len(scores) == len(draw.leave_one_out):
            yield sum(scores) / len(scores), record


class Checkpoint(NamedTuple):
    """What a plugin's rule sees of one evaluation. It holds nothing of the test split."""

    step: int
    score: dict[str, float]
    """By split, the metric to select by, negated if lower is better."""
    metrics: dict[str, dict[str, float | None]]
    """By split, then by name."""
    losses: dict[str, float | None]


class Sight(NamedTuple):
    """What a plugin's rule has asked to see."""

    splits: tuple[str, ...]
    metrics: tuple[str, ...]


class Rule(NamedTuple):
    candidates: Callable[[Draw, str, int], Candidates]
    description: str
    requirement: str = ""
    of_one_draw: str = ""
    """The description where there is no draw to choose."""
    metrics: tuple[str, ...] = METRICS
    """What it can select by: none if it looks at no score, and by default any metric."""
    chooses_checkpoint: bool = True
    uses_every_draw: bool = True
    splits: tuple[str, ...] = ("val",)
    """Those of a run's own whose scores it reads."""
    scores_checkpoints_alone: bool = False
    """Whether a checkpoint's score depends on no other, so that every run can keep the best one's weights."""
    needs_partners: bool = False
    """Whether it reads the runs that hold out a second domain."""
    sight: Sight | None = None
    """Set for a plugin's rule."""
    own_score: str = ""
    """What it reads of its split in place of a metric. Such a score uses no context or domain labels."""
    holdout: float = 0.0
    """The share of the training data that a launch under this rule holds out, where none would be."""

    contenders: Callable[[Draw, str, int], Candidates] | None = None
    """If its choice can go back to an earlier checkpoint as a run goes on: scores whose best is the one to keep."""

    def selects_by(self, metric: str) -> bool:
        return self.metrics == METRICS or metric in self.metrics

    def refusal(self, name: str, select_by: str) -> str:
        if not self.metrics or self.selects_by(select_by):
            return ""
        can = " or ".join(self.metrics)
        return f"--selection {name} can only select by {can}, not by {select_by}; drop --select_by, or use another rule"


RULES = {
    "test_val": Rule(
        _validated_on("val"),
        "checkpoint and draw chosen on a validation split of the test distribution",
        of_one_draw="checkpoint chosen on a validation split of the test distribution",
        scores_checkpoints_alone=True,
    ),
    "train_val": Rule(
        _validated_on("train_val"),
        "checkpoint and draw chosen on held-out training data",
        requirement="runs launched with --holdout_fraction above 0 (and --select_by worst_class_acc in the place of "
        "worst_group_acc, if the training examples have no contexts)",
        of_one_draw="checkpoint chosen on held-out training data",
        splits=("train_val",),
        scores_checkpoints_alone=True,
    ),
    "last": Rule(
        _last,
        "the last checkpoint of the default hyper-parameters",
        requirement="draw 0",
        metrics=(),
        chooses_checkpoint=False,
        uses_every_draw=False,
        splits=(),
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
        splits=(),
        needs_partners=True,
    ),
    "blind": Rule(
        _blind,
        "checkpoint and draw chosen on held-out training data, without context labels",
        requirement="runs launched with that flag, or with --holdout_fraction above 0",
        of_one_draw="checkpoint chosen on held-out training data, without context labels",
        metrics=("acc",),
        splits=("train_val",),
        own_score=BLIND_SCORE,
        holdout=0.1,
        contenders=_blind_bounds,
    ),
}
_BUILT_IN_RULES = tuple(RULES)


def register_selection(
    name: str, *, splits: Sequence[str] = ("train", "val"), metrics: Sequence[str] = ()
) -> Callable[[F], F]:
    """Registers `function(checkpoints)`, which gives each `Checkpoint` of a run a number, or None. The highest wins.

    It sees the `splits` that it names: of each, the built-in metrics that need no context labels, and `metrics`.
    """
    check_plugin_name("selection", name, _BUILT_IN_RULES)
    if isinstance(metrics, str) or not set(splits) <= set(SELECTION_SPLITS):
        raise UserError(f"the rule {name} needs lists of splits and metrics, and may see only {SELECTION_SPLITS}")

    def decorate(function: F) -> F:
        description = add_function(FUNCTIONS, name, function).removesuffix(".")
        RULES[name] = plugin_rule(name, function, Sight(tuple(splits), tuple(metrics)), description)
        return function

    return decorate


def plugin_rule(name: str, function: Callable[..., Any], sight: Sight, description: str = "") -> Rule:
    visible = [*(key for key, metric in BUILT_IN.items() if not metric.needs_contexts), *sight.metrics]

    def candidates(draw: Draw, select_by: str, sign: int) -> Candidates:
        checkpoints = []
        for record in draw.records:
            seen = {split: record["metrics"].get(split, {}) for split in sight.splits}
            if any(scores.get(select_by) is None for scores in seen.values()):
                return
            score = {split: sign * scores[select_by] for split, scores in seen.items()}
            metrics = {split: {key: scores[key] for key in visible if key in scores} for split, scores in seen.items()}
            checkpoints.append(Checkpoint(record["step"], score, metrics, dict(record.get("losses", {}))))
        try:
            scores = (
                [None if s is None or math.isnan(s) else float(s) for s in function(checkpoints)] if checkpoints else []
            )
            yield from zip(scores, draw.records, strict=True)
        except Exception as error:
            raise UserError(
                f"the selection rule {name} failed: {describe(error)}. Mend it to return one number, or None, for "
                "each checkpoint, however few there are"
            ) from error

    requirement = RULES["train_val"].requirement if "train_val" in sight.splits else ""
    description = f"{description or 'the rule of a plugin'}; it sees {' and '.join(sight.splits) or 'no split'}"
    return Rule(candidates, description, requirement, splits=sight.splits, sight=sight)


def find_rule(name: str) -> Rule:
    if name not in RULES:
        load_installed_plugins()  # only now, since they load torch
    if name not in RULES:
        raise UserError(f"{unknown_name('selection rule', name, RULES)} (a rule of your own needs its plugin file)")
    return RULES[name]


def check_rule(rule: str, select_by: str) -> None:
    if refusal := find_rule(rule).refusal(rule, select_by):
        raise UserError(refusal)


def best_of(rule: Rule, draws: Sequence[Draw], select_by: str, sign: int) -> tuple[float, Choice] | None:
    """As in DomainBed, ties go to a draw's earliest checkpoint, then to the highest draw."""
    scored = (
        (score, Choice(draw.number, record))
        for draw in draws
        for score, record in rule.candidates(draw, select_by, sign)
        if score is not None
    )
    return max(scored, key=lambda one: (one[0], one[1].draw, -one[1].record["step"]), default=None)
