"""The Slurm launcher: its options and scripts, and its behaviour on a real cluster."""

import json
import os
import re
import shlex
import shutil

import pytest
from helpers import Trace, csv_text, launch, wait_until
from slurm_cluster import MAX_ARRAY_SIZE, running_cluster, slurm

from cagl_bench import sweep
from cagl_bench.launch import slurm_queue
from cagl_bench.launch.executors.slurm.arrays import pack
from cagl_bench.launch.slurm_options import SlurmOptions
from cagl_bench.launch.status import survey
from cagl_bench.launch.submissions import Submission, read_submissions
from cagl_bench.store.plan import StoredPlan

ERM = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--steps", "3"]
SLURM = ["--command_launcher", "slurm", "--runs_per_task", "1"]


@pytest.fixture(scope="module")
def cluster():
    with running_cluster():
        yield


def states(root):
    return [s.state for s in survey(root, StoredPlan.read(root).run_paths(), tolerate_silence=True).values()]


def command(name, root):
    return sweep.main([name, "--output_dir", str(root)])


@pytest.mark.parametrize(
    ("text", "minutes"), [(90, 90), ("10:30", 11), ("2:00:00", 120), ("1-2", 1560), ("1-00:30", 1470), ("0-1:0:0", 60)]
)
def test_time_limits_read_as_sbatch_reads_them(text, minutes):
    assert SlurmOptions.from_values({"time": text}).minutes == minutes


def test_only_short_runs_are_packed():
    pixels = {**dict.fromkeys("abcdefghij", 1e6), "long": 5e9, "k": 1e6}
    assert pack(list(pixels), pixels, SlurmOptions()) == [list("abcdefgh"), ["i", "j"], ["long"], ["k"]]
    assert [len(task) for task in pack(list(pixels), pixels, SlurmOptions(runs_per_task=5))] == [5, 5, 2]


