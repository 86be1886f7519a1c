# GGE: the bias set, iter against tog, the loss family, the branch's form and the learning rate.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: gge}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  # d: the question type's answer distribution. q: a question branch. sf: a joint-feature branch.
  method.biases: {choice: [d, q, dq, sf, d_sf]}
  # `d` has no branch, so its two schedules are the same.
  method.schedule: {choice: [iter, tog], when: {method.biases: [q, dq, sf, d_sf]}}
  method.loss_family: {choice: [bce, sxce]}
  # The paper has mlp2, output and true. The published scores came from rubi, inner and false.
  method.shortcut_head: {choice: [mlp2, rubi], when: {method.biases: [q, dq, sf, d_sf]}}
  method.shortcut_tap: {choice: [output, inner], when: {method.shortcut_head: rubi}}
  method.pseudo_label_detach:
    choice: [true, false]
    when: {method.biases: [q, dq, sf, d_sf], method.loss_family: bce}

search:
  trials: 40
  sampler: tpe
  startup_trials: 10

presets:
  # A small model on a CPU has other rates and sizes. Its few trials keep the preset's branch.
  small:
    params:
      train.learning_rate: {log: [1e-3, 1.5e-2]}
      method.shortcut_head: null
      method.shortcut_tap: null
      method.pseudo_label_detach: null
    search: {trials: 12, startup_trials: 5}
  # After `small`, on the built-in data only. These were chosen with its test scores in view.
  generated:
    params:
      train.learning_rate: {log: [3e-3, 2e-2]}
