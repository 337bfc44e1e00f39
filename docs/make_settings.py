"""Prints settings.md from the config classes: python docs/make_settings.py > docs/settings.md"""

from typing import Literal, get_args, get_origin

from nmt_core.config import DataConfig, DecodeConfig, LstmConfig, TokenizerConfig, TrainConfig, TransformerConfig
from search_spaces.space import EnsembleConfig

SECTIONS = [
    ("Data", "data", DataConfig),
    ("Tokenizer", "tokenizer", TokenizerConfig),
    ("Transformer", "model", TransformerConfig),
    ("LSTM", "model", LstmConfig),
    ("Training", "train", TrainConfig),
    ("Ensemble", "ensemble", EnsembleConfig),
    ("Decoding", "decode", DecodeConfig),
]

print("# Settings\n")
print("Generated from the config by `docs/make_settings.py`. Use these paths in `--set`, `fixed` and spaces.")
print("[Some defaults are fitted](sweeps.md#spaces) to the job; each MLflow run and bundle has the values used.")
for title, prefix, section in SECTIONS:
    print(f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|")
    for name, field in section.model_fields.items():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
        default = "" if field.is_required() else str(field.default).lower()
        print(f"| `{prefix}.{name}` | {default} | {f'{field.description or str()}{listed}'.strip()} |")