def test_dummy_prints_the_plan_and_a_script_in_which_text_stays_text(tmp_path, capsys):
    (file := tmp_path / "s.toml").write_text('[slurm]\npartition = "a"\nmem = "4G"\nsbatch = {qos = "long"}')
    root, comment = tmp_path / "my $(runs)", "it's $(date); ok"
    flags = ["--partition", "b", "--time", "1:00:00", "--gpus", "1", "--setup", "module load x", "--runs_per_task", "1"]
    assert launch(root, file, *ERM, *flags, "--sbatch", f"comment={comment}", "--command_launcher", "dummy") == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("not launched: ColoredDigits-95/ERM/") for line in lines) == 3
    options = {shlex.split(line)[1] for line in lines if line.startswith("#SBATCH")}
    assert {
        "--partition=b",
        "--mem=4G",
        "--qos=long",
        "--time=60",
        "--gpus-per-node=1",
        f"--comment={comment}",
    } < options
    assert "module load x" in lines
    assert shlex.split(next(line for line in lines if line.startswith("srun")))[-1] == str(root / "slurm")
    assert not root.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--time", "2"], "too short for the signal delay"),
        (["--time", "soon"], "cannot read the time limit"),
        (["--account", "a\nrm -rf x"], "line break"),
        (["--sbatch", "array=1-5"], "cannot be set this way"),
        ([], "sbatch is not on PATH"),
    ],
)
def test_slurm_mistakes_are_refused(tmp_path, capsys, monkeypatch, flags, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launch(tmp_path / "out", *ERM, *SLURM, *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_silent_slurm_never_means_that_jobs_are_gone(tmp_path, monkeypatch):
    launch(tmp_path, *ERM)
    path = StoredPlan.read(tmp_path).run_paths()[0]
    (tmp_path / path / "done").unlink()
    Submission.new(tmp_path, "slurm", [[path]]).write()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert states(tmp_path) == ["unknown", "done", "done"]
    assert command("delete_incomplete", tmp_path) == launch(tmp_path, *ERM) == 2
    assert (tmp_path / path / "run.json").exists()


@pytest.mark.slow
def test_a_split_array_with_requeues_equals_the_local_sweep(cluster, tmp_path, trace):
    flags = [*Trace.FLAGS, "--datasets", "ColoredDigits", "--steps", "200", "--n_trials", MAX_ARRAY_SIZE + 1]
    clean, root = trace.clean_csv(tmp_path / "local", *flags), tmp_path / "on slurm"
    assert launch(root, *flags, *SLURM) == 0
    array, rest = read_submissions(root)
    assert (len(array.tasks), len(rest.tasks)) == (MAX_ARRAY_SIZE, 1)

    for task, requeue in (("0", ["scancel", "--signal=USR2"]), ("1", ["scontrol", "requeue"])):
        wait_until(lambda: sum(step.task == task for step in trace.steps()) > 3, "a task to train")  # noqa: B023
        slurm(*requeue, f"{array.job_id}_{task}")
    wait_until(lambda: all((root / array.tasks[task][0] / "checkpoint.pt").exists() for task in (0, 1)), "the saves")
    trace.slow.unlink()

    assert launch(root, *flags, *SLURM, "--wait") == 0
    assert len(read_submissions(root)) == 2
    assert csv_text(root) == clean
    assert [len({step.pid for step in trace.steps() if step.task == task}) for task in "012"] == [2, 2, 1]
    assert trace.repeats() == 0


@pytest.mark.slow
def test_a_search_in_rounds_equals_the_local_one(cluster, tmp_path):
    flags = [*ERM, "--n_trials", 1, "--n_hparams", 4, "--steps", 10, "--checkpoint_freq", 2, "--halving", "--reseed", 1]
    assert launch(tmp_path / "local", *flags) == launch(tmp_path / "slurm", *flags, *SLURM[:2]) == 0
    assert "stopped" in states(tmp_path / "slurm")
    assert csv_text(tmp_path / "slurm") == csv_text(tmp_path / "local")


@pytest.mark.slow
def test_cancel_and_delete_touch_nothing_else(cluster, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for root in (ours, theirs):
        assert launch(root, *ERM, *SLURM, "--sbatch", "hold") == 0
    assert command("delete_incomplete", ours) == launch(ours, *ERM) == 0
    assert states(ours) == ["queued"] * 3
    assert command("cancel", ours) == 0
    wait_until(lambda: states(ours) == ["not launched"] * 3, "the cancellation")
    assert states(theirs) == ["queued"] * 3
    command("cancel", theirs)


@pytest.mark.slow
def test_a_rejection_shows_the_reason_and_keeps_what_was_accepted(cluster, tmp_path, capsys, monkeypatch):
    assert launch(tmp_path, *ERM, *SLURM, "--partition", "nowhere") == 2
    assert "invalid partition specified: nowhere" in capsys.readouterr().err

    # Only the second array waits for another, and this sbatch sends that one to a partition that does not exist.
    (wrapper := tmp_path / "sbatch").write_text(
        f'#!/bin/sh\nexec {shutil.which("sbatch")} $(grep -q dependency=afterany "$1" && echo -pnowhere) "$1"'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(slurm_queue, "max_array_size", lambda: 2)
    assert launch(tmp_path, *ERM, *SLURM, "--sbatch", "hold", "--array_parallelism", "1") == 2
    assert f"Accepted before that: job {read_submissions(tmp_path)[1].job_id}." in capsys.readouterr().err
    assert states(tmp_path) == ["queued", "queued", "not launched"]
    records = [json.loads(path.read_text()) for path in (tmp_path / "submissions").iterdir()]
    assert sorted(record["rejected"] is None for record in records) == [False, False, True]
    command("cancel", tmp_path)


@pytest.mark.slow
def test_status_points_to_the_log_of_a_job_that_died_early(cluster, tmp_path, capsys):
    assert launch(tmp_path, *ERM, "--command_launcher", "slurm", "--setup", "exit 3", "--wait") == 1
    command("status", tmp_path)
    assert f"its Slurm job ended first\n  log: {tmp_path}/slurm/" in capsys.readouterr().out


def job_fields(job_id):
    return dict(word.partition("=")[::2] for word in slurm("scontrol", "show", "job", job_id).split())


@pytest.mark.slow
def test_the_job_is_what_the_flags_say_whatever_the_shell_says(cluster, tmp_path, monkeypatch):
    shell = {"PARTITION": "high", "TIMELIMIT": "7", "MEM_PER_CPU": "9", "ARRAY_INX": "0-1", "NO_REQUEUE": "1"}
    for name, value in {**shell, "JOB_NAME": "x", "OUTPUT": str(tmp_path / "x"), "ACCOUNT": "lab"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    flags = ["--partition", "main", "--time", "600", "--mem", "50M", "--threads", "2", "--sbatch", "hold"]
    assert launch(tmp_path, *ERM, *SLURM, "--n_trials", "1", *flags) == 0
    (submission,) = read_submissions(tmp_path)
    job = job_fields(submission.job_id)
    expected = {"Partition": "main", "TimeLimit": "10:00:00", "MinMemoryNode": "50M", "NumCPUs": "2", "Requeue": "1"}
    assert job.items() >= {**expected, "JobName": submission.name, "Account": "lab"}.items()
    assert "ArrayJobId" not in job and job["StdOut"] == str(submission.log(tmp_path, 0))
    monkeypatch.setenv("SQUEUE_PARTITION", "high")
    monkeypatch.setenv("SCANCEL_STATE", "running")
    assert states(tmp_path) == ["queued"]
    command("cancel", tmp_path)
    assert job_fields(submission.job_id)["JobState"] == "CANCELLED"


@pytest.mark.slow
def test_a_task_under_a_bare_environment_shows_progress_and_survives_every_stop(
    cluster, tmp_path, trace, monkeypatch, capsys
):
    """Launched as from inside another job, with nothing exported, and with another warning signal."""
    parent = {"SLURM_JOB_ID": "999", "SLURM_NTASKS": "4", "SLURM_ARRAY_JOB_ID": "9", "SLURM_CPU_BIND": "mask_cpu:0x80"}
    for name, value in {**parent, "SBATCH_EXPORT": "NONE"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("submitit.JobEnvironment.USR_SIG", "USR1")
    trace.slow.touch()
    setup = shlex.join(["export", *(f"{name}={os.environ.get(name, '')}" for name in ("TRACE", "PYTHONPATH"))])
    flags = [*Trace.FLAGS, "--datasets", "ColoredDigits", "--steps", "9000", "--n_trials", "2", *SLURM]
    flags += ["--setup", setup, "--sbatch", "no-requeue", "--save_seconds", "0.2"]
    assert launch(tmp_path, *flags) == 0
    for name in (*parent, "SBATCH_EXPORT"):
        monkeypatch.delenv(name)
    (array,) = read_submissions(tmp_path)
    logs = [array.log(tmp_path, task) for task in (0, 1)]
    wait_until(lambda: all(log.exists() and " left" in log.read_text() for log in logs), "progress in the logs", 100)
    command("status", tmp_path)
    report = capsys.readouterr().out
    assert "left at this pace" in report and len(re.findall(r"running: .*: step \d+/9000 .* left", report)) == 2

    slurm("scancel", "--signal=USR1", f"{array.job_id}_0")
    wait_until(lambda: "saved, but Slurm did not requeue the task" in logs[0].read_text(), "the warning", 60)
    slurm("sbatch", "--partition=high", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: job_fields(f"{array.job_id}_1")["JobState"] == "PREEMPTED", "the pre-emption", 60)
    wait_until(lambda: states(tmp_path) == ["interrupted"] * 2, "the tasks to end", 60)
    assert all("interrupted: " in log.read_text() and "Traceback" not in log.read_text() for log in logs)

    assert launch(tmp_path, *flags, "--sbatch", "hold") == 0
    assert "2 interrupted; 2 to do" in capsys.readouterr().err
    command("cancel", tmp_path)
