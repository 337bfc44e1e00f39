"""Batched beam search. A beam of one is greedy search."""

from typing import NamedTuple

import torch
from torch import Tensor

from nmt_core.config import MAX_OUTPUT_TOKENS, DecodeConfig
from nmt_core.data.tokenizer import BOS, EOS, PAD
from nmt_core.search.decoder import VOCABULARY_BLOCK, SearchShape, StepDecoder

_EXTRA_TOKENS = 10
_DROP_FINISHED_AT = 0.2  # share of a batch; dropping sentences copies all that remains


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without the end token."""
    score: float


def length_limits(source: Tensor, config: DecodeConfig) -> Tensor:
    """[B] the most tokens each translation may have, end token included."""
    limits = ((source != PAD).sum(1) * config.max_length_ratio).long() + _EXTRA_TOKENS
    return limits.clamp(max=MAX_OUTPUT_TOKENS)


@torch.inference_mode()
def beam_search(
    decoder: StepDecoder, source: Tensor, config: DecodeConfig, limits: Tensor | None = None
) -> list[Hypothesis]:
    """The best translation of each row of `source` [B, S]. No row's result depends on the others."""
    beam = _Beam(decoder, source, config, length_limits(source, config) if limits is None else limits)
    found: dict[int, Hypothesis] = {}
    while len(found) < len(source):
        beam.advance()
        if int(beam.done.sum()) >= _DROP_FINISHED_AT * len(beam.done):
            found |= beam.take_finished()
    return [found[row] for row in range(len(source))]


class _Beam:
    def __init__(self, decoder: StepDecoder, source: Tensor, config: DecodeConfig, limits: Tensor) -> None:
        shape = SearchShape(len(source), config.beam_size, int(limits.max()))
        self.decoder, self.config, self.limits, self.steps = decoder, config, limits, 0
        self.memory = decoder.encode(source)
        self.state = decoder.new_state(self.memory, shape)
        self.rows = torch.arange(shape.sentences, device=source.device)
        self.tokens = source.new_full((shape.sentences, shape.beam, shape.steps + 1), BOS)
        self.scores = source.new_full((shape.sentences, shape.beam), -torch.inf, dtype=torch.float32)
        self.scores[:, 0] = 0
        self.best_tokens = self.tokens[:, 0].clone()
        self.best_scores = torch.full_like(self.scores[:, 0], -torch.inf)
        self.done = torch.zeros_like(self.rows, dtype=torch.bool)

    def advance(self) -> None:
        beam, length = self.config.beam_size, self.steps + 1
        state = self.state.window(length * beam)
        latest = self.tokens[:, :, self.steps]
        features, _ = self.decoder.step(latest, torch.full_like(latest, self.steps), self.memory, state)
        log_probs = self.decoder.log_probs(features)
        endings = self.scores + log_probs[:, :, EOS]
        log_probs[:, :, : EOS + 1] = log_probs[:, :, self.decoder.vocabulary_size :] = -torch.inf
        scores, parents, tokens = _best_extensions(self.scores, log_probs)

        at_limit = self.limits <= length
        if self.steps:  # a translation is never empty
            self._finish(endings, scores[:, -1].masked_fill(at_limit, -torch.inf), length)
        certified = self.config.stopping == "certified" and beam > 1
        horizon = self.limits if certified else length
        self.done |= at_limit | (self.best_scores >= self._normalised(scores[:, 0], horizon))

        parents = (parents + torch.arange(len(parents), device=parents.device).unsqueeze(1) * beam).flatten()
        if beam > 1:
            state.follow(parents)
            self.tokens = self.tokens.flatten(0, 1).index_select(0, parents).view_as(self.tokens)
        self.tokens[:, :, length] = tokens
        self.scores, self.steps = scores, length

    def _normalised(self, scores: Tensor, length: Tensor | int) -> Tensor:
        return scores / length**self.config.length_penalty

    def _finish(self, endings: Tensor, cutoff: Tensor, length: int) -> None:
        """Keep the best hypothesis that ends here, if it makes the beam and beats those before it."""
        scores, which = endings.max(dim=1)
        normalised = self._normalised(scores, length)
        better = (scores >= cutoff) & (normalised > self.best_scores) & ~self.done
        tokens = self.tokens.take_along_dim(which[:, None, None], dim=1).squeeze(1)
        self.best_tokens = torch.where(better.unsqueeze(1), tokens, self.best_tokens)
        self.best_scores = torch.where(better, normalised, self.best_scores)

    def take_finished(self) -> dict[int, Hypothesis]:
        """Remove the finished sentences, and return them by their row in the original batch."""
        finished = (tensor[self.done].tolist() for tensor in (self.rows, self.best_tokens, self.best_scores))
        found = {
            row: Hypothesis([token for token in tokens if token != BOS], score)
            for row, tokens, score in zip(*finished, strict=True)
        }
        rest = (~self.done).nonzero().squeeze(1)
        self.memory, self.state = self.memory.select(rest), self.state.select(rest)
        for name in ("rows", "limits", "tokens", "scores", "best_tokens", "best_scores", "done"):
            setattr(self, name, getattr(self, name)[rest])
        return found


def _best_extensions(scores: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The K best (score, parent, token), each [B, K], from scores [B, K] and log-probabilities [B, K, V].

    The K best lie in the K blocks with the greatest maxima, and taking maxima is far cheaper than top-k.
    """
    sentences, beam, vocabulary = log_probs.shape
    blocks_per_row = vocabulary // VOCABULARY_BLOCK
    blocks = log_probs.view(sentences, beam, blocks_per_row, VOCABULARY_BLOCK)
    chosen = (blocks.amax(-1) + scores.unsqueeze(-1)).flatten(1).topk(beam).indices
    candidates = blocks.flatten(1, 2).gather(1, chosen.unsqueeze(-1).expand(-1, -1, VOCABULARY_BLOCK))
    candidates += scores.gather(1, chosen // blocks_per_row).unsqueeze(-1)
    best, places = candidates.flatten(1).topk(beam)
    flat = chosen.gather(1, places // VOCABULARY_BLOCK) * VOCABULARY_BLOCK + places % VOCABULARY_BLOCK
    return best, flat // vocabulary, flat % vocabulary
