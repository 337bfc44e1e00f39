"""A generated corpus of English, German and Spanish, so that the demo needs no network.

German has gender, case, adjective endings, the verb second in main clauses and last in subordinate ones.
Spanish has gender and number agreement, adjectives after the noun, the personal `a`, and `al` and `del`.
Words are drawn with Zipf's law, so the rare forms take a well-tuned model to learn.
"""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from nmt_core.files import staged

T = TypeVar("T")
SIZES = {"train": 500, "dev": 200, "gate": 200, "test": 200}
SAMPLES = [
    "The old women have not seen the small dog.",
    "Today a teacher buys the red flowers for the children.",
    "The girl says that the men are painting a new house.",
]
_SWEEP = """\
# The demo's sweep. Its corpus is generated.
name: demo
directions: [en-de, en-es]
data: {train: "generated-train.{lang}", dev: "generated-dev.{lang}", gate: "generated-gate.{lang}",
       test: "generated-test.{lang}"}
budget: {trials: 6, minutes: 1}
"""


class Text(NamedTuple):
    en: str
    de: str
    es: str


def _entries(table: str) -> list[list[list[str]]]:
    """Entries end in a semicolon, languages in a bar, and forms in a space."""
    return [[forms.split() for forms in entry.split("|")] for entry in table.split(";") if entry.strip()]


