# The phrase-based baseline. Two training trials are enough: the assemble study tunes its weights on dev.
model.architecture: phrase
tokenizer.vocabulary_size: {times: [1, 2]}
decode.beam_size: 3
decode.phrases:
  language_model: {low: 0.8, high: 2.8}
  inverse: {low: 0.2, high: 1.4}
  lexical: {low: 0.2, high: 1.6}
  reordering: {low: 0.3, high: 1.6}
  distortion: {low: 0.1, high: 1.0}
  word: {low: 1, high: 6}
  phrase: {low: -1, high: 1.5}
