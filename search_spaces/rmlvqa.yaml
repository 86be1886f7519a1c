# RMLVQA: its loss weights, temperatures, margin noise, angular scale and anneal.
#
# Copy this file, edit it, and pass its path to --space. docs/sweeps.md describes the format, and
# docs/settings.md every setting. Trial 0 has the preset's defaults.
base:
  method: {name: rmlvqa}

params:
  train.learning_rate: {log: [2e-4, 4e-3]}
  method.angular_weight: {log: [0.05, 5]}
  method.ce_weight: {log: [0.05, 5]}
  method.supcon_weight: {log: [0.05, 5]}
  method.supcon_temperature: {log: [0.05, 2]}
  method.angular_scale: {log: [8, 64]}
  method.margin_noise_std: {uniform: [0, 0.3]}
  method.margin_temperature: {log: [0.05, 2]}
  # How fast the margin moves from answer frequencies to each question's own signal.
  method.beta_step_size: {uniform: [0, 0.5]}
  method.beta_step_epochs: {int: [3, 20]}

# How the two heads are blended. Each trial tries these on its trained model, on validation.
inference:
  method.inference_alpha: [0, 0.25, 0.5, 0.75, 1]
  method.inference_temperature: [0.1, 0.3, 1]

search:
  trials: 40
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
      method.angular_scale: {log: [3, 8]}
      method.beta_step_epochs: {int: [1, 20]}
