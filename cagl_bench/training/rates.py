"""The schedule's factor on each parameter group's own rate, for as long as the method leaves that rate alone."""

from collections.abc import Iterator
from typing import Any

from ..plugin.algorithm import Algorithm

# Kept in the groups, so that they are saved with them: the rate before the schedule's factor, and the last one set.
UNSCALED, LAST_SET = "unscaled_lr", "scheduled_lr"


def scheduled_groups(algorithm: Algorithm) -> Iterator[dict[str, Any]]:
    return (group for optimizer, _, _ in algorithm.scheduled for group in optimizer.param_groups)


def is_taken_over(group: dict[str, Any]) -> bool:
    """Whether a torch scheduler has the group, or a step has set its rate."""
    return "initial_lr" in group or bool(group.get(LAST_SET, group["lr"]) != group["lr"])


def apply_schedules(algorithm: Algorithm, step: int, steps: int) -> None:
    for optimizer, _, schedule in algorithm.scheduled:
        factor = schedule.factor(step, steps)
        for group in optimizer.param_groups:
            if is_taken_over(group):
                group[LAST_SET] = None  # for good, even if the method's rate should meet the schedule's again
            else:
                group["lr"] = group[LAST_SET] = group.setdefault(UNSCALED, group["lr"]) * factor


def unscale(algorithm: Algorithm) -> None:
    """Before a stage, so that a rate which its `start` sets is the one that is scaled."""
    for group in scheduled_groups(algorithm):
        if UNSCALED in group and not is_taken_over(group):
            group["lr"] = group.pop(UNSCALED)
            del group[LAST_SET]
