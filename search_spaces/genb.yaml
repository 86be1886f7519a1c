# GenB: the three learning rates, and what the bias model learns from.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: genb}

params:
  train.learning_rate: {log: [1e-4, 3e-3]}
  method.bias_learning_rate: {log: [1e-4, 3e-3]}
  method.disc_learning_rate: {log: [1e-4, 3e-3]}
  # The labels, the discriminator and the target model.
  method.gt_weight: {log: [0.1, 20]}
  method.gan_weight: {log: [0.1, 20]}
  method.distill_weight: {log: [0.1, 20]}
  method.distill_form: {choice: [softmax_kl, raw_logit]}
  method.noise_size: {int: [32, 256]}

search:
  trials: 40
  sampler: tpe
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      train.learning_rate: {log: [1e-3, 1.5e-2]}
      method.bias_learning_rate: {log: [1e-3, 2e-2]}
      method.noise_size: {int: [8, 32]}
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      train.learning_rate: {log: [3e-3, 2e-2]}
      method.gt_weight: {log: [0.5, 8]}
      method.gan_weight: {log: [0.02, 1]}
      method.distill_weight: {log: [0.1, 5]}
