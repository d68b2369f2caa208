"""Slurm as sites set it up: variables, limits on jobs and several clusters, against stand-ins for its commands."""

import os
import time
from types import SimpleNamespace

import pytest
from helpers import launch
from slurm_stand_in import FIRST_ID, StandIn

from cagl_bench import sweep
from cagl_bench.launch import slurm_queue
from cagl_bench.launch.executors.slurm import arrays, environment
from cagl_bench.launch.executors.slurm.task import on_allocated_device
from cagl_bench.launch.slurm_options import SlurmOptions
from cagl_bench.launch.status import cancel, summary, survey
from cagl_bench.launch.submissions import read_submissions
from cagl_bench.store.plan import StoredPlan
from cagl_bench.store.run_folder import RunFolder, RunState
from cagl_bench.training.settings import WorkerSettings

SWEEP = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--steps", "3"]
SWEEP += ["--command_launcher", "slurm", "--runs_per_task", "1"]


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr("submitit.core.core.PicklingExecutor._throttle", lambda self: None)
    return StandIn(tmp_path / "bin")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "runs"


def standing(root):
    return summary(survey(root, StoredPlan.read(root).run_paths(), tolerate_silence=True).values())


def between_looks(monkeypatch, action):
    monkeypatch.setattr(arrays, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: action()))


@pytest.mark.parametrize(
    ("values", "device", "variable", "is_ignored"),
    [
        ({"account": "a"}, "cpu", "SBATCH_ACCOUNT=b", True),
        ({}, "cpu", "SBATCH_ACCOUNT=b", False),
        ({}, "cpu", "SBATCH_WAIT=1", True),
        ({}, "cpu", "SBATCH_SIGNAL=KILL@9", True),
        ({}, "cpu", "SBATCH_CPUS_PER_GPU=4", True),
        ({}, "cpu", "SBATCH_MEM_PER_NODE=4G", False),
        ({"sbatch": {"mem_per_cpu": "1G"}}, "cpu", "SBATCH_MEM_PER_NODE=4G", True),
        ({"sbatch": {"qos": "long"}}, "cpu", "SBATCH_QOS=short", True),
        ({"sbatch": {"wckey": False}}, "cpu", "SBATCH_WCKEY=x", True),
        ({"sbatch": {"cluster": "a"}}, "cpu", "SLURM_CLUSTERS=b", True),
        ({"gpus": 0}, "auto", "SBATCH_GRES=tmp:9,gpu:a100:2", True),
        ({}, "cuda", "SBATCH_GPUS=8", True),
        ({}, "cuda", "SBATCH_GRES=lscratch:9", False),
        ({}, "auto", "SBATCH_GRES=gpu:1", False),
    ],
)
def test_a_variable_is_a_default_that_the_sweeps_options_beat(monkeypatch, values, device, variable, is_ignored):
    name, _, value = variable.partition("=")
    monkeypatch.setenv(name, value)
    with environment.for_sbatch(SlurmOptions.from_values(values), device):
        assert (name not in os.environ) == is_ignored
    assert os.environ[name] == value


def test_a_launch_from_a_job_hands_on_the_sites_variables_and_none_of_the_jobs(slurm, root, monkeypatch, capsys):
    site = ["SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE", "SUBMITIT_PREEMPT_SIGNAL", "SBATCH_WCKEY"]
    job = ["SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_MEM_PER_CPU", "SLURM_EXPORT_ENV", "SRUN_CPUS_PER_TASK"]
    job += ["SBATCH_MEM_BIND_TYPE", "CUDA_VISIBLE_DEVICES", "SUBMITIT_FOLDER", "SBATCH_TIMELIMIT"]
    for name in site + job:
        monkeypatch.setenv(name, "1")
    assert launch(root, *SWEEP, "--threads", "4", "--runs_per_gpu", "8") == 0
    assert slurm.environment.keys() & {*site, *job} == set(site)
    assert slurm.options["cpus-per-task"] == "4" and "requeue" in slurm.options and "wckey" not in slurm.options
    assert "--export=ALL --cpus-per-task=4" in slurm.lines("script")[-1]
    said = capsys.readouterr().err
    assert all(words in said for words in ("ignoring SBATCH_TIMELIMIT,", "4 CPUs", "--runs_per_gpu has no effect"))


def test_options_given_through_sbatch_meet_no_line_that_contradicts_them():
    def parameters(**sbatch):
        return SlurmOptions.from_values({"sbatch": sbatch}).submitit_parameters("cuda")

    assert "--cpus-per-task=6" in parameters(cpus_per_task="6")["srun_args"]
    assert parameters(cpus_per_gpu=6)["cpus_per_task"] is None
    assert parameters(no_requeue=True, wckey="lab")["additional_parameters"] == {"no-requeue": True, "wckey": "lab"}
    assert [parameters(gres=gres)["gpus_per_node"] for gres in ("gpu:a100:1", "lscratch:9")] == [None, 1]


