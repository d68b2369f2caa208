"""The files of one run."""

import dataclasses
import json
import os
import re
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock

from ..atomic import write_json, write_text
from .spec import RunSpec

FORMAT_VERSION = 1
Record = dict[str, Any]
_GROUP_TABLE = re.compile(rb'"group_acc": ?\[\[[^"]*\]\]')


class RunState(NamedTuple):
    """`damaged` runs are redone by the next launch; `unreadable` ones, from a newer format, are never touched."""

    name: Literal["done", "failed", "unfinished", "not launched", "damaged", "unreadable"]
    cause: str = ""
    records: tuple[Record, ...] = ()
    provenance: tuple[dict[str, Any], ...] = ()
    """What made a finished run: `commit`, `code` (a hash for each plugin), `versions` and `hardware`.

    One entry, or several if it was resumed with other code or elsewhere. Format 1 has no `commit` and no `code`.
    """


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def failure(self) -> Path:
        return self.path / "failed"

    def model(self, rule: str) -> Path:
        return self.path / f"model-{rule}.pt"

    def lock(self, timeout: float = 0.5) -> filelock.BaseFileLock:
        """Held by whoever trains or deletes the run. The short wait outlasts a `status` probe."""
        return filelock.FileLock(self.path / ".lock", timeout=timeout)

    def is_live(self) -> bool:
        return is_locked(self.path / ".lock")

    def description(self) -> dict[str, Any]:
        return json.loads(self._read("run.json"))

    def spec(self) -> RunSpec:
        return RunSpec(**self.description()["spec"])

    def state(self, *, records: bool = True, groups: bool = True) -> RunState:
        """What the files say. Whether an unfinished run is alive is a matter for `is_live`.

        Without `records`, a run whose checksum holds is not parsed.
        Without `groups`, the records lack their class × context tables, which take most of the time to parse.
        """
        try:
            files = os.listdir(self.path)
        except (FileNotFoundError, NotADirectoryError):
            files = []
        description = {}
        if "run.json" in files:
            try:
                description = self.description()
                if (version := description["format_version"]) > FORMAT_VERSION:
                    return RunState("unreadable", f"written in the newer format {version}; upgrade cagl-bench")
            except (ValueError, KeyError, TypeError, OSError):
                return RunState("damaged", "run.json cannot be read")
        if "done" in files:
            return self._finished_state(records, groups)._replace(provenance=_provenance(description))
        if "failed" in files:
            return RunState("failed", self._read("failed").decode(errors="replace").partition("\n")[0])
        return RunState("unfinished" if "run.json" in files else "not launched")

    def _finished_state(self, with_records: bool, groups: bool) -> RunState:
        try:
            text, mark = self._read("results.jsonl"), json.loads(self._read("done"))
            if not with_records and "crc32" in mark and zlib.crc32(text) == mark["crc32"]:
                return RunState("done")
            text = text if groups else _GROUP_TABLE.sub(b'"group_acc":null', text)
            records = tuple(json.loads(line) for line in text.splitlines() if line.strip())
            if len(records) == mark["records"]:
                return RunState("done", records=records)
        except (ValueError, KeyError, TypeError, OSError):
            pass
        return RunState("damaged", "results.jsonl is torn or incomplete")

    def _read(self, name: str) -> bytes:
        with open(os.path.join(self.path, name), "rb") as file:  # pathlib's joining shows in a scan of many runs
            return file.read()

    def write_description(self, spec: RunSpec, environment: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, "identity": spec.identity, "spec": dataclasses.asdict(spec)}
        write_json(self.path / "run.json", {**content, **environment})

    def write_records(self, records: list[Record]) -> None:
        write_text(self.path / "results.jsonl", "".join(map(_line, records)))

    def append_record(self, record: Record) -> None:
        with (self.path / "results.jsonl").open("a", encoding="utf-8") as file:
            file.write(_line(record))

    def mark_done(self, records: list[Record]) -> None:
        self.write_records(records)  # again, so that the records reach the disk before the mark does
        mark = {"records": len(records), "crc32": zlib.crc32(self._read("results.jsonl"))}
        write_json(self.path / "done", mark, indent=None)
        self.checkpoint.unlink(missing_ok=True)

    def mark_failed(self, cause: str, details: str = "") -> None:
        write_text(self.failure, f"{cause}\n\n{details}")

    def clear(self) -> None:
        """Remove the run's own files. The caller holds the lock."""
        for pattern in ("done", "failed", "checkpoint.pt", "model-*.pt", "results.jsonl", "run.json", ".*.tmp"):
            for path in self.path.glob(pattern):
                path.unlink()


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except PermissionError:  # someone else's folder
        return False


def _line(record: Record) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":")) + "\n"


def _provenance(description: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    latest: dict[str, Any] = {
        key: description[key] for key in ("commit", "code", "versions", "hardware") if key in description
    }
    return (*description.get("earlier", ()), latest)
