"""The files of one run."""

import contextlib
import dataclasses
import errno
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..atomic import file_lock, write_json, write_text
from . import own_files
from .spec import RunSpec

if TYPE_CHECKING:
    import filelock

FORMAT_VERSION = 2
CHECKPOINT = "checkpoint.pt"
PAUSE = "halving.json"
EVENTS_SUFFIX = ".cagl-bench"
MODEL_RULES = ("last", "test_val", "train_val")
PROVENANCE = ("commit", "code", "versions", "hardware", "metrics", "files", "features")
ZIP_END_BYTES = 22
Record = dict[str, Any]
_MODEL_NAMES = tuple(f"model-{rule}.pt" for rule in MODEL_RULES)


class Summary(NamedTuple):
    """What a finished run knows besides its records. Older runs lack it."""

    steps: int | None = None
    cpu_seconds: float | None = None
    """Both count all stages, also those that the run took over from another."""
    group_sizes: list[list[int]] | None = None
    """The number of test examples of each class in each context."""
    length: int | None = None
    """Of the last stage, if the run has not reached its end."""


class RunState(NamedTuple):
    """`damaged` runs are redone by the next launch; `unreadable` ones are never touched.

    A run is unreadable if it is in a newer format, or if the file system gave an error, which may pass.
    Under halving, a `paused` run waits to be compared, and a `stopped` one has lost; its cause names the rule.
    """

    name: Literal["done", "failed", "unfinished", "not launched", "damaged", "unreadable", "paused", "stopped"]
    cause: str = ""
    records: tuple[Record, ...] = ()
    provenance: tuple[dict[str, Any], ...] = ()
    """What made a finished run: `commit`, `code` (a hash a plugin), `versions`, `hardware`, and any plugins' `metrics`.

    One entry, or several if it was resumed with other code or elsewhere. Format 1 has no `commit` and no `code`.
    """
    summary: Summary = Summary()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def checkpoint(self) -> Path:
        return self.checkpoint_of(self._description_if_any().get("identity", ""))

    def checkpoint_of(self, identity: str) -> Path:
        """`checkpoint.pt`, or a numbered name if the user has put a file of their own there."""
        description = self._description_if_any()
        path = self.path / Path(description.get("checkpoint", CHECKPOINT)).name
        if not os.path.lexists(path):
            return path
        owner = own_files.checkpoint_owner(path) if path.is_file() and not path.is_symlink() else None
        began_in_format_1 = bool(description) and "code" not in provenance(description)[0]
        if (owner and owner == identity) or (owner == "" and (began_in_format_1 or not path.stat().st_size)):
            return path
        numbered = (self.path / f"checkpoint-{number}.pt" for number in itertools.count(2))
        return next(other for other in numbered if not os.path.lexists(other))

    def claim_checkpoint(self) -> Path:
        """Where to save. A numbered name is noted first, so that a user's copy of such a name is never taken for it."""
        path, description = self.checkpoint, self.description()
        if path.name != description.get("checkpoint", CHECKPOINT):
            write_json(self.path / "run.json", description | {"checkpoint": path.name})
        return path

    def _description_if_any(self) -> dict[str, Any]:
        try:
            description = self.description()
        except (FileNotFoundError, ValueError):
            return {}
        return description if isinstance(description, dict) and "format_version" in description else {}

    @property
    def failure(self) -> Path:
        return self.path / "failed"

    def model(self, rule: str) -> Path:
        return self.path / f"model-{rule}.pt"

    def own_names(self) -> list[str]:
        """Of the files that a run may write, but for its checkpoint. The mark of its end comes first."""
        try:
            models = [name for name in json.loads(self._read("done"))["models"] if re.fullmatch(r"model-[^/]+", name)]
        except (ValueError, KeyError, TypeError, FileNotFoundError, IsADirectoryError):
            models = []
        return list(dict.fromkeys(["done", "failed", PAUSE, *_MODEL_NAMES, *models, "results.jsonl", "run.json"]))

    def lock(self, timeout: float = 0.5) -> "filelock.BaseFileLock":
        """Held by whoever trains or deletes the run. The short wait outlasts a `status` probe."""
        return file_lock(self.path / ".lock", timeout)

    def is_live(self) -> bool:
        return is_locked(self.path / ".lock")

    def description(self) -> dict[str, Any]:
        return json.loads(self._read("run.json"))

    def provenance(self) -> tuple[dict[str, Any], ...]:
        try:
            return provenance(self._description_if_any())
        except OSError:  # `state` reports it
            return ()

    def spec(self) -> RunSpec:
        return RunSpec(**self.description()["spec"])

    def state(self, *, records: bool = True, models: bool = False) -> RunState:
        """What the files say. Whether an unfinished run is alive is a matter for `is_live`.

        Without `records`, a run whose checksum holds is not parsed.
        With `models`, a torn model damages the run too; its scores are sound, so tables don't ask.
        """
        try:
            return self._state(records, models)
        except OSError as error:
            return RunState("unreadable", f"{error.filename or self.path} cannot be read now ({error.strerror})")

    def _state(self, with_records: bool, models: bool) -> RunState:
        try:
            files = os.listdir(self.path)
        except (FileNotFoundError, NotADirectoryError):
            files = []
        description = {}
        if "run.json" in files or "done" in files:
            try:
                description = self.description()
                if (version := description["format_version"]) > FORMAT_VERSION:
                    return RunState("unreadable", f"written in the newer format {version}; upgrade cagl-bench")
            except (ValueError, KeyError, TypeError, FileNotFoundError):
                return RunState("damaged", "run.json cannot be read")
        if "done" in files:
            return self._finished_state(description, files if models else [], with_records)
        if "failed" in files:
            return RunState("failed", self._read("failed").decode(errors="replace").partition("\n")[0])
        if PAUSE in files and description and (paused := self._paused_state(description)):
            return paused
        return RunState("unfinished" if "run.json" in files else "not launched")

    def _paused_state(self, description: dict[str, Any]) -> RunState | None:
        """None if its files do not agree. The run then resumes from its checkpoint, and pauses again."""
        with contextlib.suppress(ValueError, KeyError, TypeError, FileNotFoundError):
            mark = json.loads(self._read(PAUSE))
            if _has_checksum(self._read("results.jsonl"), mark["crc32"]):
                summary = Summary(mark["steps"], mark["cpu_seconds"], length=mark["length"])
                name: Literal["stopped", "paused"] = "stopped" if mark["by"] else "paused"
                return RunState(name, mark["by"], self.records_so_far(), provenance(description), summary)
        return None

    def _finished_state(self, description: dict[str, Any], files: list[str], with_records: bool) -> RunState:
        try:
            text, mark = self._read("results.jsonl"), json.loads(self._read("done"))
            if "crc32" in mark and not _has_checksum(text, mark["crc32"]):
                return RunState("damaged", "results.jsonl is torn or changed: its checksum does not fit")
            if torn := self._torn_model(files, mark.get("models")):
                return RunState("damaged", f"{torn} is torn or changed")
            if not with_records and "crc32" in mark:
                return RunState("done")
            records = tuple(json.loads(line) for line in text.splitlines() if line.strip())
            if len(records) == mark["records"]:
                summary = Summary(mark.get("steps"), mark.get("cpu_seconds"), mark.get("group_sizes"))
                return RunState("done", "", records, provenance(description), summary)
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
            pass
        return RunState("damaged", "results.jsonl is torn or incomplete")

    def records_so_far(self) -> tuple[Record, ...]:
        """Of a run that has not finished, up to the line that it may be writing."""
        records = []
        with contextlib.suppress(OSError, ValueError):
            for line in self._read("results.jsonl").splitlines():
                record = json.loads(line)
                if isinstance(record, dict) and record.keys() >= {"step", "metrics"}:
                    records.append(record)
        return tuple(records)

    def _torn_model(self, files: list[str], sizes: dict[str, int] | None) -> str | None:
        """One that was deleted, to save space, does no harm. Format 1 records no sizes."""
        for name in filter(files.__contains__, _MODEL_NAMES if sizes is None else sizes):
            path = os.path.join(self.path, name)
            if not (os.stat(path).st_size == sizes[name] if sizes else _ends_like_a_zip_file(path)):
                return name
        return None

    def _read(self, name: str) -> bytes:
        with open(os.path.join(self.path, name), "rb") as file:  # pathlib's joining shows in a scan of many runs
            return file.read()

    def write_description(self, spec: RunSpec, environment: dict[str, Any]) -> None:
        fields = {name: value for name, value in dataclasses.asdict(spec).items() if name != "pause_at"}
        content = {"format_version": FORMAT_VERSION, "identity": spec.identity, "spec": fields}
        write_json(self.path / "run.json", content | environment)

    def write_records(self, records: list[Record]) -> None:
        write_text(self.path / "results.jsonl", "".join(map(_line, records)))

    def append_record(self, record: Record) -> None:
        with (self.path / "results.jsonl").open("a", encoding="utf-8") as file:
            file.write(_line(record))

    def _sealed(self, records: list[Record]) -> dict[str, Any]:
        """Writes the records again, so that they reach the disk before the mark that vouches for them."""
        self.write_records(records)
        return {"records": len(records), "crc32": zlib.crc32(self._read("results.jsonl"))}

    def mark_done(self, records: list[Record], models: Iterable[Path] = (), summary: Summary | None = None) -> None:
        mark = self._sealed(records) | {"models": {path.name: path.stat().st_size for path in models}}
        if summary:
            mark |= {name: value for name, value in summary._asdict().items() if name != "length"}
        write_json(self.path / "done", mark, indent=None)
        self.checkpoint.unlink(missing_ok=True)

    def mark_paused(self, records: list[Record], summary: Summary) -> None:
        mark = self._sealed(records) | {"by": ""}
        write_json(self.path / PAUSE, mark | summary._replace(group_sizes=None)._asdict(), indent=None)

    def mark_stopped(self, by: str) -> None:
        """Only a paused run can be stopped. Its checkpoint stays, for a launch that wants the whole search."""
        import filelock

        if (state := self.state(records=False)).name in ("paused", "stopped") and state.cause != by:
            with contextlib.suppress(filelock.Timeout, FileNotFoundError), self.lock():
                write_json(self.path / PAUSE, json.loads(self._read(PAUSE)) | {"by": by}, indent=None)

    def forget_pause(self) -> None:
        own_files.remove(self.path / PAUSE)

    def mark_failed(self, cause: str, details: str = "") -> None:
        write_text(self.failure, f"{cause}\n\n{details}")

    def forget_failure(self) -> None:
        own_files.remove(self.failure)

    def remove_events(self) -> None:
        """Those that `--tensorboard` wrote, and no file of a plugin's own writer."""
        for path in self.path.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"):
            path.unlink()

    def clear(self, *, keep_checkpoint: bool = False) -> None:
        """Remove the run's own files, and no other. The caller holds the lock."""
        checkpoint = self.checkpoint
        if not keep_checkpoint:
            checkpoint.unlink(missing_ok=True)
        self.remove_events()
        names = self.own_names()
        for name in names:
            own_files.remove(self.path / name)
        for name in (*names, checkpoint.name):
            (self.path / f".{name}.tmp").unlink(missing_ok=True)


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    import filelock

    try:
        with file_lock(path, 0):
            return False
    except filelock.Timeout:
        return True
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):  # someone else's folder, or a read-only mount
            raise
        return False


def _line(record: Record) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":")) + "\n"


def provenance(description: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    latest = {key: description[key] for key in PROVENANCE if key in description}
    return (*description.get("earlier", ()), latest)


def _has_checksum(text: bytes, crc32: int) -> bool:
    """A copy through git on Windows may have changed the line ends."""
    return zlib.crc32(text) == crc32 or zlib.crc32(text.replace(b"\r\n", b"\n")) == crc32


def _ends_like_a_zip_file(path: str) -> bool:
    """`zipfile.is_zipfile` would take an error in reading for a no."""
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - ZIP_END_BYTES))
        return file.read(4) == b"PK\x05\x06"
