"""Every model family at one budget, the phrase-based baseline, distillation and context."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sacrebleu.metrics.bleu import BLEU

import nmtsweep
from benchmarks.ambiguity import accuracy, write_cases
from benchmarks.harness import Figures, beside, multi30k, run_parts
from benchmarks.specimens import KEPT_IN, Specimen, a_core_each, prepared_from
from benchmarks.sweeps import new_workspace, splits_in, write_sweep
from nmt_core.bundle import Bundle
from nmt_core.data.config import DataConfig
from nmt_core.data.prepared import Prepared
from nmt_core.data.synthesis import distilled
from nmt_core.files import value_digest
from nmt_core.training.run import start_run
from tasks.models import open_registry, translator_for

FAMILIES: dict[str, dict[str, Any]] = {
    "transformer": {},
    "lstm": {"model.architecture": "lstm"},
    "mi_lstm": {"model.architecture": "lstm", "model.cell": "multiplicative"},
    "convolutional": {"model.architecture": "convolutional"},
    "masked": {"model.architecture": "masked"},
    "phrase": {"model.architecture": "phrase"},
}
_STUDENTS: dict[str, dict[str, Any]] = {
    "student": {"model.width": 128, "model.encoder_layers": 3, "model.decoder_layers": 1, "model.attention": "ssru"},
    "masked": {
        "model.architecture": "masked",
        "model.width": 128,
        "model.encoder_layers": 3,
        "model.decoder_layers": 1,
    },
}
_STUDENT_TIME = 3  # times a teacher's member's
_FAST = {"precision": "int8", "shortlist": 32}


def _corpora(folder: Path) -> Iterator[tuple[str, Prepared, float]]:
    """Each with the seconds that a model trains on it."""
    if tatoeba := beside(folder, "tatoeba-small"):
        yield "tatoeba", prepared_from(DataConfig.parse(splits_in(tatoeba, "{pair}.{lang}")), "en-de"), 50
    yield "multi30k", prepared_from(multi30k(folder), "en-de"), 100


def _speeds(specimen: Specimen, **decode: object) -> dict[str, float]:
    """On one thread, with nothing else running: the median of three rounds."""
    torch.set_num_threads(1)
    translator = translator_for(
        specimen.bundle, {f"decode.{key}": value for key, value in {**decode, "batch_size": 32}.items()}
    )
    lines = [pair.source for pair in specimen.test]
    rates = dict[str, list[float]]()
    for _ in range(3):
        for name, batches in (("batch_32", [lines[:480]]), ("batch_1", [[line] for line in lines[:80]])):
            started = time.perf_counter()
            count = sum(len(translator.translate(batch)) for batch in batches)
            rates.setdefault(name, []).append(count / (time.perf_counter() - started))
    return {name: statistics.median(each) for name, each in rates.items()}


def _report(figures: Figures, label: str, specimen: Specimen, **decode: object) -> None:
    figures[f"{label}_bleu"] = specimen.scored(**decode).bleu  # type: ignore[arg-type]
    for name, rate in _speeds(specimen, **decode).items():
        figures[f"{label}_{name}_sentences_per_second"] = rate


def _training_speed(specimen: Specimen) -> float:
    config = specimen.bundle.config
    brief = config.train.model_copy(update={"max_seconds": 3, "validations": 1, "validation_sentences": 1})
    with tempfile.TemporaryDirectory() as folder:
        (
            run := start_run(specimen.prepared, config.model_copy(update={"train": brief}), Path(folder, "checkpoint"))
        ).run()
    return run.progress.tokens_per_second


def _families(prepared: Prepared, seconds: float) -> dict[str, Specimen]:
    jobs = [partial(Specimen.trained_on, prepared, settings, seconds) for settings in FAMILIES.values()]
    return dict(zip(FAMILIES, a_core_each(jobs), strict=True))


def families(folder: Path, figures: Figures) -> None:
    for corpus, prepared, seconds in _corpora(folder):
        for family, specimen in _families(prepared, seconds).items():
            _report(figures, f"{corpus}_{family}", specimen)
            figures[f"{corpus}_{family}_training_tokens_per_second"] = _training_speed(specimen)


def distillation(folder: Path, figures: Figures) -> None:
    """The teacher is an ensemble of three families. Each student's decoding is chosen on dev."""
    for corpus, prepared, seconds in _corpora(folder):
        trained = _families(prepared, seconds)
        members = [trained[family].bundle for family in ("transformer", "lstm", "convolutional")]
        path = KEPT_IN / value_digest([member.digest for member in members])
        teacher = Bundle.open(path) if path.exists() else Bundle.combine(path, members, members[0].manifest.decode)
        fast = {f"decode.{key}": value for key, value in _FAST.items()}
        lessons = distilled(prepared, teacher.digest, translator_for(teacher, fast).stream)
        jobs = [partial(Specimen.trained_on, lessons, own, _STUDENT_TIME * seconds) for own in _STUDENTS.values()]
        student, masked = a_core_each(jobs)
        lengths = max((1, 2, 3), key=lambda size: masked.scored("dev", rounds=1, beam_size=size).bleu)
        figures[f"{corpus}_masked_lengths"] = lengths
        for label, specimen, decode in (
            ("teacher", Specimen(teacher, prepared), {}),
            ("teacher_int8", Specimen(teacher, prepared), _FAST),
            ("student_int8", student, {**_FAST, "beam_size": 2}),
            ("beam_search_int8", trained["transformer"], _FAST),
            ("one_pass_int8", masked, {**_FAST, "rounds": 1, "beam_size": lengths}),
            ("three_rounds_int8", masked, {**_FAST, "rounds": 3, "beam_size": 3}),
        ):
            _report(figures, f"{corpus}_{label}", specimen, **decode)
        for name, ours, theirs in (("student", "student", "teacher"), ("masked", "one_pass", "beam_search")):
            for batch in ("batch_1", "batch_32"):
                fast_rate, slow_rate = (
                    figures[f"{corpus}_{one}_int8_{batch}_sentences_per_second"] for one in (ours, theirs)
                )
                figures[f"{corpus}_{name}_{batch}_ratio"] = fast_rate / slow_rate


