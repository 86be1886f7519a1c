# The GGE paper's Table 6: every method and variant on UpDn.
#
# _inv inverts the hints, _is adds inverse supervision, and _sxce uses softmax with cross-entropy.
# HINT and CSS need a dataset with hints.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  UpDn: {method.name: baseline}
  HINT: {method.name: hint}
  RUBi: {method.name: rubi}
  LM: {method.name: lm}
  LMH: {method.name: lmh}
  CSS-V: {method.name: css, method.question_prob: 0}
  CSS: {method.name: css}
  HINT_inv: {method.name: hint, method.invert_hints: true}
  CSS-V_inv: {method.name: css, method.question_prob: 0, method.invert_hints: true}
  UpDn_is: {method.name: baseline, method.inverse_supervision: true}
  RUBi_is: {method.name: rubi, method.inverse_supervision: true}
  LMH_is: {method.name: lmh, method.inverse_supervision: true}
  GGE-DQ-tog_is: {method.biases: dq, method.schedule: tog, method.inverse_supervision: true}
  SUM-DQ: {method.name: sum_dq}
  LMH+RUBi: {method.name: lmh_rubi}
  GGE-D: {method.biases: d}
  GGE-Q-iter: {method.biases: q, method.schedule: iter}
  GGE-Q-tog: {method.biases: q, method.schedule: tog}
  GGE-DQ-iter: {method.biases: dq, method.schedule: iter}
  GGE-DQ-tog: {method.biases: dq, method.schedule: tog}
  RUBi-SF: {method.name: rubi, method.input: joint}
  GGE-SF-iter: {method.biases: sf, method.schedule: iter}
  GGE-SF-tog: {method.biases: sf, method.schedule: tog}
  GGE-D-SF-iter: {method.biases: d_sf, method.schedule: iter}
  GGE-D-SF-tog: {method.biases: d_sf, method.schedule: tog}
  UpDn_sxce: {method.name: baseline, method.loss_family: sxce}
  GGE_sxce-D: {method.biases: d, method.loss_family: sxce}
  GGE_sxce-Q-iter: {method.biases: q, method.schedule: iter, method.loss_family: sxce}
  GGE_sxce-Q-tog: {method.biases: q, method.schedule: tog, method.loss_family: sxce}
  GGE_sxce-DQ-iter: {method.biases: dq, method.schedule: iter, method.loss_family: sxce}
  GGE_sxce-DQ-tog: {method.biases: dq, method.schedule: tog, method.loss_family: sxce}

