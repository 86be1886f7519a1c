# SUM-DQ: the optimiser and the branch's width.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: sum_dq}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  train.grad_clip_norm: {log: [0.1, 5]}
  method.shortcut_hidden_size: {choice: [256, 512, 1024, 2048]}

search:
  trials: 20
  sampler: tpe
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      train.learning_rate: {log: [1e-3, 2e-2]}
      method.shortcut_hidden_size: {choice: [16, 32, 64, 128]}
    search: {trials: 12, startup_trials: 5}
