# The main methods, each at its defaults, beside the baseline. docs/results.md has their scores.
#
# The first row is the reference. docs/ablations.md describes the format.
rows:
  baseline: {method.name: baseline}
  RUBi: {method.name: rubi}
  LMH: {method.name: lmh}
  PoE: {method.name: poe}
  SUM-DQ: {method.name: sum_dq}
  GGE-DQ-iter: {method.name: gge, method.schedule: iter}
  GGE-DQ-tog: {method.name: gge}
  GenB: {method.name: genb}
  RMLVQA: {method.name: rmlvqa}
  HQD-EM: {method.name: hqd_em}
