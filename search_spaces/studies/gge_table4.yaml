# The GGE paper's Table 4: self-ensembles (SF), and softmax with cross-entropy (sxce).
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  UpDn: {method.name: baseline}
  UpDn_sxce: {method.name: baseline, method.loss_family: sxce}
  GGE-SF-iter: {method.biases: sf, method.schedule: iter}
  GGE-SF-tog: {method.biases: sf, method.schedule: tog}
  GGE-D-SF-iter: {method.biases: d_sf, method.schedule: iter}
  GGE-D-SF-tog: {method.biases: d_sf, method.schedule: tog}
  GGE_sxce-D: {method.biases: d, method.loss_family: sxce}
  GGE_sxce-Q-iter: {method.biases: q, method.schedule: iter, method.loss_family: sxce}
  GGE_sxce-Q-tog: {method.biases: q, method.schedule: tog, method.loss_family: sxce}
  GGE_sxce-DQ-iter: {method.biases: dq, method.schedule: iter, method.loss_family: sxce}
  GGE_sxce-DQ-tog: {method.biases: dq, method.schedule: tog, method.loss_family: sxce}

# Table 6 gives slightly different figures for UpDn and GGE-D-SF-iter.
published:
  - source: Han et al., ICCV 2021, Table 4
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other]
    rows:
      UpDn: [39.89, 43.01, 11.88, 45.80]
      UpDn_sxce: [41.37, 45.96, 12.46, 46.90]
      GGE-SF-iter: [44.53, 50.98, 18.24, 48.90]
      GGE-SF-tog: [43.10, 49.90, 17.74, 47.33]
      GGE-D-SF-iter: [56.33, 86.43, 24.37, 49.32]
      GGE-D-SF-tog: [52.86, 76.25, 20.56, 49.46]
      GGE_sxce-D: [53.98, 86.06, 15.09, 47.85]
      GGE_sxce-Q-iter: [52.98, 82.27, 14.97, 48.06]
      GGE_sxce-Q-tog: [52.99, 81.86, 16.11, 47.97]
      GGE_sxce-DQ-iter: [56.25, 85.08, 24.78, 48.56]
      GGE_sxce-DQ-tog: [55.84, 84.47, 26.96, 48.76]
