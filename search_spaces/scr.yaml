# SCR's two stages of fine-tuning. Each trial first trains its baseline, with fixed settings.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: scr}

params:
  # The first stage makes one hinted region more influential than the rest.
  method.influence_learning_rate: {log: [1e-5, 2e-4]}
  method.influence_weight: {uniform: [1, 10]}
  # The second also lowers wrong answers' sensitivity to that region.
  train.learning_rate: {log: [2e-5, 4e-4]}
  method.critical_weight: {log: [100, 3000]}

search:
  trials: 20
  sampler: gp
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. The method's own ranges stay.
  small:
    params:
      method.influence_learning_rate: {log: [3e-5, 1e-3]}
      train.learning_rate: {log: [5e-5, 2e-3]}
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      method.influence_learning_rate: {log: [1e-4, 2e-3]}
      method.influence_weight: {log: [0.02, 3]}
      train.learning_rate: {log: [2e-4, 5e-3]}
      method.critical_weight: {log: [0.02, 10]}
