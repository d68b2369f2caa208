"""The record of which runs were handed to which launcher or Slurm array, and whether that is still alive."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..atomic import file_lock, write_json
from ..errors import UserError
from ..store.run_folder import RunFolder, is_locked
from . import slurm_queue

FOLDER = "submissions"
LOG_FOLDER = "slurm"


@dataclass
class Submission:
    """Slurm jobs are found by `name`, which is unique: job ids get reused, and one is only known after sbatch."""

    name: str
    kind: Literal["local", "slurm"]
    tasks: list[list[str]]
    """The paths of each task's runs."""
    created: float
    root: str
    job_id: str | None = None
    rejected: str | None = None
    clusters: str = ""
    """What sbatch had as `--clusters`, if anything."""
    home: str = ""
    """Otherwise the cluster of the launch. Another one may share the file system, and knows nothing of the job."""

    @classmethod
    def new(
        cls, root: Path, kind: Literal["local", "slurm"], tasks: list[list[str]], prefix: str = "cagl"
    ) -> "Submission":
        return cls(f"{prefix}-{secrets.token_hex(5)}", kind, tasks, time.time(), str(root.resolve()))

    def file(self, suffix: str) -> Path:
        return Path(self.root, FOLDER, f"{self.name}.{suffix}")

    def write(self) -> None:
        self.file("json").parent.mkdir(exist_ok=True)
        write_json(self.file("json"), vars(self), indent=None)

    def hold(self, paths: list[str]) -> None:
        """For a launcher: these runs, and no others, now count as queued."""
        self.tasks = [paths]
        self.write()

    def is_cancelled(self) -> bool:
        return self.file("cancel").exists()

    def log_folder(self, root: Path) -> Path:
        """submitit names its files by job id, and two clusters may give the same one."""
        return root / LOG_FOLDER / self.name if self.clusters else root / LOG_FOLDER

    def log(self, root: Path, task: int) -> Path:
        job = f"{self.job_id}_{task}" if len(self.tasks) > 1 else self.job_id
        return self.log_folder(root) / f"{job}_0_log.out"


def read_submissions(root: Path) -> list[Submission]:
    """Oldest first. Those in a copied folder belong to the original, and are left out."""
    submissions = []
    for path in (root / FOLDER).glob("*.json"):
        try:
            submissions.append(Submission(**json.loads(path.read_bytes())))
        except FileNotFoundError:  # its launcher has just ended
            continue
        except (ValueError, TypeError):
            raise UserError(f"{path} is damaged; delete it once its jobs have ended") from None
    return sorted((item for item in submissions if item.root == str(root.resolve())), key=lambda item: item.created)


@contextmanager
def local_submission(root: Path, paths: list[str]) -> Iterator[Submission]:
    """A launcher's claim, through which `cancel` reaches it. The lock ends with the process, however that ends."""
    submission = Submission.new(root, "local", [paths])
    (root / FOLDER).mkdir(exist_ok=True)
    try:
        with file_lock(submission.file("lock")):
            submission.write()
            yield submission
    finally:
        for suffix in ("json", "lock", "cancel"):
            submission.file(suffix).unlink(missing_ok=True)


def live_launchers(submissions: list[Submission]) -> list[Submission]:
    return [item for item in submissions if item.kind == "local" and is_locked(item.file("lock"))]


def live_slurm_tasks(submissions: list[Submission]) -> list[tuple[Submission, slurm_queue.SqueueLine]]:
    by_name = {item.name: item for item in submissions if item.kind == "slurm" and not item.rejected}
    here = slurm_queue.cluster_name() if any(item.home for item in by_name.values()) else ""
    names_on: dict[str, list[str]] = {}
    for item in by_name.values():
        if item.home in ("", here):
            names_on.setdefault(item.clusters, []).append(item.name)
        elif not _has_ended(item):  # its cluster may be out of reach from here, so it is asked only if it matters
            names_on.setdefault(item.home, []).append(item.name)
    tasks = (task for clusters, names in names_on.items() for task in slurm_queue.live_tasks(names, clusters))
    return [(by_name[task.name], task) for task in tasks]


def _has_ended(submission: Submission) -> bool:
    folders = (RunFolder(Path(submission.root, path)) for task in submission.tasks for path in task)
    return all(folder.state(records=False).name in ("done", "failed") for folder in folders)
