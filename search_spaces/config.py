"""The sweep file's `search` section. It imports no sampler, since every command reads the config's types."""

from typing import Literal

from pydantic import Field

from nmt_core.schema import Section


class Search(Section):
    """How training trials are chosen and stopped."""

    sampler: Literal["transfer", "tpe", "gp", "random"] = Field("transfer", title="Sampler")
    """transfer learns from the workspace's other directions and sweeps. The rest are Optuna's."""
    pruner: Literal["margin", "median", "halving", "none"] = Field("margin", title="Pruner")
    """margin spares slow starters. The rest are Optuna's."""
    decodings: int | None = Field(None, title="Assemble trials", ge=1, le=10_000)
    """How many ensembles and decodings to try. Left out: up to 12, or 48 for a phrase-based system's weights."""