def test_auto_takes_a_gpu_only_if_the_job_has_one(root, monkeypatch, capsys):
    assert sweep.main(["launch", *SWEEP, "--output_dir", str(root)]) == 0
    assert "--gpus 1 asks for one" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for count, device in (("0", "cpu"), ("1", "auto")):
        monkeypatch.setenv("SLURM_GPUS_ON_NODE", count)
        assert on_allocated_device(WorkerSettings(device="auto")).device == device


def test_only_a_state_from_which_a_job_cannot_run_ends_it(slurm):
    ended = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT REVOKED"
    live = "COMPLETING CONFIGURING PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RUNNING SPECIAL_EXIT STOPPED SUSPENDED NEW"
    slurm.set_queue(f"{FIRST_ID}_{k}|{state}|ours" for k, state in enumerate(f"{live} {ended}".split()))
    assert [(task.position, task.state) for task in slurm_queue.live_tasks(["ours"])] == list(enumerate(live.split()))
    assert slurm_queue.live_tasks(["ours"], "here")[-1].state == "REVOKED"  # one cluster cannot tell where it went


@pytest.mark.parametrize("how", ["SLURM_CLUSTERS=far", "SBATCH_CLUSTERS=far", "clusters=far", "cluster=near,far"])
def test_jobs_on_another_cluster_are_found_from_any_shell(slurm, root, monkeypatch, how):
    slurm.set_queue(others := [f"{FIRST_ID}|RUNNING|another job"])
    with monkeypatch.context() as shell:
        if how.startswith("S"):
            shell.setenv(*how.split("="))
        assert launch(root, *SWEEP, *([] if how.startswith("S") else ["--sbatch", how])) == 0
    monkeypatch.setenv("SLURM_CLUSTERS", "near")
    assert launch(root, *SWEEP) == 0
    assert (standing(root), len(slurm.queue("far")), slurm.queue("near")) == ("3 queued", 3, [])
    cancel(root)
    assert (standing(root), slurm.queue("far"), slurm.queue()) == ("3 not launched", [], others)


def test_another_clusters_login_node_does_not_take_the_jobs_for_ended(slurm, root, monkeypatch):
    assert launch(root, *SWEEP) == 0
    slurm.set(home="far")
    assert standing(root) == "3 queued"
    slurm.set(**{"down.here": ""})
    assert standing(root) == "3 unknown" and launch(root, *SWEEP) == 2
    monkeypatch.setattr(RunFolder, "state", lambda *args, **keywords: RunState("done"))
    cancel(root)  # once its runs have ended, that cluster no longer matters


def test_arrays_take_turns_on_one_cluster_and_keep_the_users_dependency(slurm, root):
    slurm.set(array_size=2)
    flags = ["--array_parallelism", "1", "--sbatch", "clusters=near,far", "--sbatch", "dependency=afterok:5"]
    assert launch(root, *SWEEP, *flags) == 0
    assert (slurm.options["clusters"], slurm.options["dependency"]) == ("far", f"afterok:5,afterany:{FIRST_ID}")


def test_a_limit_on_jobs_is_filled_and_the_next_launch_goes_on(slurm, root, capsys):
    slurm.set(limit=5, array_size=3)
    assert launch(root, *SWEEP, "--n_trials", "9") == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert all(words in last for words in ("no room for 4 runs", f"job {FIRST_ID}, ", "--wait", "--runs_per_task 2"))
    assert standing(root) == "5 queued, 4 not launched"
    assert len(list((root / "slurm").glob("*.pkl"))) == 5
    slurm.set(limit=9)
    assert launch(root, *SWEEP, "--n_trials", "9") == 0
    assert len(slurm.queue()) == 9 and standing(root) == "9 queued"


@pytest.mark.parametrize("flags", [[], ["--array_parallelism", "2"]])
def test_wait_submits_each_run_once_as_room_frees(slurm, root, monkeypatch, flags):
    slurm.set(limit=2)
    between_looks(monkeypatch, lambda: slurm.set_queue(slurm.queue()[1:]))
    launch(root, *SWEEP, "--n_trials", "5", "--wait", *flags)
    submitted = [path for item in read_submissions(root) for task in item.tasks for path in task]
    assert submitted == StoredPlan.read(root).run_paths()


def test_cancel_reaches_the_runs_that_wait_for_room(slurm, root, monkeypatch):
    slurm.set(limit=2)
    seen = []
    between_looks(monkeypatch, lambda: (seen.append(standing(root)), cancel(root)))
    assert launch(root, *SWEEP, "--wait") == 1
    assert (seen, standing(root), len(read_submissions(root))) == (["3 queued"], "3 not launched", 1)


def test_a_local_launch_can_wait_for_the_jobs_of_an_earlier_one(slurm, root, monkeypatch):
    assert launch(root, *SWEEP, "--n_trials", "1") == 0
    between_looks(monkeypatch, lambda: slurm.set_queue([]))
    assert launch(root, *SWEEP[:6], "--n_trials", "2", "--wait") == 1
    assert standing(root) == "1 done, 1 not launched"


def test_wait_gives_up_if_none_of_the_jobs_in_the_way_is_ours(slurm, root, capsys):
    slurm.set(limit=0)
    assert launch(root, *SWEEP, "--wait") == 2
    assert "Nothing was submitted. Launch again once your other jobs have ended" in capsys.readouterr().err
