"""enrol: adding, listing and removing speakers."""

from collections.abc import Sequence
from pathlib import Path

import click

from chimesep.runner.declaration import declare_command
from chimesep.runner.parameters import EXISTING_PATH
lazy from chimesep.recordings.model_loader import ModelLoader
lazy from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
lazy from chimesep.recordings.speakers.enrolment_speech import extract_utterances
lazy from chimesep.recordings.speakers.speaker_store import SpeakerStore
lazy from chimesep.settings import DEFAULTS
lazy from chimesep.store.audio import Recording
lazy from chimesep.store.files import list_audio_files


@declare_command(
    "enrol",
    click.Argument(["name"], required=False),
    click.Argument(["paths"], metavar="[FILE]...", type=EXISTING_PATH, nargs=-1),
    click.Option(
        ["-m", "--models"],
        type=click.Path(path_type=Path, file_okay=False),
        required=True,
        help="The models directory. It is created if necessary.",
    ),
    click.Option(["--list", "list_speakers"], is_flag=True, help="Print the enrolled speakers."),
    click.Option(["--remove", "removed_name"], metavar="NAME", help="Delete an enrolled speaker."),
)
def manage_speakers(
    name: str | None,
    paths: Sequence[Path],
    models: Path,
    list_speakers: bool,
    removed_name: str | None,
) -> list[tuple[str, str, int]]:
    """Enrol a speaker from about a minute of untranscribed speech.

    Each FILE is an audio file or a directory of audio files. Enrolling a name again adds speech to
    that speaker. The output is the name, the seconds of speech and the number of recordings.

    \b
    Examples:
      chimesep enrol ann ann.m4a -m voices
      chimesep enrol --list -m voices
      chimesep enrol --remove ann -m voices
    """
    action_count = (name is not None) + bool(list_speakers) + (removed_name is not None)
    if action_count != 1 or (name is not None and not paths):
        raise click.UsageError("give a name and its audio files, or --list, or --remove NAME")
    if name is not None:
        return [_format_row(_enrol_from_files(name, paths, models))]
    if not models.exists():
        raise click.UsageError(f"{models} does not exist")
    if removed_name is not None:
        SpeakerStore(models).remove_speaker(removed_name)
        return []
    return list(map(_format_row, SpeakerStore(models).load_speakers().values()))


def _enrol_from_files(name: str, paths: Sequence[Path], directory: Path) -> EnrolledSpeaker:
    """Enrol and save a speaker. If any file is unreadable, nothing is written."""
    files = [
        file for path in paths for file in (list_audio_files(path) if path.is_dir() else [path])
    ]
    recordings = ((str(file), audio := Recording(file), audio.rate) for file in files)
    loader = ModelLoader(directory, DEFAULTS)
    speaker = loader.enrol_speaker(name, extract_utterances(recordings))
    # The saved speaker has less speech if another process removed the earlier recordings.
    return loader.save(directory).get(speaker.name, speaker)


def _format_row(speaker: EnrolledSpeaker) -> tuple[str, str, int]:
    return speaker.name, f"{speaker.seconds:.1f}", len(speaker.utterances)
