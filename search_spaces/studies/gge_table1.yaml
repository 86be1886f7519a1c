# The GGE paper's Table 1: what earlier methods gain from, if not from grounding.
#
# _inv inverts the hints, _vo hides the question from the classifier, and _is adds inverse
# supervision. HINT and CSS need a dataset with hints.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: gge}

rows:
  UpDn: {method.name: baseline}
  HINT: {method.name: hint}
  RUBi: {method.name: rubi}
  LMH: {method.name: lmh}
  CSS: {method.name: css}
  HINT_inv: {method.name: hint, method.invert_hints: true}
  CSS-V_inv: {method.name: css, method.question_prob: 0, method.invert_hints: true}
  UpDn_vo: {method.name: baseline, backbone.name: vision_only}
  RUBi_vo: {method.name: rubi, backbone.name: vision_only}
  LMH_vo: {method.name: lmh, backbone.name: vision_only}
  UpDn_vo_is: {method.name: baseline, backbone.name: vision_only, method.inverse_supervision: true}
  UpDn_is: {method.name: baseline, method.inverse_supervision: true}
  RUBi_is: {method.name: rubi, method.inverse_supervision: true}
  LMH_is: {method.name: lmh, method.inverse_supervision: true}

# The four _vo rows are matched to their figures by the paper's text. Table 6 gives other figures
# for RUBi and UpDn_is on VQA v2, and for RUBi_is on VQA-CP v2.
published:
  - source: Han et al., ICCV 2021, Table 1
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy]
    rows:
      UpDn: [39.89]
      HINT: [47.50]
      RUBi: [45.42]
      LMH: [52.73]
      CSS: [58.11]
      HINT_inv: [47.20]
      CSS-V_inv: [58.05]
      UpDn_vo: [33.18]
      RUBi_vo: [23.53]
      LMH_vo: [43.68]
      UpDn_vo_is: [39.44]
      UpDn_is: [42.12]
      RUBi_is: [48.42]
      LMH_is: [58.12]
  - source: Han et al., ICCV 2021, Table 1
    dataset: VQA v2
    train_questions: 443757
    test_questions: 214354
    feature_size: 2048
    metrics: [test/accuracy]
    rows:
      UpDn: [63.79]
      HINT: [63.38]
      RUBi: [58.19]
      LMH: [56.35]
      CSS: [53.15]
      HINT_inv: [60.33]
      CSS-V_inv: [54.39]
      UpDn_vo: [45.67]
      RUBi_vo: [46.11]
      LMH_vo: [27.18]
      UpDn_vo_is: [40.03]
      UpDn_is: [60.85]
      RUBi_is: [59.10]
      LMH_is: [43.29]
