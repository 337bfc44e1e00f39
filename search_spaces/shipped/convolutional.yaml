# Convolutional models only, with their depth and reach.
model.architecture: convolutional
model.attention: [dot, multihead]
model.width: {times: [0.75, 1, 1.5, 2]}
model.encoder_layers: {low: 2, high: 8}
model.decoder_layers: {low: 1, high: 5}
model.kernel_size: [3, 5]
train.learning_rate: {low: 2e-3, high: 2e-2, log: true}
train.weight_decay: {low: 0.02, high: 0.5, log: true}
train.dropout: {times: [0.5, 1, 1.5]}
