"""Replaying a recorded step, which spares a small network the cost of launching its kernels one by one.

A replay runs no Python. So a step is first watched, and recorded only if it read nothing back from the device, drew no
random number on the host, left every attribute as it was, and knew its place in the stage through `reached` alone.
The next step must then do the same, until a milestone is passed. Any other step runs as usual.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ...errors import UserError
from ...plugin.algorithm import Algorithm, Stage
from .. import rates, state
from ..randomness import random_state

STEPS_BETWEEN_CHECKS = 500
LONGEST_PAUSE = 1024
OWN_RATES = "it sets its own learning rates"


class Recorder(Protocol):
    lr_type: torch.dtype

    def waits(self, work: Callable[[], None]) -> bool: ...

    def record(self, work: Callable[[], None]) -> Callable[[], None]: ...


class Replayer:
    """Takes the steps of one stage. `work` trains on the examples at the positions that it is given."""

    def __init__(
        self, algorithm: Algorithm, stages: Sequence[Stage], work: Callable[[Tensor], None], recorder: Recorder
    ) -> None:
        self.algorithm, self.stages, self.work, self.recorder = algorithm, stages, work, recorder
        self.clock, self.device = algorithm.train_set.clock, algorithm.train_set.device
        self.replayed, self.obstacle = 0, ""
        self._groups: list[dict[str, Any]] = []
        self._rates: list[Tensor] = []
        self._pause, self._pause_left = 1, 0
        self._index: Tensor | None = None
        """Where a step that can be recorded takes its positions from."""
        self._milestones: dict[tuple[int, float], bool] = {}
        self._replay: Callable[[], None] | None = None
        self._state: Any = None

    def __call__(self, index: Tensor) -> None:
        if self._index is None or self._index.shape != index.shape or not self.clock.still_answers(self._milestones):
            self._index = self._replay = None
            self._pause_left -= 1
            return self.work(index) if self._pause_left > 0 else self._watch(index)
        is_last = self.clock.step + 1 == self.clock.steps
        if self._replay is None or self.clock.step % STEPS_BETWEEN_CHECKS == 0 or is_last:
            self.check()
        self._index.copy_(index)
        self._send_rates()
        if self._replay is None:
            self._record(self._index)
        else:
            self._replay()
        self.replayed += 1

    def check(self) -> None:
        """Fail if something between steps, such as a sampler, has changed what the recording relies on."""
        if self._index is not None and not self._is_unchanged():
            raise UserError(
                f"{self.algorithm.name} changes its attributes between steps, which a CUDA graph cannot follow; "
                "change tensors in place, or leave out --cuda_graphs"
            )

    def forget(self) -> None:
        """Before a hook that may change anything, after which a step is watched anew."""
        self.check()
        self._index = self._replay = None

    def _watch(self, index: Tensor) -> None:
        if self.algorithm.train_set.prefetches:
            self.obstacle, self._pause_left = "its images do not fit on the device", LONGEST_PAUSE
            return self.work(index)
        self._groups = list(rates.scheduled_groups(self.algorithm))
        if any(map(rates.is_taken_over, self._groups)):
            self.obstacle, self._pause_left = OWN_RATES, LONGEST_PAUSE
            return self.work(index)
        self._rates = [torch.zeros((), dtype=self.recorder.lr_type, device=self.device) for _ in self._groups]
        self._send_rates()
        self.clock.forget()
        with self._rates_on_device():
            self._state = _frozen(state.outline(self.algorithm, self.stages), self.device)
            draws = self._host_randomness()
            waits = self.recorder.waits(lambda: self.work(index))
        obstacles = {
            "it reads values back from the device": waits,
            "it draws random numbers on the host": not _same(draws, self._host_randomness(), None),
            "it reads its step or progress": self.clock.was_read,
            OWN_RATES: any(map(rates.is_taken_over, self._groups)),
            "it changes its attributes": not self._is_unchanged(),
        }
        self.obstacle = " and ".join(text for text, found in obstacles.items() if found)
        if self.obstacle:
            self._pause_left = self._pause = min(2 * self._pause, LONGEST_PAUSE)
        else:
            self._index, self._milestones = index.clone(), dict(self.clock.milestones)

    def _record(self, index: Tensor) -> None:
        algorithm, logged = self.algorithm, self.algorithm.logged
        fresh = algorithm.logged = {}
        numbers: list[tuple[str, float]] = []
        names: list[str] = []
        stacked: list[Tensor] = []

        def work() -> None:
            self.work(index)
            entries = [(name, value) for name, values in fresh.items() for value in values]
            numbers.extend((name, value) for name, value in entries if not isinstance(value, Tensor))
            if tensors := [(name, value.reshape(()).float()) for name, value in entries if isinstance(value, Tensor)]:
                names.extend(name for name, _ in tensors)
                stacked.append(torch.stack([value for _, value in tensors]))

        def log() -> None:
            """The next replay overwrites the logged tensors, so they are copied."""
            for name, value in (*zip(names, stacked[0].clone() if stacked else (), strict=True), *numbers):
                logged.setdefault(name, []).append(value)

        try:
            with self._rates_on_device(capturable=True):
                launch = self.recorder.record(work)
        except RuntimeError as error:
            raise UserError(f"cannot record a step of {algorithm.name} ({error}); leave out --cuda_graphs") from error
        finally:
            algorithm.logged = logged
        log()

        def replay() -> None:
            launch()
            log()

        self._replay = replay

    def _send_rates(self) -> None:
        for group, rate in zip(self._groups, self._rates, strict=True):
            rate.fill_(group["lr"])

    @contextlib.contextmanager
    def _rates_on_device(self, **settings: bool) -> Iterator[None]:
        """A number would be fixed in the recording, so the schedule's rate is a tensor meanwhile."""
        usual = [
            {key: group[key] for key in ("lr", rates.LAST_SET, *settings) if key in group} for group in self._groups
        ]
        versions = [rate._version for rate in self._rates]
        for group, rate in zip(self._groups, self._rates, strict=True):
            group.update({rates.LAST_SET: None}, lr=rate, **settings)
        try:
            yield
        finally:
            for group, values, rate, version in zip(self._groups, usual, self._rates, versions, strict=True):
                if group["lr"] is not rate or rate._version != version:  # the step has set it
                    values["lr"] = float(group["lr"])
                for key in {rates.LAST_SET, *settings} - values.keys():
                    del group[key]
                group.update(values)

    def _is_unchanged(self) -> bool:
        with self._rates_on_device():
            return _same(self._state, state.outline(self.algorithm, self.stages), self.device)

    def _host_randomness(self) -> dict[str, Any]:
        generators = random_state(self.device)
        return {name: value for name, value in generators.items() if name != _TORCH_GENERATOR[self.device.type]}


_TORCH_GENERATOR = {"cuda": "cuda", "cpu": "torch"}


def _frozen(value: Any, device: torch.device) -> Any:
    """A copy that later changes cannot reach, except to the values of tensors on `device`."""
    if isinstance(value, Tensor):
        return value if value.device.type == device.type else value.clone()
    if isinstance(value, dict):
        return {key: _frozen(item, device) for key, item in value.items()}
    return [_frozen(item, device) for item in value] if isinstance(value, list | tuple) else value


def _same(first: Any, second: Any, device: torch.device | None) -> bool:
    """Tensors on `device` are the same if they are in the same place, and all else if it has the same value."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        if device is not None and first.device.type == device.type:
            return (first.data_ptr(), first.shape) == (second.data_ptr(), second.shape)
        return first.device == second.device and torch.equal(first, second)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(value, second[key], device) for key, value in first.items())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(_same(*pair, device) for pair in zip(first, second, strict=True))
    return type(first) is type(second) and bool(first == second or (first != first and second != second))
