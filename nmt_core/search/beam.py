"""Batched beam search, and cube pruning on top of it. A beam of one is greedy search."""

import torch
from torch import Tensor

from nmt_core.config import DecodeConfig
from nmt_core.search.base import Request, Search
from nmt_core.search.decoder import VOCABULARY_BLOCK, SearchShape, StepDecoder


class BeamSearch(Search):
    def __init__(self, decoder: StepDecoder, request: Request, config: DecodeConfig, static: bool = False) -> None:
        shape = SearchShape(len(request.source), config.beam_size, request.longest)
        super().__init__(decoder, request, config, shape, static)
        self.log_probs = self.best.new_full(shape[:2], -torch.inf)
        self.log_probs[:, 0] = 0

    def advance(self, step: int) -> None:
        length, beam, slots = step + 1, self.width, self.slots(step)
        endings, log_probs = self.expand(step, self.limits.new_full(self.log_probs.shape, step))
        endings += self.log_probs
        totals, parents, columns = best_extensions(self.log_probs, log_probs)
        is_open = self.limits > length
        if step:  # a translation is never empty
            self.finish(step, endings, length, barred=(endings < totals[:, -1:]) & is_open)

        self.trail_tokens[:, self.slots(length)] = self.tokens_at(columns)
        self.trail_parents[:, self.slots(length)] = parents + slots.start
        if beam > 1:
            firsts = torch.arange(0, parents.numel(), beam, device=parents.device)
            self.state.follow((parents + firsts.unsqueeze(1)).view(-1), slots.stop)
        self.log_probs, worst_kept = totals, self.best[:, -1:]
        if self.config.pruning:
            self.scorer.prune(
                totals, self.scorer.score(totals, length, self.expected, self.coverage), length, worst_kept
            )
        self.done |= self.scorer.is_settled(worst_kept, totals, length, self.limits, self.expected) | ~is_open


class CubeSearch(BeamSearch):
    """Accelerated cube pruning (Zhang et al., 2018): hypotheses that end in one token share one softmax.

    The best of each such class lends the others its distribution. Departs from the paper in advancing every
    hypothesis's own state in the same batch, and in taking the top k at once where it walks a heap.
    """

    def predict(self, features: Tensor, tokens: Tensor) -> Tensor:
        sentences, beam = tokens.shape
        leaders = (tokens.unsqueeze(2) == tokens.unsqueeze(1)).byte().argmax(2)  # the beam is sorted, best first
        leaders += torch.arange(0, sentences * beam, beam, device=tokens.device).unsqueeze(1)
        rows, classes = leaders.view(-1).unique(return_inverse=True)
        log_probs = self.softmax(features.flatten(0, 1).index_select(0, rows).unsqueeze(1), rows // beam)
        return log_probs.index_select(0, classes).view(sentences, beam, -1)


def best_extensions(totals: Tensor, log_probs: Tensor, count: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The best (total, parent, column), each [B, count or K], from totals [B, K] and log-probabilities [B, K, C].

    The k best lie in the k blocks with the greatest maxima, and taking maxima is far cheaper than top-k.
    """
    sentences, beam, columns = log_probs.shape
    count = count or beam
    blocks = log_probs.add_(totals.unsqueeze(2)).view(sentences, -1, VOCABULARY_BLOCK)
    chosen = blocks.amax(2).topk(min(count, blocks.shape[1])).indices
    best, places = blocks.gather(1, chosen.unsqueeze(2).expand(-1, -1, VOCABULARY_BLOCK)).flatten(1).topk(count)
    flat = (places % VOCABULARY_BLOCK).add_(chosen.gather(1, places // VOCABULARY_BLOCK), alpha=VOCABULARY_BLOCK)
    return best, flat // columns, flat % columns
