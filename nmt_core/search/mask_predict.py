"""Mask-predict (Ghazvininejad et al., 2019): predict every token at once, then the least certain ones again.

It drafts the `beam_size` likeliest lengths side by side, and ranks them by their mean log-probability.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from nmt_core.config import DecodeConfig
from nmt_core.data.tokenizer import EOS, PAD, UNK
from nmt_core.models.masked import MASK, MaskedTransformer
from nmt_core.search.base import Effort, Hypothesis, Request
from nmt_core.search.ensemble import averaged_output


class MaskPredict:
    def __init__(self, members: Sequence[MaskedTransformer]) -> None:
        self._members = members

    @torch.inference_mode()
    def search(self, request: Request, config: DecodeConfig, effort: Effort) -> list[list[Hypothesis]]:
        memories, each = zip(*(member.read(request.source, request.vectors) for member in self._members), strict=True)
        length_chances = torch.stack(each).mean(0)
        possible = torch.arange(length_chances.shape[1], device=length_chances.device)
        length_chances.masked_fill_((possible < 2) | (possible > request.limits), -torch.inf)
        chances, lengths = length_chances.topk(min(config.beam_size, len(possible)))
        words = torch.where(chances.isfinite(), lengths, lengths[:, :1]).unsqueeze(2) - 1
        positions = possible[: int(words.max()) + 1]
        hidden = positions < words
        drafts = torch.where(positions == words, EOS, PAD)
        log_probs = torch.zeros_like(hidden, dtype=torch.float32)
        tokens, barred = self._choices(request)
        output = averaged_output(self._members, None if request.shortlists is None else tokens)

        for left in reversed(range(config.rounds)):
            drafts.masked_fill_(hidden, MASK)
            passes = [member.revise(drafts, memory) for member, memory in zip(self._members, memories, strict=True)]
            owners, places = hidden.flatten(1).nonzero(as_tuple=True)
            features = torch.cat([features[owners, places] for features, _ in passes], dim=-1)
            bias = barred if len(barred) == 1 else barred[owners]
            best = output(features, bias.add).max(-1)
            drafts[hidden], log_probs[hidden] = tokens[best.indices], best.values
            effort.steps = effort.steps + words.numel()
            effort.softmax_rows = effort.softmax_rows + len(owners)
            doubts = log_probs.masked_fill(positions >= words, torch.inf)
            hidden = doubts.argsort(stable=True).argsort() < words * left // config.rounds
            if not hidden.any():
                break

        scores = (log_probs.sum(2) + chances) / (words.squeeze(2) + 1) ** config.length_penalty
        looks = passes[0][1].mean(1).view(*drafts.shape, -1).cpu().numpy() if request.allows_unknown else None
        found: list[list[Hypothesis]] = [[] for _ in drafts]
        for row, (own_scores, own_drafts) in enumerate(zip(scores.tolist(), drafts.tolist(), strict=True)):
            for rank in sorted(range(len(own_scores)), key=own_scores.__getitem__, reverse=True)[: config.n_best]:
                draft = own_drafts[rank]
                # A token said twice in a row is this family's usual slip: two positions chose the same one.
                kept = [at for at in range(draft.index(EOS)) if not at or draft[at] != draft[at - 1]]
                if own_scores[rank] > -torch.inf:
                    attention = None if looks is None else looks[row, rank, kept]
                    found[row].append(Hypothesis([draft[at] for at in kept], own_scores[rank], attention))
        return found

    def _choices(self, request: Request) -> tuple[Tensor, Tensor]:
        """The tokens [C] that any sentence may use, and a bias [B or 1, C] that bars each from the rest."""
        model = self._members[0]
        if request.shortlists is None:
            tokens = torch.arange(len(model.embedding), device=request.source.device)
            allowed = (tokens < model.vocabulary_size).unsqueeze(0)
        else:
            tokens, columns = request.shortlists.unique(return_inverse=True)
            allowed = columns.new_zeros(len(columns), len(tokens), dtype=torch.bool).scatter_(1, columns, True)
        allowed &= (tokens > EOS) | ((tokens == UNK) & request.allows_unknown)
        return tokens, torch.where(allowed, 0.0, -torch.inf)
