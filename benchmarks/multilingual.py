"""Directions with little or no data: FBK's experiment, fine-tuning, back-translation, and 51 languages at once."""

import os
import random
import statistics
import time
from functools import partial
from itertools import permutations
from pathlib import Path

import nmtsweep
from benchmarks.harness import Figures, beside, run_parts
from benchmarks.specimens import KEPT_IN, Specimen, a_core_each, prepared_from
from benchmarks.sweeps import new_workspace, splits_in
from nmt_core.bundle import Bundle
from nmt_core.data.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.pool import prepare_pool
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair, write_rows
from nmt_core.data.synthesis import back_translated
from tasks.models import evaluate_bundle, find_model, translator_for

_EXAMPLES = Path(__file__).parents[1] / "examples"
_ZERO_SHOT = [*map(Direction.parse, ["nl-de", "de-nl", "it-ro", "ro-it"])]


def _run_example(massive: Path, name: str) -> dict[str, float]:
    """Test BLEU by direction. For the 16-direction model, zero-shot and through English too, whichever won."""
    os.environ["OMP_NUM_THREADS"] = "1"
    data = splits_in(massive)
    with new_workspace():
        result = nmtsweep.sweep(_EXAMPLES / f"fbk-{name}.yaml", {f"data.{split}": path for split, path in data.items()})
        figures = {f"{direction}_bleu": one.test_bleu or 0 for direction, one in result.directions.items()}
        figures["mean_bleu"] = statistics.fmean(figures.values())
        if name == "16" and result.multilingual and result.multilingual.findings:
            shared = find_model(f"runs:/{result.multilingual.findings.run_id}/model")
            for direction in _ZERO_SHOT:
                rows = prepared_from(DataConfig.parse(data), str(direction)).rows("test")
                legs = Direction(direction.source, "en"), Direction("en", direction.target)
                zero_shot = evaluate_bundle(shared.towards(direction), rows)
                figures[f"{direction}_zero_shot_bleu"] = zero_shot.bleu
                figures[f"{direction}_zero_shot_wrong_language"] = zero_shot.wrong_language or 0
                figures[f"{direction}_pivot_bleu"] = evaluate_bundle(
                    Bundle.pivot(*map(shared.towards, legs)), rows
                ).bleu
    return figures


def fbk(folder: Path, figures: Figures) -> None:
    if massive := beside(folder, "massive51"):
        names = ["16", "20", "single"]
        for name, found in zip(
            names, a_core_each([partial(_run_example, massive, name) for name in names]), strict=True
        ):
            for key, value in found.items():
                figures[f"fbk_{name}_{key}"] = value
        figures["multilingual_ratio"] = figures["fbk_20_mean_bleu"] / figures["fbk_single_mean_bleu"]


def _divided(data: DataConfig, direction: str, size: int) -> tuple[DataConfig, Path]:
    """With only `size` training pairs, drawn at random, and a file of the other pairs' targets."""
    pairs = list(prepared_from(data, direction).pairs("train"))
    random.Random(0).shuffle(pairs)
    few, rest = (KEPT_IN.absolute() / f"{name}.{direction}.tsv" for name in ("few", "rest"))
    write_rows(few, [Pair(*direction.split("-")), *pairs[:size]])
    write_rows(rest, ([pair.target] for pair in pairs[size:]))
    return data.model_copy(update={"train": [str(few)]}), rest


def fine_tuning(folder: Path, figures: Figures) -> None:
    """The parent has every direction among the five languages but Dutch to German and back."""
    if not (massive := beside(folder, "massive51")):
        return
    data = DataConfig.parse(splits_in(massive))
    ways = permutations(["en", "nl", "de", "it", "ro"], 2)
    others = [Sources.locate(data, Direction(*way), KEPT_IN) for way in ways if {*way} != {"nl", "de"}]
    few = prepared_from(_divided(data, "nl-de", 2000)[0], "nl-de")
    jobs = [
        partial(Specimen.trained_on, prepare_pool(others, [], KEPT_IN), {}, 100),
        partial(Specimen.trained_on, few, {}, 20),
    ]
    shared, scratch = a_core_each(jobs)
    parent = shared.bundle.towards(Direction("nl", "de"))
    (tuned,) = a_core_each([partial(Specimen.trained_on, few, {}, 20, parent)])
    for name, specimen in (("from_scratch", scratch), ("parent", Specimen(parent, few)), ("fine_tuned", tuned)):
        figures[f"{name}_bleu"] = specimen.scored().bleu


def back_translation(folder: Path, figures: Figures) -> None:
    if not (tatoeba := beside(folder, "tatoeba-small")):
        return
    data, rest = _divided(DataConfig.parse(splits_in(tatoeba, "{pair}.{lang}")), "en-de", 5000)
    plain, reverse = a_core_each(
        [partial(Specimen.trained, data, direction, {}, 40) for direction in ("en-de", "de-en")]
    )
    sources = Sources.locate(data.model_copy(update={"monolingual": str(rest)}), Direction("en", "de"), KEPT_IN)
    joined = back_translated(plain.prepared, sources, reverse.bundle.digest, translator_for(reverse.bundle).stream)
    (helped,) = a_core_each([partial(Specimen.trained_on, joined, {}, 40)])
    figures["parallel_only_bleu"] = plain.scored().bleu
    figures["back_translated_bleu"] = helped.scored().bleu


def all_languages(folder: Path, figures: Figures) -> None:
    if not (massive := beside(folder, "massive51")):
        return
    data = DataConfig.parse(splits_in(massive))
    languages = [path.name.split(".")[1] for path in massive.glob("train.*")]
    with new_workspace() as work:
        started = time.perf_counter()
        pool = prepare_pool(
            [Sources.locate(data, Direction(*way), work) for way in permutations(sorted(languages), 2)], [], work
        )
        figures["pool_seconds"] = time.perf_counter() - started
        figures["pool_directions"] = len(pool.layout.links)
        figures["pool_megabytes"] = sum(path.stat().st_size for path in pool.folder.iterdir()) / 1e6
        figures["pool_million_pairs"] = pool.summary.pairs["train"] / 1e6
        shared = Specimen.trained_on(pool, {}, 90).bundle
        scores = [evaluate_bundle(shared.towards(direction), rows) for direction, rows in pool.dev_sets().items()]
        figures["all_languages_mean_dev_chrf"] = statistics.fmean(score.chrf for score in scores)


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (fbk, fine_tuning, back_translation, all_languages)})
