# LSTMs only, with their cell, depth, kind of vocabulary, batch size and optimiser as well.
model.architecture: lstm
tokenizer.kind: [subword, word]
model.attention: [dot, bilinear, additive, multihead]
model.cell: [standard, multiplicative]
model.width: {times: [0.75, 1, 1.5, 2]}
model.encoder_layers: {low: 1, high: 3}
model.decoder_layers: {low: 1, high: 2}
train.optimizer: [muon, adamw]
train.learning_rate: {low: 1e-3, high: 2e-2, log: true}
train.weight_decay: {low: 0.02, high: 0.5, log: true}
train.dropout: {low: 0, high: 0.4}
train.batch_tokens: {times: [0.5, 1, 2]}
