"""The trained models that benchmarks decode with. They are kept between runs."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt_core.bundle import Bundle
from nmt_core.config import DataConfig
from nmt_core.data.direction import Direction
from nmt_core.data.preparation import prepare
from nmt_core.data.prepared import Prepared
from nmt_core.data.sources import Sources
from nmt_core.data.splits import Pair
from nmt_core.files import remove, value_digest
from nmt_core.runtime.devices import describe, open_device
from nmt_core.schema import Settings
from nmt_core.sizing import Sizing
from nmt_core.training.trainer import Trainer

KEPT_IN = Path(".benchmarks")


@dataclass(frozen=True)
class Specimen:
    bundle: Bundle
    prepared: Prepared
    test: list[Pair]
    """The gate set, if the corpus has no test set."""

    @classmethod
    def trained(cls, data: DataConfig, direction: str, settings: Settings, seconds: float) -> Self:
        sources = Sources.locate(data, Direction.parse(direction), KEPT_IN)
        prepared = prepare(sources, KEPT_IN, needs=["dev"] if data.test else ["dev", "gate"])
        folder = KEPT_IN / value_digest(prepared.summary.digest, settings, float(seconds))
        if not folder.exists():
            print(f"Training {settings} for {seconds:.0f} s", file=sys.stderr)
            config = Sizing(prepared.summary.characters, describe(open_device()), seconds).configure(settings)
            trainer = Trainer(prepared, config, checkpoint := folder.with_suffix(".checkpoint"))
            trainer.run()
            trainer.write_bundle(folder)
            remove(checkpoint)
        return cls(Bundle.open(folder), prepared, list(prepared.pairs("test" if data.test else "gate")))
