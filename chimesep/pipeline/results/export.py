"""export: aligned or recognised words, in the formats that other tools read."""

from pathlib import Path

import click

from chimesep.runner.declaration import declare_command
from chimesep.runner.parameters import Input, make_output_option
lazy from chimesep.models.traits import load_artefact_grammar, load_mel_bank
lazy from chimesep.pipeline.inputs import load_utterances, read_duration
lazy from chimesep.scoring.transcripts import (
    Transcript,
    escape_separators,
    format_textgrid,
    hash_source_path,
    is_textgrid_directory,
    make_timed_words,
    write_transcripts,
)
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.output import OutputDirectory, check_not_input


@declare_command(
    "export",
    Input("words", ("alignment", "words")),
    make_output_option("A .ctm file, or a directory for Praat TextGrids."),
    click.Option(
        ["--force"], is_flag=True, help="Replace TextGrids that are edited or from another source."
    ),
)
def export_words(words: Artefact, output: Path, force: bool) -> None:
    """Write word times as CTM or TextGrid.

    Times are in seconds from the start of each utterance.

    \b
    Example: chimesep export alignment.npz -o alignment.ctm
    """
    check_not_input(output, [words.path])
    utterances = load_utterances(words)
    is_directory = is_textgrid_directory(output, len(utterances))
    vocabulary = load_artefact_grammar(words).words
    hop_seconds = load_mel_bank(words).stft.hop_seconds
    transcripts = []
    for utterance, rows in zip(utterances, words.read_ragged("words"), strict=True):
        seconds = read_duration(utterance)
        timed_words = make_timed_words(rows, vocabulary, hop_seconds, seconds)
        transcripts.append(Transcript(utterance.key, round(seconds, 3), timed_words))
    if not is_directory:
        write_transcripts(transcripts, output)
        return
    textgrids = {
        output / f"{escape_separators(transcript.name)}.TextGrid": format_textgrid(transcript)
        for transcript in transcripts
    }
    source = hash_source_path("export", words.path)
    OutputDirectory(output, force=force).write_contents(textgrids, source)
