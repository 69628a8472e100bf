"""An external system's enhanced audio, and its features."""

from __future__ import annotations  # evaluating field annotations would load the lazy imports

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

lazy import numpy as np

from chimesep.pipeline.external.outputs import (
    OTHER_NOISE_CAUSE,
    OutputReader,
    find_outputs,
    make_test_set_error,
    select_sample_indices,
)
lazy from chimesep.corpus.manifest import Utterance, collect_audio_paths
lazy from chimesep.corpus.references import References
lazy from chimesep.dsp.levels import average_channels
lazy from chimesep.models.traits import get_mel_traits, load_mel_bank
lazy from chimesep.pipeline.chime.enhance import get_utterance_audio_path
lazy from chimesep.pipeline.inputs import FEATURE_DTYPE, load_utterances, read_duration
lazy from chimesep.runner.stage import Stage
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.scoring.correspondence import has_other_noise, measure_noise_evidence
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import read_audio


class EnhancedDirectory(NamedTuple):
    """A directory of enhanced audio, with the layout of the exported noisy/."""

    directory: Path
    paths: dict[Utterance, Path]

    @classmethod
    def from_utterances(cls, directory: Path, utterances: Sequence[Utterance]) -> EnhancedDirectory:
        """Locate each utterance's file, without reading or validating it."""
        expected_paths = [get_utterance_audio_path(directory, u) for u in utterances]
        paths = find_outputs(directory, expected_paths)
        return cls(directory, dict(zip(utterances, paths, strict=True)))

    def make_reader(self, rate: int) -> OutputReader:
        """Validate all files against the noisy utterances, and return a reader at `rate` Hz."""
        utterances = list(self.paths)
        return OutputReader.fit(
            self.directory,
            list(self.paths.values()),
            input_durations=list(map(read_duration, utterances)),
            read_input=lambda index: read_audio(utterances[index].clip, rate),
            rate=rate,
        )

    def check_test_set(self, reader: OutputReader, references: References) -> None:
        """Raise InputError if the files are the test speech in another noise."""
        utterances = list(self.paths)
        evidence = []
        for index in select_sample_indices(len(utterances)):
            utterance = utterances[index]
            noisy = read_audio(utterance.clip, reader.rate)
            speech = references.read_signal(utterance, reader.rate, averaged=True)[:, 0]
            output = average_channels(reader.read_signal(self.paths[utterance], len(noisy)))
            if len(speech) == len(noisy):  # the quality stage reports any other length
                evidence.append(measure_noise_evidence(output, noisy, speech, reader.rate))
        if has_other_noise(evidence):
            raise make_test_set_error(self.directory, OTHER_NOISE_CAUSE)

    def read_signal(self, utterance: Utterance, reader: OutputReader) -> np.ndarray:
        """Return the enhanced (samples, channels) signal, with the noisy utterance's length."""
        sample_count = len(read_audio(utterance.clip, reader.rate))
        return reader.read_signal(self.paths[utterance], sample_count)


def write_enhanced_features(
    manifest: Artefact, directory: Path, gmm: Artefact, output: Path, context: RunContext
) -> None:
    """Write the features of the manifest's utterances in `directory`, with the GMMs' mel bank."""
    utterances = load_utterances(manifest)
    mel = load_mel_bank(gmm)
    enhanced = EnhancedDirectory.from_utterances(directory, utterances)
    stage = Stage("features", output, context, __name__)
    stage.add_dependencies(
        inputs=[manifest],
        files=[*collect_audio_paths(utterances), *enhanced.paths.values()],
        front_end=get_mel_traits(mel),
    )
    if stage.is_current():
        return
    reader = enhanced.make_reader(mel.stft.rate)

    def extract_features(utterance: Utterance) -> Arrays:
        return {"mel": mel(enhanced.read_signal(utterance, reader)).astype(FEATURE_DTYPE)}

    arrays = {"utterances": manifest["utterances"]}
    arrays |= pack_records(stage.map_items(extract_features, utterances, "features"))
    stage.save(arrays, traits=get_mel_traits(mel), info={"notes": reader.notes})
