"""All settings, with their defaults, ranges and meanings.

docs/method.md says where a default departs from the papers. `store/config.py` parses overrides.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert, to_builtins

from chimesep.messages import InputError

# These are plain assignments: a `type` statement would hide the annotations from `get_args`.
Count = Annotated[int, Meta(ge=1, le=100_000)]
Seed = Annotated[int, Meta(ge=0, le=2**32)]
Fraction = Annotated[float, Meta(ge=0.01, le=0.99)]
Weight = Annotated[float, Meta(ge=0, le=1000)]
Ridge = Annotated[float, Meta(ge=1e-6, le=1000)]
VarianceFloor = Annotated[float, Meta(ge=1e-4, le=1)]
ExampleCount = Annotated[int, Meta(ge=0, le=10**6)]
Snr = Annotated[int, Meta(ge=-40, le=60)]
Decibels = Annotated[tuple[Snr, ...], Meta(min_length=1)]
Conditions = Annotated[tuple[Snr | Literal["clean"], ...], Meta(min_length=1)]
FrameMs = Annotated[float, Meta(ge=10, le=256)]
HopMs = Annotated[float, Meta(ge=2, le=100)]
Penalty = Weight | Literal["auto"]
Solver = Literal["active-set", "multiplicative"]
LanguageModel = Literal["auto", "bigram", "uniform"]
Search = Literal["screen", "prune", "full"]
CHIME_SNRS = (9, 6, 3, 0, -3, -6)


def make_range(lowest: float, highest: float) -> Meta:
    """Return the annotation for an inclusive range."""
    return Meta(ge=lowest, le=highest)


class Section(Struct, frozen=True):
    """A group of settings. The string in a field's annotation describes the setting."""

    def __post_init__(self) -> None:
        for key, annotation in type(self).__annotations__.items():
            value = getattr(self, key)
            try:
                convert(to_builtins(value, enc_hook=lambda number: number.tolist()), annotation)
            except (ValidationError, AttributeError) as error:
                name = f"{type(self).__name__}.{key}"
                raise InputError(f"{name} cannot be {value!r}: {error}") from None


class Corpus(Section, frozen=True):
    """Selection of speech from a corpus."""

    max_sentences: Annotated[Count, "maximum per speaker"] = 500
    held_out: Annotated[Fraction, "fraction held out if there is no test or devel set"] = 0.1
    max_rate: Annotated[int, make_range(4000, 96_000), "Hz; faster audio is resampled"] = 16000
    separation_speakers: Annotated[Count, "second paper; balanced by gender"] = 10
    seed: Seed = 0
    max_speakers: Annotated[Count, "with a model each; more are clustered"] = 100
    state_ms: Annotated[float, make_range(15, 200), "per state, if a word has no size"] = 30.0
    language_model: Annotated[LanguageModel, "bigram or uniform; auto: see docs/grammars.md"] = (
        "auto"
    )


class Clusters(Section, frozen=True):
    """Clusters of training speakers, who are too many or say too little for a model each."""

    count: Annotated[int, make_range(1, 100)] = 8
    variance_floor: Annotated[VarianceFloor, "replaces gmm's for gmm-clean"] = 0.6
    silence_deficit: Annotated[Weight, "replaces gmm's"] = 12.0
    rare_examples: Annotated[ExampleCount, "replaces gmm's"] = 40
    shrinkage: Annotated[Ridge, "replaces mapping's"] = 1000.0


class Simulate(Section, frozen=True):
    """Simulation of a noisy corpus from clean speech."""

    snrs: Annotated[Conditions, "dB, or clean"] = CHIME_SNRS
    test_sentences: Annotated[Count, "maximum; each is mixed at every SNR"] = 600
    seed: Seed = 0


class Features(Section, frozen=True):
    """The first paper's mel spectrograms."""

    bands: Annotated[int, make_range(13, 128)] = 40
    frame_ms: FrameMs = 25.0
    hop_ms: HopMs = 10.0
    span: Annotated[int, make_range(1, 100), "frames per atom"] = 25


class Noise(Section, frozen=True):
    """Noise atoms."""

    atoms: Annotated[int, make_range(1, 10_000), "per utterance, from its context"] = 250
    step: Annotated[int, make_range(1, 100), "frames between atoms"] = 5


class MultiCondition(Section, frozen=True):
    """Multi-condition training data for gmm-mc."""

    snrs: Annotated[Decibels, "dB"] = CHIME_SNRS
    copies: Annotated[int, make_range(1, 50), "per sentence, cycling through the SNRs"] = 6
    max_sentences: Annotated[Count, "total; limits the copies, to no fewer than one"] = 20000


