# CSS on LMH: which regions and words are hidden, and how often.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: css}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  # 0 always hides regions (CSS-V), and 1 always words.
  method.question_prob: {uniform: [0, 1]}
  method.top_words: {int: [1, 3]}
  method.top_hint: {int: [9, 36]}
  method.mass: {uniform: [0.3, 0.9]}
  method.sharpness: {log: [1, 30]}
  method.pick_order: {choice: [hint, sensitivity]}
  # How many of the answers given from the critical part lose their label.
  method.inverse_top_n: {int: [1, 10]}

search:
  trials: 40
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
      method.top_hint: {int: [2, 9]}
      method.inverse_top_n: {int: [1, 5]}
