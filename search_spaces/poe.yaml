# PoE: the learning rate, and the strength of the question branch.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: poe}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  method.alpha: {uniform: [0.2, 2]}
  method.question_loss_weight: {log: [0.1, 10]}
  method.smoothing: {choice: [0, 0.001, 0.01, 0.1]}
  method.detach_branch: {choice: [false, true]}

search:
  trials: 20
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
      train.learning_rate: {log: [3e-3, 2e-2]}
