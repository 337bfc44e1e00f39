"""Prints settings.md from the config classes: python docs/make_settings.py > docs/settings.md"""

from typing import Literal, get_args, get_origin

from nmt_core import config
from nmt_core.data.config import DataConfig
from nmt_core.schema import Section
from search_spaces.config import Search
from search_spaces.space import EnsembleConfig
from tasks.config import Budget, Multilingual, Promotion, Total

SECTIONS = [
    ("Budget", "budget", Budget),
    ("Total", "total", Total),
    ("Search", "search", Search),
    ("Multilingual", "multilingual", Multilingual),
    ("Promotion", "promotion", Promotion),
    ("Data", "data", DataConfig),
    ("Tokenizer", "tokenizer", config.TokenizerConfig),
    ("Transformer", "model", config.TransformerConfig),
    ("LSTM", "model", config.LstmConfig),
    ("Convolutional", "model", config.ConvolutionalConfig),
    ("Masked", "model", config.MaskedConfig),
    ("Phrase-based", "model", config.PhraseConfig),
    ("Context", "context", config.ContextConfig),
    ("Training", "train", config.TrainConfig),
    ("Ensemble", "ensemble", EnsembleConfig),
    ("Decoding", "decode", config.DecodeConfig),
    ("Phrase weights", "decode.phrases", config.PhraseWeights),
]

print("# Settings\n")
print("Generated from the config by `docs/make_settings.py`. Use these paths in `--set`, `fixed` and spaces.")
print("[Some defaults are fitted](sweeps.md#spaces) to the job; each MLflow run and bundle has the values used.")
for title, prefix, section in SECTIONS:
    print(f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|")
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            continue
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
        default = "" if field.is_required() else str(field.default).lower()
        print(f"| `{prefix}.{name}` | {default} | {f'{field.description or str()}{listed}'.strip()} |")
