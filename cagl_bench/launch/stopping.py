"""Turning signals, and `sweep cancel`, into a flag that the training loop reads between steps."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LOOKS = 0.15


class StopFlag:
    def __init__(self, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        self.signal: int | None = None
        self._is_cancelled, self._was_cancelled, self._looked_at = is_cancelled, False, time.monotonic()

    def __call__(self) -> bool:
        # An inline run asks at every step, which is too often for a network file system.
        if not self._was_cancelled and time.monotonic() - self._looked_at > SECONDS_BETWEEN_LOOKS:
            self._was_cancelled, self._looked_at = self._is_cancelled(), time.monotonic()
        return self._was_cancelled or self.signal is not None

    def set(self, number: int = signal.SIGTERM, frame: object = None) -> None:
        if number == self.signal == signal.SIGINT and frame is not None:  # a step that hangs must not cost the kernel
            raise KeyboardInterrupt
        self.signal = self.signal or number

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else 1


@contextmanager
def handling(handler: Callable[..., None] | signal.Handlers, *signals: int) -> Iterator[None]:
    """Python gives signals to the main thread alone, so in another this does nothing."""
    signals = signals if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
