# Both architectures. `times` multiplies a default that is fitted to the corpus, device and budget.
model.architecture: [transformer, lstm]
model.width: {times: [0.75, 1, 1.5]}
train.learning_rate: {low: 3e-3, high: 1.5e-2, log: true}
train.weight_decay: {low: 0.05, high: 0.4, log: true}
train.dropout: {times: [0.5, 1, 1.5]}
train.averaging: {low: 0.03, high: 0.3, log: true}
train.rdrop: {times: [0.5, 1, 2]}  # its default is 0 unless a GPU has time to overfit
transformer:
  model.attention: [multihead, ssru, average]
lstm:
  model.attention: [dot, bilinear, additive, multihead]