# As printed, although CGD is not CGR - CGW for UpDn, SUM-DQ and RUBi-SF, and GGE-SF-tog and
# GGE-D-SF-tog have the same figures on VQA v2.
published:
  - source: Han et al., ICCV 2021, Table 6
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other, test/cgr_mass, test/cgw_mass, test/cgd_mass]
    rows:
      UpDn: [39.89, 43.01, 12.07, 45.82, 44.27, 40.63, 3.91]
      HINT: [47.50, 67.21, 10.67, 46.80, 45.21, 34.87, 10.34]
      RUBi: [45.42, 63.03, 11.91, 44.33, 39.60, 33.33, 6.27]
      LM: [48.78, 70.37, 14.24, 46.42, 47.30, 35.97, 11.33]
      LMH: [52.73, 72.95, 31.90, 47.79, 46.44, 35.84, 10.60]
      CSS-V: [57.91, 80.36, 50.45, 47.83, 42.72, 31.28, 11.44]
      CSS: [58.11, 83.65, 40.73, 48.14, 46.70, 37.89, 8.81]
      HINT_inv: [47.20, 67.23, 13.21, 46.15, 42.01, 39.11, 2.90]
      CSS-V_inv: [58.05, 79.84, 52.24, 47.23, 41.38, 34.93, 6.45]
      UpDn_is: [42.12, 45.81, 12.98, 47.02, 44.52, 39.59, 4.93]
      RUBi_is: [48.16, 72.34, 12.69, 45.22, 47.55, 33.73, 13.83]
      LMH_is: [58.12, 79.73, 53.41, 48.01, 39.51, 30.82, 8.69]
      GGE-DQ-tog_is: [54.64, 85.47, 23.43, 47.64, 40.47, 25.81, 14.66]
      SUM-DQ: [35.46, 42.66, 12.38, 38.01, 41.28, 38.18, 3.91]
      LMH+RUBi: [51.54, 74.55, 22.65, 47.41, 46.67, 40.55, 6.12]
      GGE-D: [48.27, 70.75, 13.42, 47.53, 38.79, 24.48, 14.31]
      GGE-Q-iter: [43.72, 48.17, 14.24, 48.78, 43.74, 37.04, 6.70]
      GGE-Q-tog: [44.62, 47.64, 14.34, 48.89, 45.19, 38.56, 6.63]
      GGE-DQ-iter: [57.12, 87.35, 26.16, 49.77, 44.35, 27.91, 16.44]
      GGE-DQ-tog: [57.32, 87.04, 27.75, 49.59, 42.74, 27.47, 15.27]
      RUBi-SF: [37.53, 43.27, 14.11, 41.07, 39.30, 32.66, 7.14]
      GGE-SF-iter: [44.53, 50.98, 18.24, 48.90, 45.07, 38.99, 6.08]
      GGE-SF-tog: [43.10, 49.90, 17.74, 47.33, 42.40, 35.85, 6.55]
      GGE-D-SF-iter: [56.33, 86.43, 23.37, 49.32, 43.77, 29.30, 14.47]
      GGE-D-SF-tog: [52.86, 76.25, 20.56, 49.46, 42.48, 30.25, 12.23]
      UpDn_sxce: [41.37, 45.96, 12.46, 46.90, 42.81, 40.90, 1.91]
      GGE_sxce-D: [53.98, 86.06, 15.09, 47.85, 37.45, 30.52, 6.93]
      GGE_sxce-Q-iter: [52.98, 82.27, 14.97, 48.06, 40.64, 31.55, 9.09]
      GGE_sxce-Q-tog: [52.99, 81.86, 16.11, 47.97, 41.01, 32.62, 8.39]
      GGE_sxce-DQ-iter: [56.25, 85.08, 24.78, 48.56, 43.13, 29.52, 13.61]
      GGE_sxce-DQ-tog: [55.84, 84.47, 26.96, 48.76, 41.41, 31.02, 10.39]
  - source: Han et al., ICCV 2021, Table 6
    dataset: VQA v2
    train_questions: 443757
    test_questions: 214354
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other]
    rows:
      UpDn: [63.79, 80.94, 42.51, 55.78]
      HINT: [63.38, 81.18, 42.14, 55.66]
      RUBi: [55.19, 61.04, 41.00, 54.43]
      LM: [63.26, 81.16, 42.22, 55.22]
      LMH: [56.35, 65.06, 37.63, 54.69]
      CSS-V: [53.94, 57.48, 55.37, 38.39]
      CSS: [53.15, 61.20, 37.65, 53.36]
      HINT_inv: [60.33, 74.36, 40.31, 55.12]
      CSS-V_inv: [54.39, 58.73, 38.81, 55.23]
      UpDn_is: [62.85, 80.34, 42.00, 55.08]
      RUBi_is: [59.10, 76.67, 41.09, 50.50]
      LMH_is: [43.29, 33.22, 34.14, 53.40]
      GGE-DQ-tog_is: [57.16, 70.43, 38.00, 52.13]
      SUM-DQ: [56.85, 81.09, 38.55, 43.25]
      LMH+RUBi: [60.68, 77.91, 39.10, 53.15]
      GGE-D: [62.79, 79.24, 42.31, 55.71]
      GGE-Q-iter: [61.23, 78.28, 41.42, 53.50]
      GGE-Q-tog: [62.14, 78.64, 40.72, 54.21]
      GGE-DQ-iter: [59.30, 73.63, 40.30, 54.29]
      GGE-DQ-tog: [59.11, 73.27, 39.99, 54.39]
      RUBi-SF: [55.06, 70.85, 30.97, 49.44]
      GGE-SF-iter: [60.66, 74.93, 41.14, 52.95]
      GGE-SF-tog: [59.00, 73.71, 41.14, 52.54]
      GGE-D-SF-iter: [62.03, 80.73, 41.79, 53.14]
      GGE-D-SF-tog: [59.00, 73.71, 41.14, 52.54]
      UpDn_sxce: [63.38, 81.26, 43.13, 55.14]
      GGE_sxce-D: [62.34, 79.17, 41.50, 55.06]
      GGE_sxce-Q-iter: [61.76, 78.57, 42.01, 54.20]
      GGE_sxce-Q-tog: [61.38, 77.53, 42.30, 54.14]
      GGE_sxce-DQ-iter: [52.38, 54.51, 39.93, 54.07]
      GGE_sxce-DQ-tog: [52.17, 54.17, 40.10, 53.85]
