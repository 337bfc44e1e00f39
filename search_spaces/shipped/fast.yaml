# For a latency limit: deep encoders with shallow decoders, and every way to decode faster.
model.architecture: [transformer, lstm]
model.width: {times: [0.75, 1, 1.5]}
model.decoder_layers: {low: 1, high: 2}
train.learning_rate: {low: 3e-3, high: 1.5e-2, log: true}
train.dropout: {times: [0.5, 1, 1.5]}
train.layerdrop: [0, 0.1, 0.2]
transformer:
  model.attention: [multihead, ssru, average]
  model.encoder_layers: {times: [1, 1.5, 2, 3]}
lstm:
  model.attention: [dot, bilinear]
  model.encoder_layers: {low: 1, high: 3}
  tokenizer.kind: [subword, word]
ensemble.size: [1, 2]
decode.search: [beam, queue, cube]
decode.beam_size: [1, 2, 3, 5]
decode.length_penalty: {low: 0.5, high: 1.6}
decode.coverage_penalty: [0, 0.02]
decode.pruning: [null, 3]
decode.precision: [auto, int8]
decode.shortlist: [null, 16, 32, 64]
decode.drop_encoder_layers: [0, 0.34]
decode.drop_decoder_layers: [0, 0.5]
