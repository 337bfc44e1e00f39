"""Everything that decides what a model is. `sizing` fits some of these defaults to the job."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from nmt_core.schema import Section

MAX_TOKENS = 256
"""The longest sentence that a model trains on or reads at once, with its end token."""
MAX_OUTPUT_TOKENS = 4 * MAX_TOKENS
MOST_CANDIDATES = 64
"""The lexicon keeps this many translations of each token. A common word needs them where its translations inflect."""
MOST_PREVIOUS = 3
"""Sentences of context."""
_WIDEST_QUEUE = 16  # its memory grows with the square of this

Objective = Literal["bleu", "chrf"]


class TokenizerConfig(Section):
    kind: Literal["subword", "word"] = "subword"
    """Subwords can spell anything. With whole words, the rare ones are unknown and get replaced."""
    vocabulary_size: int = Field(8000, ge=300, le=256_000)
    """Pieces for both languages together. Lowered if the corpus has fewer."""


class ContextConfig(Section):
    sentences: int = Field(0, ge=0, le=MOST_PREVIOUS)
    """How many preceding source sentences the model reads. It needs data.documents."""
    vectors: bool = False
    """Whether it reads each sentence's vector. It needs data.vectors."""


class NeuralConfig(Section):
    family: ClassVar[str] = "stepwise"
    """Models of one family are searched in the same way, and can be ensembled."""

    width: int = Field(128, ge=8, le=4096, multiple_of=2)
    """Size of embeddings and hidden states."""
    heads: int = Field(4, ge=1)
    """Heads of multi-head attention."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self


class TransformerConfig(NeuralConfig):
    architecture: Literal["transformer"] = "transformer"
    attention: Literal["multihead", "ssru", "average"] = "multihead"
    """How the decoder looks back at its own output."""
    encoder_layers: int = Field(3, ge=1, le=48)
    decoder_layers: int = Field(2, ge=1, le=48)
    feed_forward_ratio: int = Field(2, ge=1, le=16)
    """Size of the feed-forward layers, as a multiple of the width."""


class LstmConfig(NeuralConfig):
    architecture: Literal["lstm"] = "lstm"
    attention: Literal["dot", "bilinear", "additive", "multihead"] = "bilinear"
    """How the decoder scores source positions."""
    cell: Literal["standard", "multiplicative"] = "standard"
    """A multiplicative cell's gates also see the product of input and state, in encoder and decoder."""
    encoder_layers: int = Field(1, ge=1, le=8)
    decoder_layers: int = Field(1, ge=1, le=8)


class ConvolutionalConfig(NeuralConfig):
    architecture: Literal["convolutional"] = "convolutional"
    attention: Literal["dot", "multihead"] = "dot"
    """How every decoder layer scores source positions."""
    encoder_layers: int = Field(3, ge=1, le=48)
    decoder_layers: int = Field(2, ge=1, le=48)
    kernel_size: int = Field(3, ge=2, le=15)
    """Positions that a convolution sees."""


class MaskedConfig(NeuralConfig):
    family: ClassVar[str] = "masked"

    architecture: Literal["masked"] = "masked"
    attention: Literal["multihead"] = "multihead"
    encoder_layers: int = Field(3, ge=1, le=48)
    decoder_layers: int = Field(2, ge=1, le=48)
    feed_forward_ratio: int = Field(2, ge=1, le=16)
    """Size of the feed-forward layers, as a multiple of the width."""


class PhraseConfig(Section):
    family: ClassVar[str] = "phrase"

    architecture: Literal["phrase"] = "phrase"
    longest_phrase: int = Field(5, ge=1, le=10)
    """In tokens, on either side."""


_AnyModel = TransformerConfig | LstmConfig | ConvolutionalConfig | MaskedConfig | PhraseConfig
ARCHITECTURES: list[str] = [config().architecture for config in get_args(_AnyModel)]


def _transformer_unless_named(values: Any) -> Any:
    return {"architecture": "transformer", **values} if isinstance(values, dict) else values


ModelConfig = Annotated[_AnyModel, Field(discriminator="architecture"), BeforeValidator(_transformer_unless_named)]


class TrainConfig(Section):
    start: Literal["scratch", "parent"] = "scratch"
    """parent fine-tunes the sweep's parent or multilingual model, and keeps its tokenizer and shape."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon orthogonalises the updates of hidden matrices and leaves the rest to AdamW."""
    learning_rate: float = Field(1e-2, gt=0)
    """The peak, reached after the warm-up. It then falls in a line to zero."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """Share of the run over which the learning rate rises."""
    weight_decay: float = Field(0.1, ge=0)
    dropout: float = Field(0.1, ge=0, le=0.9)
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    rdrop: float = Field(0.0, ge=0)
    """Weight of R-Drop's penalty on disagreement between two passes. Above 0, an update costs double."""
    layerdrop: float = Field(0.0, ge=0, le=0.9)
    """The chance that an update skips a layer, so that layers can be dropped when decoding."""
    shortlist: int | None = Field(None, ge=64)
    """Vocabulary reduction: a batch's softmax runs over this many tokens, or more if its targets need it."""
    temperature: float = Field(5.0, ge=1)
    """A multilingual model draws a direction by its size to the power 1 / temperature."""
    synthetic_weight: float = Field(1.0, gt=0, le=1000)
    """How many times an epoch sees each back-translated pair."""
    averaging: float = Field(0.1, ge=0, le=1)
    """The model is a moving average over about this share of the updates so far. 0 keeps the last."""
    clip_norm: float = Field(1.0, gt=0)
    """Longer gradients are scaled down to this norm."""
    batch_tokens: int = Field(2048, ge=16, le=1_000_000)
    """Target positions in a batch, padding included."""
    accumulate: int = Field(1, ge=1, le=1024)
    """Batches whose gradients add up to one update."""
    recompute: bool = False
    """Recompute activations in the backward pass: far less memory, and a third more time."""
    compile: Literal["auto", "always", "never"] = "auto"
    """auto compiles a Transformer's layers on a GPU, if there is a C compiler and the run is long enough."""
    max_epochs: float = Field(40, gt=0)
    """Passes over the corpus, unless max_updates is set."""
    max_updates: int | None = Field(None, ge=1)
    max_seconds: float | None = Field(None, gt=0)
    """A limit in time. The schedule follows whichever limit is nearer, so the run ends annealed."""
    validations: int = Field(8, ge=1, le=100)
    """How many times, evenly spaced, the run is scored on dev."""
    objective: Objective = "bleu"
    """The score by which the best weights are kept. A sweep sets it to its own."""
    validation_sentences: int = Field(500, ge=1)
    """How much of dev those scores use. The finished model is scored on all of it."""
    patience: int = Field(3, ge=1)
    """Stop after this many validations that improve neither BLEU nor loss."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto is bfloat16 where the hardware has it. The optimiser always keeps float32."""
    seed: int = Field(1, ge=0, lt=2**63)


