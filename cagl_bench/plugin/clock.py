"""A run's place in its stage. It notes how a step reads it, which tells whether later steps will do the same."""


class Clock:
    def __init__(self) -> None:
        self.step: int = 0
        self.steps: int = 1
        self.data_progress = 0.0
        """What the training set takes for the fraction that is done. A plugin may set it apart from `step`."""
        self.was_read = False
        self.milestones: dict[tuple[int, float], bool] = {}
        """Those that were asked about, with the answers."""

    def read(self) -> int:
        self.was_read = True
        return self.step

    def reached(self, step: int, fraction: float) -> bool:
        self.milestones[step, fraction] = answer = self._has_reached(step, fraction)
        return answer

    def forget(self) -> None:
        self.was_read, self.milestones = False, {}

    def still_answers(self, milestones: dict[tuple[int, float], bool]) -> bool:
        return all(self._has_reached(*milestone) == answer for milestone, answer in milestones.items())

    def _has_reached(self, step: int, fraction: float) -> bool:
        return self.step >= step and self.step / self.steps >= fraction
