"""How every search ranks hypotheses of different lengths."""

import torch
from torch import Tensor

from nmt_core.config import DecodeConfig

_LEAST_COVERAGE = 1e-2


class Scorer:
    """score = log p / ((offset + length) / (offset + 1)) ** length_penalty + coverage + reward

    The length and coverage penalties are those of Wu et al. (2016), whose offset is 5: coverage is
    coverage_penalty times the sum, over the source, of log min(attention received, 1). The reward is that of
    Huang et al. (2017): length_reward for each token, up to the length that the source leads one to expect.
    """

    def __init__(self, config: DecodeConfig) -> None:
        self._config = config

    def score(self, log_probs: Tensor, lengths: Tensor | int, expected: Tensor, coverage: Tensor | None) -> Tensor:
        """[B, K], from `expected` lengths [B, 1] and the attention so far [B, K, S], which is 1 at padding."""
        config, scores = self._config, log_probs / self._penalty(lengths)
        if config.length_reward:
            scores += config.length_reward * expected.clamp(max=lengths)
        if coverage is not None:
            scores += config.coverage_penalty * coverage.clamp(_LEAST_COVERAGE, 1).log().sum(-1)
        return scores

    def is_settled(
        self, finished: Tensor, log_probs: Tensor, lengths: Tensor | int, limits: Tensor, expected: Tensor
    ) -> Tensor:
        """[B, 1] whether to stop, given a `finished` score and the open hypotheses' log-probabilities [B, K].

        The certificate (Huang et al., 2017): a log-probability only falls and coverage is never positive, so no
        continuation can beat its prefix's log-probability scored at the length limit. Stopping early asks the
        same of the next few tokens only.
        """
        config = self._config
        if config.beam_size == 1:
            return finished.isfinite()
        if config.stopping == "limit":
            return log_probs.amax(1, keepdim=True).isinf()
        horizon = limits if config.stopping == "certified" else lengths + config.lookahead
        return finished >= self.score(log_probs, horizon, expected, None).amax(1, keepdim=True)

    def prune(self, log_probs: Tensor, scores: Tensor, lengths: Tensor | int, finished: Tensor) -> None:
        """Close the hypotheses whose `scores` trail a `finished` one by over the margin (Wu et al., 2016).

        Departs from the paper in dividing the margin by the length penalty, so that it is a log-probability.
        """
        if margin := self._config.pruning:
            log_probs.masked_fill_(scores + margin / self._penalty(lengths) < finished, -torch.inf)

    def _penalty(self, lengths: Tensor | int) -> Tensor | float:
        offset = self._config.length_offset
        return ((offset + lengths) / (offset + 1)) ** self._config.length_penalty
