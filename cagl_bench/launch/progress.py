"""Progress on stderr: bars on a terminal, and a line for each run that ends."""

import sys

from tqdm import tqdm

from ..training.settings import Outcome

MAX_RUN_BARS = 8


class Progress:
    def __init__(self, total: int) -> None:
        self.total, self.ended = total, 0
        self.overall = tqdm(total=total, desc="runs", unit="run", leave=False, disable=None, smoothing=0)
        self.bars: dict[int, tqdm] = {}

    def update(self, slot: int, path: str, done: int, total: int) -> None:
        if slot >= MAX_RUN_BARS:
            return
        if slot not in self.bars:
            self.bars[slot] = tqdm(
                desc=path.rpartition("-")[0], total=total, initial=done, position=slot + 1, leave=False, disable=None
            )
        self.bars[slot].update(done - self.bars[slot].n)

    def clear(self, slot: int) -> None:
        if slot in self.bars:
            self.bars.pop(slot).close()

    def finish(self, path: str, outcome: Outcome) -> None:
        self.ended += 1
        self.overall.update()
        self.write(
            f"[{self.ended}/{self.total}] {outcome.name}: {path}" + (f": {outcome.cause}" if outcome.cause else "")
        )

    def write(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def close(self) -> None:
        for bar in (*self.bars.values(), self.overall):
            bar.close()
