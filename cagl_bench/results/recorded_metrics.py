"""Which metrics a table uses, and whether its runs recorded them."""

from collections.abc import Iterable, Sequence

from ..errors import UserError
from ..protocol.metric_catalogue import BUILT_IN, BY_CLASS_WITHOUT_CONTEXTS, Metric, Usual
from ..protocol.selection import METRICS, Rule
from ..store.plan import Cell
from ..store.run_folder import RunState

OR = " or "
"""Joins the defaults of pooled folders that disagree."""
AGAIN = "launch them into a new --output_dir to have it"


def named_or_usual(name: str, key: str, cells: Sequence[Cell]) -> str:
    """`key` is `metric` or `select_by`."""
    if not isinstance(name, Usual):
        return name
    names = sorted({part for cell in cells for part in getattr(cell, key).split(OR) if part})
    if len(names) > 1:
        raise UserError(f"these folders differ in the {key} of {cells[0].title}; give --{key} {OR.join(names)}")
    return names[0] if names else "acc"


def stored_metrics(cells: Iterable[Cell]) -> dict[str, Metric]:
    """The plugins' metrics as they were last launched. Of several folders' versions, one stands, in any order."""
    versions = {(name, Metric(**fields)) for cell in cells for name, fields in cell.metrics.items()}
    return dict(sorted(versions))


def why_unrecorded(name: str, metric: Metric, cell: Cell, state: RunState) -> str:
    """Empty if this finished run has the metric at every checkpoint, or if its data gives the metric no meaning."""
    if name in METRICS and (cell.contexts or name not in BY_CLASS_WITHOUT_CONTEXTS):
        return ""
    if not all(name in record["metrics"]["test"] for record in state.records):
        if name in METRICS:
            return f"{cell.dataset} does not have the context labels that {name} needs in runs this old; {AGAIN}"
        return f"the stored runs never recorded {name}; {AGAIN}"
    codes = (attempt.get("metrics", {}).get(name, {}).get("code") for attempt in state.provenance)
    if name not in BUILT_IN and any(code != metric.code for code in codes):
        return f"the stored runs recorded {name} with another version of its code; {AGAIN}"
    return ""


def why_unscored(rule: Rule, state: RunState) -> str:
    """Empty unless this run has the rule's split, and is older than the rule's own score."""
    found = (record["metrics"].get(rule.splits[0]) for record in state.records) if rule.own_score else ()
    if any(scores and rule.own_score not in scores for scores in found):
        return f"the stored runs never recorded {rule.own_score}; {AGAIN}"
    return ""
