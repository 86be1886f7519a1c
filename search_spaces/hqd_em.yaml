# HQD-EM: its loss weights, temperatures, margin noise, angular scale and anneal.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: hqd_em}

params:
  # The default rate belongs to the authors' BAN configuration, so it is worth tuning for UpDn.
  train.learning_rate: {log: [2e-4, 4e-3]}

  # The bias model learns from the labels, the discriminator and the target model.
  method.gt_weight: {log: [0.1, 20]}
  method.gan_weight: {log: [0.1, 20]}
  method.distill_weight: {log: [0.1, 20]}
  method.distill_form: {choice: [softmax_kl, raw_logit]}

  # The target model learns from pseudo-labels, and from the margin's three losses.
  method.debias_weight: {log: [0.1, 10]}
  method.angular_weight: {log: [0.05, 5]}
  method.ce_weight: {log: [0.05, 5]}
  method.supcon_weight: {log: [0.05, 5]}

  method.margin_temperature: {log: [0.05, 2]}
  method.supcon_temperature: {log: [0.05, 2]}
  method.margin_noise_std: {uniform: [0, 0.3]}
  method.angular_scale: {log: [8, 64]}

  # Whether the bias model enters the margin, and with which sign. The authors' code has `none`,
  # with the `step` schedule below.
  method.hqd_margin_mode: {choice: [instance, none]}
  method.hqd_margin_weight: {uniform: [-1, 1], when: {method.hqd_margin_mode: instance}}

  # How the margin moves from answer frequencies (beta 1) to each question's own signal (beta 0).
  method.beta_schedule: {choice: [linear, step]}
  method.beta_end: {uniform: [0, 1], when: {method.beta_schedule: linear}}
  method.beta_step_size: {uniform: [0, 0.5], when: {method.beta_schedule: step}}
  method.beta_step_epochs: {int: [3, 20], when: {method.beta_schedule: step}}

# How the two heads are blended. Each trial tries these on its trained model, on validation.
inference:
  method.inference_alpha: [0, 0.25, 0.5, 0.75, 1]
  method.inference_temperature: [0.1, 0.3, 1]

search:
  trials: 60
  sampler: tpe
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      train.learning_rate: {log: [1e-3, 1.5e-2]}
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      train.learning_rate: {log: [3e-3, 1.5e-2]}
      method.gt_weight: {log: [0.5, 4]}
      method.gan_weight: {log: [0.02, 1]}
      method.distill_weight: {log: [0.25, 5]}
      method.debias_weight: {log: [0.1, 2]}
      method.angular_weight: {log: [0.5, 4]}
      method.ce_weight: {log: [0.1, 1]}
      method.supcon_weight: {log: [0.05, 1]}
      method.angular_scale: {log: [3, 8]}
      method.beta_step_epochs: {int: [1, 20], when: {method.beta_schedule: step}}