class Gmm(Section, frozen=True):
    """Training of the GMM-HMM recogniser."""

    gaussians: Annotated[int, make_range(1, 64), "per state"] = 7
    flat_passes: Annotated[Count, "with one Gaussian, from a uniform segmentation"] = 8
    split_passes: Annotated[Count, "after each doubling of the Gaussians"] = 3
    speaker_passes: Annotated[int, make_range(0, 100)] = 4
    prior_frames: Annotated[float, make_range(0.1, 1e6), "weight of the MAP prior"] = 8.0
    variance_floor: Annotated[VarianceFloor, "fraction of the global variance"] = 0.3
    log_floor: Annotated[float, make_range(1e-6, 10), "times the mean; added before the log"] = 0.1
    silence_deficit: Annotated[Weight, "maximum, in log likelihood below the best state"] = 16.0
    rare_examples: Annotated[ExampleCount, "a word with fewer shares Gaussians"] = 0


class Decode(Section, frozen=True):
    """Recognition with the GMMs."""

    word_penalty: Annotated[Penalty, "word insertion penalty; auto: see tuning"] = "auto"
    language_weight: Annotated[Weight, "of a bigram, and of a grammar's weights"] = 10.0


class Tuning(Section, frozen=True):
    """Noisy training speech, on which each system's word insertion penalty is tuned."""

    sentences: Annotated[Count, "cycling through multi_condition.snrs"] = 180


class Bases(Section, frozen=True):
    """Speech atoms."""

    share: Annotated[Fraction, "of the training sentences; the rest are held out"] = 0.6


class Factorise(Section, frozen=True):
    """Equation 8's weights, as multiples of the atoms' mean L1 norm, and its solver."""

    solver: Annotated[Solver, "or multiplicative: equation 9"] = "active-set"
    speech_l1: Weight = 0.1
    noise_l1: Annotated[Weight, "the paper misprints this as 0.85"] = 0.085
    group_weight: Annotated[Weight, "for the system ms-group"] = 0.1
    tolerance: Annotated[float, make_range(1e-8, 0.1), "active-set: relative cost decrease"] = 1e-3
    iterations: Annotated[Count, "of the multiplicative solver"] = 300


class Sid(Section, frozen=True):
    """Speaker identification by sparse discriminant analysis."""

    form: Annotated[Literal["shrunk", "plain"], "or plain: the paper's classifier"] = "shrunk"
    nonzeros: Annotated[Count, "per discriminant direction"] = 500
    ridge: Annotated[Ridge, "L2 weight, relative to the mean variance; plain: 10 times this"] = 0.1
    power: Annotated[float, make_range(0.1, 2), "shrunk: exponent of the summed activations"] = 0.5
    shrinkage: Annotated[float, make_range(0, 1), "shrunk: LDA's weight"] = 0.75


class Mapping(Section, frozen=True):
    """The linear mapping from activations to states."""

    form: Annotated[Literal["shrunk", "plain"], "or plain: the paper's regression"] = "shrunk"
    ridge: Annotated[Ridge, "relative to the mean energy of an atom's activations"] = 0.01
    shrinkage: Annotated[Ridge, "shrunk: ridge of the speaker-dependent residuals"] = 3.0


class Classify(Section, frozen=True):
    """Recognition by sparse classification."""

    floor: Annotated[float, make_range(1e-12, 1), "added to each state's posterior"] = 0.001
    word_penalty: Annotated[Penalty, "as decode.word_penalty"] = "auto"
    language_weight: Annotated[Weight, "as decode.language_weight"] = 4.0


class Mix(Section, frozen=True):
    """Two-talker test mixtures."""

    mixtures: Annotated[Count, "per condition; the paper has 10"] = 100
    seed: Seed = 0


class Keywords(Section, frozen=True):
    """For make ssc-keywords."""

    cue: Annotated[str, "the word that marks the target talker"] = "white"
    ratios: Annotated[Decibels, "target-to-masker ratios in dB"] = (6, 3, 0, -3, -6, -9)


class Spectra(Section, frozen=True):
    """The second paper's spectrograms."""

    frame_ms: FrameMs = 64.0
    hop_ms: HopMs = 16.0
    count: Annotated[float, make_range(0.1, 100_000), "mean total count per frame"] = 30.0


class Nhmm(Section, frozen=True):
    """Training a talker's N-HMM."""

    components: Annotated[int, make_range(1, 100), "per state"] = 10
    iterations: Count = 20
    over_relaxation: Annotated[float, make_range(1, 1.9), "step size; 1 is plain EM"] = 1.7


class Nfhmm(Section, frozen=True):
    """Separation with the N-FHMM."""

    search: Annotated[Search, "or prune: section 3.3; or full"] = "screen"
    iterations: Count = 30
    free_iterations: Annotated[Count, "iterations for two enrolled speakers"] = 10
    threshold: Annotated[float, make_range(-1e9, -20), "prune: minimum log posterior"] = -1000.0


