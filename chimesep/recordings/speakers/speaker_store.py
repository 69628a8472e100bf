"""Reading, adding to and removing the enrolled speakers of a models directory."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from chimesep.messages import InputError, log, prefix_errors, suggest_name
from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
from chimesep.recordings.speakers.enrolment_speech import EnrolmentUtterance, StateLabels
from chimesep.store.files import lock_directory
from chimesep.store.model_directory import (
    VOICES_DIRECTORY,
    SpeakerIndex,
    get_speaker_path,
    list_corpus_speakers,
    normalise_speaker_name,
)
from chimesep.store.output import write_file

type Labeller = Callable[[EnrolledSpeaker], StateLabels]


class SpeakerStore:
    """The speakers stored in `directory`, and those enrolled in memory but not yet saved there.

    Enrolment takes no lock, so another process may remove a speaker before `save`. The store
    therefore records which recordings it has read from or written to each directory. If one of
    them is absent when `save` holds the lock, it was removed, and it is not written again.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory and directory.resolve()
        self._unsaved_speakers: dict[str, EnrolledSpeaker] = {}
        # Digests of recordings, by speaker name and then by resolved directory.
        self._stored_sources: dict[str, dict[Path, set[str]]] = defaultdict(dict)

    def load_speakers(self) -> dict[str, EnrolledSpeaker]:
        """Return all speakers, sorted by name."""
        speakers = {}
        if self._directory:
            index = _index_speakers(self._directory)
            for path in filter(None, map(index.find_path, index.names)):
                speaker = EnrolledSpeaker.load(path)
                speakers[normalise_speaker_name(speaker.name)] = speaker
        speakers |= self._unsaved_speakers
        return {speaker.name: speaker for _, speaker in sorted(speakers.items())}

    def enrol_speaker(
        self, name: str, utterances: Sequence[EnrolmentUtterance], labeller: Labeller | None = None
    ) -> EnrolledSpeaker:
        """Create a speaker in memory, or add utterances to one. No other speaker is loaded."""
        name = normalise_speaker_name(name)
        directory = self._directory
        if directory and name in map(normalise_speaker_name, list_corpus_speakers(directory)):
            raise InputError(f"{name} is one of the corpus's speakers: enrol under another name")
        existing = self._unsaved_speakers.get(name)
        if not existing and directory and (existing := _load_speaker(directory, name)):
            self._stored_sources[name][directory] = set(existing.sources)
        if existing:
            speaker = existing.add_utterances(utterances)
        else:
            speaker = EnrolledSpeaker.fit(name, utterances)
        if labeller:
            speaker = replace(speaker, labels=labeller(speaker))
        for sources in self._stored_sources[name].values():  # enrolling again overrides a removal
            sources.difference_update(utterance.source for utterance in utterances)
        self._unsaved_speakers[name] = speaker
        return speaker

    def remove_speaker(self, name: str) -> None:
        """Delete a stored speaker's file, even if it is damaged."""
        if not self._directory or not _index_speakers(self._directory).names:
            raise InputError(f"no speaker is enrolled in {self._directory}")
        with lock_directory(self._directory / VOICES_DIRECTORY):
            index = _index_speakers(self._directory)
            if not (path := index.find_path(name)):
                hint = suggest_name(name, index.names)
                raise InputError(f"{self._directory} has no speaker {name}: {hint}")
            path.unlink()

    def save(self, directory: Path) -> dict[str, EnrolledSpeaker]:
        """Write the speakers that `directory` lacks or has an older version of, and return them.

        If that would lose any speech stored there, raise InputError and write nothing.
        """
        directory = directory.resolve()
        is_source_directory = directory == self._directory
        speakers = dict(self._unsaved_speakers) if is_source_directory else self.load_speakers()
        if not speakers:
            return {}
        speakers = {normalise_speaker_name(name): speaker for name, speaker in speakers.items()}
        with lock_directory(directory / VOICES_DIRECTORY):
            updates = {}
            for name, speaker in speakers.items():
                remaining = self._exclude_removed_speech(name, speaker, directory)
                if remaining and _needs_update(
                    _load_speaker(directory, name), remaining, directory
                ):
                    updates[name] = remaining
            for name, speaker in updates.items():
                self._write_speaker(speaker, _find_speaker_path(directory, name))
        for name, speaker in speakers.items():
            self._stored_sources[name].setdefault(directory, set()).update(speaker.sources)
        if is_source_directory:
            self._unsaved_speakers.clear()
        return updates

    def _exclude_removed_speech(
        self, name: str, speaker: EnrolledSpeaker, destination: Path
    ) -> EnrolledSpeaker | None:
        """Refit `speaker` without the recordings removed from the source or the destination."""
        removed_sources: set[str] = set()
        for directory, sources in self._stored_sources[name].items():
            if directory in (self._directory, destination):
                stored = _load_speaker(directory, name)
                removed_sources |= sources.difference(stored.sources if stored else ())
        if removed_sources.isdisjoint(speaker.sources):
            return speaker
        log.warning("stored speech of %s has been removed, so it is not written again", name)
        remaining = [item for item in speaker.utterances if item.source not in removed_sources]
        with prefix_errors(f"after the removal of {name}'s earlier speech"):
            return EnrolledSpeaker.fit(name, remaining) if remaining else None

    def _write_speaker(self, speaker: EnrolledSpeaker, path: Path) -> None:
        """Write `path`. A new file gets the permissions of the speaker's source file, if any."""
        source_path = self._directory and _index_speakers(self._directory).find_path(speaker.name)
        with write_file(path) as temporary:
            if source_path:
                temporary.touch(0o600)
            speaker.save(temporary)
            if source_path:
                shutil.copymode(source_path, temporary)


def _index_speakers(directory: Path) -> SpeakerIndex:
    return SpeakerIndex(directory / VOICES_DIRECTORY, EnrolledSpeaker.kind)


def _find_speaker_path(directory: Path, name: str) -> Path:
    """Return the speaker's existing file, or else an unused path for it."""
    if path := _index_speakers(directory).find_path(name):
        return path
    path = get_speaker_path(directory / VOICES_DIRECTORY, name)
    if path.exists():  # a renamed file, or a case-insensitive file system
        other_name = EnrolledSpeaker.load(path).name
        raise InputError(f"{path} holds speaker {other_name}: rename it, or use a different name")
    return path


def _load_speaker(directory: Path, name: str) -> EnrolledSpeaker | None:
    path = _find_speaker_path(directory, name)
    return EnrolledSpeaker.load(path) if path.exists() else None


def _needs_update(
    stored: EnrolledSpeaker | None, speaker: EnrolledSpeaker, directory: Path
) -> bool:
    """Return whether `speaker` differs from `stored`. Raise InputError if speech would be lost."""
    if stored is None:
        return True
    if not set(stored.sources) <= set(speaker.sources):
        raise InputError(
            f"{directory} has other speech of {speaker.name}: load that directory, and enrol there"
        )
    return (stored.sources, stored.labels.scheme) != (speaker.sources, speaker.labels.scheme)
