"""What made a cell's runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..store.run_folder import RunState
from .runs import Run


@dataclass
class CellProvenance:
    """Of a cell's finished runs, whatever the view."""

    code: set[tuple[str, str]] = field(default_factory=set)
    """Each label, such as `algorithm ERM`, with each hash that it has."""
    has_unrecorded_code: bool = False
    disagreeing: list[tuple[str, ...]] = field(default_factory=list)
    default_run: Run | None = None
    """The first of draw 0."""


def origin_of(states: Iterable[tuple[Run, RunState]]) -> CellProvenance:
    origin = CellProvenance()
    for run, state in states:
        if state.name != "done":
            continue
        for attempt in state.provenance or ({},):
            if code := attempt.get("code"):
                origin.code.update(code.items())
            else:
                origin.has_unrecorded_code = True
        if run.disagreeing:
            origin.disagreeing.append(run.disagreeing)
        if origin.default_run is None and run.plan.is_candidate and not run.plan.draw:
            origin.default_run = run
    return origin


def provenance_columns(provenance: Iterable[dict[str, Any]]) -> dict[str, str | None]:
    """A run that was resumed with other code has several values in each."""
    commits = dict.fromkeys(attempt["commit"] for attempt in provenance if attempt.get("commit"))
    code = sorted({item for attempt in provenance for item in (attempt.get("code") or {}).items()})
    return {"commit": ", ".join(commits) or None, "code": ", ".join(map("=".join, code)) or None}
