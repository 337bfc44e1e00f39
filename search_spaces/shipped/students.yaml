# Small, fast models to distil a teacher into: shallow decoders, or no autoregression.
model.architecture: [transformer, convolutional, masked]
model.decoder_layers: [1, 2]
model.width: {times: [0.75, 1]}
train.learning_rate: {low: 4e-3, high: 1.5e-2, log: true}
train.dropout: {times: [0, 0.5, 1]}
transformer:
  model.attention: [multihead, ssru]
decode.beam_size: [1, 2, 3]
decode.rounds: [1, 2, 3]
decode.precision: [auto, int8]
decode.shortlist: [null, 64]
