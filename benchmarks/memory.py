"""The memory that one update allocates, beyond the weights and the optimiser's state."""

import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmt_core.config import RunConfig
from nmt_core.data.batches import Batches
from nmt_core.data.encoded import EncodedPairs
from nmt_core.models import build_model
from nmt_core.training.update import Learner


class _PeakMemory(TorchDispatchMode):
    live = peak = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for address, storage in _storages(result).items():
            if address not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _storages(tree: Any) -> dict[int, torch.UntypedStorage]:
    storages = [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
    return {storage.data_ptr(): storage for storage in storages}


def peak_update_bytes(config: RunConfig, pairs: EncodedPairs, vocabulary_size: int) -> int:
    """Over one forward and backward pass on the CPU, the parameters' gradients included."""
    model = build_model(config.model, vocabulary_size)
    model.initialise(torch.Generator().manual_seed(0))
    batches = Batches(pairs, config.train.batch_tokens, model.packs_sentences)
    learner = Learner(model, config.train, torch.device("cpu"), batches.mean_tokens)
    batch = next(batches.stream())
    with _PeakMemory() as memory:  # type: ignore[no-untyped-call]
        learner.plain_update(*batch)
    return memory.peak
