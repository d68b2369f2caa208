"""Slurm's commands as scripts that run nothing, for what needs slurmdbd: limits on jobs, and several clusters.

Their replies follow sbatch(1) and squeue(1). Each cluster's queue is a file of squeue's lines.
"""

import shlex

_PREAMBLE = r"""#!/bin/bash
cd "$(dirname "$0")"; echo "$(basename "$0") $*" >> calls
asked=$SLURM_CLUSTERS; for word; do [[ $word = --clusters=* ]] && asked=${word#*=}; done
"""
_SCRIPTS = {
    "sbatch": r"""
option() { sed -n "s/^#SBATCH --$1=$2/\1/p" "$script"; }
script=$1; cp "$script" script; env > environment
asked=${asked:-${SBATCH_CLUSTERS:-$(option clusters '\(.*\)')}}; cluster=${asked##*,}; queue=queue.${cluster:-$(< home)}
last=$(option array '0-\([0-9]*\).*'); touch $queue
if (( $(wc -l < $queue) + ${last:-0} >= $(< limit) )); then
  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
  echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit)" >&2
  exit 1
fi
id=$(( $(< last_id) + 1 )); echo $id > last_id; name=$(option job-name '\(.*\)')
for k in $(seq 0 ${last:-0}); do echo "$id${last:+_$k}|PENDING|$name"; done >> $queue
echo "Submitted batch job $id${cluster:+ on cluster $cluster}"
""",
    "squeue": r"""
for cluster in $(tr , ' ' <<< ${asked:-$(< home)}); do
  [ -e down.$cluster ] && { echo "squeue: error: No cluster '$cluster' known by database." >&2; exit 1; }
  [ "$asked" ] && echo "CLUSTER: $cluster"
  echo "JOBID|STATE|NAME"; touch queue.$cluster; cat queue.$cluster
done
""",
    "scancel": r"""
for word; do [[ $word = -* ]] || sed -i "/^$word[_|]/d" queue.${asked:-$(< home)}; done
""",
    "scontrol": r"""
echo "ClusterName             = ${asked:-$(< home)}"; echo "MaxArraySize            = $(< array_size)"
""",
    "srun": "exit 1",
    "sacct": "exit 1",
}
FIRST_ID = 67108865  # a federation puts the cluster's number into the high bits


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, text in _SCRIPTS.items():
            (folder / name).write_text(_PREAMBLE + text)
            (folder / name).chmod(0o755)
        self.set(home="here", limit=1000, array_size=1001, last_id=FIRST_ID - 1)

    def set(self, **values):
        for name, value in values.items():
            (self.folder / name).write_text(str(value))

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def queue(self, cluster="here"):
        return self.lines(f"queue.{cluster}")

    def set_queue(self, lines, cluster="here"):
        self.set(**{f"queue.{cluster}": "".join(f"{line}\n" for line in lines)})

    @property
    def options(self):
        """Of the last script."""
        words = (shlex.split(line)[1] for line in self.lines("script") if line.startswith("#SBATCH"))
        return dict(word.removeprefix("--").partition("=")[::2] for word in words)

    @property
    def environment(self):
        """Of the last sbatch."""
        return dict(line.partition("=")[::2] for line in self.lines("environment"))
