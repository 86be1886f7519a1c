format_version: 1
base:
  method: {name: hqd_em, noise_size: 2, generator_sizes: [4], discriminator_sizes: [4]}
  backbone: {hidden_size: 4, embedding_size: 4}
  train: {epochs: 2, batch_size: 16}
params:
  train.learning_rate: {log: [1e-3, 3e-2]}
  method.beta_schedule: {choice: [linear, step]}
  method.beta_end: {uniform: [0, 1], when: {method.beta_schedule: linear}}
inference:
  method.inference_alpha: [0, 1]
search: {sampler: random}
