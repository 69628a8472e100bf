"""A small synthetic corpus, whose words are pairs of hummed vowels."""

import numpy as np
import soundfile

RATE = 8000
# Words and speakers that YAML, spreadsheets, HTML, LaTeX, make and paths could all misread.
FORMANTS = {"yes": (400, 2200), "no": (2600, 700), "on": (1200, 3000), "1": (1700, 300)}
SPEAKERS = {"ann": ("f", 230), "=b&<i>": ("m", 105), "../c$d": ("m", 150)}
GRAMMAR = "slots:\n  - {repeat: yes, words: [yes, no, on, 1]}\n"
QUICK = (
    "gmm.gaussians=2 flat_passes=3 split_passes=1 speaker_passes=1 span=9 noise.atoms=30 "
    "simulate.snrs=[6, -6, -18] copies=2 nonzeros=20 mixtures=3 resamples=200 "
    "nhmm.components=3 nhmm.iterations=5 plca.components=8 plca.iterations=15 "
    "network.width=32 members=2 steps=40 tuning.sentences=12"
)


def synthesise_sentence(words, pitch, rng):
    parts = []
    for formant in np.ravel([FORMANTS[word] for word in words]):
        time = np.arange(rng.integers(800, 1400))[:, None] / RATE
        harmonics = pitch * rng.uniform(0.98, 1.02) * np.arange(1, 3800 // pitch)
        levels = np.exp(-(((harmonics - formant) / 250) ** 2)) + 0.03
        parts.append(np.sin(2 * np.pi * harmonics * time) @ levels * np.hanning(len(time)) ** 0.3)
    signal = np.concatenate(parts)
    return 0.05 * signal / signal.std() + rng.normal(0, 2e-4, len(signal))


def synthesise_paused_sentence(words, pitch, rng):
    """Add 0.5 s of digital silence around the sentence, and random pauses between its words."""
    parts = [
        np.pad(synthesise_sentence([word], pitch, rng), (0, rng.choice([0, 2500])))
        for word in words
    ]
    return np.pad(np.concatenate(parts), RATE // 2)


def write_corpus(directory, sentences=30, slots=(), synthesise=synthesise_sentence):
    """Write a Kaldi data directory."""
    rng, tables = np.random.default_rng(0), {"wav.scp": "", "text": "", "utt2spk": ""}
    (directory / "audio").mkdir(parents=True)
    for index, (speaker, (_, pitch)) in enumerate(SPEAKERS.items()):
        for take in range(sentences):
            name, words = f"{speaker}-{take}", rng.permutation(list(FORMANTS))[:3]
            words = [rng.choice(slot) for slot in slots] or words
            soundfile.write(
                directory / f"audio/{index}-{take}.wav", synthesise(words, pitch, rng), RATE
            )
            tables["wav.scp"] += f"{name} audio/{index}-{take}.wav\n"
            tables["text"] += f"{name} {' '.join(words)}\n"
            tables["utt2spk"] += f"{name} {speaker}\n"
    tables["spk2gender"] = "".join(f"{name} {gender}\n" for name, (gender, _) in SPEAKERS.items())
    for name, text in {**tables, "grammar.yaml": GRAMMAR}.items():
        (directory / name).write_text(text)
    return directory
