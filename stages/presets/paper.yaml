# Every setting, at its default. `chimesep settings` prints this list from chimesep/settings.py.
# Change one with SET="factorise.group_weight=0.2", --set, or a copy of this file as --config.

# Selection of speech from a corpus.
corpus:
  max_sentences: 500  # maximum per speaker
  held_out: 0.1  # fraction held out if there is no test or devel set
  max_rate: 16000  # Hz; faster audio is resampled
  separation_speakers: 10  # second paper; balanced by gender
  seed: 0
  max_speakers: 100  # with a model each; more are clustered
  state_ms: 30  # per state, if a word has no size
  language_model: auto  # bigram or uniform; auto: see docs/grammars.md

# Clusters of training speakers, who are too many or say too little for a model each.
clusters:
  count: 8
  variance_floor: 0.6  # replaces gmm's for gmm-clean
  silence_deficit: 12  # replaces gmm's
  rare_examples: 40  # replaces gmm's
  shrinkage: 1000  # replaces mapping's

# Simulation of a noisy corpus from clean speech.
simulate:
  snrs: [9,6,3,0,-3,-6]  # dB, or clean
  test_sentences: 600  # maximum; each is mixed at every SNR
  seed: 0

# The first paper's mel spectrograms.
features:
  bands: 40
  frame_ms: 25
  hop_ms: 10
  span: 25  # frames per atom

# Noise atoms.
noise:
  atoms: 250  # per utterance, from its context
  step: 5  # frames between atoms

# Multi-condition training data for gmm-mc.
multi_condition:
  snrs: [9,6,3,0,-3,-6]  # dB
  copies: 6  # per sentence, cycling through the SNRs
  max_sentences: 20000  # total; limits the copies, to no fewer than one

# Training of the GMM-HMM recogniser.
gmm:
  gaussians: 7  # per state
  flat_passes: 8  # with one Gaussian, from a uniform segmentation
  split_passes: 3  # after each doubling of the Gaussians
  speaker_passes: 4
  prior_frames: 8  # weight of the MAP prior
  variance_floor: 0.3  # fraction of the global variance
  log_floor: 0.1  # times the mean; added before the log
  silence_deficit: 16  # maximum, in log likelihood below the best state
  rare_examples: 0  # a word with fewer shares Gaussians

# Recognition with the GMMs.
decode:
  word_penalty: auto  # word insertion penalty; auto: see tuning
  language_weight: 10  # of a bigram, and of a grammar's weights

# Noisy training speech, on which each system's word insertion penalty is tuned.
tuning:
  sentences: 180  # cycling through multi_condition.snrs

# Speech atoms.
bases:
  share: 0.6  # of the training sentences; the rest are held out

# Equation 8's weights, as multiples of the atoms' mean L1 norm, and its solver.
factorise:
  solver: active-set  # or multiplicative: equation 9
  speech_l1: 0.1
  noise_l1: 0.085  # the paper misprints this as 0.85
  group_weight: 0.1  # for the system ms-group
  tolerance: 0.001  # active-set: relative cost decrease
  iterations: 300  # of the multiplicative solver

# Speaker identification by sparse discriminant analysis.
sid:
  form: shrunk  # or plain: the paper's classifier
  nonzeros: 500  # per discriminant direction
  ridge: 0.1  # L2 weight, relative to the mean variance; plain: 10 times this
  power: 0.5  # shrunk: exponent of the summed activations
  shrinkage: 0.75  # shrunk: LDA's weight

# The linear mapping from activations to states.
mapping:
  form: shrunk  # or plain: the paper's regression
  ridge: 0.01  # relative to the mean energy of an atom's activations
  shrinkage: 3  # shrunk: ridge of the speaker-dependent residuals

# Recognition by sparse classification.
classify:
  floor: 0.001  # added to each state's posterior
  word_penalty: auto  # as decode.word_penalty
  language_weight: 4  # as decode.language_weight

# Two-talker test mixtures.
mix:
  mixtures: 100  # per condition; the paper has 10
  seed: 0

# For make ssc-keywords.
keywords:
  cue: white  # the word that marks the target talker
  ratios: [6,3,0,-3,-6,-9]  # target-to-masker ratios in dB

# The second paper's spectrograms.
spectra:
  frame_ms: 64
  hop_ms: 16
  count: 30  # mean total count per frame

# Training a talker's N-HMM.
nhmm:
  components: 10  # per state
  iterations: 20
  over_relaxation: 1.7  # step size; 1 is plain EM

# Separation with the N-FHMM.
nfhmm:
  search: screen  # or prune: section 3.3; or full
  iterations: 30
  free_iterations: 10  # iterations for two enrolled speakers
  threshold: -1000  # prune: minimum log posterior

# The second paper's baseline.
plca:
  components: auto  # per speaker; auto: tuned on mixtures of training speech
  iterations: 60

# The tables.
score:
  resamples: 2000  # for intervals and paired tests

# The commands on users' audio files.
recordings:
  method: paper  # or tuned, which --preset tuned sets

# PRESET=tuned: the beamformer.
beamformer:
  loading: 0.003  # diagonal loading, relative to each bin's power
  utterance_weight: 0.03  # in the covariance; the noise context has 1

# PRESET=tuned: the networks that score states and speakers.
network:
  width: 128  # of the hidden layers
  members: 4  # networks in the ensemble
  steps: 160  # for 500 sentences; scaled by sqrt(sentences / 500)

# PRESET=tuned: score fusion of the networks with the papers' methods.
fusion:
  gmm_weight: 0.1  # of the GMM log likelihoods; the networks have 1
  sda_weight: 3  # of the SDA scores; the speaker network has 1
  word_penalty: auto  # as decode.word_penalty

# PRESET=tuned: the training frames that refine a separation.
exemplars:
  frame_ms: 96
  top_hz: 4000  # highest frequency that is refined

# Refining a separation: with PRESET=tuned, and for enrolled voices.
refine:
  rounds: 2  # of neighbour search and fitting
  neighbours: 20  # per frame and talker
  iterations: 60
  sparsity: 0.02  # weights get the exponent 1 + sparsity
  enrolled_rounds: 1  # for enrolled voices, after the corrector
  enrolled_iterations: 25
  enrolled_sparsity: 0.04

# For make voices.
voices:
  minutes: [0.5,1,5]  # of enrolment
  pairs: 24  # mixtures per condition

# make finder: training of the bundled speech finder.
finder:
  batches: 13000  # of 33 s of noisy speech each

# make corrector: training of the bundled mask corrector.
corrector:
  examples: 2400  # two-talker mixtures of four seconds
  updates: 1750  # on one minute of mixtures each
