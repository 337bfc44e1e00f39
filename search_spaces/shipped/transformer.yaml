# Transformers only, with their depth, batch size and optimiser as well.
model.architecture: transformer
model.attention: [multihead, ssru, average]
model.width: {times: [0.75, 1, 1.5, 2]}
model.encoder_layers: {low: 2, high: 8}
model.decoder_layers: {low: 1, high: 4}
model.feed_forward_ratio: [2, 4]
train.optimizer: [muon, adamw]
train.learning_rate: {low: 1e-3, high: 2e-2, log: true}
train.weight_decay: {low: 0.02, high: 0.5, log: true}
train.dropout: {low: 0, high: 0.4}
train.batch_tokens: {times: [0.5, 1, 2]}
