# The GGE paper's Table 3: the greedy ensemble against plain sums, by bias and schedule.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  Baseline: {method.name: baseline}
  SUM-DQ: {method.name: sum_dq}
  LMH+RUBi: {method.name: lmh_rubi}
  GGE-D: {method.biases: d}
  GGE-Q-iter: {method.biases: q, method.schedule: iter}
  GGE-Q-tog: {method.biases: q, method.schedule: tog}
  GGE-DQ-iter: {method.biases: dq, method.schedule: iter}
  GGE-DQ-tog: {method.biases: dq, method.schedule: tog}

# Table 6 gives slightly different figures for Baseline and SUM-DQ.
published:
  - source: Han et al., ICCV 2021, Table 3
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other, test/cgd_mass]
    rows:
      Baseline: [39.89, 43.01, 11.88, 45.80, 3.91]
      SUM-DQ: [35.46, 42.66, 12.38, 38.01, 3.10]
      LMH+RUBi: [51.54, 74.55, 22.65, 47.41, 6.12]
      GGE-D: [48.27, 70.75, 13.42, 47.53, 14.31]
      GGE-Q-iter: [43.72, 48.17, 14.24, 48.78, 6.70]
      GGE-Q-tog: [44.62, 47.64, 14.34, 48.89, 6.63]
      GGE-DQ-iter: [57.12, 87.35, 26.16, 49.77, 16.44]
      GGE-DQ-tog: [57.32, 87.04, 27.75, 49.59, 15.27]
