"""Turning signals into a flag that the training loop reads between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StopFlag:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    def set(self, number: int = signal.SIGTERM, frame: object = None) -> None:
        if number == self.signal == signal.SIGINT and frame is not None:  # a step that hangs must not cost the kernel
            raise KeyboardInterrupt
        self.signal = self.signal or number

    @property
    def exit_code(self) -> int:
        return 128 + (self.signal or 0)


@contextmanager
def stop_on(*signals: int) -> Iterator[StopFlag]:
    """A handler may run in the middle of an optimiser step, so it only sets the flag.

    Python gives signals to the main thread alone, so in another the flag is never set.
    """
    flag = StopFlag()
    signals = signals if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, flag.set) for number in signals}
    try:
        yield flag
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
