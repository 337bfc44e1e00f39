"""What the trainer tells its callback."""

from collections.abc import Callable

from pydantic import BaseModel


class Validation(BaseModel):
    percent: int
    """Of the run. Unlike a count of updates, it means the same in every trial."""
    updates: int
    learning_rate: float
    train_loss: float
    dev_loss: float
    dev_bleu: float
    """By greedy search on a sample of dev."""
    dev_chrf: float | None = None
    """Only if that is the objective."""

    @property
    def score(self) -> float:
        return self.dev_bleu if self.dev_chrf is None else self.dev_chrf


class Progress(BaseModel):
    updates: int = 0
    seconds: float = 0
    fraction: float = 0
    """Of the run that is done."""
    tokens: int = 0
    """Real target tokens, up to the last validation."""
    update_seconds: float = 0
    """The time that those took, without validation and checkpoints."""
    validations: list[Validation] = []

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.update_seconds if self.update_seconds else 0.0


Callback = Callable[[Progress], bool]
"""Called every few updates and after each validation. Returning False stops the run, with a checkpoint."""
