# HQD-EM, one part at a time: its halves, levels, fusion, loss terms, margin noise and anneal.
#
# The first row is the reference. docs/ablations.md describes the format.
base:
  method: {name: hqd_em}

rows:
  HQD-EM: {}

  # Without HQD the bias model reads only the whole question.
  without HQD: {method.hqd_ratios: [1]}
  without EM: {method.use_em: false}
  without the bias model in the margin: {method.hqd_margin_mode: none}
  # The two methods that it builds on.
  GenB: {method.name: genb}
  RMLVQA: {method.name: rmlvqa}

  # The low level keeps a third of the words, the middle half, and the high all. The high level
  # alone is "without HQD".
  low level only: {method.hqd_ratios: [1/3]}
  middle level only: {method.hqd_ratios: [1/2]}
  without the low level: {method.hqd_ratios: [1/2, 1]}
  without the middle level: {method.hqd_ratios: [1/3, 1]}
  without the high level: {method.hqd_ratios: [1/3, 1/2]}

  fusion by mean: {method.hqd_fusion: mean}
  fusion by product: {method.hqd_fusion: product}
  fusion by concatenation: {method.hqd_fusion: concat}
  keep nouns: {method.hqd_keep_nouns: true}    # needs data imported with --nouns

  without the bias model's label loss: {method.gt_weight: 0}
  without the adversarial loss: {method.gan_weight: 0}
  without distillation: {method.distill_weight: 0}
  without pseudo-labels: {method.debias_weight: 0}
  without the angular loss: {method.angular_weight: 0}
  without cross-entropy: {method.ce_weight: 0}
  without the contrastive loss: {method.supcon_weight: 0}

  without margin noise: {method.margin_noise_std: 0}

  # Beta moves the margin from answer frequencies (1) to each question's own signal (0).
  linear anneal: {method.beta_schedule: linear, method.beta_start: 1, method.beta_end: 0}
  step anneal: {method.beta_schedule: step}
  no anneal (beta 1): {method.beta_schedule: linear, method.beta_start: 1, method.beta_end: 1}
  no anneal (beta 0): {method.beta_schedule: linear, method.beta_start: 0, method.beta_end: 0}

# The figure predates the journal version, and has no ablations.
published:
  - source: the results figure in the repository of HQD-EM (Mathematics 13(22) 3656, 2025)
    dataset: VQA-CP v2
    train_questions: 438183
    test_questions: 219928
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other]
    rows:
      HQD-EM: [62.53, 89.18, 55.67, 50.44]
      GenB: [59.15, 88.03, 40.05, 49.25]
      RMLVQA: [60.41, 89.98, 45.96, 48.74]
  - source: the results figure in the repository of HQD-EM (Mathematics 13(22) 3656, 2025)
    dataset: VQA-CP v1
    train_questions: 244547
    test_questions: 125314
    feature_size: 2048
    metrics: [test/accuracy, test/yes_no, test/number, test/other]
    rows:
      HQD-EM: [66.12, 91.06, 53.58, 46.45]
      GenB: [62.74, 86.18, 43.85, 47.03]
