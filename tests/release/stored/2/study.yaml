format_version: 1
base:
  method: {name: gge}
rows:
  GGE-DQ: {}
  GGE-D: {method.biases: d}
