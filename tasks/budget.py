"""Turns a direction's budget into trials that end on time."""

import math
import time

from tasks.config import Budget

_FEWEST_TRIALS = 4
_MOST_TRIALS_BY_TIME = 48  # past this, time goes into longer trials unless the user asks for more
_CLOSING_SHARE = 0.09  # for assembling, evaluation and promotion
_CLOSING_SECONDS = 10
_TRAINING_SHARE = 0.93  # of a trial; the rest decodes dev and stores the model


def closing_seconds(seconds: float) -> float:
    """How much of a direction's time is kept for after its training."""
    return min(_CLOSING_SECONDS + _CLOSING_SHARE * seconds, seconds / 2)


class Timetable:
    """The clock starts at `started`, by `time.monotonic`, less what earlier runs of this sweep spent."""

    def __init__(self, budget: Budget, lanes: int, useful_seconds: float, started: float) -> None:
        self.budget = budget.or_usual()
        self._started = started
        self.spent_before = 0.0
        self._total = 60 * (self.budget.minutes or math.inf)
        self._closing = closing_seconds(self._total)
        self._slot = math.inf
        if self.budget.minutes:
            available = self._total - self._closing
            most = math.ceil((self.budget.trials or _MOST_TRIALS_BY_TIME) / lanes)
            rounds = min(most, max(math.ceil(_FEWEST_TRIALS / lanes), math.floor(available / useful_seconds)))
            self._slot = available / rounds

    @property
    def trial_seconds(self) -> float | None:
        return max(round(_TRAINING_SHARE * self._slot, 1), 0.1) if self.budget.minutes else None

    @property
    def spent(self) -> float:
        return self.spent_before + time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return self._total - self.spent

    @property
    def training_seconds_left(self) -> float | None:
        """How long a trial that started now could train."""
        if not self.budget.minutes:
            return None
        return round(max(_TRAINING_SHARE * (self.seconds_left - self._closing), self._slot / 4, 0.1), 1)

    def allows_trial(self, started: int, usual_seconds: float = math.inf) -> bool:
        """Whether one more may start. `usual_seconds` is how long those that finished took."""
        if self.budget.trials and started >= self.budget.trials:
            return False
        if not self.budget.minutes or not started:
            return True
        return self.seconds_left - self._closing > min(self._slot, usual_seconds) / 2

    def allows_assembling(self, seconds: float) -> bool:
        """Whether to spend this long decoding dev, when gate and test will then take several times that."""
        return self.seconds_left > 4 * seconds + _CLOSING_SECONDS / 3

    def fraction(self, trials: float) -> float:
        """How much of the budget is gone after this many trials."""
        by_time = 1 - self.seconds_left / self._total if self.budget.minutes else 0
        return min(1.0, max(by_time, trials / (self.budget.trials or math.inf)))
