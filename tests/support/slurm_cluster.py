"""A real one-node Slurm on loopback, run from a scratch folder."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import wait_until

MAX_ARRAY_SIZE = 3
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize={max_array_size}
KillWait=30
# As many sites have it: no requeueing unless asked for, and a job in `high` cancels those in `main`.
JobRequeue=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=batch_sched_delay=0,sched_interval=2,bf_interval=2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=n1 Default=YES PriorityTier=1
PartitionName=high Nodes=n1 PriorityTier=2
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def _daemon(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def running_cluster():
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))) or os.geteuid() != 0:
        pytest.skip("needs Slurm (slurmctld, slurmd, slurm-client, munge) and root, to start a test cluster")
    host = socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("the test cluster stays on loopback, and this host's name resolves elsewhere")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        folder.chmod(0o755)  # munged insists
        for name in ("state", "spool"):
            (folder / name).mkdir()
        ports = {"controller_port": _free_port(), "node_port": _free_port()}
        (folder / "slurm.conf").write_text(
            CONFIG.format(host=host, folder=folder, max_array_size=MAX_ARRAY_SIZE, **ports)
        )
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))

        slurm("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.enter_context(_daemon("munged", "--foreground", f"--socket={folder}/munge.sock", *files))
        wait_until((folder / "munge.sock").exists, "munged", 30)
        stack.enter_context(_daemon("slurmctld", "-D", "-c"))
        stack.enter_context(_daemon("slurmd", "-D"))
        wait_until(lambda: subprocess.getoutput("sinfo -h -p main -o %T") == "idle", "the node", 90)
        try:
            yield
        finally:
            for partition in ("main", "high"):
                slurm("scancel", f"--partition={partition}")
            wait_until(lambda: not slurm("squeue", "-h"), "the queue to empty", 90)
