"""A plugin for the tests that kill things: it notes every step in $TRACE, and dawdles while $TRACE.slow exists."""

import os
import time

from cagl_bench import get_algorithm_class, register_algorithm


@register_algorithm("Traced")
class Traced(get_algorithm_class("LfF")):
    def loss(self, batch):
        with open(os.environ["TRACE"], "a") as trace:
            trace.write(f"{os.getpid()} {os.environ.get('SLURM_ARRAY_TASK_ID')} {self.train_set.seed} {self.step}\n")
        if os.path.exists(os.environ["TRACE"] + ".slow"):
            time.sleep(0.05)
        return super().loss(batch)
