# The GGE paper's Table 5: GGE-DQ on the S-MRL and BAN backbones.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  S-MRL: {method.name: baseline, backbone.name: smrl}
  S-MRL + GGE-DQ-tog: {method.biases: dq, method.schedule: tog, backbone.name: smrl}
  S-MRL + GGE-DQ-iter: {method.biases: dq, method.schedule: iter, backbone.name: smrl}
  BAN: {method.name: baseline, backbone.name: ban}
  BAN + GGE-DQ-tog: {method.biases: dq, method.schedule: tog, backbone.name: ban}
  BAN + GGE-DQ-iter: {method.biases: dq, method.schedule: iter, backbone.name: ban}

published:
  - source: Han et al., ICCV 2021, Table 5
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other, test/cgr_mass, test/cgw_mass, test/cgd_mass]
    rows:
      S-MRL: [37.90, 43.68, 12.04, 41.97, 41.94, 27.32, 14.62]
      S-MRL + GGE-DQ-tog: [54.62, 76.11, 18.04, 47.70, 35.61, 18.17, 17.44]
      S-MRL + GGE-DQ-iter: [54.03, 79.66, 20.77, 46.72, 38.10, 22.42, 15.68]
      BAN: [35.94, 40.39, 12.24, 40.51, 5.33, 5.19, 0.14]
      BAN + GGE-DQ-tog: [51.91, 81.37, 21.85, 45.46, 36.93, 27.10, 9.83]
      BAN + GGE-DQ-iter: [50.75, 74.56, 20.59, 46.54, 20.87, 16.85, 4.98]
