# Non-autoregressive models. They do best with a teacher.
model.architecture: masked
model.width: {times: [1, 1.5]}
model.decoder_layers: {low: 1, high: 4}
train.learning_rate: {low: 3e-3, high: 1.5e-2, log: true}
train.weight_decay: {low: 0.02, high: 0.3, log: true}
train.dropout: {times: [0, 0.5, 1]}
decode.rounds: [1, 2, 3, 4, 8]
decode.beam_size: [1, 2, 3, 5]
decode.precision: [auto, int8]
decode.shortlist: [null, 64]
