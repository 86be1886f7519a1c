# The GGE paper's Table 2: every system that it compares with.
#
# HINT, SCR and CSS need a dataset with hints, and VGQE (the paper's "GVQE") one whose regions have
# class names. The paper ran only the rows that have a CGD itself, and quotes the others.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  UpDn: {method.name: baseline}
  GVQA: {method.name: gvqa}
  S-MRL: {method.name: baseline, backbone.name: smrl}
  HINT: {method.name: hint}
  SCR: {method.name: scr}
  AdvReg: {method.name: adv_reg}
  RUBi: {method.name: rubi}
  LM: {method.name: lm}
  LMH: {method.name: lmh}
  DLP: {method.name: dlp}
  VGQE: {method.name: baseline, backbone.text_encoder: vgqe}
  CSS (UpDn): {method.name: css, method.base: baseline}
  CF-VQA: {method.name: cf_vqa}
  GGE-DQ-iter: {method.name: gge, method.schedule: iter}
  GGE-DQ-tog: {method.name: gge}
  RUBi (S-MRL): {method.name: rubi, backbone.name: smrl}
  VGQE (S-MRL): {method.name: baseline, backbone.name: smrl, backbone.text_encoder: vgqe}
  CF-VQA (S-MRL): {method.name: cf_vqa, backbone.name: smrl}
  MFE: {method.name: mfe}
  CSS (LMH): {method.name: css}

published:
  - source: Han et al., ICCV 2021, Table 2
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other, test/cgd_mass]
    rows:
      UpDn: [39.89, 43.01, 12.07, 45.82, 3.91]
      GVQA: [31.30, 57.99, 13.68, 22.14, null]
      S-MRL: [38.46, 42.85, 12.81, 43.20, null]
      HINT: [47.50, 67.21, 10.67, 46.80, 10.34]
      SCR: [49.45, 72.36, 10.93, 48.02, null]
      AdvReg: [41.17, 65.49, 15.48, 35.48, null]
      RUBi: [45.42, 63.03, 11.91, 44.33, 6.27]
      LM: [48.78, 70.37, 14.24, 46.42, 11.33]
      LMH: [52.73, 72.95, 31.90, 47.79, 10.60]
      DLP: [48.87, 70.99, 18.72, 45.57, null]
      VGQE: [48.75, null, null, null, null]
      CSS (UpDn): [41.16, 43.96, 12.78, 47.48, 8.23]
      CF-VQA: [53.69, 91.25, 12.80, 45.23, null]
      GGE-DQ-iter: [57.12, 87.35, 26.16, 49.77, 16.44]
      GGE-DQ-tog: [57.32, 87.04, 27.75, 49.59, 15.27]
      RUBi (S-MRL): [47.11, 68.65, 20.28, 43.18, null]
      VGQE (S-MRL): [50.11, 66.35, 27.08, 46.77, null]
      CF-VQA (S-MRL): [54.95, 90.56, 21.88, 45.36, null]
      MFE: [54.55, 74.03, 49.16, 45.82, null]
      CSS (LMH): [58.21, 83.65, 40.73, 48.14, 8.81]
  - source: Han et al., ICCV 2021, Table 2
    dataset: VQA v2
    train_questions: 443757
    test_questions: 214354
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other]
    rows:
      UpDn: [63.79, 80.94, 42.51, 55.78]
      GVQA: [48.24, 72.03, 31.17, 34.65]
      S-MRL: [63.10, null, null, null]
      HINT: [63.38, 81.18, 42.14, 55.66]
      SCR: [62.2, 78.8, 41.6, 54.4]
      AdvReg: [62.75, 79.84, 42.35, 55.16]
      RUBi: [58.19, 63.04, 41.00, 54.43]
      LM: [63.26, 81.16, 42.22, 55.22]
      LMH: [56.35, 65.06, 37.63, 54.69]
      DLP: [57.96, 76.82, 39.33, 48.54]
      VGQE: [64.04, null, null, null]
      CSS (UpDn): [59.21, 72.97, 40.00, 55.13]
      CF-VQA: [63.65, 82.63, 44.01, 54.38]
      GGE-DQ-iter: [59.30, 73.63, 40.30, 54.29]
      GGE-DQ-tog: [59.11, 73.27, 39.99, 54.39]
      RUBi (S-MRL): [61.16, null, null, null]
      VGQE (S-MRL): [63.18, null, null, null]
      CF-VQA (S-MRL): [60.76, 81.11, 43.48, 49.58]
      CSS (LMH): [53.15, 61.20, 37.65, 53.36]
