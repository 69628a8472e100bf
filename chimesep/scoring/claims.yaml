# The papers' claims, as linear contrasts of table cells. Claim in claims.py describes the keys.
# A term is "table system condition metric: coefficient". Each contrast is positive in the paper.
# A claim with `paper_by_condition` is repeated for each condition, which replaces {condition}.

"Group sparsity (Hurmalainen, Saeidi and Virtanen, 2012)":
  - id: sid-average-sda
    wording: Group sparsity improves speaker identification on average (the paper's classifier)
    terms: {sid sda avg accuracy: 1, sid sda-l1 avg accuracy: -1}
    paper: 0.7  # section 5
  - id: sid-m6dB-sda
    wording: Group sparsity improves speaker identification at -6 dB (the paper's classifier)
    terms: {sid sda -6dB accuracy: 1, sid sda-l1 -6dB accuracy: -1}
    paper: 3.1  # section 6: 14.3% of errors remain after an 18% reduction, so 14.3 / 0.82 - 14.3
  - id: sid-average-our-classifier
    wording: Group sparsity improves speaker identification on average (our classifier)
    terms: {sid ms-group avg accuracy: 1, sid ms-l1 avg accuracy: -1}
    paper: 0.7
    default_setting: sid.form
  - id: sid-m6dB-our-classifier
    wording: Group sparsity improves speaker identification at -6 dB (our classifier)
    terms: {sid ms-group -6dB accuracy: 1, sid ms-l1 -6dB accuracy: -1}
    paper: 3.1
    default_setting: sid.form
  - id: enhancement-average
    wording: Group sparsity improves enhancement slightly, on average
    terms: {enhancement ms-group avg accuracy: 1, enhancement ms-l1 avg accuracy: -1}
    paper: 0.3  # Table 2: 83.8 - 83.5
    minimum: 0
    maximum: 1.7  # the gain of the true speaker's basis, which group sparsity does not reach
  - id: enhancement-noisy-end
    wording: Group sparsity improves enhancement slightly, at -3 and -6 dB
    terms:
      enhancement ms-group -3dB accuracy: 0.5
      enhancement ms-group -6dB accuracy: 0.5
      enhancement ms-l1 -3dB accuracy: -0.5
      enhancement ms-l1 -6dB accuracy: -0.5
    # Our copy of Table 2 lacks the values with group sparsity at each SNR.
    minimum: 0
    maximum: 3.25  # the gain of the true speaker's basis at these SNRs
  - id: enhancement-true-speaker
    wording: The true speaker's basis enhances better than all bases with group sparsity
    terms: {enhancement ss avg accuracy: 1, enhancement ms-group avg accuracy: -1}
    paper: 1.4  # Table 2: 85.2 - 83.8
  - id: enhancement-true-speaker-l1
    wording: The true speaker's basis enhances better than all bases without group sparsity
    terms: {enhancement ss avg accuracy: 1, enhancement ms-l1 avg accuracy: -1}
    paper: 1.7  # Table 2: 85.2 - 83.5
  - id: sc-average
    wording: Group sparsity improves sparse classification
    terms: {sc ms-group avg accuracy: 1, sc ms-l1 avg accuracy: -1}
    paper: 3.4  # Table 3: 80.5 - 77.1
  - id: sc-gap-to-true-speaker
    wording: Group sparsity brings sparse classification to the level of the true speaker's basis;
      the value is the remaining gap
    terms: {sc ss avg accuracy: 1, sc ms-group avg accuracy: -1}
    paper: 0.3  # Table 3: 80.8 - 80.5
    maximum: 1.5  # the largest gap at one SNR in Table 3, which the paper calls comparable
  - id: enhancement-beats-sc
    wording: Enhancement beats sparse classification, both with group sparsity
    terms: {enhancement ms-group avg accuracy: 1, sc ms-group avg accuracy: -1}
    paper: 3.3  # Tables 2 and 3: 83.8 - 80.5
  # The paper's test speakers were all in training. These rows exist only with unseen speakers.
  - id: speaker-independent
    wording: With unseen speakers, enhancement with group sparsity beats recognition without it,
      when both weight the known speakers' models
    terms: {enhancement ms-group avg accuracy: 1, enhancement gmm-mc-adapted avg accuracy: -1}
  - id: group-adaptation
    wording: With unseen speakers, weighting the recognisers by the active groups beats the
      speaker-independent recogniser
    terms: {enhancement ms-group avg accuracy: 1, enhancement unadapted avg accuracy: -1}

# All values are differences within Table 1, except that of pruning, which is from section 3.3.
"The N-FHMM (Mysore and Smaragdis, 2012)":
  - id: sir-{condition}
    wording: The N-FHMM beats PLCA in SIR by 7 to 8 dB ({condition})
    terms: {"separation nfhmm {condition} sir": 1, "separation plca {condition} sir": -1}
    paper_by_condition: {different-gender: 6.95, same-gender: 8.77, unknown-gender: null}
    minimum: 6.9  # just below the paper's smallest gain
  - id: sar-{condition}
    wording: The N-FHMM beats PLCA in SAR ({condition})
    terms: {"separation nfhmm {condition} sar": 1, "separation plca {condition} sar": -1}
    paper_by_condition: {different-gender: 1.21, same-gender: 1.12, unknown-gender: null}
  - id: sdr-{condition}
    wording: The N-FHMM beats PLCA in SDR ({condition})
    terms: {"separation nfhmm {condition} sdr": 1, "separation plca {condition} sdr": -1}
    paper_by_condition: {different-gender: 3.92, same-gender: 5.39, unknown-gender: null}
  - id: same-gender-loss-sir
    wording: Talkers of the same gender cost the N-FHMM only 0.5 to 1 dB of SIR
    terms: {separation nfhmm different-gender sir: 1, separation nfhmm same-gender sir: -1}
    paper: 1.03
    maximum: 1.1  # just above the paper's largest loss
  - id: same-gender-loss-sar
    wording: Talkers of the same gender cost the N-FHMM only 0.5 to 1 dB of SAR
    terms: {separation nfhmm different-gender sar: 1, separation nfhmm same-gender sar: -1}
    paper: 0.40
    maximum: 1.1
  - id: same-gender-loss-sdr
    wording: Talkers of the same gender cost the N-FHMM only 0.5 to 1 dB of SDR
    terms: {separation nfhmm different-gender sdr: 1, separation nfhmm same-gender sdr: -1}
    paper: 0.54
    maximum: 1.1
  - id: plca-loses-more-sir
    wording: Talkers of the same gender cost PLCA more SIR than the N-FHMM
    terms:
      separation plca different-gender sir: 1
      separation plca same-gender sir: -1
      separation nfhmm different-gender sir: -1
      separation nfhmm same-gender sir: 1
    paper: 1.82
  - id: plca-loses-more-sdr
    wording: Talkers of the same gender cost PLCA more SDR than the N-FHMM
    terms:
      separation plca different-gender sdr: 1
      separation plca same-gender sdr: -1
      separation nfhmm different-gender sdr: -1
      separation nfhmm same-gender sdr: 1
    paper: 1.47
  # The paper attributes its gain to the language model, but has no ablation.
  - id: language-model-{condition}
    wording: "The language model causes most of the SDR gain over PLCA: nfhmm minus no-grammar
      exceeds no-grammar minus plca ({condition})"
    terms:
      separation nfhmm {condition} sdr: 1
      separation no-grammar {condition} sdr: -2
      separation plca {condition} sdr: 1
    paper_by_condition: &no-values {different-gender: null, same-gender: null, unknown-gender: null}
  - id: grammar-{condition}
    wording: The grammar beats words in any order, in SDR ({condition})
    terms: {"separation nfhmm {condition} sdr": 1, "separation word-loop {condition} sdr": -1}
    paper_by_condition: *no-values
  - id: word-models-{condition}
    wording: Word models beat states in any order, in SDR ({condition})
    terms: {"separation word-loop {condition} sdr": 1, "separation no-grammar {condition} sdr": -1}
    paper_by_condition: *no-values
  - id: pruning-paper-rule
    wording: The paper's pruning rule removes about 99% of the state pairs
    terms: {pruning prune all pruned: 1}
    paper: 99
    minimum: 98.5  # rounds to 99
  - id: pruning-beam-search
    wording: Our beam search, which is not the paper's rule, removes about 99% of the state pairs
    terms: {pruning screen all pruned: 1}
    paper: 99
    minimum: 98.5
