"""Formatting utterances as the tables of a Kaldi data directory."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from chimesep.corpus.manifest import Utterance

_PERCENT_SEQUENCE = re.compile(r"(?:%[0-9A-F]{2})+")


def format_field(text: str) -> str:
    """Return text as one field of a whitespace-separated table. Distinct texts stay distinct.

    Whitespace and unprintable characters are percent-encoded. A percent sign is encoded only where
    it could be taken for such an escape, so most percent-encoded file names are unchanged.

    >>> [format_field(text) for text in ("ann lee", "ann_lee", "ann%20lee", "Jos%C3%A9")]
    ['ann%20lee', 'ann_lee', 'ann%2520lee', 'Jos%C3%A9']
    """
    text = _PERCENT_SEQUENCE.sub(_escape_ambiguous_sequence, text)
    return "".join(
        c if _is_field_character(c) else quote(c, errors="surrogateescape") for c in text
    )


def _escape_ambiguous_sequence(match: re.Match[str]) -> str:
    decoded = unquote(match[0], errors="surrogateescape")
    is_ambiguous = "%" in decoded or not all(map(_is_field_character, decoded))
    return quote(match[0]) if is_ambiguous else match[0]


def _is_field_character(character: str) -> bool:
    return character.isprintable() and character != " "


def make_utterance_ids(utterances: Collection[Utterance]) -> dict[Utterance, str]:
    """Return unique IDs whose sorted order is also the speakers' order, as Kaldi requires.

    An ID is SPEAKER-NAME, followed by any SNR. That can fail if one speaker's name is a prefix of
    another's, as with ann and ann-marie. Then every ID starts with the speaker's sorted index.
    """
    speakers = {utterance: format_field(utterance.speaker) for utterance in utterances}
    ids = {
        u: format_field(f"{u.speaker}-{u.key.removeprefix(f'{u.speaker}-')}") for u in utterances
    }
    speaker_order = [speakers[utterance] for utterance in sorted(ids, key=ids.__getitem__)]
    if len(set(ids.values())) == len(ids) and speaker_order == sorted(speaker_order):
        return ids
    indices = {speaker: index for index, speaker in enumerate(sorted(set(speaker_order)))}
    width = len(str(len(indices)))
    return {u: f"{indices[speakers[u]]:0{width}}-{format_field(u.key)}" for u in utterances}


def format_tables(audio_paths: Mapping[Utterance, Path]) -> dict[str, str]:
    """Return the text of wav.scp, text, utt2spk, spk2utt and any spk2gender, by file name."""
    ids = make_utterance_ids(audio_paths)
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    ids_by_speaker = defaultdict(list)
    for utterance, key in ids.items():
        speaker = format_field(utterance.speaker)
        tables["wav.scp"][key] = str(audio_paths[utterance])
        tables["text"][key] = " ".join(utterance.words)
        tables["utt2spk"][key] = speaker
        ids_by_speaker[speaker].append(key)
    tables["spk2utt"] = {
        speaker: " ".join(sorted(keys)) for speaker, keys in ids_by_speaker.items()
    }
    if all(utterance.gender for utterance in ids):
        tables["spk2gender"] = {format_field(u.speaker): u.gender for u in ids}
    return {
        name: "".join(f"{key} {value}\n" for key, value in sorted(table.items()))
        for name, table in tables.items()
    }
