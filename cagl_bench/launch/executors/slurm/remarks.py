"""Where the jobs will differ from what a launch's flags and variables seem to ask for."""

from collections.abc import Iterator

from ...order import Order
from . import environment


def remarks(order: Order) -> Iterator[str]:
    options, execution = order.slurm, order.execution
    if names := environment.overruled(options, execution.device):
        yield f"ignoring {', '.join(names)}, since the sweep's own Slurm options decide that"
    if execution.threads > options.cpus and "cpus-per-gpu" not in options.sbatch:
        yield f"asking for {execution.threads} CPUs a task, one for each of --threads"
    if execution.runs_per_gpu > 1:
        yield "--runs_per_gpu has no effect on Slurm, where a task trains one run at a time; see --runs_per_task"
    if execution.workers:
        yield "--workers has no effect on Slurm; --array_parallelism limits the tasks that run at once"
    has_gpu = environment.asks_for_a_gpu(options, execution.device)
    if execution.device == "auto" and not has_gpu:
        yield "the tasks ask for no GPU, and use none that Slurm does not give them; --gpus 1 asks for one"
    if execution.device == "cpu" and has_gpu:
        yield "the tasks ask for a GPU, which --device cpu leaves idle; --gpus 0 asks for none"