def phrase(folder: Path, figures: Figures) -> None:
    """On the tokenised text, by the published method: a whole sweep, and one neural model of three minutes."""
    if not (tokenised := beside(folder, "tokenized") or beside(folder, "multi30k/tokenized")):
        return
    data = multi30k(tokenised)
    with new_workspace() as work:
        started = time.perf_counter()
        file = write_sweep(work, "phrase", ["en-de"], data.model_dump(), space="phrase", budget={"trials": 2})
        nmtsweep.sweep(file, {"decode.text": "plain"})
        figures["phrase_sweep_seconds"] = time.perf_counter() - started
        tracking = open_registry().tracking
        runs = tracking.runs(tracking.experiment("phrase"), kind="train")
        figures["phrase_training_seconds"] = max(run.info.end_time - run.info.start_time for run in runs) / 1000
        baseline = Specimen(Bundle.open(nmtsweep.export("en-de", work / "model")), prepared_from(data, "en-de"))
        (neural,) = a_core_each([partial(Specimen.trained, data, "en-de", {}, 180)])
        for name, specimen in (("phrase", baseline), ("neural", neural)):
            translations = specimen.scored(text="plain").translations
            references = [pair.target for pair in specimen.test]
            figures[f"tokenised_{name}_bleu"] = (
                BLEU(tokenize="none", force=True).corpus_score(translations, [references]).score
            )
        figures["phrase_sentences_per_second"] = _speeds(baseline)["batch_32"]
    figures["neural_over_phrase_ratio"] = figures["tokenised_neural_bleu"] / figures["tokenised_phrase_bleu"]


def context(folder: Path, figures: Figures) -> None:
    blind = {"context.sentences": 0, "context.vectors": False}
    for clue in ("previous", "picture"):
        with tempfile.TemporaryDirectory() as cases:
            prepared = prepared_from(write_cases(Path(cases), clue), "en-de")
        both = a_core_each([partial(Specimen.trained_on, prepared, settings, 10) for settings in ({}, blind)])
        for name, specimen in zip(("with", "without"), both, strict=True):
            figures[f"accuracy_{name}_{clue}"] = accuracy(specimen.scored().translations, prepared.rows("test"))
    if bible := beside(folder, "bible5"):
        prepared = prepared_from(DataConfig.parse({**splits_in(bible), "documents": True}), "en-de")
        same = {"train.max_updates": 1200, "train.max_seconds": None}
        both = a_core_each([partial(Specimen.trained_on, prepared, same | settings, 100) for settings in ({}, blind)])
        for name, specimen in zip(("with", "without"), both, strict=True):
            figures[f"bible_{name}_previous_bleu"] = specimen.scored().bleu


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (families, distillation, phrase, context)})
