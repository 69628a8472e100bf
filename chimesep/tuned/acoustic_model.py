"""A hybrid neural acoustic model for noisy speech, and its score fusion with the GMM-HMMs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import group_indices_by_name
from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.mel import MelBank
from chimesep.models.decoding import StateScores
from chimesep.models.model import (
    ArtefactContent,
    Checkpointer,
    MapFunction,
    Model,
    get_speaker_index,
    run_without_checkpoint,
)
from chimesep.models.recogniser import Recogniser
from chimesep.models.traits import get_mel_traits, load_mel_bank
from chimesep.nmf.bases import compute_band_gains
from chimesep.settings import DEFAULTS, Fusion, Network
from chimesep.store.artefact import Artefact
from chimesep.tuned.augmentation import CleanSentence, ExampleGenerator
from chimesep.tuned.ensemble import Ensemble

LANGUAGE_WEIGHT = 5.0
WORD_PENALTY = 15.0  # used if there is no tuning speech on which to select a penalty
# The features resolve the harmonics of a voice, which distinguish it from noise.
MIN_FRAME_MS = 40
BAND_COUNT = 96
DILATIONS = (1, 1, 2, 2, 4)  # a receptive field of 0.3 s to either side
ENHANCED_WEIGHT = 0.25  # of the scores of the enhanced speech; the noisy speech has the remainder


def make_network_mel_bank(mel: MelBank) -> MelBank:
    """Return the networks' filterbank. Its frames have the same centres as those of `mel`."""
    return MelBank(replace(mel.stft, frame_ms=max(MIN_FRAME_MS, mel.stft.frame_ms)), BAND_COUNT)


@dataclass(frozen=True)
class NeuralAcousticModel(Model):
    """An ensemble that scores HMM states, given a (frames, bands) spectrogram and the speaker."""

    kind = "network"
    ensemble: Ensemble
    speakers: list[str]
    mel: MelBank  # the filterbank of the GMM-HMM recogniser
    network_mel: MelBank

    @classmethod
    def fit(
        cls,
        spectrograms: Sequence[np.ndarray],
        states: Sequence[np.ndarray],
        speakers: Sequence[str],
        *,
        noise: np.ndarray,
        grammar: Grammar,
        mel: MelBank,
        options: Network = DEFAULTS.network,
        map: MapFunction = map,
        checkpoint: Checkpointer = run_without_checkpoint,
    ) -> Self:
        """Train on clean `spectrograms`, which are mixed with the `noise` spectrogram on the fly.

        Both are computed by `make_network_mel_bank(mel)`. `states` holds the state index of every
        frame, with -1 in a pause.
        """
        names = list(group_indices_by_name(speakers))
        silence_label = sum(grammar.states)
        initial_states = np.cumsum([0, *grammar.states])  # of each word, and of silence
        sentences = []
        for spectrogram, alignment, speaker in zip(spectrograms, states, speakers, strict=True):
            labels = np.where(alignment < 0, silence_label, alignment)
            is_word_start = np.isin(labels, initial_states) & (np.diff(labels, prepend=-1) != 0)
            word_starts = np.flatnonzero(is_word_start).tolist()
            sentences.append(CleanSentence(spectrogram, labels, names.index(speaker), word_starts))
        examples = ExampleGenerator(sentences, noise, speech_as_noise=True)
        band_gains = compute_band_gains(spectrograms)
        ensemble = Ensemble.fit(examples, DILATIONS, band_gains, options, map, checkpoint)
        return cls(ensemble, names, mel, make_network_mel_bank(mel))

    def compute_log_likelihoods(self, spectrogram: np.ndarray, speaker: str) -> np.ndarray:
        """Return (frames, states) scaled log likelihoods for a spectrogram from `network_mel`."""
        speaker_index = get_speaker_index(self.speakers, speaker)
        return self.ensemble.compute_log_likelihoods(spectrogram, speaker_index, len(self.speakers))

    def fuse_scores(
        self,
        signal: np.ndarray,
        noisy: np.ndarray,
        enhanced: np.ndarray,
        speaker: str,
        recogniser: Recogniser,
        options: Fusion = DEFAULTS.fusion,
    ) -> StateScores:
        """Return 0.75 network(noisy) + 0.25 network(enhanced) + gmm_weight GMM(enhanced).

        `noisy` and `enhanced` are the recogniser's spectrograms of `signal`, which has shape
        (samples,) or (samples, channels). The networks score both, because enhancement also
        removes some speech.
        """
        network_noisy = self.network_mel(convert_to_signal(signal))
        mask = np.divide(enhanced, noisy, out=np.ones(noisy.shape, np.float32), where=noisy > 0)
        network_enhanced = network_noisy * self._interpolate_mask(mask)
        scores = (1 - ENHANCED_WEIGHT) * self.compute_log_likelihoods(network_noisy, speaker)
        scores += ENHANCED_WEIGHT * self.compute_log_likelihoods(network_enhanced, speaker)
        gmm_scores = recogniser.scores(enhanced, speaker)
        scores = scores + options.gmm_weight * gmm_scores.scores
        return gmm_scores._replace(scores=scores, language_weight=LANGUAGE_WEIGHT)

    def _interpolate_mask(self, mask: np.ndarray) -> np.ndarray:
        """Interpolate a (frames, bands) mask from the bands of `mel` to those of `network_mel`."""
        # Both filterbanks span the same mel range, with edges at band indices -1 and `mel.bands`.
        positions = np.linspace(-1, self.mel.bands, self.network_mel.bands + 2)[1:-1]
        filters = make_triangular_filters(positions, np.arange(self.mel.bands))
        return mask @ filters.astype(np.float32)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"speakers": np.array(self.speakers), **self.ensemble.to_arrays()}
        info = {"frame_ms": self.network_mel.stft.frame_ms}
        return ArtefactContent(arrays=arrays, traits=get_mel_traits(self.mel), info=info)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        mel = load_mel_bank(artefact)
        ensemble = Ensemble.from_artefact(artefact)
        frame_ms = artefact.info.get("frame_ms", mel.stft.frame_ms)  # Format 1 uses `mel` itself.
        network_mel = MelBank(replace(mel.stft, frame_ms=frame_ms), len(ensemble.band_gains))
        return cls(ensemble, artefact["speakers"].tolist(), mel, network_mel)
