"""Raw text in, raw text out: the one path by which a model is scored and served."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import tee

import regex

from nmt_core.bundle import Bundle
from nmt_core.config import MAX_TOKENS, MOST_PREVIOUS, DecodeConfig
from nmt_core.data.context import InContext, context_of
from nmt_core.data.direction import Direction
from nmt_core.data.lines import MAX_LINE_CHARACTERS
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.loading import load
from nmt_core.runtime.devices import open_device
from nmt_core.system import Scored, System
from nmt_core.text.disguise import Attempt, Disguise
from nmt_core.text.glossary import Glossary, Terms
from nmt_core.text.habits import Habits
from nmt_core.text.segments import Sentence, segment
from nmt_core.text.spans import SpanFinder

_BATCHES_SORTED_TOGETHER = 32
_CHARACTERS_AT_ONCE = 2_000_000
_TAKES_NO_SPACE = regex.compile(r"[。！？、，；」]$", regex.REVERSE)


class Translator:
    """A line may be a whole text: its sentences are translated, and all that lies between them is kept.

    `terms` map words or phrases to fixed translations. One that maps to itself is kept as it is.
    A line that is an `InContext` brings its context, for a model that reads any.
    """

    def __init__(self, system: System) -> None:
        self.system, self.direction, self.config = system, system.direction, system.config
        self.languages = system.vocabulary.tokenizer.languages
        """All that the model could write, if that is more than one."""
        self._terms, self._glossary = dict[str, str](), Glossary({})

    @staticmethod
    def open(bundle: Bundle, device: str | None = None) -> "Translator":
        first, *others = (Translator.of([one], one.manifest.decode, device) for one in bundle.direct)
        return Pivot(first, others[0]) if others else first

    @staticmethod
    def of(bundles: Sequence[Bundle], config: DecodeConfig, device: str | None = None) -> "Translator":
        """The ensemble of all these bundles' members."""
        direction = bundles[0].direction
        return Translator(System(load(bundles, config, open_device(device)), direction, config))

    def translate(self, lines: Iterable[str], terms: Terms = {}) -> list[str]:
        """One translation for each line. A blank line stays blank."""
        return list(self.stream(lines, terms))

    def stream(self, lines: Iterable[str], terms: Terms = {}) -> Iterator[str]:
        """Like `translate`, in constant memory however many lines there are."""
        return (ranked[0].text for ranked in self.n_best(lines, terms, 1))

    def n_best(self, lines: Iterable[str], terms: Terms = {}, count: int | None = None) -> Iterator[list[Scored]]:
        """For each line, up to `count` or `decode.n_best` translations with their scores, best first."""
        if isinstance(lines, str):
            raise TypeError("translate takes a list of lines, not one string")
        if terms and self.config.text == "plain":
            raise InputError("terms need decode.text=real.")
        if terms != self._terms:  # a server asks with the same ones again and again
            self._glossary, self._terms = Glossary(terms), dict(terms)
        count, glossary = count or self.config.n_best, self._glossary
        for window in self._windows(lines):
            parts = [list(self._parts(line, glossary)) for line in window]
            sentences = [part for line in parts for part in line if isinstance(part, Sentence)]
            found = iter(self._translate(sentences, self._surroundings(window, parts), count))
            yield from (
                _joined([part if isinstance(part, str) else next(found) for part in line], count) for line in parts
            )

    def _windows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        window, characters = list[str](), 0
        for line in lines:
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"a line has over {MAX_LINE_CHARACTERS:,} characters. Split it.")
            window.append(line)
            characters += len(line)
            if len(window) >= self.config.batch_size * _BATCHES_SORTED_TOGETHER or characters > _CHARACTERS_AT_ONCE:
                yield window
                window, characters = [], 0
        yield from filter(None, [window])

    @cached_property
    def _habits(self) -> Habits:
        return Habits(self.system.vocabulary)

    @cached_property
    def _finder(self) -> SpanFinder:
        return SpanFinder(self._habits.alphabet)

    def _parts(self, line: str, glossary: Glossary) -> Iterator[Sentence | str]:
        if self.config.text == "plain":
            return self._plain_parts(normalise(line))
        language = self.direction.source.lower().partition("_")[0]
        return segment(line, glossary.merge(line, self._finder.find(line)), language, self._habits.fits)

    def _plain_parts(self, line: str) -> Iterator[Sentence | str]:
        """Only what no model can take is halved, between words if it has any."""
        if len(line.encode()) < MAX_TOKENS - 2 or len(self.system.vocabulary.tokenizer.encode([line])[0]) <= MAX_TOKENS:
            yield from map(Sentence, filter(None, [line]))
        else:
            cut = space if (space := line.rfind(" ", len(line) // 4, len(line) // 2)) > 0 else len(line) // 2
            yield from self._plain_parts(line[:cut])
            yield from self._plain_parts(line[cut:].strip())

    def _surroundings(self, lines: list[str], parts: list[list[Sentence | str]]) -> list[InContext] | None:
        """Each sentence's context: that of its line, and the line's earlier sentences. None if the model reads none."""
        if not (self.system.loaded.previous or self.system.loaded.vector_size):
            return None
        found = []
        for (before, vector), own in zip(map(context_of, lines), parts, strict=True):
            previous = [*filter(None, map(normalise, before))]
            for sentence in (normalise(part.text) for part in own if isinstance(part, Sentence)):
                found.append(InContext(sentence, previous[-MOST_PREVIOUS:], vector))
                previous.append(sentence)
        return found

    def _translate(self, sentences: list[Sentence], around: list[InContext] | None, count: int) -> list[list[Scored]]:
        def shown(at: int, text: str) -> str:
            return InContext(text, *context_of(around[at])) if around else text

        if self.config.text == "plain":
            return self.system.translate([shown(at, sentence.text) for at, sentence in enumerate(sentences)], count)
        vocabulary, results = self.system.vocabulary, list[list[Scored]]([] for _ in sentences)
        waiting = {
            at: Disguise(one, self._habits, vocabulary, Attempt.NUMBERS_SHOWN) for at, one in enumerate(sentences)
        }
        while waiting:
            found = self.system.translate([shown(at, disguise.text) for at, disguise in waiting.items()], count)
            for (at, disguise), ranked in zip(waiting.items(), found, strict=True):
                revealed = [Scored(text, score) for raw, score in ranked if (text := disguise.reveal(raw)) is not None]
                results[at] = revealed if revealed and revealed[0].score == ranked[0].score else []
            waiting = {at: disguise.next_attempt() for at, disguise in waiting.items() if not results[at]}
        return results


class Pivot(Translator):
    """Through a bridge language. The first leg's best translation goes on to the second, and their scores add up."""

    def __init__(self, first: Translator, second: Translator) -> None:
        super().__init__(second.system)
        self.direction = Direction(first.direction.source, second.direction.target)
        self._first = first

    def n_best(self, lines: Iterable[str], terms: Terms = {}, count: int | None = None) -> Iterator[list[Scored]]:
        bridged, scored = tee(ranked[0] for ranked in self._first.n_best(lines, terms, 1))
        kept = {translation or term: translation or term for term, translation in terms.items()}
        for ranked, first in zip(super().n_best((one.text for one in bridged), kept, count), scored, strict=True):
            yield [Scored(text, first.score + score) for text, score in ranked]


def _joined(parts: list[list[Scored] | str], count: int) -> list[Scored]:
    """The best ways to choose a translation of each sentence. Scores add up."""
    if len(parts) == 1 and count == 1 and isinstance(parts[0], list):
        return parts[0]
    ranked: list[tuple[float, dict[int, int]]] = [(0, {})]  # with each choice that is not a sentence's first
    for place, options in enumerate(parts):
        if isinstance(options, list):
            extended = (
                (total + option.score, choices | {place: rank} if rank else choices)
                for total, choices in ranked
                for rank, option in enumerate(options)
            )
            ranked = sorted(extended, key=lambda one: -one[0])[:count]
    texts: dict[str, float] = {}
    for total, choices in ranked:
        texts.setdefault("".join(_texts(parts, choices)), total)
    return [Scored(*pair) for pair in texts.items()]


def _texts(parts: list[list[Scored] | str], choices: dict[int, int]) -> Iterator[str]:
    """Two sentences get a space between them, or none, as the target's script has it."""
    last = ""
    for place, part in enumerate(parts):
        follows_sentence = place > 0 and isinstance(parts[place - 1], list)
        takes_space = follows_sentence and not _TAKES_NO_SPACE.match(last)
        if isinstance(part, list):
            yield " " * takes_space + (last := part[choices.get(place, 0)].text)
        elif part != " " or takes_space or not follows_sentence:
            yield part