# Singular and plural, and the gender in German and Spanish.
_PEOPLE = _entries("""
    man men | Mann Männer m | hombre hombres m; woman women | Frau Frauen f | mujer mujeres f;
    child children | Kind Kinder n | niño niños m; girl girls | Mädchen Mädchen n | chica chicas f;
    dog dogs | Hund Hunde m | perro perros m; teacher teachers | Lehrer Lehrer m | maestro maestros m;
    cat cats | Katze Katzen f | gato gatos m; sister sisters | Schwester Schwestern f | hermana hermanas f;
    friend friends | Freund Freunde m | amigo amigos m; doctor doctors | Arzt Ärzte m | médico médicos m;
    king kings | König Könige m | rey reyes m; cook cooks | Koch Köche m | cocinero cocineros m;
    aunt aunts | Tante Tanten f | tía tías f; baker bakers | Bäcker Bäcker m | panadero panaderos m;
    thief thieves | Dieb Diebe m | ladrón ladrones m; queen queens | Königin Königinnen f | reina reinas f;
    judge judges | Richter Richter m | juez jueces m; witch witches | Hexe Hexen f | bruja brujas f;
""")
_THINGS = _entries("""
    house houses | Haus Häuser n | casa casas f; book books | Buch Bücher n | libro libros m;
    table tables | Tisch Tische m | mesa mesas f; flower flowers | Blume Blumen f | flor flores f;
    door doors | Tür Türen f | puerta puertas f; chair chairs | Stuhl Stühle m | silla sillas f;
    letter letters | Brief Briefe m | carta cartas f; window windows | Fenster Fenster n | ventana ventanas f;
    apple apples | Apfel Äpfel m | manzana manzanas f; key keys | Schlüssel Schlüssel m | llave llaves f;
    bottle bottles | Flasche Flaschen f | botella botellas f; boat boats | Boot Boote n | barco barcos m;
    hat hats | Hut Hüte m | sombrero sombreros m; clock clocks | Uhr Uhren f | reloj relojes m;
    bed beds | Bett Betten n | cama camas f; knife knives | Messer Messer n | cuchillo cuchillos m;
    mirror mirrors | Spiegel Spiegel m | espejo espejos m; shirt shirts | Hemd Hemden n | camisa camisas f;
    coat coats | Mantel Mäntel m | abrigo abrigos m; fork forks | Gabel Gabeln f | tenedor tenedores m;
    tent tents | Zelt Zelte n | tienda tiendas f; carpet carpets | Teppich Teppiche m | alfombra alfombras f;
""")
_ADJECTIVES = _entries("""
    small | klein | pequeño; old | alt | viejo; new | neu | nuevo; red | rot | rojo; big | groß | grande;
    white | weiß | blanco; pretty | hübsch | bonito; black | schwarz | negro; green | grün | verde;
    dirty | schmutzig | sucio; famous | berühmt | famoso; strange | seltsam | extraño; wet | nass | mojado;
    yellow | gelb | amarillo; heavy | schwer | pesado; clean | sauber | limpio; ugly | hässlich | feo;
""")
# Singular, plural and past participle, and in English the present participle.
_VERBS = _entries("""
    sees see seen seeing | sieht sehen gesehen | ve ven visto;
    finds find found finding | findet finden gefunden | encuentra encuentran encontrado;
    paints paint painted painting | malt malen gemalt | pinta pintan pintado;
    carries carry carried carrying | trägt tragen getragen | lleva llevan llevado;
    washes wash washed washing | wäscht waschen gewaschen | lava lavan lavado;
    hides hide hidden hiding | versteckt verstecken versteckt | esconde esconden escondido;
    forgets forget forgotten forgetting | vergisst vergessen vergessen | olvida olvidan olvidado;
    touches touch touched touching | berührt berühren berührt | toca tocan tocado;
    draws draw drawn drawing | zeichnet zeichnen gezeichnet | dibuja dibujan dibujado;
""")
_VERBS_FOR_THINGS = _entries("""
    buys buy bought buying | kauft kaufen gekauft | compra compran comprado;
    sells sell sold selling | verkauft verkaufen verkauft | vende venden vendido;
    steals steal stolen stealing | stiehlt stehlen gestohlen | roba roban robado;
    loses lose lost losing | verliert verlieren verloren | pierde pierden perdido;
""")
_REPORTING = _entries("says say | sagt sagen | dice dicen; knows know | weiß wissen | sabe saben")
_TIMES = [Text("today", "heute", "hoy"), Text("now", "jetzt", "ahora"), Text("sometimes", "manchmal", "a veces")]
_PREPOSITIONS = [
    (Text("for", "für", "para"), "accusative"),
    (Text("with", "mit", "con"), "dative"),
    (Text("without", "ohne", "sin"), "accusative"),
    (Text("next to", "neben", "al lado de"), "dative"),
]
# For masculine, feminine, neuter and plural.
_DEFINITE = {"nominative": "der die das die", "accusative": "den die das die", "dative": "dem der dem den"}
_INDEFINITE = {
    "nominative": "ein eine ein zwei",
    "accusative": "einen eine ein zwei",
    "dative": "einem einer einem zwei",
}
_AFTER_DEFINITE = {"nominative": "e e e en", "accusative": "en e e en", "dative": "en en en en"}
_AFTER_INDEFINITE = {"nominative": "er e es e", "accusative": "en e es e", "dative": "en en en en"}


class _Phrase(NamedTuple):
    text: Text
    plural: bool
    definite: bool


