"""How a model's training text was written, so that input can be brought to look like it and output back."""

from collections.abc import Callable

import numpy as np
import regex

from nmt_core.config import MAX_TOKENS
from nmt_core.data.tokenizer import EOS, UNK, WORD_START
from nmt_core.vocabulary import Vocabulary

_HABIT = 0.7  # of sentences
_EXCEPTION = 0.02
_RARE = 0.002
_SHORTEST_LIMIT = 16
_LONGER_THAN = 0.999  # of the training sentences; past that a model ends too soon
_STAND_INS = 12
_LOOKALIKES = {"’": "'", "‘": "'", "“": '"', "”": '"', "„": '"', "–": "-", "—": "-", "…": "..."}
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+(?:['’]\p{L}++)?")
_STOP = regex.compile(r"\s*+[.。।።۔]$")
_TERMINALS = regex.compile(r"\s*+[.!?。！？]++$", regex.REVERSE)


class Habits:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer, lexicon = vocabulary.tokenizer, vocabulary.lexicon
        pieces, counts = vocabulary.tokenizer.vocabulary, lexicon.counts[0]
        seen = {pieces[token]: int(counts[token]) for token in np.flatnonzero(counts).tolist() if token > EOS}
        sentences = int(counts[EOS])
        self._counts, self.alphabet = counts, {*"".join(seen)}
        capitals = sum(count for piece, count in seen.items() if piece.lstrip(WORD_START)[:1].isupper()) / sentences
        self._capitalises = capitals > _HABIT
        self._is_lower_case = capitals < _EXCEPTION and "e" in self.alphabet
        stops = {piece: count for piece, count in seen.items() if _STOP.fullmatch(piece.lstrip(WORD_START))}
        terminals = sum(count for piece, count in seen.items() if piece[-1] in ".!?。！？।።۔؟") / sentences
        self._stop = max(stops, key=stops.__getitem__).replace(WORD_START, " ") if stops and terminals > _HABIT else ""
        self._unfamiliar_ends = {
            mark
            for mark in ".!?。！？"
            if sum(count for piece, count in seen.items() if piece[-1] == mark) < _RARE * sentences
        }
        self._lookalikes = {ord(mark): plain for mark, plain in _LOOKALIKES.items() if seen.get(mark, 0) < 20}
        usual = np.searchsorted(lexicon.lengths.cumsum(), _LONGER_THAN * lexicon.lengths.sum())
        self.most_tokens = int(np.clip(1.25 * usual, _SHORTEST_LIMIT, MAX_TOKENS - 1))

        chances = lexicon.probabilities[:, :3].astype(float) @ [1, -1, -1]  # a strong second makes a compound
        copied = (lexicon.candidates[:, 0] == np.arange(len(counts))) & (chances > 0.1) & (counts >= 5)
        copied &= (lexicon.counts[1] < 2 * counts) & (counts < 2 * lexicon.counts[1])
        ranked = sorted(
            np.flatnonzero(copied).tolist(), key=lambda token: -(chances[token] ** 2) * np.log(counts[token])
        )
        words = [
            pieces[token][1:]
            for token in ranked
            if pieces[token][0] == WORD_START
            and (len(pieces[token]) > 4 or chances[token] > 0.6 or pieces[token][1:].isdigit())
        ]
        names = [word for word in words if word.isalpha() and len(word) > 2 and (self._is_lower_case or word.istitle())]
        self.names = names[:_STAND_INS]
        """Words that the model has learned to copy, and so can stand in for a span."""
        self.numbers = [word for word in words if word.isdigit() and word != "1"][:_STAND_INS]

    def fits(self, sentence: str) -> bool:
        if len(sentence.encode()) < self.most_tokens:
            return True
        return len(sentence) < 64 * self.most_tokens and len(self._tokenizer.encode([sentence])[0]) <= self.most_tokens

    def conform(self, sentence: str, shouts: bool) -> tuple[str, Callable[[str], str]]:
        """The sentence as the model is used to it, and a function that gives a translation the original's manner."""
        original, sentence = sentence, sentence.translate(self._lookalikes)
        if self._is_lower_case:
            sentence = sentence.lower()
        elif self._capitalises:
            sentence = _with_capital(self._recased(sentence, shouts))
        ending = hit[0] if sentence[-1] in self._unfamiliar_ends and (hit := _TERMINALS.match(sentence)) else ""
        sentence = sentence.removesuffix(ending)
        adds_stop = bool(self._stop) and sentence[-1].isalnum()
        sentence += self._stop * adds_stop

        def restore(translation: str) -> str:
            translation = (_STOP.sub("", translation) or translation if adds_stop else translation) + ending
            return _with_capital(translation) if self._is_lower_case and original[0].isupper() else translation

        return sentence, restore

    def _recased(self, sentence: str, shouts: bool) -> str:
        """Words in capitals, and all those of a title, in the case that the model knows best."""
        if sentence[1:].islower():
            return sentence
        words = _WORD.findall(sentence)
        is_title = (
            len(words) > 3
            and all(word[0].isupper() for word in words if len(word) > 3)
            and sum(word[0].isupper() for word in words) > 0.7 * len(words)
        )

        def recased(hit: regex.Match[str]) -> str:
            word = hit[0]
            if not (is_title or shouts or (word.isupper() and len(word) > 1)):
                return word
            forms = list(dict.fromkeys([word.lower(), word.capitalize(), word]))
            encoded = self._tokenizer.encode(forms)
            costs = [(UNK in tokens, len(tokens), -self._counts[tokens[:-1]].min()) for tokens in encoded]
            is_acronym = not shouts and len(word) < 5 and min(costs)[:2] != (False, 2)
            return word if is_acronym else forms[costs.index(min(costs))]

        return _WORD.sub(recased, sentence)


def _with_capital(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:] if sentence[:1].islower() and not sentence[1:2].isupper() else sentence