class PhraseWeights(Section):
    language_model: float = Field(1.5, ge=0)
    """Each weight is relative to that of log p(target phrase | source phrase)."""
    inverse: float = Field(0.7, ge=0)
    """Of log p(source phrase | target phrase)."""
    lexical: float = Field(0.8, ge=0)
    """Of how well the phrases' words translate each other."""
    reordering: float = Field(0.8, ge=0)
    """Of how usual it is for a phrase to follow, swap with or stand apart from its neighbours."""
    distortion: float = Field(0.5, ge=0)
    """The cost of each source token that is jumped."""
    word: float = 3.0
    """The reward for each target token."""
    phrase: float = 0.0
    """The reward for each phrase."""
    distortion_limit: int = Field(6, ge=0, le=30)
    """The longest jump."""


class DecodeConfig(Section):
    search: Literal["beam", "queue", "cube"] = "beam"
    """Beam search, priority-queue search, or beam search with cube pruning."""
    beam_size: int = Field(5, ge=1, le=256)
    """1 is greedy search. A masked model drafts this many lengths, and a phrase-based stack holds 12 times as many."""
    rounds: int = Field(3, ge=1, le=64)
    """How many times a masked model predicts. 1 is a single pass."""
    phrases: PhraseWeights = PhraseWeights()
    n_best: int = Field(1, ge=1, le=256)
    """How many translations to find and rank. A narrow beam may find fewer."""
    length_penalty: float = Field(1.0, ge=0, le=4)
    """A hypothesis scores its log-probability divided by its length to this power."""
    length_offset: float = Field(0.0, ge=0, le=100)
    """Added to the length in that penalty. Wu et al. use 5."""
    length_reward: float = Field(0.0, ge=0, le=10)
    """Added to the score for each token, up to the length that the source leads one to expect."""
    coverage_penalty: float = Field(0.0, ge=0, le=10)
    """Weight of the penalty on source tokens that got too little attention."""
    pruning: float | None = Field(None, gt=0)
    """Drop tokens this far behind the likeliest, and hypotheses this far behind a finished one."""
    stopping: Literal["early", "certified", "limit"] = "early"
    """Stop when no open hypothesis can get ahead soon, when none can ever get ahead, or at the length limit."""
    lookahead: int = Field(2, ge=0)
    """How many more tokens early stopping takes "soon" to be."""
    max_length_ratio: float = Field(2.0, gt=0, le=8)
    """A translation has at most this many times the tokens that its source leads one to expect, and 10 more."""
    shortlist: int | None = Field(None, ge=1, le=MOST_CANDIDATES)
    """Vocabulary reduction: use only frequent words, the source's own, and this many translations of each."""
    frequent_words: int = Field(256, ge=0)
    """How many of the commonest target tokens every shortlist has."""
    unknown_words: Literal["replace", "copy", "mark"] = "replace"
    """A word-level model's unknown word becomes the source word's translation, that word itself, or a mark."""
    precision: Literal["auto", "float32", "int8"] = "auto"
    """auto is float32 on a CPU. A GPU uses float16 unless this says float32."""
    drop_encoder_layers: float = Field(0.0, ge=0, le=1)
    """Share of the encoder's layers to leave out, evenly spaced. The first always stays."""
    drop_decoder_layers: float = Field(0.0, ge=0, le=1)
    """The same for the decoder."""
    text: Literal["real", "plain"] = "real"
    """real splits sentences, protects links and markup, and mends case. plain gives the model each line as it is."""
    batch_size: int = Field(64, ge=1, le=4096)
    """Sentences decoded together."""

    @model_validator(mode="after")
    def _queue_is_narrow(self) -> Self:
        if self.search == "queue" and self.beam_size > _WIDEST_QUEUE:
            raise ValueError(f"queue search takes a beam_size of up to {_WIDEST_QUEUE}")
        return self

    def length_limit(self, source_length: int, usual_ratio: float = 1) -> int:
        return min(int(source_length * max(1, usual_ratio) * self.max_length_ratio) + 10, MAX_OUTPUT_TOKENS)


class RunConfig(Section):
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: ModelConfig = TransformerConfig()
    context: ContextConfig = ContextConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
