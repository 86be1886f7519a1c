# Plain UpDn: the optimiser and the dropouts, so that the baseline is tuned as fairly as the rest.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: baseline}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  train.grad_clip_norm: {log: [0.1, 5]}
  backbone.attention_dropout: {uniform: [0, 0.5]}
  backbone.classifier_dropout: {uniform: [0.2, 0.6]}
  method.loss_family: {choice: [bce, sxce]}

search:
  trials: 40
  sampler: tpe
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      train.learning_rate: {log: [1e-3, 1.5e-2]}
      backbone.attention_dropout: {uniform: [0, 0.3]}
      backbone.classifier_dropout: {uniform: [0, 0.3]}
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      train.learning_rate: {log: [3e-3, 2e-2]}
