# HINT's fine-tuning. Each trial first trains its baseline, with fixed settings.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: hint}

params:
  train.learning_rate: {log: [5e-6, 1e-4]}
  # The weight of the loss that ranks regions as the hints do.
  method.weight: {log: [0.5, 10]}

search:
  trials: 20
  sampler: gp
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      train.learning_rate: {log: [5e-5, 2e-3]}
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      train.learning_rate: {log: [2e-4, 5e-3]}
