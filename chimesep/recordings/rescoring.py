"""Second-pass recognition of a recording with the tuned recogniser.

That recogniser needs the speaker and a complete sentence, so sparse classification runs first.
"""

import numpy as np

from chimesep.dsp.masks import compute_ratio_mask
from chimesep.dsp.mel import normalise_mean
from chimesep.models.decoding import resolve_word_penalty
from chimesep.recordings.analysis import ChunkAnalysis, SegmentFactorisation
from chimesep.recordings.chunks import Segment
from chimesep.recordings.model_loader import ModelLoader
from chimesep.tuned.acoustic_model import WORD_PENALTY


def rescore_words(
    words: np.ndarray,
    analysis: ChunkAnalysis,
    factorisations: list[SegmentFactorisation],
    loader: ModelLoader,
) -> np.ndarray:
    """Decode again each segment whose first-pass words form exactly one sentence.

    `words` and the result have shape (words, 3): word index, first frame and end frame.
    """
    identifier = loader.identifier
    ends = [item.segment.to_slice(analysis.frame_rate).stop for item in factorisations]
    segment_indices = np.minimum(np.searchsorted(ends, words[:, 1], "right"), len(ends) - 1)
    rescored = [words[:0]]
    for index, factorisation in enumerate(factorisations):
        segment_words = words[segment_indices == index]
        grammar = loader.recogniser.grammar
        if grammar.accepts(grammar.decode(segment_words[:, 0])):
            speaker_scores = identifier.scores(factorisation.activations.totals)
            speaker = identifier.speakers[speaker_scores.argmax()]
            first, end = segment_words[0, 1], segment_words[-1, 2]
            segment_words = _decode_sentence(analysis, first, end, speaker, loader)
        rescored.append(segment_words)
    return np.concatenate(rescored)


def _decode_sentence(
    analysis: ChunkAnalysis, first: int, end: int, speaker: str, loader: ModelLoader
) -> np.ndarray:
    """Return the (words, 3) rows for the frames from `first` to `end`."""
    options = loader.settings.fusion
    system = loader.get_system("ss", loader.settings.factorise, analysis.bands)
    segment = Segment(first / analysis.frame_rate, end / analysis.frame_rate)
    speech, noise = analysis.factorise(segment, system, speaker).reconstruct_estimates()
    mask = compute_ratio_mask(speech, noise)[: end - first]
    noisy = analysis.noisy_spectrogram[first:end]
    hop = analysis.bases.mel.stft.hop
    signal = analysis.signal[first * hop : (end - 1) * hop + 1]
    features = signal, normalise_mean(noisy), normalise_mean(noisy * mask)
    scores = loader.acoustic_model.fuse_scores(*features, speaker, loader.recogniser, options)
    words = scores.decode_words(resolve_word_penalty(options.word_penalty, WORD_PENALTY))
    words[:, 1:] += first
    return words