class Plca(Section, frozen=True):
    """The second paper's baseline."""

    components: Annotated[
        Annotated[int, make_range(1, 2000)] | Literal["auto"],
        "per speaker; auto: tuned on mixtures of training speech",
    ] = "auto"
    iterations: Count = 60


class Score(Section, frozen=True):
    """The tables."""

    resamples: Annotated[int, make_range(100, 100_000), "for intervals and paired tests"] = 2000


class Recordings(Section, frozen=True):
    """The commands on users' audio files."""

    method: Annotated[Literal["paper", "tuned"], "or tuned, which --preset tuned sets"] = "paper"


class Beamformer(Section, frozen=True):
    """PRESET=tuned: the beamformer."""

    loading: Annotated[Ridge, "diagonal loading, relative to each bin's power"] = 0.003
    utterance_weight: Annotated[Ridge, "in the covariance; the noise context has 1"] = 0.03


class Network(Section, frozen=True):
    """PRESET=tuned: the networks that score states and speakers."""

    width: Annotated[int, make_range(1, 4096), "of the hidden layers"] = 128
    members: Annotated[int, make_range(1, 32), "networks in the ensemble"] = 4
    steps: Annotated[Count, "for 500 sentences; scaled by sqrt(sentences / 500)"] = 160


class Fusion(Section, frozen=True):
    """PRESET=tuned: score fusion of the networks with the papers' methods."""

    gmm_weight: Annotated[Weight, "of the GMM log likelihoods; the networks have 1"] = 0.1
    sda_weight: Annotated[Weight, "of the SDA scores; the speaker network has 1"] = 3.0
    word_penalty: Annotated[Penalty, "as decode.word_penalty"] = "auto"


class Exemplars(Section, frozen=True):
    """PRESET=tuned: the training frames that refine a separation."""

    frame_ms: FrameMs = 96.0
    top_hz: Annotated[float, make_range(500, 48_000), "highest frequency that is refined"] = 4000.0


class Refine(Section, frozen=True):
    """Refining a separation: with PRESET=tuned, and for enrolled voices."""

    rounds: Annotated[int, make_range(1, 20), "of neighbour search and fitting"] = 2
    neighbours: Annotated[int, make_range(1, 1000), "per frame and talker"] = 20
    iterations: Count = 60
    sparsity: Annotated[float, make_range(0, 1), "weights get the exponent 1 + sparsity"] = 0.02
    enrolled_rounds: Annotated[
        int, make_range(1, 20), "for enrolled voices, after the corrector"
    ] = 1
    enrolled_iterations: Count = 25
    enrolled_sparsity: Annotated[float, make_range(0, 1)] = 0.04


class Voices(Section, frozen=True):
    """For make voices."""

    minutes: Annotated[
        tuple[Annotated[float, make_range(0.2, 10)], ...], Meta(min_length=1), "of enrolment"
    ] = (0.5, 1.0, 5.0)
    pairs: Annotated[Count, "mixtures per condition"] = 24


class Finder(Section, frozen=True):
    """make finder: training of the bundled speech finder."""

    batches: Annotated[Count, "of 33 s of noisy speech each"] = 13000


class Corrector(Section, frozen=True):
    """make corrector: training of the bundled mask corrector."""

    examples: Annotated[Count, "two-talker mixtures of four seconds"] = 2400
    updates: Annotated[int, make_range(1, 10**7), "on one minute of mixtures each"] = 1750


class Settings(Struct, frozen=True):
    """All the sections.

    >>> Settings(factorise=Factorise(group_weight=0.2)).factorise.speech_l1
    0.1
    """

    corpus: Corpus = Corpus()
    clusters: Clusters = Clusters()
    simulate: Simulate = Simulate()
    features: Features = Features()
    noise: Noise = Noise()
    multi_condition: MultiCondition = MultiCondition()
    gmm: Gmm = Gmm()
    decode: Decode = Decode()
    tuning: Tuning = Tuning()
    bases: Bases = Bases()
    factorise: Factorise = Factorise()
    sid: Sid = Sid()
    mapping: Mapping = Mapping()
    classify: Classify = Classify()
    mix: Mix = Mix()
    keywords: Keywords = Keywords()
    spectra: Spectra = Spectra()
    nhmm: Nhmm = Nhmm()
    nfhmm: Nfhmm = Nfhmm()
    plca: Plca = Plca()
    score: Score = Score()
    recordings: Recordings = Recordings()
    beamformer: Beamformer = Beamformer()
    network: Network = Network()
    fusion: Fusion = Fusion()
    exemplars: Exemplars = Exemplars()
    refine: Refine = Refine()
    voices: Voices = Voices()
    finder: Finder = Finder()
    corrector: Corrector = Corrector()


DEFAULTS = Settings()
