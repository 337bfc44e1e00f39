"""Raw text in, raw text out: the one path by which a model is scored and served."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch.nn.utils.rnn import pad_sequence

from nmt_core.bundle import TOKENIZER, Bundle, Member, require_compatible
from nmt_core.config import MAX_TOKENS, DecodeConfig
from nmt_core.data.direction import Direction
from nmt_core.data.lines import MAX_LINE_CHARACTERS
from nmt_core.data.text import normalise
from nmt_core.data.tokenizer import EOS, Tokenizer
from nmt_core.errors import InputError
from nmt_core.models import build_model
from nmt_core.runtime.devices import open_device
from nmt_core.schema import Settings
from nmt_core.search.beam import beam_search
from nmt_core.search.decoder import StepDecoder
from nmt_core.search.ensemble import Ensemble

_BATCHES_SORTED_TOGETHER = 32
_USUAL_LENGTH = 48  # a batch of longer sentences holds fewer, which bounds its memory


class Translator:
    def __init__(
        self,
        decoder: StepDecoder,
        tokenizer: Tokenizer,
        direction: Direction,
        config: DecodeConfig,
        device: torch.device,
    ) -> None:
        self.decoder, self.tokenizer, self.direction = decoder, tokenizer, direction
        self.config, self.device = config, device

    @classmethod
    def load(cls, folder: Path, settings: Settings, device: str | None = None) -> Self:
        bundle = Bundle.open(folder)
        return cls.of([bundle], bundle.decoding(settings), device)

    @classmethod
    def of(cls, bundles: Sequence[Bundle], config: DecodeConfig, device: str | None = None) -> Self:
        """The ensemble of all these bundles' members."""
        require_compatible(bundles)
        where = open_device(device)
        tokenizer = Tokenizer(bundles[0].file(TOKENIZER).read_bytes())
        models = [
            _load_member(bundle, member, len(tokenizer), where)
            for bundle in bundles
            for member in bundle.manifest.members
        ]
        decoder = Ensemble(models) if len(models) > 1 else models[0]
        return cls(decoder, tokenizer, bundles[0].direction, config, where)

    def translate(self, lines: Iterable[str]) -> list[str]:
        """One translation for each line. A blank line stays blank."""
        return list(self.stream(lines))

    def stream(self, lines: Iterable[str]) -> Iterator[str]:
        """Like `translate`, in constant memory however many lines there are."""
        if isinstance(lines, str):
            raise TypeError("translate takes a list of lines, not one string")
        remaining = iter(lines)
        while window := list(islice(remaining, self.config.batch_size * _BATCHES_SORTED_TOGETHER)):
            if max(map(len, window)) > MAX_LINE_CHARACTERS:
                raise InputError(f"a line has over {MAX_LINE_CHARACTERS:,} characters. Split it.")
            encoded = self.tokenizer.encode([normalise(line) for line in window])
            segments = [list(self._segments(tokens[:-1])) for tokens in encoded]
            translations = iter(self._search([segment for line in segments for segment in line]))
            for line in segments:
                yield " ".join(filter(None, islice(translations, len(line))))

    def _segments(self, tokens: list[int]) -> Iterator[list[int]]:
        """Cut what is too long for a model between words, so that none of it is lost."""
        start = 0
        while start < len(tokens):
            end = start + MAX_TOKENS - 1
            if end < len(tokens):
                end = next((cut for cut in range(end, start, -1) if self.tokenizer.starts_word(tokens[cut])), end)
            yield [*tokens[start:end], EOS]
            start = end

    def _search(self, sentences: list[list[int]]) -> list[str]:
        waiting = sorted(range(len(sentences)), key=lambda index: -len(sentences[index]))
        translations = [""] * len(sentences)
        while waiting:
            longest = max(len(sentences[waiting[0]]), _USUAL_LENGTH)
            size = max(1, self.config.batch_size * _USUAL_LENGTH // longest)
            batch, waiting = waiting[:size], waiting[size:]
            source = pad_sequence([torch.tensor(sentences[index]) for index in batch], batch_first=True)
            found = beam_search(self.decoder, source.to(self.device), self.config)
            for index, hypothesis in zip(batch, found, strict=True):
                translations[index] = self.tokenizer.decode(hypothesis.tokens)
        return translations


def _load_member(bundle: Bundle, member: Member, vocabulary_size: int, device: torch.device) -> StepDecoder:
    model = build_model(member.config.model, vocabulary_size)
    model.load_state_dict(safetensors.torch.load_file(bundle.file(member.weights)))
    return model.to(device).requires_grad_(False)
