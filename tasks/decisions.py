"""What is recorded of each decision about a direction."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from nmt_core.config import Objective
from nmt_core.metrics import Comparison
from tasks.config import Alias, Promotion

DECISIONS = "(promotions)"  # no sweep can have this name


class TestScores(BaseModel):
    challenger: float
    champion: float | None


class Evidence(BaseModel):
    sentences: int
    challenger_bleu: float
    challenger_chrf: float
    copy_bleu: float
    """What the untranslated source scores."""
    latency_ms: float
    megabytes: float
    bleu_signature: str
    champion_bleu: float | None = None
    champion_chrf: float | None = None
    copy_chrf: float | None = None
    objective: Objective = "bleu"
    comparison: Comparison | None = None
    """In the objective."""
    wrong_language: float | None = None
    tests: dict[str, TestScores] = {}
    """Further test sets, in the objective."""

    def score(self, whose: str) -> float:
        return getattr(self, f"{whose}_{self.objective}")


class Decision(BaseModel):
    direction: str
    action: Literal["promoted", "rejected", "would promote", "rolled back"]
    alias: Alias = "champion"
    reason: str
    version: int | None
    """The champion after this decision."""
    previous_version: int | None
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    sweep: str | None = None
    model: str | None = None
    """The challenger."""
    contest: str | None = None
    """A digest of challenger, champion, gate and policy."""
    gate_run: str | None = None
    """The MLflow run that holds the gate set."""
    policy: Promotion | None = None
    objective: Objective = "bleu"
    evidence: Evidence | None = None

    @property
    def promoted(self) -> bool:
        return self.action == "promoted"
