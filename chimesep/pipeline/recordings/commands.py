"""sid, sc-decode, enhance and nfhmm-separate on audio files. Each yields the rows to print."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import click
lazy import numpy as np

from chimesep.messages import InputError, log, prefix_errors, raise_problems
from chimesep.pipeline.recordings.batch import FileBatch
from chimesep.runner.declaration import declare_command
from chimesep.runner.parameters import EXISTING_PATH, FILE, make_output_option
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.scoring.transcripts import (
    Transcript,
    Turn,
    escape_separators,
    format_rttm,
    format_textgrid,
    hash_source_path,
    is_textgrid_directory,
    write_transcripts,
)
lazy from chimesep.store.audio import Clip, Recording, SpooledSignal, read_native_audio, resample
lazy from chimesep.store.decoder import BLOCK_SAMPLES
lazy from chimesep.store.encoder import (
    OutputFormat,
    check_output_format,
    get_container_format,
    write_blocks,
)
lazy from chimesep.store.output import (
    OutputDirectory,
    check_not_input,
    check_output_path,
    write_content,
)

FACTORISATION_SETTINGS = ("factorise", "noise", "beamformer")
ATTENUATED_PEAK = 0.999  # of an output that would otherwise clip

# Click does not check the paths, so that a missing file does not stop a batch.
PATHS_ARGUMENT = click.Argument(
    ["paths"],
    metavar="INPUT...",
    type=click.Path(path_type=Path, readable=False),
    nargs=-1,
    required=True,
)
MODELS_OPTION = click.Option(
    ["-m", "--models"], type=EXISTING_PATH, required=True, help="The models directory."
)
NOISE_FILE_OPTION = click.Option(
    ["--noise"],
    type=FILE,
    help="A recording of the noise alone. The default is the pauses of each input.",
)

type Row = tuple[object, ...]


@declare_command(
    "sid",
    PATHS_ARGUMENT,
    MODELS_OPTION,
    NOISE_FILE_OPTION,
    make_output_option("An .rttm file for the speaker turns.", required=False),
)
def identify_speakers(
    context: RunContext,
    paths: Sequence[Path],
    models: Path,
    noise: Path | None,
    output: Path | None,
) -> Iterator[Row]:
    """For audio files, print the file, rank, name and score of every speaker, and of (unknown).

    \b
    Examples:
      chimesep sid noisy.wav -m data/cache/demo/models
      chimesep sid meeting.m4a -m data/cache/demo/models -o meeting.rttm
    """
    if output:
        check_output_path(output)
        if output.suffix.lower() != ".rttm":
            raise InputError(f"{output} must have the suffix .rttm: speaker turns are RTTM")
        _check_distinct_stems(paths)
        check_not_input(output, paths)
    batch = FileBatch(paths, models, context, [*FACTORISATION_SETTINGS, "fusion.sda_weight"])
    resample_noise = _load_noise(noise)
    turns_by_recording: dict[str, Sequence[Turn]] = {}

    def process_file(path: Path) -> list[Row]:
        audio = _read_nonsilent_recording(path)
        with prefix_errors(path):
            result = batch.models.diarise(audio, audio.rate, noise=resample_noise(audio.rate))
        if not result.ranking:
            _warn_no_speech(path)
        turns_by_recording[path.stem] = result.turns
        ranking = enumerate(result.ranking, start=1)
        return [(path, rank, speaker, f"{score:.3f}") for rank, (speaker, score) in ranking]

    for rows in batch.process_files(process_file):
        yield from rows
    if output and turns_by_recording:
        stems = [path.stem for path in paths if path.stem in turns_by_recording]
        write_content(output, format_rttm({stem: turns_by_recording[stem] for stem in stems}))
    batch.raise_errors()


@declare_command(
    "sc-decode",
    PATHS_ARGUMENT,
    MODELS_OPTION,
    NOISE_FILE_OPTION,
    make_output_option("A .ctm or .TextGrid file, or a directory of TextGrids.", required=False),
)
def transcribe_files(
    context: RunContext,
    paths: Sequence[Path],
    models: Path,
    noise: Path | None,
    output: Path | None,
) -> Iterator[Row]:
    """For audio files, print the file, start time, end time and text of every word.

    \b
    Example: chimesep sc-decode noisy.wav -m data/cache/demo/models -o noisy.TextGrid
    """
    directory = None
    if output:
        if is_textgrid_directory(output, len(paths)):
            directory = OutputDirectory(output, force=context.force)
        _check_distinct_stems(paths)
        check_not_input(output, paths)
    batch = FileBatch(paths, models, context, [*FACTORISATION_SETTINGS, "classify", "fusion"])
    resample_noise = _load_noise(noise)

    def process_file(path: Path) -> tuple[Path, Transcript]:
        source = hash_source_path("sc-decode", path)
        if directory:
            textgrid_path = directory.root / f"{path.stem}.TextGrid"
            directory.check_paths_replaceable([textgrid_path], source)
        audio = _read_nonsilent_recording(path)
        with prefix_errors(path):
            result = batch.models.recognise(audio, audio.rate, noise=resample_noise(audio.rate))
        for start, end in result.rejected:
            log.warning("%s: the speech at %.1f-%.1f s does not fit the grammar", path, start, end)
        if not result.words and not result.rejected:
            _warn_no_speech(path)
        seconds = max(round(len(audio) / audio.rate, 3), 0.001)
        transcript = Transcript(path.stem, seconds, result.words)
        if directory:
            directory.write_contents({textgrid_path: format_textgrid(transcript)}, source)
        return path, transcript

    transcripts = []
    for path, transcript in batch.process_files(process_file):
        transcripts.append(transcript)
        for start, end, word in transcript.words:
            yield path, f"{start:.3f}", f"{end:.3f}", word
    if output and transcripts and not directory:
        write_transcripts(transcripts, output)
    batch.raise_errors()


@declare_command(
    "enhance",
    PATHS_ARGUMENT,
    click.Option(["-m", "--models"], type=EXISTING_PATH, help="For --speaker and --noise."),
    NOISE_FILE_OPTION,
    click.Option(["--speaker"], help="The target. If enrolled, other voices are attenuated."),
    click.Option(
        ["--strength"],
        type=click.FloatRange(0, 2),
        default=1.0,
        show_default=True,
        help="A lower value removes less noise, and sounds more natural.",
    ),
    make_output_option("An audio file, or a directory for several inputs."),
)
def enhance_files(
    context: RunContext,
    paths: Sequence[Path],
    models: Path | None,
    noise: Path | None,
    speaker: str | None,
    strength: float,
    output: Path,
) -> Iterator[Row]:
    """Audio files need no models. --speaker and --noise add the first paper's factorisation.

    \b
    Examples:
      chimesep enhance memo.m4a -o memo.wav
      chimesep enhance noisy.wav -m voices --speaker ann -o enhanced.wav
    """
    if speaker and not models:
        raise click.UsageError("--speaker needs -m")
    if math.isnan(strength):  # FloatRange accepts NaN
        raise click.UsageError("--strength must be a number from 0 to 2")
    directory = None
    if len(paths) > 1 or output.is_dir() or not output.suffix:
        _check_distinct_stems(paths)
        directory = OutputDirectory(output, force=context.force)
    else:
        check_output_path(output)
        get_container_format(output)
    batch = FileBatch(paths, models, context, FACTORISATION_SETTINGS)
    resample_noise = _load_noise(noise)

    def process_file(path: Path) -> Row:
        output_path = output / f"{path.stem}.wav" if directory else output
        source = hash_source_path("enhance", path)
        check_not_input(output_path, [*paths, noise] if noise else paths)
        if directory:
            directory.check_paths_replaceable([output_path], source)
        audio = Recording(path)
        check_output_format(output_path, _make_output_format(audio))
        audio.check_space_for_copies(1)
        enhanced = SpooledSignal(audio.shape[1])
        noise_signal = resample_noise(audio.rate)
        with prefix_errors(path):
            for block in batch.models.enhance_blocks(
                audio, audio.rate, noise=noise_signal, speaker=speaker, strength=strength
            ):
                enhanced.append(block)
        _write_in_input_format(output_path, enhanced, audio, directory, source)
        return (output_path,)

    yield from batch.process_files(process_file)
    batch.raise_errors()


@declare_command(
    "nfhmm-separate",
    PATHS_ARGUMENT,
    MODELS_OPTION,
    click.Option(["--speakers"], nargs=2, help="The two speakers. By default they are identified."),
    click.Option(["--target"], metavar="NAME", help="One speaker. The other may be unknown."),
    make_output_option("The directory for each speaker's track."),
)
def separate_files(
    context: RunContext,
    paths: Sequence[Path],
    models: Path,
    speakers: Sequence[str] | None,
    target: str | None,
    output: Path,
) -> Iterator[Row]:
    """For audio files, write a track for each speaker, and print its path, speaker and words.

    \b
    Example: chimesep nfhmm-separate mixture.wav -m data/cache/demo/models -o talkers
    """
    if speakers and target:
        raise click.UsageError("give --speakers or --target, but not both")
    _check_distinct_stems(paths)
    directory = OutputDirectory(output, force=context.force)
    batch = FileBatch(paths, models, context, ["nfhmm", "refine"])
    resolved_inputs = {path.resolve() for path in paths}

    def process_file(path: Path) -> list[Row]:
        audio = _read_nonsilent_recording(path)
        audio.check_space_for_copies(2)
        with prefix_errors(path):
            names, blocks = batch.models.separate_blocks(audio, audio.rate, speakers, target=target)
        if not names:
            _warn_no_speech(path)
            return []
        if len(names) == 1:
            log.info("%s has one talker, so there is nothing to separate", path)
        track_paths = [
            output / f"{path.stem}.{index}.{escape_separators(name.strip('()'))}.wav"
            for index, name in enumerate(names, start=1)
        ]
        source = hash_source_path("nfhmm-separate", path)
        for track_path in track_paths:
            check_not_input(track_path, paths)
        directory.check_paths_replaceable(track_paths, source)

        tracks = [SpooledSignal(audio.shape[1]) for _ in names]
        sentences: list[list[str]] = [[] for _ in names]
        with prefix_errors(path):
            for voices in blocks:
                for voice, track, sentence in zip(voices, tracks, sentences, strict=True):
                    track.append(voice.audio)
                    sentence.extend(voice.words)
        for track_path, track in zip(track_paths, tracks, strict=True):
            _write_in_input_format(track_path, track, audio, directory, source)
        # An earlier run may have written tracks under other speakers' names.
        for generated in directory.list_generated_files(source):
            if generated not in track_paths and generated.resolve() not in resolved_inputs:
                generated.unlink()
        return list(zip(track_paths, names, map(" ".join, sentences), strict=True))

    for rows in batch.process_files(process_file):
        yield from rows
    batch.raise_errors()


def _write_in_input_format(
    path: Path,
    signal: SpooledSignal,
    original: Recording,
    directory: OutputDirectory | None,
    source: str,
) -> None:
    """Write `signal` with the format and metadata of `original`, attenuated if it would clip."""
    gain = ATTENUATED_PEAK / signal.peak if signal.peak > 1 else 1
    if gain < 1:
        log.warning("%s is attenuated by %.1f dB to avoid clipping", path, -20 * math.log10(gain))
    blocks = (
        gain * signal[start : start + BLOCK_SAMPLES]
        for start in range(0, len(signal), BLOCK_SAMPLES)
    )
    write_blocks(path, blocks, _make_output_format(original), directory=directory, source=source)


def _make_output_format(original: Recording) -> OutputFormat:
    return OutputFormat(original.rate, *original.shape, original.encoding, original.metadata)


def _read_nonsilent_recording(path: Path) -> Recording:
    recording = Recording(path)
    if not recording.peak:
        raise InputError(f"{path} is digital silence: check the microphone, or the export")
    return recording


def _warn_no_speech(path: Path) -> None:
    log.warning("%s: no speech was found", path)


def _load_noise(path: Path | None) -> Callable[[int], np.ndarray | None]:
    """Return a function from a rate in Hz to the noise at that rate.

    The file is read now, because an error in it would fail every input.
    """
    if not path:
        return lambda _: None
    signal, rate = read_native_audio(Clip(str(path)))
    return cache(lambda new_rate: resample(signal, rate, new_rate))


def _check_distinct_stems(paths: Sequence[Path]) -> None:
    counts = Counter(path.stem for path in paths)
    duplicates = [stem for stem, count in counts.items() if count > 1]
    problems = [f"several files are named {stem}: rename one" for stem in duplicates]
    raise_problems(problems, "the input")
