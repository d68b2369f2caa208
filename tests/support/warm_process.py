"""A command in a process of its own, forked from one that has imported torch already."""

import contextlib
import multiprocessing
import os
import sys

from cagl_bench.commands import cagl

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["cagl_bench.launch.launcher", "sklearn.datasets", "torch._dynamo"])


def _run(folder, words, environment):
    os.setsid()
    os.environ.update(environment)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.exit(cagl.main([str(word) for word in words]))


class WarmProcess:
    def __init__(self, folder, words):
        folder.mkdir()
        self.folder, self.process = folder, CONTEXT.Process(target=_run, args=(folder, words, dict(os.environ)))
        self.process.start()
        self.pid = self.process.pid

    def signal_all(self, number):
        """It and its workers, as a terminal does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self):
        self.process.join()
        return self.process.exitcode

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()
