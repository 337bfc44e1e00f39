"""Priority-queue search (Hu et al., 2015): always expand the best open hypothesis, whatever its length.

With `decode.shortlist` its softmax is constrained, as in the paper. Each expansion queues its `beam_size` best
continuations. Departs from the paper in expanding at most `beam_size` hypotheses of any one length, so that
it never does more than beam search, and in serving a batch: each sentence has its own queue.
"""

import torch
from torch import Tensor

from nmt_core.config import DecodeConfig
from nmt_core.search.base import Request, Search
from nmt_core.search.beam import best_extensions
from nmt_core.search.decoder import SearchShape, StepDecoder


class QueueSearch(Search):
    def __init__(self, decoder: StepDecoder, request: Request, config: DecodeConfig) -> None:
        sentences, steps = len(request.source), request.longest * config.beam_size
        super().__init__(decoder, request, config, SearchShape(sentences, 1, steps), static=False)
        self.saved = [tensor.new_empty(sentences, steps, tensor.shape[2]) for tensor in self.state.followers(steps)]
        """The decoder's state after each slot, for its children to start from."""
        self.length = torch.zeros_like(self.limits)
        self.log_prob = torch.zeros_like(self.expected)
        self.expansions = self.limits.new_zeros(sentences, request.longest + 1)
        self.queued_log_probs = self.best.new_empty(sentences, steps * config.beam_size)
        self.queued_scores = torch.empty_like(self.queued_log_probs)
        self.queued_tokens = torch.empty_like(self.queued_log_probs, dtype=torch.long)
        self.queued_lengths = torch.empty_like(self.queued_tokens)

    def advance(self, step: int) -> None:
        endings, log_probs = self.expand(step, self.length)
        totals, _, columns = best_extensions(self.log_prob, log_probs, self.config.beam_size)
        endings, length = endings + self.log_prob, self.length + 1
        is_open = self.limits > length
        if step:
            self.finish(step, endings, length, barred=(endings < totals[:, -1:]) & is_open)
        for saved, tensor in zip(self.saved, self.state.followers(self.most_steps), strict=True):
            saved[:, step : step + 1] = tensor

        end = (step + 1) * self.config.beam_size
        new = slice(end - self.config.beam_size, end)
        has_room = is_open & (self.expansions.gather(1, length) < self.config.beam_size)
        self.queued_log_probs[:, new] = totals.masked_fill_(~has_room, -torch.inf)
        self.queued_scores[:, new] = self.scorer.score(totals, length, self.expected, self.coverage)
        self.queued_tokens[:, new], self.queued_lengths[:, new] = self.tokens_at(columns), length
        self._pop(step + 1, self.queued_log_probs[:, :end], self.queued_scores[:, :end], self.queued_lengths[:, :end])

    def _pop(self, slot: int, log_probs: Tensor, scores: Tensor, lengths: Tensor) -> None:
        worst_kept = self.best[:, -1:]
        self.scorer.prune(log_probs, scores, lengths, worst_kept)
        scores.masked_fill_(log_probs.isinf(), -torch.inf)
        self.done |= self.scorer.is_settled(worst_kept, log_probs, lengths, self.limits, self.expected)

        chosen = scores.argmax(1, keepdim=True)
        parents = chosen // self.config.beam_size
        self.length = lengths.gather(1, chosen)
        self.log_prob = log_probs.gather(1, chosen)
        self.trail_tokens[:, self.slots(slot)] = self.queued_tokens.gather(1, chosen)
        self.trail_parents[:, self.slots(slot)] = parents
        for saved, tensor in zip(self.saved, self.state.followers(self.most_steps), strict=True):
            tensor.copy_(saved.gather(1, parents.unsqueeze(2).expand_as(tensor)))

        self.expansions.scatter_add_(1, self.length, torch.ones_like(chosen))
        is_full = self.expansions.gather(1, self.length) >= self.config.beam_size
        log_probs.scatter_(1, chosen, -torch.inf).masked_fill_(is_full & (lengths == self.length), -torch.inf)
