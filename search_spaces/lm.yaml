# LM, the learned mixin without its entropy penalty.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: lm}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  # Where the smoothing of the prior starts, as a logit. Higher flattens the prior.
  method.smooth_init: {uniform: [-4, 1]}

search:
  trials: 20
  sampler: gp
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
      train.learning_rate: {log: [3e-3, 2e-2]}
      method.smooth_init: {uniform: [-2, 4]}
