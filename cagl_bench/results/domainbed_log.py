"""DomainBed's `results.jsonl`. Its script appends, so one file may hold several runs, and several starts of each."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

USUAL_ARGS = {
    "hparams": None,
    "steps": None,
    "checkpoint_freq": None,
    "holdout_fraction": 0.2,
    "task": "domain_generalization",
    "uda_holdout_fraction": 0,
}
USUAL_STEPS = 5001
_NAMING_ARGS = ("dataset", "algorithm", "test_envs", "hparams_seed", "trial_seed", "seed")
# Runs that differ in any other argument are different experiments, though DomainBed would pool them.
_NO_SETTINGS = {
    *_NAMING_ARGS,
    *("output_dir", "log_dir", "save_dir", "skip_model_save", "save_model_every_checkpoint"),
    *("device", "gpu", "gpu_id", "num_workers"),
}
_OPENING = b'{"args"'
Line = dict[str, Any]


@dataclass
class Attempt:
    """The records that one start of the script wrote."""

    lines: list[Line] = field(default_factory=list)
    is_finished: bool = False
    torn_before: bool = False
    torn_within: bool = False
    torn_after: bool = False
    others: int = 0
    """How often else the same run was started in this folder."""

    @property
    def args(self) -> dict[str, Any]:
        return self.lines[-1]["args"]

    @property
    def last_step(self) -> int:
        return self.lines[-1]["step"]

    @property
    def reached_its_end(self) -> bool:
        return self.last_step >= (self.args.get("steps") or USUAL_STEPS) - 1

    @property
    def may_lack_a_record(self) -> bool:
        lacks_start = self.torn_before and self.lines[0]["step"] > 0
        return lacks_start or self.torn_within or (self.torn_after and not self.reached_its_end)


def settings_of(line: Line, part: str) -> dict[str, Any]:
    """Those of a record's `args` or `hparams` that make its experiment. A fork may have any, and copy one into both."""
    output_dir = line["args"].get("output_dir")
    usual = USUAL_ARGS if part == "args" else {}
    settings = {}
    for name, value in line[part].items():
        is_output = output_dir and isinstance(value, str) and Path(value).is_relative_to(output_dir)
        if name == "data_dir" and value:
            settings[name] = str(Path(value))
        elif name not in _NO_SETTINGS and value != usual.get(name) and not is_output:
            settings[name] = value
    return settings


def read_attempts(folder: Path) -> list[Attempt]:
    """One for each run in the folder: the last that finished, or else the one that got furthest."""
    runs = _attempts_by_run(_lines(folder / "results.jsonl"))
    attempts = [attempt for own in runs for attempt in own]
    if attempts and (folder / "done").exists():
        # The mark outlives a restart and names no run, so the steps must tell. A fork's usual length may be another.
        ended = [one for one in attempts if one.reached_its_end and one.last_step == _furthest_alike(one, attempts)]
        furthest = max(attempt.last_step for attempt in attempts)
        for attempt in ended or [one for one in attempts if one.last_step == furthest]:
            attempt.is_finished = True
    chosen = []
    for own in runs:
        best = max(reversed(own), key=lambda one: (one.is_finished, one.last_step, not one.may_lack_a_record))
        best.others = len(own) - 1
        chosen.append(best)
    return chosen


def _furthest_alike(attempt: Attempt, attempts: list[Attempt]) -> int:
    alike = (one for one in attempts if all(one.args.get(key) == attempt.args.get(key) for key in ("dataset", "steps")))
    return max(one.last_step for one in alike)


def _attempts_by_run(lines: list[Line | None]) -> list[list[Attempt]]:
    runs: dict[tuple[str, str], list[Attempt]] = {}
    latest: dict[str, list[Attempt]] = {}
    previous, after_torn = None, False
    for line in lines:
        if line is None:
            after_torn = True
            if previous:
                previous.torn_after = True
            continue
        name = json.dumps([*map(line["args"].get, _NAMING_ARGS), settings_of(line, "args")], sort_keys=True)
        own = latest.get(name, [])
        if not own or line["step"] <= own[-1].last_step:
            own = latest[name] = runs.setdefault((name, json.dumps(settings_of(line, "hparams"), sort_keys=True)), [])
            # One that does not go back to the beginning has resumed, and the earlier records are its own.
            kept = [earlier for earlier in own[-1].lines if earlier["step"] < line["step"]] if own else []
            own.append(Attempt(kept, torn_before=after_torn))
        elif after_torn or own[-1].torn_after:
            own[-1].torn_within, own[-1].torn_after = True, False
        own[-1].lines.append(line)
        previous, after_torn = own[-1], False
    return list(runs.values())


def _lines(file: Path) -> list[Line | None]:
    """None stands for a torn one."""
    lines: list[Any] = []
    for text in filter(bytes.strip, file.read_bytes().splitlines()) if file.exists() else ():
        lines.append(_parsed(text))
        # A restart writes its first record straight after the half line that a kill left.
        if lines[-1] is None and (start := text.rfind(_OPENING)) > 0:
            lines.append(_parsed(text[start:]))
    return [line for line in lines if line is None or (isinstance(line, dict) and isinstance(line.get("args"), dict))]


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None
