# Each result table's title, system labels, tested comparisons and published values. TableInfo in
# catalogue.py describes the keys. Published accuracies run from 9 dB to -6 dB, and end with their
# mean. A dash marks a value that the paper does not give, or that is missing from our copy of it.

sid:
  title: "Table 1: speaker identification rate (%)"
  short_title: Speaker identification
  kind: speaker-scores
  paper: first
  published_on: CHiME-1, by Hurmalainen, Saeidi and Virtanen (2012)
  systems:
    sda-l1: the paper's classifier, no group sparsity
    sda: the paper's classifier, group sparsity
    ms-l1: our classifier, no group sparsity
    ms-group: our classifier, group sparsity
    most-active: highest total activation, group sparsity
    tuned: beamformer and group sparsity
    tuned-mono: group sparsity and a neural network, channels averaged
  comparisons: [[sda, sda-l1], [ms-group, ms-l1], [ms-group, sda], [ms-group, most-active],
                [tuned, ms-group], [tuned-mono, ms-group]]
  columns: &snrs [9dB, 6dB, 3dB, 0dB, -3dB, -6dB, avg]
  published:
    sda: 99.7 99.3 99.2 96.7 93.7 85.7 95.7

enhancement:
  title: "Table 2: recognition with GMMs, without and with enhancement (%)"
  short_title: GMMs and enhancement
  kind: words
  paper: first
  published_on: CHiME-1, by Hurmalainen, Saeidi and Virtanen (2012)
  systems:
    gmm-clean: clean models, no enhancement
    gmm-mc: multi-condition models, no enhancement
    gmm-mc-adapted: multi-condition models weighted by likelihood, no enhancement
    unadapted: group sparsity, speaker-independent models
    ms-l1: all speakers' bases
    ms-group: all speakers' bases, group sparsity
    ss: the true speaker's basis
    tuned: beamformer, neural networks and GMMs
    tuned-mono: neural networks and GMMs, channels averaged
  comparisons: [[gmm-mc, gmm-clean], [ms-l1, gmm-mc], [ms-group, ms-l1], [ss, ms-group], [ss, gmm-mc],
                [tuned, ss], [tuned-mono, ss], [gmm-mc-adapted, gmm-mc], [unadapted, gmm-mc],
                [ms-group, unadapted]]
  unprocessed: gmm-mc
  columns: *snrs
  published:
    gmm-clean: "- - - - - 30.3 -"
    gmm-mc: 91.3 86.8 81.7 72.8 61.1 54.5 74.7
    ms-l1: 92.6 90.3 88.2 84.5 75.6 69.8 83.5
    ms-group: "- - - - - - 83.8"
    ss: 93.0 91.2 90.0 85.2 79.0 72.9 85.2

sc:
  title: "Table 3: recognition by sparse classification (%)"
  short_title: Sparse classification
  kind: words
  paper: first
  published_on: CHiME-1, by Hurmalainen, Saeidi and Virtanen (2012)
  systems:
    ms-l1: all speakers' bases
    ms-group: all speakers' bases, group sparsity
    ss: the true speaker's basis
  comparisons: [[ms-group, ms-l1], [ss, ms-group]]
  columns: *snrs
  published:
    ms-l1: 89.3 87.7 81.5 78.0 68.1 57.9 77.1
    ms-group: 90.4 88.4 85.7 80.8 73.4 64.3 80.5
    ss: 89.8 89.0 84.3 81.8 73.9 65.8 80.8

quality:
  title: Quality of the enhanced speech
  short_title: Quality
  kind: quality
  paper: first
  description: The reference is the reverberant clean speech. Channels are averaged. SI-SDR is in dB.
  systems:
    noisy: unprocessed
    ms-l1: all speakers' bases
    ms-group: all speakers' bases, group sparsity
    ss: the true speaker's basis
    tuned: beamformer and enhancement
  comparisons: [[ms-l1, noisy], [ms-group, noisy], [ms-group, ms-l1], [ss, ms-group], [tuned, ss]]
  unprocessed: noisy

recordings:
  title: "Long recordings, processed by the commands for audio files (dB; %)"
  short_title: Long recordings
  item: recordings
  systems:
    noisy: unprocessed
    enhance: the bundled mask network
    sc-decode: word accuracy over all words
    sid: identification of the first speaker
  comparisons: [[enhance, noisy]]

separation:
  title: "Table 1: two-talker separation (dB)"
  short_title: Two-talker separation
  kind: ratios
  paper: second
  published_on: the Speech Separation Challenge's training set, by Mysore and Smaragdis (2012)
  systems:
    nfhmm: N-FHMM
    tuned: N-FHMM, tuned
    blind: N-FHMM, speaker identities not given
    transcript: N-FHMM, given the true words
    word-loop: N-FHMM, word models in any order
    no-grammar: N-FHMM, states in any order
    plca: PLCA
    oracle: oracle ratio mask
    mixture: unprocessed
  item: mixtures
  comparisons: [[nfhmm, plca], [no-grammar, plca], [word-loop, no-grammar], [nfhmm, word-loop],
                [transcript, nfhmm], [nfhmm, no-grammar], [tuned, nfhmm], [blind, nfhmm]]
  unprocessed: mixture
  excluded:
    plca same-talker: PLCA is left out for same-talker mixtures. Its two dictionaries are then
      identical, so each output is half the mixture.
  columns: [sir, sar, sdr, si-sdr]
  published:
    nfhmm different-gender: 14.91 10.29 8.78 -
    plca different-gender: 7.96 9.08 4.86 -
    nfhmm same-gender: 13.88 9.89 8.24 -
    plca same-gender: 5.11 8.77 2.85 -

pruning:
  title: State pairs pruned by the row nfhmm, by nfhmm.search (%)
  hidden_because: Only the claim about pruning uses it.
  item: mixtures

voices:
  title: Two-talker separation, after untranscribed enrolment (dB)
  short_title: Separation
  systems:
    nfhmm: ergodic N-FHMM
    tuned: ergodic N-FHMM and mask refinement, as in nfhmm-separate
    plca: PLCA
    oracle: oracle ratio mask
  item: mixtures
  comparisons: [[nfhmm, plca], [tuned, nfhmm]]

voices-sid:
  title: Speaker identification rate, by the amount of untranscribed enrolment (%)
  short_title: Identification
  item: excerpts

pair:
  title: Identification of both talkers from the mixture (%)
  short_title: Talker pair identification
  kind: separation
  condition: talkers
  item: mixtures

# score divides a row of this table among the next four tables.
keywords:
  title: Target keyword accuracy (%)
  kind: target-words

keywords-different-gender:
  title: Target keyword accuracy, different-gender masker (%)
  short_title: Different gender
  condition: target-to-masker ratio
  item: mixtures

keywords-same-gender:
  title: Target keyword accuracy, same-gender masker (%)
  short_title: Same gender
  condition: target-to-masker ratio
  item: mixtures

keywords-unknown-gender:
  title: Target keyword accuracy, different-talker masker (%)
  short_title: Different talker
  condition: target-to-masker ratio
  item: mixtures

keywords-same-talker:
  title: Target keyword accuracy, same-talker masker (%)
  short_title: Same talker
  condition: target-to-masker ratio
  item: mixtures
