"""This product, eole and Sockeye, each set up to train the same model on the same tokens."""

import math
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import sentencepiece
import yaml

from nmt_core.config import PhraseConfig, RunConfig, TransformerConfig
from nmt_core.data.prepared import Prepared
from nmt_core.vocabulary import encode

PEERS = Path(__file__).parents[1] / ".venv-peers" / "bin"


@dataclass(frozen=True)
class Job:
    prepared: Prepared
    config: RunConfig
    folder: Path
    gpu: bool

    @property
    def report_every(self) -> int:
        return 50 if self.gpu else 1  # a report waits for the GPU

    @property
    def updates(self) -> int:
        return self.config.train.max_updates or 10**6

    @property
    def warmup(self) -> int:
        return max(10, round(self.config.train.warmup * self.updates))

    @property
    def pieces(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(
            model_proto=encode(self.prepared, self.config.tokenizer)[0].tokenizer.model
        )

    def write_pieces(self) -> None:
        """The peers read our pieces as words, so they spend no time tokenising."""
        pieces, counts = self.pieces, Counter[str]()
        self.folder.mkdir(parents=True)
        for split in ("train", "dev", "test"):
            for side, lines in zip(("source", "target"), zip(*self.prepared.pairs(split), strict=True), strict=True):
                sentences = pieces.encode(list(lines), out_type=str)
                counts.update(piece for sentence in sentences for piece in sentence if split == "train")
                (self.folder / f"{split}.{side}").write_text("".join(f"{' '.join(one)}\n" for one in sentences))
        (self.folder / "vocabulary").write_text("".join(f"{piece}\t{n}\n" for piece, n in counts.most_common()))


class Toolkit(ABC):
    name: ClassVar[str]

    def __init__(self, job: Job, variant: str) -> None:
        self.job, self.variant = job, variant

    @staticmethod
    @abstractmethod
    def variants(job: Job) -> list[str]:
        """The settings worth trying. None, if it lacks this architecture."""

    @abstractmethod
    def command(self) -> list[object]:
        """Trains, in the job's folder."""

    def progress(self, line: str) -> tuple[float, float] | None:
        """The real target tokens and the mean loss since the last such line."""
        match = re.match(r"progress (\d+) (\S+)", line)
        return (float(match[1]), float(match[2])) if match else None


class Own(Toolkit):
    name = "nmtsweep"
    trials = 1

    @staticmethod
    def variants(job: Job) -> list[str]:
        return ["adamw", "muon", *["adamw_compiled"] * job.gpu]

    def command(self) -> list[object]:
        optimizer, _, compiled = self.variant.partition("_")
        own = {"train.optimizer": optimizer, "train.compile": "always" if compiled else "never"}
        config = RunConfig.parse(self.job.config.flat() | own).model_dump_json()
        driver = Path(__file__).with_name("own_driver.py")
        return [sys.executable, "-P", driver, self.job.prepared.folder, config, self.job.folder, self.trials]


class Peer(Toolkit):
    @abstractmethod
    def translate_command(self) -> list[object]:
        """Turns test.source into test.output, at beam 5."""

    def translate(self) -> list[str]:
        subprocess.run(list(map(str, self.translate_command())), cwd=self.job.folder, check=True, capture_output=True)
        lines = (self.job.folder / "test.output").read_text().splitlines()
        return self.job.pieces.decode([line.split() for line in lines])


class Eole(Peer):
    name = "eole"

    @staticmethod
    def variants(job: Job) -> list[str]:
        return ["bf16_autocast", "bf16", *["fp32"] * (not job.gpu)]

    def command(self) -> list[object]:
        job, train = self.job, self.job.config.train
        config = {
            "data": {"corpus": {"path_src": "train.source", "path_tgt": "train.target"}},
            "src_vocab": "vocabulary",
            "share_vocab": True,
            "seed": 1,
            "report_every": job.report_every,
            "model": self._model(),
            "training": {
                "model_path": "model",
                "world_size": 1,
                "gpu_ranks": [0] * job.gpu,
                "compute_dtype": self.variant.partition("_")[0],
                "use_amp": self.variant.endswith("autocast"),
                "self_attn_backend": "pytorch",
                "log_attention_entropy": False,
                "num_workers": 2 if job.gpu else 0,
                "bucket_size": 32768,
                "batch_type": "tokens",
                "normalization": "tokens",
                "batch_size": train.batch_tokens,
                "optim": "adamw",
                "adam_beta2": 0.98,
                "weight_decay": train.weight_decay,
                "learning_rate": train.learning_rate,
                "decay_method": "cosine",
                "warmup_steps": job.warmup,
                "train_steps": job.updates,
                "save_checkpoint_steps": job.updates,
                "max_grad_norm": train.clip_norm,
                "label_smoothing": train.label_smoothing,
                "dropout": [train.dropout],
                "attention_dropout": [0],
                "param_init_method": "xavier_uniform",
            },
        }
        (job.folder / "eole.yaml").write_text(yaml.safe_dump(config))
        return [PEERS / "eole", "train", "-config", "eole.yaml"]

    def _model(self) -> dict[str, Any]:
        model = self.job.config.model
        assert not isinstance(model, PhraseConfig)
        shared = {"hidden_size": model.width, "share_embeddings": True, "share_decoder_embeddings": True}
        encoder, decoder = {"layers": model.encoder_layers}, {"layers": model.decoder_layers}
        if isinstance(model, TransformerConfig):
            return shared | {
                "architecture": "transformer",
                "heads": model.heads,
                "transformer_ff": model.width * model.feed_forward_ratio,
                "embeddings": {"word_vec_size": model.width, "position_encoding_type": "SinusoidalInterleaved"},
                "encoder": encoder,
                "decoder": decoder,
            }
        return shared | {
            "architecture": "custom",
            "input_feed": 1,
            "embeddings": {"word_vec_size": model.width, "position_encoding_type": None},
            "encoder": {**encoder, "encoder_type": "brnn"},
            "decoder": {**decoder, "decoder_type": "rnn", "bidirectional_encoder": True, "global_attention": "general"},
        }

    def progress(self, line: str) -> tuple[float, float] | None:
        match = re.search(r"xent: (\S+);.* bsz: *\d+/ *(\d+)/", line)
        return (int(match[2]) * self.job.report_every, float(match[1])) if match else None

    def translate_command(self) -> list[object]:
        files = ["-model_path", "model", "-src", "test.source", "-output", "test.output"]
        return [PEERS / "eole", "predict", *files, "-beam_size", 5, "-max_length", 80, "-compute_dtype", "fp32"]


class Sockeye(Peer):
    name = "sockeye"

    @staticmethod
    def variants(job: Job) -> list[str]:
        if not isinstance(job.config.model, TransformerConfig):
            return []
        return ["amp"] if job.gpu else ["float32", "bfloat16"]

    def command(self) -> list[object]:
        job, model, train = self.job, self.job.config.model, self.job.config.train
        assert isinstance(model, TransformerConfig)
        options = f"""
            --source train.source --target train.target --output model
            --validation-source dev.source --validation-target dev.target --decode-and-evaluate 0
            --shared-vocab --weight-tying-type src_trg_softmax --num-embed {model.width}
            --num-layers {model.encoder_layers}:{model.decoder_layers} --transformer-model-size {model.width}
            --transformer-attention-heads {model.heads}
            --transformer-feed-forward-num-hidden {model.width * model.feed_forward_ratio}
            --transformer-dropout-attention 0 --transformer-dropout-act 0
            --transformer-dropout-prepost {train.dropout} --label-smoothing {train.label_smoothing}
            --batch-type max-word --batch-size {train.batch_tokens} --bucket-width 2
            --optimizer-betas 0.9:0.98 --initial-learning-rate {train.learning_rate}
            --learning-rate-scheduler-type linear-decay --learning-rate-warmup {job.warmup}
            --max-updates {job.updates} --checkpoint-interval {job.updates}
            {"--amp" if job.gpu else f"--use-cpu --dtype {self.variant}"}
        """
        return [
            PEERS / "python",
            "-P",
            Path(__file__).with_name("sockeye_driver.py"),
            job.report_every,
            *options.split(),
        ]

    def progress(self, line: str) -> tuple[float, float] | None:
        found = super().progress(line)
        return found and (found[0], math.log(found[1]))  # it reports perplexity

    def translate_command(self) -> list[object]:
        options = "-m model -i test.source -o test.output --beam-size 5 --batch-size 32 --dtype float32"
        return [PEERS / "python", "-m", "sockeye.translate", *options.split(), *["--use-cpu"] * (not self.job.gpu)]
