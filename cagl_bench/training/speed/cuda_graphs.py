"""The part of replaying that needs a GPU: noticing a wait for the device, and recording a CUDA graph."""

import functools
import gc
import warnings
from collections.abc import Callable

import torch


class CudaGraphs:
    lr_type = torch.float32

    def waits(self, work: Callable[[], None]) -> bool:
        """Do the work, and say whether it waited for the device. It also warms up the stream that will record."""
        torch.cuda.synchronize()
        with warnings.catch_warnings(record=True, action="always") as caught, torch.cuda.stream(_stream()):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        return any("called a synchronizing CUDA operation" in str(warning.message) for warning in caught or ())

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Do the work once, and return a function that launches the same kernels on the same memory again."""
        gc.collect()  # an earlier run's graph must not be destroyed while this one records
        graph = torch.cuda.CUDAGraph()
        # The outer block restores the stream even if the recording fails.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, stream=_stream()):
            work()
        graph.replay()
        return graph.replay


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
