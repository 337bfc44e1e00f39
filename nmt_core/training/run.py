"""What training any family has in common, and choosing the trainer."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from nmt_core.bundle import Bundle, Manifest, Member
from nmt_core.config import RunConfig
from nmt_core.data.pool import Pool
from nmt_core.data.prepared import Prepared
from nmt_core.files import value_digest
from nmt_core.training.progress import Callback, Progress
from nmt_core.vocabulary import Vocabulary


class Run(ABC):
    vocabulary: Vocabulary

    def __init__(self, prepared: Prepared, config: RunConfig, parent: Bundle | None) -> None:
        self.prepared = prepared
        self.config = config
        self.progress = Progress()
        self._provenance: dict[str, Any] = {"data_digest": prepared.summary.digest}
        self._provenance |= {"parent": parent.weights_digest} if parent else {}
        # Without defaults, so that a checkpoint still matches once a later version has added a setting.
        chosen = config.model_dump(mode="json", exclude_defaults=True)
        self._key = value_digest(self._provenance, config.model.architecture, chosen)

    @abstractmethod
    def run(self, callback: Callback = lambda progress: True) -> bool:
        """Train to the end and return True, or return False when the callback stops the run."""

    @abstractmethod
    def write_bundle(self, folder: Path) -> Bundle: ...

    def _write(self, folder: Path, weights: bytes, pairs: int, vector_size: int = 0, **facts: int) -> Bundle:
        prepared, summary = self.prepared, self.prepared.summary
        provenance = self._provenance | {
            "training_pairs": pairs,
            "dropped_over_token_limit": summary.pairs["train"] - pairs,
            "vocabulary_size": len(self.vocabulary.tokenizer),
        }
        member = Member(key=self._key, config=self.config, vector_size=vector_size, provenance=provenance | facts)
        directions = (
            [link.direction for link in prepared.layout.links] if isinstance(prepared, Pool) else [summary.direction]
        )
        manifest = Manifest(
            directions=[*dict.fromkeys(map(str, directions))],
            languages=sorted(self.vocabulary.languages),
            members=[member],
            decode=self.config.decode,
        )
        return Bundle.write(folder, manifest, {**self.vocabulary.files(), member.weights: weights})


def start_run(
    prepared: Prepared, config: RunConfig, checkpoint: Path, device: str | None = None, parent: Bundle | None = None
) -> Run:
    """Each family's trainer is imported only if it is needed, since Numba and torch both take a while."""
    if config.model.family == "phrase":
        from nmt_core.training.counting import PhraseTrainer

        return PhraseTrainer(prepared, config)
    from nmt_core.training.trainer import Trainer

    return Trainer(prepared, config, checkpoint, device, parent)
