# Trial 0 of sweep: dev/accuracy 0.00
# The winner is the trial with the highest dev/accuracy. Dev has shifted priors, and its images are left out of every test figure.
# To train it again, give this file to `raygge train --config`, with the --data whose fingerprint is b34fcd6ff6356b28.
format_version: 2
method:
  name: code/mine.py:Smoothed
  inverse_supervision: false
  inverse_top_n: 1
  amount: 0.1
backbone:
  name: updn
  hidden_size: 4
  embedding_size: 4
  pretrained_embeddings: true
  attention_dropout: 0.1
  classifier_dropout: 0.1
  initialization: kaiming
  update_gate_bias: 2.0
  output_bias: -2.7
  text_encoder: gru
  text_revision: null
  text_learning_rate: null
  freeze_text: false
  text_dropout: true
train:
  epochs: 2
  batch_size: 8
  learning_rate: 0.01
  optimizer: adam
  weight_decay: 0.0
  accumulate: 1
  grad_clip_norm: 0.25
  lr_schedule: linear
  lr_decay_fraction: 0.3
  lr_steps:
  - 0.6
  - 0.8
  lr_step_factor: 0.1
  warmup: 0.0
  init_from: null
  init_revision: null
  checkpoint_selection: last
  selection_metric: null
  precision: float32
  compile: false
  onednn: false
  cuda_graph: false
  batching: shuffled
  include_val: false
  dev_from_test: 0.0
seed: 0
origin:
  presets:
  - small
  code:
  - sha-affdde3ffc16/mine.py
  dev_images: 2878bb98fa15 50ac4c16c4c2 5ec1a79bfe3f 7d5ef3186ac0 87b7315ef8ee 91b5f78714d9
    c7595a0fef09 f8eb0c2a0a03