class Generator:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def sentence(self) -> Text:
        if self._chance(0.25):
            speaker, (en, de, es) = self._noun_phrase(_PEOPLE, "nominative"), self._pick(_REPORTING)
            said, number = self._clause(subordinate=True), speaker.plural
            return _finished(
                f"{speaker.text.en} {en[number]} that {said.en}",
                f"{speaker.text.de} {de[number]}, dass {said.de}",
                f"{speaker.text.es} {es[number]} que {said.es}",
            )
        return _finished(*self._clause(subordinate=False))

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _pick(self, options: Sequence[T]) -> T:
        return self._random.choices(options, [1 / rank**1.3 for rank in range(1, len(options) + 1)])[0]

    def _noun_phrase(self, nouns: list[list[list[str]]], case: str) -> _Phrase:
        (en, de, es), plural, definite = self._pick(nouns), self._chance(0.3), self._chance(0.7)
        form, feminine = 3 if plural else "mfn".index(de[2]), es[2] == "f"
        articles, endings = (_DEFINITE, _AFTER_DEFINITE) if definite else (_INDEFINITE, _AFTER_INDEFINITE)
        english, german, spanish = en[plural], de[plural], es[plural]
        if plural and case == "dative" and not german.endswith("n"):
            german += "n"
        if self._chance(0.45):
            (in_english,), (stem,), (in_spanish,) = self._pick(_ADJECTIVES)
            english, german = f"{in_english} {english}", f"{stem}{endings[case].split()[form]} {german}"
            spanish += f" {re.sub('o$', 'a' if feminine else 'o', in_spanish)}{'s' * plural}"
        spanish_articles = "el la los las" if definite else "un una dos dos"
        text = Text(
            f"{'the' if definite else 'two' if plural else 'an' if english[0] in 'aeiou' else 'a'} {english}",
            f"{articles[case].split()[form]} {german}",
            f"{spanish_articles.split()[2 * plural + feminine]} {spanish}",
        )
        return _Phrase(text, plural, definite)

    def _clause(self, subordinate: bool) -> Text:
        subject, of_person = self._noun_phrase(_PEOPLE, "nominative"), self._chance(0.35)
        patient = self._noun_phrase(_PEOPLE if of_person else _THINGS, "accusative")
        en, de, es = self._pick(_VERBS if of_person or self._chance(0.6) else _VERBS_FOR_THINGS)
        number, negated = subject.plural, patient.definite and self._chance(0.25)
        negation = " not" * negated
        if self._chance(0.3):
            english = f"{('has', 'have')[number]}{negation} {en[2]}"
            finite, participle, spanish = ("hat", "haben")[number], de[2], f"{('ha', 'han')[number]} {es[2]}"
        else:
            english = f"{('does', 'do')[number]} not {en[1]}" if negated else en[number]
            if self._chance(0.25):
                english = f"{('is', 'are')[number]}{negation} {en[3]}"
            finite, participle, spanish = de[number], "", es[number]

        extra = Text("", "", "")
        if self._chance(0.35):
            preposition, case = self._pick(_PREPOSITIONS)
            extra = Text(*map(" ".join, zip(preposition, self._noun_phrase(_PEOPLE, case).text, strict=True)))
        time = self._pick(_TIMES) if not subordinate and self._chance(0.3) else Text("", "", "")
        rest = f"{patient.text.de} {'nicht' * negated} {extra.de} {participle}"
        if subordinate:
            german = f"{subject.text.de} {rest} {finite}"
        else:
            german = f"{time.de} {finite} {subject.text.de} {rest}" if time.de else f"{subject.text.de} {finite} {rest}"
        spanish = f"{'no' * negated} {spanish} {'a' * of_person}"
        return Text(
            f"{time.en} {subject.text.en} {english} {patient.text.en} {extra.en}",
            german,
            f"{time.es} {subject.text.es} {spanish} {patient.text.es} {extra.es}",
        )


def _finished(english: str, german: str, spanish: str) -> Text:
    contracted = re.sub(r"\b(a|de) el\b", r"\1l", spanish)
    sentences = (" ".join(words.split()) for words in (english, german, contracted))
    return Text(*(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences))


def write_corpus(folder: Path, sizes: dict[str, int] = SIZES, seed: int = 0) -> None:
    """Write generated-SPLIT.LANG. No sentence is in two splits."""
    generator, seen = Generator(seed), set(SAMPLES)
    for split, size in sizes.items():
        sentences: list[Text] = []
        while len(sentences) < size:
            if (sentence := generator.sentence()).en not in seen:
                seen.add(sentence.en)
                sentences.append(sentence)
        for language, lines in zip(Text._fields, zip(*sentences, strict=True), strict=True):
            with staged(folder / f"generated-{split}.{language}") as draft:
                draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_demo(folder: Path) -> Path:
    """Write the corpus and its sweep file, and return that."""
    write_corpus(folder)
    (folder / "sweep.yaml").write_text(_SWEEP)
    return folder / "sweep.yaml"
