"""The Free Spoken Digit Dataset (FSDD), arranged into digit strings."""

import re
from collections import defaultdict
from pathlib import Path

from chimesep.corpus.grid import DIGIT_WORDS
from chimesep.corpus.isolated import WordRecording, WordStringPlan, make_word_strings
from chimesep.corpus.readers import DESCRIPTION_FILE, read_description
from chimesep.messages import InputError
from chimesep.store.files import list_audio_files

RATE = 8000
GENDERS = dict.fromkeys(["george", "jackson", "lucas", "nicolas", "theo", "yweweler"], "m")
DESCRIPTION = {
    "name": "FSDD (joined into digit strings)",
    "credit": "The Free Spoken Digit Dataset is by Jakobovski and contributors, CC BY-SA 4.0.",
}
TEST_REPETITIONS = range(5)


def plan_word_strings(root: Path) -> WordStringPlan:
    """Return digit strings that keep the dataset's official training and test split."""
    paths = {
        (int(match[1]), int(match[3]), match[2]): path
        for path in list_audio_files(root)
        if (match := re.fullmatch(r"(\d)_(\S+)_(\d+)", path.stem))
    }
    if not paths:
        raise InputError(f"{root} is not FSDD: it has no file such as recordings/0_george_0.wav")
    recordings: dict[tuple[str, str], list[WordRecording]] = defaultdict(list)
    for (digit, repetition, speaker), path in sorted(paths.items()):
        set_name = "test" if repetition in TEST_REPETITIONS else "train"
        recordings[set_name, speaker].append((DIGIT_WORDS[digit], path))
    _, credit_lines = read_description(root)  # a download's credit includes its commit
    description = DESCRIPTION | ({"credit": credit_lines[0]} if credit_lines else {})
    return WordStringPlan(
        make_word_strings(recordings),
        RATE,
        needs_trimming=False,
        genders=GENDERS,
        documents={DESCRIPTION_FILE: description},
    )
