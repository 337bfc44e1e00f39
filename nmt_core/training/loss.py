"""The output layer and its loss, differentiated by hand so that the logits never exist all at once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt_core.data.tokenizer import PAD

_LOGITS_AT_ONCE = {"cpu": 2**22, "cuda": 2**26}  # within the cache; large enough to fill a GPU


class OutputGradients(NamedTuple):
    negative_log_likelihood: Tensor
    """Summed over real tokens, without smoothing."""
    features: Tensor
    embedding: Tensor


@torch.no_grad()
def output_gradients(
    features: Tensor, embedding: Tensor, targets: Tensor, smoothing: float, rdrop: float, bias: Tensor | None = None
) -> OutputGradients:
    """Gradients of label-smoothed cross-entropy, summed over tokens and averaged over passes.

    `features` is [passes, N, D] and `targets` [N]. With two passes, R-Drop (Liang et al., 2021) adds
    rdrop * (KL(p || q) + KL(q || p)) / 4.
    """
    passes, tokens, width = features.shape
    weights = (targets != PAD).to(features.dtype).unsqueeze(1) / passes
    weighted = features * weights
    feature_gradient = torch.empty_like(features)
    embedding_gradient = torch.zeros_like(embedding)
    likelihoods = []
    # Every chunk reads and adds to the whole embedding, which takes several times its width in rows to repay.
    rows = max(4 * width, _LOGITS_AT_ONCE[features.device.type] // len(embedding)) // passes
    for start in range(0, tokens, rows):
        chunk = slice(start, start + rows)
        logits = F.linear(features[:, chunk].contiguous(), embedding, bias)
        gradient = logits.softmax(-1)
        wanted = targets[chunk].expand(passes, -1).unsqueeze(-1)
        likelihoods.append(gradient.gather(-1, wanted))
        if passes == 2:
            gradient = _with_disagreement(gradient, logits, rdrop)
        gradient.scatter_add_(-1, wanted, torch.full_like(likelihoods[-1], smoothing - 1))
        feature_gradient[:, chunk] = gradient @ embedding
        embedding_gradient.addmm_(gradient.flatten(0, 1).T, weighted[:, chunk].flatten(0, 1))
    # Smoothing takes the same amount off every logit's gradient, so it is applied after the products.
    feature_gradient.sub_(embedding.mean(0), alpha=smoothing).mul_(weights)
    embedding_gradient.sub_(weighted.sum((0, 1)), alpha=smoothing / len(embedding))
    log_likelihoods = torch.cat(likelihoods, dim=1).float().clamp(min=1e-30).log()
    return OutputGradients(-(log_likelihoods * weights).sum(), feature_gradient, embedding_gradient)


def _with_disagreement(probabilities: Tensor, logits: Tensor, rdrop: float) -> Tensor:
    """p + rdrop / 2 * (p * (d - E_p[d]) + p - q) for each pass, where d is its logits less the other's."""
    logits[0] -= logits[1]
    torch.neg(logits[0], out=logits[1])
    spread = logits.mul_(probabilities)
    spread.addcmul_(probabilities, 1 + 2 / rdrop - spread.sum(-1, keepdim=True))
    spread[0] -= probabilities[1]
    spread[1] -= probabilities[0]
    return spread.mul_(rdrop / 2)
