# Trial 0 of sweep: val/accuracy 8.12
# The winner is the trial with the highest val/accuracy. Val is held out from train, so no test label took part in the choice.
# Train it again with: raygge train --config /srv/example/runs/sweep/best.yaml --data dataset
format_version: 1
method:
  name: hqd_em
  inverse_supervision: false
  inverse_top_n: 1
  gt_weight: 1.0
  gan_weight: 1.0
  distill_weight: 5.0
  distill_form: softmax_kl
  debias_weight: 1.0
  debias_loss: bce
  debias_image: real
  standardize_generated: true
  noise_size: 2
  generator_sizes:
  - 4
  generator_bn_eps: 0.8
  discriminator_sizes:
  - 4
  bias_learning_rate: 0.01
  disc_learning_rate: 0.001
  angular_weight: 1.0
  ce_weight: 1.0
  ce_form: plain
  supcon_weight: 1.0
  angular_scale: 5.0
  margin_noise_std: 0.1
  margin_temperature: 0.3
  margin_min_count: 50
  margin_entropy_limit: 4.5
  beta_schedule: linear
  beta_step_size: 0.1
  beta_step_epochs: 15
  beta_start: 1.0
  beta_end: 0.0
  supcon_form: per_anchor
  supcon_temperature: 1.0
  inference_alpha: 0
  inference_temperature: 0.3
  hqd_ratios:
  - 0.3333333333333333
  - 0.5
  - 1.0
  hqd_prefix: first_tokens
  hqd_prefix_tokens: 2
  hqd_keep_nouns: false
  hqd_sampling: per_question
  hqd_every: 1
  hqd_subnet: projection
  hqd_fusion: sum
  hqd_margin_mode: instance
  hqd_margin_weight: 0.5
  target_update: joint
  use_em: true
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
train:
  epochs: 2
  batch_size: 16
  learning_rate: 0.01
  optimizer: adam
  grad_clip_norm: 0.25
  lr_schedule: linear
  lr_decay_fraction: 0.3
  checkpoint_selection: last
  selection_metric: val/robust
  precision: float32
  compile: false
  batching: shuffled
  include_val: false
  dev_from_test: 0.0
seed: 0
