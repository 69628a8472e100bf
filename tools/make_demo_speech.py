"""Synthesise the demo's speech with Piper, as a Kaldi data directory in stages/demo.

    pip install piper-tts huggingface_hub pyyaml scipy soundfile
    python tools/make_demo_speech.py

Piper's synthesis is stochastic, so each run gives the same sentences with different waveforms.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import yaml
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly

STAGES_DIRECTORY = Path(__file__).resolve().parent.parent / "stages"
RATE = 16000
SENTENCE_COUNT = 250
OPUS_COMPRESSION = 0.915  # about 27 kbit/s
LETTER_A = list("ˈeɪ")  # By default, Piper pronounces "a" as the article.


class Voice(NamedTuple):
    name: str
    gender: str
    model: str
    pitch: float = 1.0  # a resampling factor, so it also scales the formants


VOICES = [
    Voice("john", "m", "en/en_US/john/medium/en_US-john-medium"),
    Voice("john-low", "m", "en/en_US/john/medium/en_US-john-medium", pitch=0.88),
    Voice("ljspeech", "f", "en/en_US/ljspeech/medium/en_US-ljspeech-medium"),
    Voice("cori", "f", "en/en_GB/cori/high/en_GB-cori-high"),
]


def draw_sentences(seed: int) -> list[tuple[str, ...]]:
    """Return distinct random sentences in which the words of each slot are equally frequent."""
    grammar = yaml.load((STAGES_DIRECTORY / "grammars/grid.yaml").read_text(), yaml.BaseLoader)
    rng = np.random.default_rng(seed)
    columns = [
        rng.permutation(np.resize(slot["words"], SENTENCE_COUNT)) for slot in grammar["slots"]
    ]
    return list(dict.fromkeys(zip(*columns, strict=True)))


def synthesise_sentence(piper: PiperVoice, words: tuple[str, ...], pitch: float) -> np.ndarray:
    phonemes: list[str] = []
    for word in words:
        phonemes += [*(LETTER_A if word == "a" else piper.phonemize(word)[0]), " "]
    ids = piper.phonemes_to_ids([*phonemes[:-1], "."])
    signal = piper.phoneme_ids_to_audio(ids, SynthesisConfig(length_scale=0.9 * pitch))
    signal = resample_poly(signal, RATE, round(piper.config.sample_rate * pitch / 50) * 50)
    audible = np.flatnonzero(np.abs(signal) > 0.02 * np.abs(signal).max())
    signal = signal[max(audible[0] - 160, 0) : audible[-1] + 160]  # endpointed, as in GRID
    return signal[: len(signal) // 160 * 160] * 0.05 / signal.std()


def main() -> None:
    directory = STAGES_DIRECTORY / "demo"
    tables: dict[str, list[str]] = {
        name: [] for name in ("wav.scp", "segments", "text", "utt2spk", "spk2gender")
    }
    for seed, voice in enumerate(VOICES):
        model, config = (
            hf_hub_download("rhasspy/piper-voices", voice.model + suffix)
            for suffix in (".onnx", ".onnx.json")
        )
        piper = PiperVoice.load(model, config)
        signals = []
        start = 0
        for index, words in enumerate(draw_sentences(seed)):
            name = f"{voice.name}_{index:03d}"
            signal = synthesise_sentence(piper, words, voice.pitch)
            stop = start + len(signal)
            tables["segments"].append(f"{name} {voice.name} {start / RATE:.2f} {stop / RATE:.2f}")
            tables["text"].append(f"{name} {' '.join(words)}")
            tables["utt2spk"].append(f"{name} {voice.name}")
            signals.append(signal)
            start = stop
        tables["wav.scp"].append(f"{voice.name} {voice.name}.ogg")
        tables["spk2gender"].append(f"{voice.name} {voice.gender}")
        with soundfile.SoundFile(
            directory / f"{voice.name}.ogg",
            "w",
            RATE,
            1,
            "OPUS",
            compression_level=OPUS_COMPRESSION,
        ) as recording:
            for signal in signals:
                recording.write(signal)
    for name, lines in tables.items():
        (directory / name).write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
