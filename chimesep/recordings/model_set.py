"""`Models`, the object that `chimesep.load` returns: trained models applied to recordings."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import call
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from chimesep.messages import InputError
from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER
from chimesep.models.model import MapFunction
from chimesep.recordings.analysis import ChunkAnalysis
from chimesep.recordings.chunks import (
    Audio,
    Chunk,
    Segment,
    normalise_integer_audio,
    split_into_chunks,
    validate_audio,
)
from chimesep.recordings.diariser import Diarisation, Diariser, SpeakerCandidate
from chimesep.recordings.enhancer import synthesise_core
from chimesep.recordings.model_loader import ModelLoader
from chimesep.recordings.nmf_masks import compute_noise_mask, compute_speaker_mask
from chimesep.recordings.rescoring import rescore_words
from chimesep.recordings.separation import Voice, find_talkers, separate_chunk
from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
from chimesep.recordings.speakers.enrolment_speech import extract_utterances
from chimesep.recordings.speech_finder import SpeechFinder
from chimesep.recordings.transcriber import RecognitionResult, Transcriber
from chimesep.scoring.transcripts import Word, make_timed_words
from chimesep.settings import DEFAULTS, Settings
from chimesep.store.files import expand_path
from chimesep.store.model_directory import resolve_speaker_name

CHUNKS_PER_BATCH = 6  # bounds the memory, regardless of the number of workers


class Models:
    """Enhancement, speaker identification, recognition and separation with a models directory.

    `audio` has shape (samples,) or (samples, channels), and any length and level. `rate` is in Hz.
    `noise` is a noise-only recording at the same rate. By default, the pauses in `audio` are used.
    """

    def __init__(
        self,
        path: Path | None,
        settings: Settings = DEFAULTS,
        map: MapFunction = map,
        override_keys: Container[str] = (),
    ) -> None:
        self.loader = ModelLoader(path, settings, override_keys)
        self.settings = settings
        self.map = map

    def enrol(self, name: str, recordings: Sequence[ArrayLike], rate: int) -> EnrolledSpeaker:
        """Enrol a speaker from a list of single-speaker recordings, or add to an enrolled speaker.

        The speaker is usable immediately, and is written to disk by `save`.
        """
        if isinstance(recordings, np.ndarray | str | bytes) or not isinstance(recordings, Iterable):
            raise InputError(
                "recordings must be a list of arrays, such as [audio], "
                f"got {type(recordings).__name__}"
            )
        labelled = []
        for index, recording in enumerate(recordings):
            label = f"recording {index + 1}"
            labelled.append((label, validate_audio(recording, rate, label), rate))
        return self.loader.enrol_speaker(name, extract_utterances(labelled))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a complete copy of the models, or only new enrolments to the loaded directory.

        Different models or speech in `folder` are never replaced. Speech that was removed from
        `folder` after this object read or wrote it is not written again.
        """
        self.loader.save(expand_path(os.fspath(folder)))

    def enhance(
        self,
        audio: ArrayLike,
        rate: int,
        *,
        noise: ArrayLike | None = None,
        speaker: str | None = None,
        strength: float = 1.0,
    ) -> np.ndarray:
        """Return the denoised speech, with the shape and scale of `audio`.

        Integer input gives the same dtype, clipped to its range. Other input gives float32.
        The factorisation runs only with `noise` or `speaker`. `speaker` restricts the speech atoms
        to that speaker's. If the speaker is enrolled, competing voices are attenuated.
        `strength`, from 0 to 2, is the exponent of the mask: 0 changes nothing, and values below 1
        keep more noise but distort the speech less.
        """
        blocks = self.enhance_blocks(audio, rate, noise=noise, speaker=speaker, strength=strength)
        return _concatenate_blocks(list(blocks), audio)

    def identify(
        self, audio: ArrayLike, rate: int, *, noise: ArrayLike | None = None
    ) -> list[SpeakerCandidate]:
        """Rank all speakers and `(unknown)`, likeliest first. The list is empty without speech."""
        return self.diarise(audio, rate, noise=noise).ranking

    def transcribe(
        self, audio: ArrayLike, rate: int, *, noise: ArrayLike | None = None
    ) -> list[Word]:
        """Return the words of all sentences that match the grammar, with times in seconds."""
        return self.recognise(audio, rate, noise=noise).words

    def separate(
        self,
        audio: ArrayLike,
        rate: int,
        speakers: Sequence[str] | None = None,
        *,
        target: str | None = None,
    ) -> list[Voice]:
        """Return a Voice for each of two talkers, or for the only talker.

        The signals have the shape, scale and dtype that `enhance` returns. By default the talkers
        are identified. `speakers` names both, and `target` names only the first.
        """
        names, blocks = self.separate_blocks(audio, rate, speakers, target=target)
        return [
            Voice(
                name,
                _concatenate_blocks([part.audio for part in parts], audio),
                [word for part in parts for word in part.words],
            )
            for name, parts in zip(names, zip(*blocks, strict=True), strict=True)
        ]

    def enhance_blocks(
        self,
        audio: ArrayLike | Audio,
        rate: int,
        *,
        noise: ArrayLike | None = None,
        speaker: str | None = None,
        strength: float = 1.0,
    ) -> Iterator[np.ndarray]:
        """Yield the result of `enhance` as (samples, channels) blocks, in bounded memory."""
        if not 0 <= strength <= 2:
            raise InputError(f"strength must be from 0 to 2, got {strength}")
        signal, restore_format = normalise_integer_audio(audio, rate)
        loader = self.loader
        has_atoms = loader.path is not None or bool(loader.enrolled_speakers)
        if not has_atoms and (speaker or noise is not None):
            raise InputError("speaker and noise require models: give a models directory with -m")
        if speaker:
            known_names = [*loader.bases.speakers, *loader.enrolled_speakers]
            speaker = resolve_speaker_name(speaker, known_names)

        def enhance_chunk(chunk: Chunk) -> np.ndarray:
            spectra = chunk.enhanced_spectra
            if speaker or noise is not None:
                mask = self._compute_nmf_mask(self._analyse_chunk(chunk, noise), speaker or "")
                spectra = spectra * mask[:, None]
            return restore_format(synthesise_core(chunk, spectra, strength))

        return self._map_chunks(enhance_chunk, signal, rate)

    def diarise(
        self, audio: ArrayLike | Audio, rate: int, *, noise: ArrayLike | None = None
    ) -> Diarisation:
        """Return the ranking of `identify`, and the speaker turns."""
        signal = validate_audio(audio, rate)
        diariser = Diariser(self.loader)
        chunk_scores = self._map_chunks(
            lambda chunk: diariser.score_segments(self._analyse_chunk(chunk, noise)), signal, rate
        )
        return diariser.assign_speakers([score for scores in chunk_scores for score in scores])

    def recognise(
        self, audio: ArrayLike | Audio, rate: int, *, noise: ArrayLike | None = None
    ) -> RecognitionResult:
        """Return the words of `transcribe`, and the segments that do not match the grammar."""
        signal = validate_audio(audio, rate)
        classifier, bases = self.loader.classifier, self.loader.state_atoms
        transcriber = Transcriber(classifier, self.settings.classify)

        def recognise_chunk(chunk: Chunk) -> RecognitionResult:
            analysis = self._analyse_chunk(chunk, noise)
            system = self.loader.get_matching_system(classifier.metadata, analysis.bands, bases)
            factorisations = analysis.factorise_segments(system)
            totals = sum(
                (item.activations.totals for item in factorisations), np.zeros(len(bases.atoms))
            )
            speaker_index = int(np.bincount(bases.groups, totals).argmax())
            is_unseen_speaker = speaker_index >= len(classifier.metadata.speakers)
            rows, rejected, _ = transcriber.decode_chunk(
                analysis, factorisations, is_unseen_speaker=is_unseen_speaker
            )
            if self.loader.is_tuned:
                rows = rescore_words(rows, analysis, factorisations, self.loader)
            hop_seconds = 1 / analysis.frame_rate
            timed = make_timed_words(rows, classifier.grammar.words, hop_seconds, chunk.seconds)
            words = [
                Word(*chunk.to_recording_time(Segment(start, end)), word)
                for start, end, word in timed
            ]
            return RecognitionResult(words, list(map(chunk.to_recording_time, rejected)))

        results = list(self._map_chunks(recognise_chunk, signal, rate))
        return RecognitionResult(
            [word for result in results for word in result.words],
            [segment for result in results for segment in result.rejected],
        )

    def separate_blocks(
        self,
        audio: ArrayLike | Audio,
        rate: int,
        speakers: Sequence[str] | None = None,
        *,
        target: str | None = None,
    ) -> tuple[Sequence[str], Iterator[list[Voice]]]:
        """Return the talkers' names, and the result of `separate` in blocks, in bounded memory."""
        signal, restore_format = normalise_integer_audio(audio, rate)
        iterate_chunks = partial(split_into_chunks, signal, rate, SpeechFinder.bundled())
        names = find_talkers(iterate_chunks, self.loader, speakers, target, self.map)

        def separate_block(chunk: Chunk) -> list[Voice]:
            voices = separate_chunk(chunk, names, self.loader)
            return [voice._replace(audio=restore_format(voice.audio)) for voice in voices]

        return names, self._map_chunks(separate_block, signal, rate) if names else iter([])

    def _map_chunks[Result](
        self, function: Callable[[Chunk], Result], signal: Audio, rate: int
    ) -> Iterator[Result]:
        chunks = split_into_chunks(signal, rate, SpeechFinder.bundled())

        def read_batch() -> list[Chunk]:
            return list(islice(chunks, CHUNKS_PER_BATCH))

        batch = read_batch()
        if len(batch) == 1:  # starting workers takes longer than processing one chunk
            yield function(batch.pop())
        while batch:  # one worker prefetches the next batch
            tasks: list[Callable[[], object]] = [
                read_batch,
                *(partial(function, chunk) for chunk in batch),
            ]
            results = iter(self.map(call, tasks))
            batch = next(results)
            yield from results

    def _compute_nmf_mask(self, analysis: ChunkAnalysis, speaker: str) -> np.ndarray:
        """Return the factorisation's (frames, bins) mask. An empty `speaker` means all speakers."""
        loader, options = self.loader, self.settings.factorise
        mask = np.ones_like(analysis.chunk.estimate.mask)
        if speaker and speaker not in loader.bases.speakers:
            bases = loader.all_atoms.select_speakers([speaker, UNKNOWN_SPEAKER])
            system = loader.get_system("ms-l1", options, analysis.bands, bases)
            factorisations = analysis.factorise_segments(system)
            mask = compute_speaker_mask(analysis, factorisations, loader.enrolled_speakers[speaker])
            if analysis.noise is not None:
                mask *= compute_noise_mask(analysis, factorisations)
        elif analysis.has_speech_and_noise:
            bases = loader.all_atoms if loader.enrolled_speakers and not speaker else loader.bases
            system = loader.get_system(
                "ss" if speaker else "ms-group", options, analysis.bands, bases
            )
            mask = compute_noise_mask(analysis, analysis.factorise_segments(system, speaker))
        return mask

    def _analyse_chunk(self, chunk: Chunk, noise: ArrayLike | None) -> ChunkAnalysis:
        noise_signal = None if noise is None else validate_audio(noise, chunk.rate, "noise")[:]
        return ChunkAnalysis(
            chunk, self.loader.bases, self.settings.noise, noise_signal, self.loader.beamformer
        )


def _concatenate_blocks(blocks: list[np.ndarray], audio: ArrayLike) -> np.ndarray:
    """Join blocks in the shape of `audio`. The explicit dtype preserves their byte order."""
    return np.concatenate(blocks, dtype=blocks[0].dtype).reshape(np.shape(audio))
