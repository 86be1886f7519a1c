# What the switches that change the maths do to accuracy.
#   raygge ablate --study benchmarks/switches.yaml --seeds 5 --preset small --data DATASET
base:
  method: {name: baseline}
rows:
  UpDn: {}
  UpDn, by_image: {train.batching: by_image}
  HQD-EM, two_step: {method.name: hqd_em, method.target_update: two_step}
  HQD-EM, joint: {method.name: hqd_em, method.target_update: joint}
