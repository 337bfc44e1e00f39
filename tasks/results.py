"""What a sweep found."""

from typing import Literal

from pydantic import BaseModel

from nmt_core.config import Objective
from nmt_core.metrics import Comparison


class Counts(BaseModel):
    complete: int = 0
    pruned: int = 0
    failed: int = 0
    running: int = 0

    @property
    def ended(self) -> int:
        return self.complete + self.pruned + self.failed


class Difference(BaseModel):
    source: str
    reference: str
    challenger: str
    other: str
    chrf_gain: float


class Findings(BaseModel):
    """A challenger's scores, beside the untuned default's and the champion's."""

    run_id: str
    winner: str = "single"
    candidates: dict[str, float] = {}
    """The dev score of each way to serve the direction or, for the multilingual model, of each direction."""
    ensemble_size: int
    dev_bleu: float
    test_bleu: float | None
    dev_chrf: float | None = None
    test_chrf: float | None = None
    objective: Objective = "bleu"
    compared_on: Literal["test", "gate", "dev"]
    tests: dict[str, float] = {}
    """BLEU on the further test sets."""
    wrong_language: float | None = None
    baseline_bleu: float | None = None
    """Of a phrase-based system that some sweep scored on the same set."""
    gain_over_baseline: float | None = None
    """Relative: 0.1 is 10%."""
    default_bleu: float | None = None
    tuning_gain: Comparison | None = None
    """In the objective."""
    differs_from: str | None = None
    differences: list[Difference] = []


class DirectionResult(BaseModel):
    trials: Counts = Counts()
    dev_bleu: float | None = None
    test_bleu: float | None = None
    dev_chrf: float | None = None
    test_chrf: float | None = None
    promoted: bool = False
    """Whether this sweep's best model is the champion."""
    reason: str
    version: int | None = None
    """The champion's, whichever model that is."""
    error: Literal["input", "failure"] | None = None
    study: str | None = None
    findings: Findings | None = None


class SweepResult(BaseModel):
    name: str
    objective: Objective = "bleu"
    directions: dict[str, DirectionResult]
    multilingual: DirectionResult | None = None

    @property
    def everything(self) -> dict[str, DirectionResult]:
        return ({"multilingual": self.multilingual} if self.multilingual else {}) | self.directions

    @property
    def failed(self) -> dict[str, DirectionResult]:
        return {direction: one for direction, one in self.everything.items() if one.error}

    def describe_failure(self) -> str:
        first, *others = self.failed
        return f"{first}: {self.failed[first].reason}" + f" ({len(others)} more failed)" * bool(others)
