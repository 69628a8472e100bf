"""The GMM-HMM recogniser. It also force-aligns the training speech for both papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import group_indices_by_name
from chimesep.dsp.activity import detect_pauses
from chimesep.dsp.mel import MelBank, compute_mfcc, normalise_mean
from chimesep.hmm import training
from chimesep.hmm.gmm import GmmHmm, compute_moments
from chimesep.hmm.graph import SILENCE, Graph, build_sentence_graph
from chimesep.hmm.sharing import share_gaussians
from chimesep.hmm.training import Sentence, SufficientStatistics
from chimesep.messages import InputError
from chimesep.models.decoding import StateScores
from chimesep.models.model import (
    ArtefactContent,
    Checkpointer,
    MapFunction,
    Model,
    get_speaker_entry,
    run_without_checkpoint,
)
from chimesep.models.traits import GRAMMAR, get_mel_traits, load_artefact_grammar, load_mel_bank
from chimesep.models.validation import check_spectrogram, check_spectrograms
from chimesep.settings import DEFAULTS, Gmm
from chimesep.store.artefact import Arrays, Artefact

SENTENCES_PER_SHARD = 50  # one shard is one parallel task
# For speed, all but the last speaker-independent pass subsample the sentences towards this ratio.
FRAMES_PER_GAUSSIAN = 100
# A prior this weak only preserves the parameters of a Gaussian to which no frame is assigned.
WEAK_PRIOR_FRAMES = 0.01
# With a smaller fraction of pause frames in training, there is no silence state, as in the papers.
MIN_PAUSE_FRACTION = 0.12
MAX_FRAME_LOG_RATIO = 6  # limits the effect of one frame on a speaker's score
LIKELIHOOD_SHARPNESS = 3.0  # speakers' weights are the softmax of this times their scores
WORD_PENALTY = 40.0  # used if there is no tuning speech on which to select a penalty
PARAMETER_NAMES = [field.name for field in fields(GmmHmm)]
STORED_PARAMETER_NAMES = ("weights", "means", "variances", "stay")  # in the same order
INDEPENDENT_PREFIX = "independent_"  # of the stored arrays of the speaker-independent model

# A known speaker's name; the weight of each known speaker in an unseen one; or None.
type Speaker = str | Mapping[str, float] | None


class Alignment(NamedTuple):
    """The forced alignment of one utterance."""

    states: np.ndarray  # (frames,) state indices, with -1 in a pause
    words: np.ndarray  # (words, 3): word index, start frame and end frame


@dataclass(frozen=True)
class Recogniser(Model):
    """Whole-word GMM-HMMs on MFCCs: one for each speaker, and one for unseen speakers.

    Spectrograms have shape (frames, bands), and are computed by `mel`. If the training speech has
    pauses, an extra last state models silence.

    >>> from chimesep import Grammar, mel_bank
    >>> grammar = Grammar.parse({"slots": [{"words": ["up", "down"]}]})
    >>> up = np.eye(40).repeat(2, axis=0)
    >>> training_set = [up, up[::-1]], [["up"], ["down"]], ["ann", "ann"]
    >>> recogniser = Recogniser.fit(*training_set, grammar=grammar, mel=mel_bank(16000))
    >>> grammar.decode(recogniser.decode(up[::-2], "ann")[:, 0])
    ['down']
    """

    kind = "gmm"
    gmms: dict[str, GmmHmm]  # by speaker
    grammar: Grammar
    mel: MelBank
    log_floor: float
    independent_gmm: GmmHmm | None = None  # formats 1 and 2 do not have it
    max_silence_deficit: float = DEFAULTS.gmm.silence_deficit

    @classmethod
    def fit(
        cls,
        spectrograms: Sequence[np.ndarray],
        transcripts: Sequence[Sequence[str]],
        speakers: Sequence[str],
        *,
        grammar: Grammar,
        mel: MelBank,
        states: Sequence[np.ndarray] | None = None,
        options: Gmm = DEFAULTS.gmm,
        map: MapFunction = map,
        checkpoint: Checkpointer = run_without_checkpoint,
    ) -> Self:
        """Train a speaker-independent model from a flat start, and MAP-adapt it to each speaker.

        If `states` gives the state index of every frame, this alignment stays fixed. Use that for
        noisy speech, on which a flat start does not find the alignment.
        """
        check_spectrograms(spectrograms, mel.bands)
        mfccs = list(map(partial(compute_mfcc, floor=options.log_floor), spectrograms))
        sentences: list[Sentence]
        initial_sentences: list[Sentence]
        if states:
            sentences = initial_sentences = list(zip(mfccs, states, strict=True))
            has_silence = any(labels.min() == SILENCE for labels in states)
        else:
            hop_seconds = mel.stft.hop_seconds
            pause_masks = [detect_pauses(spectrogram, hop_seconds) for spectrogram in spectrograms]
            has_silence = bool(np.concatenate(pause_masks).mean() > MIN_PAUSE_FRACTION)
            sentences = []
            initial_sentences = []
            for mfcc, words, is_pause in zip(mfccs, transcripts, pause_masks, strict=True):
                graph = _build_alignment_graph(words, len(mfcc), grammar, has_silence)
                sentences.append((mfcc, graph))
                uniform_labels = training.segment_uniformly(
                    len(mfcc), graph, is_pause if has_silence else None
                )
                initial_sentences.append((mfcc, uniform_labels))
        state_count = sum(grammar.states) + has_silence
        independent_model = _train_speaker_independent_model(
            initial_sentences, sentences, state_count, options, map, checkpoint
        )
        if options.rare_examples:
            aligned = map(partial(training.align_sentence, independent_model), sentences)
            independent_model = share_gaussians(independent_model, aligned, options.rare_examples)
        indices_by_speaker = group_indices_by_name(speakers)
        speaker_sentences = [
            [sentences[index] for index in indices] for indices in indices_by_speaker.values()
        ]
        gmms = map(
            partial(_adapt_to_speaker, independent_model, options=options), speaker_sentences
        )
        gmms_by_speaker = dict(zip(indices_by_speaker, gmms, strict=True))
        return cls(
            gmms_by_speaker,
            grammar,
            mel,
            options.log_floor,
            _convert_to_float32(independent_model),
            options.silence_deficit,
        )

    def scores(self, spectrogram: np.ndarray, speaker: Speaker = None) -> StateScores:
        """Return the log likelihood of every state in every frame, under the model of `speaker`.

        For an unseen speaker, give None, or a weight for each known speaker.
        """
        check_spectrogram(spectrogram, self.mel.bands)
        gmm = self._select_gmm(speaker)
        scores = gmm.compute_log_likelihoods(compute_mfcc(spectrogram, self.log_floor))
        if self.grammar.has_silence_state(len(gmm.self_loop_probability)):
            # A pause may contain any noise, so the log likelihood of silence has a lower bound.
            lower_bounds = scores.max(axis=1) - self.max_silence_deficit
            np.maximum(scores[:, -1], lower_bounds, out=scores[:, -1])
        return StateScores(
            scores, gmm.self_loop_probability, self.grammar, DEFAULTS.decode.language_weight
        )

    def decode(
        self, spectrogram: np.ndarray, speaker: Speaker = None, word_penalty: float = WORD_PENALTY
    ) -> np.ndarray:
        """Return (words, 3) rows: the word's index in the grammar, start frame and end frame."""
        return self.scores(spectrogram, speaker).decode_words(word_penalty)

    def compute_speaker_scores(self, spectrogram: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return each speaker's mean log likelihood ratio per frame, with shape (speakers,).

        The ratio is relative to the median speaker, given the (frames,) alignment `states`. Frames
        whose state is -1 are excluded.
        """
        check_spectrogram(spectrogram, self.mel.bands)
        speech_frames = np.flatnonzero(states >= 0)
        if not len(speech_frames):
            return np.zeros(len(self.gmms))
        trimmed = normalise_mean(spectrogram[speech_frames[0] : speech_frames[-1] + 1])
        moments = compute_moments(compute_mfcc(trimmed, self.log_floor))
        moments = moments[speech_frames - speech_frames[0], :, None]
        speech_states = states[speech_frames]
        log_densities = [gmm.coefficients[speech_states] @ moments for gmm in self.gmms.values()]
        log_likelihoods = logsumexp(log_densities, axis=(2, 3))
        log_ratios = log_likelihoods - np.median(log_likelihoods, axis=0)
        return np.clip(log_ratios, -MAX_FRAME_LOG_RATIO, MAX_FRAME_LOG_RATIO).mean(axis=1)

    def estimate_speaker_weights(self, spectrogram: np.ndarray) -> dict[str, float]:
        """Weight the known speakers by their likelihood along the speaker-independent best path."""
        _, states = self.scores(spectrogram).decode_path(WORD_PENALTY)
        weights = softmax(LIKELIHOOD_SHARPNESS * self.compute_speaker_scores(spectrogram, states))
        return dict(zip(self.gmms, weights.tolist(), strict=True))

    def align(self, spectrogram: np.ndarray, words: Sequence[str], speaker: Speaker) -> Alignment:
        """Return the forced alignment of `spectrogram` with the transcript `words`."""
        check_spectrogram(spectrogram, self.mel.bands)
        gmm = self._select_gmm(speaker)
        has_silence = self.grammar.has_silence_state(len(gmm.self_loop_probability))
        graph = _build_alignment_graph(words, len(spectrogram), self.grammar, has_silence)
        path = gmm.decode_features(compute_mfcc(spectrogram, self.log_floor), graph)
        return Alignment(graph.state[path.nodes].astype(np.int16), path.extract_words(graph))

    def _select_gmm(self, speaker: Speaker) -> GmmHmm:
        if isinstance(speaker, Mapping) and (total := sum(speaker.values())):
            # All models are adapted from one, so their Gaussians correspond and can be averaged.
            gmms = [get_speaker_entry(self.gmms, name) for name in speaker]
            weights = np.array([*speaker.values()], np.float32) / np.float32(total)
            stacks = ([getattr(gmm, name) for gmm in gmms] for name in PARAMETER_NAMES)
            return GmmHmm(*(np.tensordot(weights, stack, 1) for stack in stacks))
        if speaker and isinstance(speaker, str):
            return get_speaker_entry(self.gmms, speaker)
        if not self.independent_gmm:
            raise InputError(
                "this recogniser was stored without a model for unseen speakers: name one of its "
                "speakers, or train it again"
            )
        return self.independent_gmm

    def to_artefact(self) -> ArtefactContent:
        arrays = {"speakers": np.array(list(self.gmms))}
        for stored_name, name in zip(STORED_PARAMETER_NAMES, PARAMETER_NAMES, strict=True):
            arrays[stored_name] = np.stack([getattr(gmm, name) for gmm in self.gmms.values()])
            if self.independent_gmm:
                arrays[INDEPENDENT_PREFIX + stored_name] = getattr(self.independent_gmm, name)
        traits = {**get_mel_traits(self.mel), GRAMMAR: self.grammar.to_json()}
        info = {"log_floor": self.log_floor, "silence_deficit": self.max_silence_deficit}
        return ArtefactContent(arrays=arrays, traits=traits, info=info)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        gmms = map(GmmHmm, *(artefact[name] for name in STORED_PARAMETER_NAMES), strict=True)
        independent_names = [INDEPENDENT_PREFIX + name for name in STORED_PARAMETER_NAMES]
        independent = [artefact[name] for name in independent_names if name in artefact.names]
        return cls(
            gmms=dict(zip(artefact["speakers"].tolist(), gmms, strict=True)),
            grammar=load_artefact_grammar(artefact),
            mel=load_mel_bank(artefact),
            log_floor=artefact.info["log_floor"],
            independent_gmm=GmmHmm(*independent) if independent else None,
            max_silence_deficit=artefact.info.get("silence_deficit", DEFAULTS.gmm.silence_deficit),
        )


def _build_alignment_graph(
    words: Sequence[str], frame_count: int, grammar: Grammar, has_silence: bool
) -> Graph:
    if untrained := [word for word in words if not grammar.has_model(word)]:
        raise InputError(f"{' '.join(words)!r} cannot be aligned: {untrained[0]!r} has no model")
    graph = build_sentence_graph(grammar.encode(words), grammar.states, silence=has_silence)
    state_count = np.sum(graph.state != SILENCE)
    if frame_count < state_count:
        raise InputError(
            f"{' '.join(words)!r} has {state_count} states, but its audio has only {frame_count} "
            "frames: remove that utterance, or reduce features.hop_ms"
        )
    return graph


def _train_speaker_independent_model(
    initial_sentences: list[Sentence],
    sentences: list[Sentence],
    state_count: int,
    options: Gmm,
    map: MapFunction,
    checkpoint: Checkpointer,
) -> GmmHmm:
    """Run Viterbi training with mixture splitting. `initial_sentences` label the first pass."""

    def run_pass(model: GmmHmm, sentences: Sequence[Sentence]) -> Arrays:
        shards = [
            sentences[start : start + SENTENCES_PER_SHARD]
            for start in range(0, len(sentences), SENTENCES_PER_SHARD)
        ]
        moments = np.zeros(model.coefficients.shape)
        visits = np.zeros(state_count)
        for statistics in map(partial(training.accumulate_statistics, model), shards):
            moments += statistics.moment_sums
            visits += statistics.visit_counts
        model = training.estimate_parameters(
            SufficientStatistics(moments, visits),
            model,
            prior_frames=WEAK_PRIOR_FRAMES,
            variance_floor=options.variance_floor,
        )
        return {name: getattr(model, name) for name in PARAMETER_NAMES}

    schedule = [1]  # the number of Gaussians per state in each pass
    first_mfcc, first_target = sentences[0]
    if isinstance(first_target, Graph):
        schedule += [1] * options.flat_passes
    while schedule[-1] < options.gaussians:
        schedule += [min(2 * schedule[-1], options.gaussians)] * options.split_passes
    model = training.init_flat_model(state_count, first_mfcc.shape[1])
    initial_labels = np.concatenate([labels for _, labels in initial_sentences])
    min_frames_per_state = int(np.bincount(initial_labels % state_count).min())
    for pass_index, gaussian_count in enumerate(schedule):
        if pass_index == 0:
            pass_sentences = initial_sentences
        elif pass_index == len(schedule) - 1:
            pass_sentences = sentences
        else:
            stride = max(min_frames_per_state // (FRAMES_PER_GAUSSIAN * gaussian_count), 1)
            pass_sentences = sentences[pass_index % stride :: stride]
        step = partial(run_pass, training.split_gaussians(model, gaussian_count), pass_sentences)
        model = GmmHmm(**checkpoint(f"pass {pass_index}", step))
    return model


def _adapt_to_speaker(independent_model: GmmHmm, sentences: list[Sentence], options: Gmm) -> GmmHmm:
    """Return the MAP estimate for one speaker, with `independent_model` as the prior."""
    model = independent_model
    for pass_index in range(options.speaker_passes):
        if pass_index % 2 == 0:  # One pass hardly changes the alignment, so reuse it for speed.
            aligned_sentences = [training.align_sentence(model, sentence) for sentence in sentences]
        model = training.estimate_parameters(
            training.accumulate_statistics(model, aligned_sentences),
            independent_model,
            prior_frames=options.prior_frames,
            variance_floor=options.variance_floor,
        )
    return _convert_to_float32(model)


def _convert_to_float32(model: GmmHmm) -> GmmHmm:
    return GmmHmm(*(getattr(model, name).astype(np.float32) for name in PARAMETER_NAMES))
