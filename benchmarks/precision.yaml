# What bfloat16 does to accuracy.
#   raygge ablate --study benchmarks/precision.yaml --preset small --data DATASET
base:
  method: {name: baseline}
rows:
  UpDn: {}
  UpDn, bfloat16: {train.precision: bfloat16}
  GGE: {method.name: gge}
  GGE, bfloat16: {method.name: gge, train.precision: bfloat16}
  HQD-EM: {method.name: hqd_em}
  HQD-EM, bfloat16: {method.name: hqd_em, train.precision: bfloat16}
