"""Benchmark `enhance` against other denoisers, on speakers and noise outside its training set."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import chimesep
from chimesep.corpus import scenes
from chimesep.corpus.manifest import group_indices_by_speaker, make_rng
from chimesep.corpus.readers import read_corpus
from chimesep.scoring.metrics import compute_si_sdr
from chimesep.scoring.stoi import compute_stoi
from chimesep.store.audio import read_audio
from chimesep.store.files import list_audio_files
from tools.enhance_with import DENOISERS

CORPORA = Path("data/corpora")  # `make bench` downloads AN4 and ESC-10
RATE = 16000
SNRS = (0, 10, 20)  # dB, over the whole recording
SENTENCES_PER_RECORDING = 4
# The universal background model was trained on some clips of these classes.
EXCLUDED_CLASSES = ("Dog bark", "Baby cry", "Clock tick")


def main(_cache: Path) -> None:
    recordings = list(_generate_recordings())
    audio_seconds = sum(len(speech) for speech, _ in recordings) / RATE
    systems: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
        "unprocessed": lambda signal, rate: signal,
        "chimesep": chimesep.load().enhance,
        **DENOISERS,
    }
    if not os.environ.get("DEEPFILTERNET_PYTHON"):
        print("deepfilternet is skipped: set DEEPFILTERNET_PYTHON (see tools/enhance_with.py)")
        del systems["deepfilternet"]
    print(
        f"SI-SDR in dB and STOI, over {len(recordings)} recordings of {audio_seconds:.0f} s in all"
    )
    print(f"{'':<16}{''.join(f'{snr:>11} dB' for snr in SNRS)}   on one core")
    for name, enhance in systems.items():
        scores = np.zeros((len(recordings), len(SNRS), 2))
        cpu_seconds = 0.0
        enhance(np.add(*recordings[0]), RATE)  # Load the models and compile the kernels.
        with threadpool_limits(1):
            for row, column in np.ndindex(scores.shape[:2]):
                speech, noise = recordings[row]
                noisy = speech + noise * 10 ** (-SNRS[column] / 20)
                start_time = time.process_time()
                enhanced = enhance(noisy, RATE)
                cpu_seconds += time.process_time() - start_time
                (stoi,) = compute_stoi(speech[:, 0], enhanced.T, RATE)
                scores[row, column] = compute_si_sdr(speech[:, 0], enhanced[:, 0]), stoi
        line = f"{name:<16}" + "".join(
            f"{sdr:8.1f}{stoi:6.3f}" for sdr, stoi in scores.mean(axis=0)
        )
        if name not in ("unprocessed", "deepfilternet"):  # process_time excludes subprocesses
            line += f"{audio_seconds * len(SNRS) / cpu_seconds:6.0f} x real time"
        print(line, flush=True)


def _generate_recordings() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (samples, 1) pairs: a test speaker's sentences and pauses, and noise at 0 dB SNR."""
    utterances = read_corpus((CORPORA / "an4").absolute()).sets["test"]
    noises = [
        clip
        for clip in scenes.select_noise_clips("test", list_audio_files(CORPORA / "esc10"))
        if not Path(clip.path).parent.name.endswith(EXCLUDED_CLASSES)
    ]
    for speaker, rows in group_indices_by_speaker(utterances).items():
        rng = make_rng("enhancement benchmark", speaker)
        clips = [utterances[row].clip for row in rng.permutation(rows)[:SENTENCES_PER_RECORDING]]
        sentences = [read_audio(clip, RATE)[:, 0] for clip in clips]
        speech, noise = scenes.generate_anechoic_scene(sentences, noises, RATE, rng)
        yield speech[:, None], noise[:, None]
