"""What each row was given besides its training pictures and their classes. Only rows given the same are rivals."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..protocol.metric_catalogue import find_metric
from ..protocol.selection import RULES
from ..store.plan import Cell
from .recorded_metrics import stored_metrics

if TYPE_CHECKING:
    from .tables import ScoreTable

COLUMNS = ("context_labels", "validation_pictures", "pretrained", "draws")
NEEDS_IN_WORDS = {
    "context": "context labels",
    "composition": "composed pictures",
    "validation": "validation pictures",
    "validation_context": "validation context labels",
}
NOTHING_MORE = "class labels only"


class Supervision(NamedTuple):
    """In training. What selection was given is the same for all rows of a table."""

    supervision: tuple[str, ...]
    balanced_by_context: bool
    pretrained: str
    """`frozen`, `fine-tuned`, or empty."""
    draws: int


def given_to(cell: Cell, table: "ScoreTable") -> Supervision:
    recipe = cell.recipe | cell.overrides
    is_balanced = recipe.get("batches") == "per_domain" and "context" not in cell.supervision
    pretrained = "frozen" if frozen_backbone(cell) else "fine-tuned" if recipe.get("pretrained") else ""
    draws = max(draws_by_trial(cell).values(), default=0) if RULES[table.view.selection].uses_every_draw else 1
    supervision = tuple(need for need in cell.supervision if need != "holdout")  # those are training pictures too
    return Supervision(supervision, is_balanced, pretrained, draws)


def in_words(givens: Iterable[Supervision]) -> str:
    """All but the draws, for a row or for one of its cells."""
    words = set()
    for given in givens:
        parts = [NEEDS_IN_WORDS.get(need, need) for need in given.supervision]
        parts += ["batches balanced by context"] * given.balanced_by_context
        weights = {"frozen": ["frozen features"], "fine-tuned": ["pretrained weights"]}.get(given.pretrained, [])
        words.add("; ".join([", ".join(parts) or NOTHING_MORE, *weights]))
    return " or ".join(sorted(words))


def draws_by_trial(cell: Cell) -> dict[int, int]:
    return Counter(run.trial for run in cell.runs if run.is_candidate)


def frozen_backbone(cell: Cell) -> str:
    """Empty for pixels. The recipe has an `input_size` only for those."""
    name = str(cell.options.get("features"))
    return "" if name.lower() == "none" or "input_size" in cell.recipe else name


def selection_metrics_with_contexts(table: "ScoreTable") -> list[str]:
    """Those that the rule read and that need context labels."""
    if not (table.chosen_by and any(cell.contexts for cell in table.cells)):
        return []
    sight, stored = RULES[table.view.selection].sight, stored_metrics(table.cells)
    names = [table.chosen_by] * table.reading.select_by.needs_contexts
    return names + [name for name in (sight.metrics if sight else ()) if find_metric(name, stored).needs_contexts]


def columns(cell: Cell, table: "ScoreTable") -> dict[str, Any]:
    given, rule = table.givens[cell.row, cell.setting], RULES[table.view.selection]
    contexts = {
        "training": "context" in given.supervision,
        "batches": given.balanced_by_context,
        "validation": "validation_context" in given.supervision,
        "selection": table.selects_with_contexts or bool(cell.domains and table.chosen_by and not rule.own_score),
    }
    pictures = {
        "fitted": bool({"validation", "validation_context"} & {*given.supervision}),
        "selection": "val" in rule.splits and bool(table.chosen_by),
    }
    values = (" ".join(_true(contexts)), " ".join(_true(pictures)), given.pretrained, given.draws)
    return dict(zip(COLUMNS, values, strict=True))


def _true(flags: dict[str, bool]) -> Iterator[str]:
    return (name for name, is_set in flags.items() if is_set)
