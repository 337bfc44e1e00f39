"""What every search shares: expanding hypotheses, noting those that end, and reading them back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt_core.config import DecodeConfig
from nmt_core.data.tokenizer import BOS, EOS, PAD, UNK
from nmt_core.search.decoder import Restriction, SearchShape, State, StepDecoder
from nmt_core.search.scoring import Scorer

_DROP_FINISHED_AT = 0.12  # share of a batch


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without the end token."""
    score: float
    attention: NDArray[np.float32] | None = None
    """[T, S] where the model looked for each token, if it may say unknown ones."""


class Request(NamedTuple):
    source: Tensor
    """[B, S] padded on the right."""
    limits: Tensor
    """[B, 1] the most tokens that each translation may have, end token included."""
    longest: int
    """No limit is greater."""
    shortlists: Tensor | None = None
    """[B, C] the tokens that each may use: the special ones first, and PAD to fill."""
    length_ratio: float = 1
    allows_unknown: bool = False
    vectors: Tensor | None = None
    """[B, E] of context."""


@dataclass
class Effort:
    steps: int = 0
    """Hypotheses that the decoder advanced."""
    softmax_rows: int = 0
    softmax_cells: int = 0


class Search(ABC):
    """Translates one batch. No sentence's result depends on the others.

    Every tensor attribute is [B, ...], so finished sentences can leave. Each hypothesis that is expanded
    takes a slot, where the trail notes its last token, its parent's slot, and its score if it ends there.
    """

    def __init__(
        self, decoder: StepDecoder, request: Request, config: DecodeConfig, shape: SearchShape, static: bool
    ) -> None:
        """If `static`, no shape depends on a tensor's values, so that a graph can be captured."""
        source, (sentences, width, steps) = request.source, shape
        self.decoder = decoder
        self.config = config
        self.scorer = Scorer(config)
        self.effort = Effort()
        self.width, self.most_steps, self.allows_unknown = width, steps, request.allows_unknown
        self.memory = decoder.encode(source, request.vectors)
        padding = (source == PAD).unsqueeze(1)
        coverage = [padding.expand(-1, width, -1).float().contiguous()] if config.coverage_penalty else []
        self.state = State(carried=coverage, parts=[decoder.new_state(self.memory, shape)])
        self.limits, self.expected = request.limits, (~padding).sum(2) * request.length_ratio

        self.shortlists = self.columns = request.shortlists
        union = None
        if self.shortlists is not None:
            self.fillers = torch.where(self.shortlists == PAD, -torch.inf, 0.0).unsqueeze(1)
            if not static:  # one product serves the batch's union, and each sentence picks its own columns
                union, self.columns = self.shortlists.unique(return_inverse=True)
        self.output = decoder.output_layer(union)

        self.rows = torch.arange(sentences, device=source.device)
        self.done = torch.zeros_like(self.limits, dtype=torch.bool)
        self.best = source.new_full((sentences, config.n_best), -torch.inf, dtype=torch.float32)
        self.trail_tokens = source.new_full((sentences, (steps + 1) * width), BOS)
        self.trail_parents = torch.zeros_like(self.trail_tokens)
        self.trail_endings = torch.full_like(self.trail_tokens, -torch.inf, dtype=torch.float32)
        self.trail_attention = self.best.new_zeros(*self.trail_tokens.shape, source.shape[1] * self.allows_unknown)

    @abstractmethod
    def advance(self, step: int) -> None:
        """Expand the hypotheses in this step's slots, fill the next step's, and update `done`."""

    def run(self) -> list[list[Hypothesis]]:
        """Each sentence's best translations, best first."""
        found: dict[int, list[Hypothesis]] = {}
        for step in range(self.most_steps):
            self.advance(step)
            done = self.done.view(-1).tolist()
            if sum(done) >= _DROP_FINISHED_AT * len(done):
                finished = self.done.view(-1).nonzero().view(-1)
                found |= zip(self.rows[finished].tolist(), self.results(finished, step), strict=True)
                if all(done):
                    break
                self._drop(done, self.slots(step).stop)
        return [found[row] for row in range(len(found))]

    def slots(self, step: int) -> slice:
        return slice(step * self.width, (step + 1) * self.width)

    @property
    def coverage(self) -> Tensor | None:
        return self.state.carried[0] if self.state.carried else None

    def expand(self, step: int, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities of ending [B, K] and of each next token [B, K, C], for this step's hypotheses."""
        slots = self.slots(step)
        tokens = self.trail_tokens[:, slots]
        features, attention = self.decoder.step(tokens, positions, slots, self.memory, self.state.parts[0])
        if self.coverage is not None:
            self.coverage.add_(attention.mean(1))
        if self.allows_unknown:
            self.trail_attention[:, slots] = attention.mean(1)
        self.effort.steps += tokens.numel()
        log_probs = self.predict(features, tokens)
        endings = log_probs[:, :, EOS].clone()
        if self.allows_unknown:
            log_probs[:, :, :UNK] = log_probs[:, :, UNK + 1 : EOS + 1] = -torch.inf
        else:
            log_probs[:, :, : EOS + 1] = -torch.inf
        if self.shortlists is None:
            log_probs[:, :, self.decoder.vocabulary_size :] = -torch.inf
        else:
            log_probs += self.fillers
        if self.config.pruning is not None:  # tokens far behind a hypothesis's best (Wu et al., 2016)
            log_probs.masked_fill_(log_probs < log_probs.amax(2, keepdim=True) - self.config.pruning, -torch.inf)
        return endings, log_probs

    def predict(self, features: Tensor, tokens: Tensor) -> Tensor:
        return self.softmax(features)

    def softmax(self, features: Tensor, sentences: Tensor | None = None) -> Tensor:
        """`sentences` says whose each row of `features` is, if they are not the batch's rows in order."""
        restrict: Restriction | None = None
        if (columns := self.columns) is not None:
            columns, fillers = (
                (columns, self.fillers) if sentences is None else (columns[sentences], self.fillers[sentences])
            )

            def restrict(logits: Tensor) -> Tensor:
                return logits.gather(2, columns.unsqueeze(1).expand(-1, logits.shape[1], -1)).add_(fillers)

        log_probs = self.output(features, restrict)
        self.effort.softmax_rows += log_probs.numel() // log_probs.shape[2]
        self.effort.softmax_cells += log_probs.numel()
        return log_probs

    def tokens_at(self, columns: Tensor) -> Tensor:
        return columns if self.shortlists is None else self.shortlists.gather(1, columns)

    def finish(self, step: int, log_probs: Tensor, lengths: Tensor | int, barred: Tensor) -> None:
        """Note the scores of this step's hypotheses if they ended here, unless they are `barred` from it."""
        scores = self.scorer.score(log_probs, lengths, self.expected, self.coverage)
        self.trail_endings[:, self.slots(step)] = scores.masked_fill_(barred | self.done, -torch.inf)
        self.best = torch.cat([self.best, scores], dim=1).topk(self.config.n_best).values

    def results(self, sentences: Tensor, step: int) -> list[list[Hypothesis]]:
        written = self.slots(step).stop
        endings, tokens, parents, attention = (
            trail[:, :written].index_select(0, sentences).cpu().numpy()
            for trail in (self.trail_endings, self.trail_tokens, self.trail_parents, self.trail_attention)
        )
        found: list[list[Hypothesis]] = []
        for row, ranked in enumerate(np.argsort(-endings, axis=1, kind="stable")[:, : self.config.n_best]):
            found.append([])
            parent_of = parents[row].tolist()
            for slot in ranked[endings[row, ranked] > -np.inf].tolist():
                path = [slot]
                while path[-1] >= self.width:
                    path.append(parent_of[path[-1]])
                looks = attention[row, path[:0:-1]] if self.allows_unknown else None
                found[-1].append(Hypothesis(tokens[row, path[-2::-1]].tolist(), float(endings[row, slot]), looks))
        return found

    def _drop(self, done: list[bool], written: int) -> None:
        """Move the last open sentences into the finished ones' rows, which copies far less than the rest."""
        size = done.count(False)
        holes, movers = (
            self.rows.new_tensor([row for row in rows if done[row] == wanted])
            for rows, wanted in ((range(size), True), (range(size, len(done)), False))
        )
        order = torch.arange(size, device=holes.device).index_copy_(0, holes, movers)

        def move(tensor: Tensor, live: Tensor | None = None) -> Tensor:
            if len(holes):
                live = tensor if live is None else live
                live.index_copy_(0, holes, live.index_select(0, movers))
            return tensor[:size]

        self.memory = self.memory.map(move)
        self.state = self.state.map(move, lambda cache: move(cache, cache[:, :, :written]))
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value.index_select(0, order))
            elif isinstance(value, list):
                setattr(self, name, [*map(move, value)])
