"""PyTorch training of the speech finder and the mask corrector, for a few steps on little data."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from conftest import run_cli_expecting_error
from test_finder import RATE, add_white_noise, read_signal
from threadpoolctl import threadpool_limits

from chimesep import settings
from chimesep.neural import mask_network
from chimesep.recordings import corrector
from chimesep.recordings.bundle import load_universal_talker
from chimesep.recordings.corrector import MaskCorrector
from chimesep.recordings.speech_finder import SpeechFinder
from chimesep.recordings.training import augmentation, optimiser, selection, voices
from chimesep.recordings.training import corrector as corrector_training
from chimesep.recordings.training import finder as finder_training
from chimesep.recordings.training import signals as torch_signals

STEP_COUNT = 8
STEPS_PER_CHECKPOINT = 4
REDUCED_SIZES = [
    (augmentation, "SYNTHETIC_NOISE_COUNT", 4),
    (finder_training, "POOL_UNIT", 1),
    (finder_training, "FRAMES_PER_BATCH", 384),
    (finder_training, "EXAMPLE_FRAME_COUNTS", (96, 128)),
    (corrector_training, "BATCH_SIZE", 2),
    (corrector_training, "SPEED_FACTORS", (1.04,)),
    (optimiser, "STEPS_PER_CHECKPOINT", STEPS_PER_CHECKPOINT),
]


class MemoryCheckpointer:
    """Returns stored results, and records the names of the steps that it has to compute."""

    def __init__(self, results=()):
        self.results = dict(results)
        self.computed_names = []

    def __call__(self, name, compute_step):
        if name not in self.results:
            self.computed_names.append(name)
            self.results[name] = compute_step()
        return self.results[name]


def train_finder(signals, checkpointer):
    noise = np.random.default_rng(0).standard_normal(2 * RATE, np.float32)
    return SpeechFinder.fit(signals, [noise], settings.Finder(batches=STEP_COUNT), checkpointer)


def train_corrector(signals, checkpointer):
    options = settings.Corrector(examples=2, updates=STEP_COUNT)
    return MaskCorrector.fit(signals, load_universal_talker(), options, checkpoint=checkpointer)


TRAINERS = {
    "finder": (train_finder, finder_training),
    "corrector": (train_corrector, corrector_training),
}


@pytest.fixture(scope="module", autouse=True)
def reduce_training_cost():
    """Use small batches and one thread. More threads are slower on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        for module, name, value in REDUCED_SIZES:
            patch.setattr(module, name, value)
        yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def signals():
    return [
        np.concatenate([read_signal(speaker, index) for index in range(1, 9)], dtype=np.float32)
        for speaker in ("john", "cori")
    ]


@pytest.mark.parametrize("network", TRAINERS)
def test_training_updates_all_weights_and_lowers_the_loss(network, signals, monkeypatch, tmp_path):
    train, module = TRAINERS[network]
    calls = []

    def record_call(compute_loss, weights, *arguments):
        calls.append((compute_loss, weights))
        return optimiser.minimise_loss(compute_loss, weights, *arguments)

    monkeypatch.setattr(module, "minimise_loss", record_call)
    model = train(signals, MemoryCheckpointer())
    [(compute_loss, initial_weights)] = calls

    def compute_mean_loss(weights):
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        return np.mean([compute_loss(tensors, step).item() for step in range(STEP_COUNT)])

    assert compute_mean_loss(model.weights) < compute_mean_loss(initial_weights) - 0.2
    model.save(tmp_path / "model.npz")
    stored_weights = type(model).load(tmp_path / "model.npz").weights
    for name, bundled in type(model).bundled().weights.items():
        assert model.weights[name].shape == bundled.shape
        assert not np.array_equal(model.weights[name], initial_weights[name])
        np.testing.assert_allclose(stored_weights[name], model.weights[name], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("network", TRAINERS)
def test_resumed_training_gives_identical_weights(network, signals):
    train, _ = TRAINERS[network]
    expected = train(signals, uninterrupted := MemoryCheckpointer())
    last_name, _ = uninterrupted.results.popitem()
    resumed = train(signals, checkpointer := MemoryCheckpointer(uninterrupted.results))
    assert checkpointer.computed_names == [last_name] == [f"step {STEPS_PER_CHECKPOINT}"]
    for name, array in expected.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], array)


def convert_weights(model):
    return {name: torch.tensor(array) for name, array in model.weights.items()}


def test_the_finder_has_the_same_outputs_in_numpy_and_torch(signals):
    model = SpeechFinder.bundled()
    signal = add_white_noise(signals[0][: 2 * RATE], 5)
    spectra = mask_network.STFT(signal)
    expected_spectra, estimate = model.enhance(spectra)
    batch = torch.from_numpy(spectra).transpose(0, 1)
    features = mask_network.compute_features(batch, torch)
    output = mask_network.forward(convert_weights(model), features, torch)
    enhanced = mask_network.filter_spectra(batch, output, torch)
    np.testing.assert_allclose(enhanced[0].numpy(), expected_spectra[:, 0], atol=1e-3)
    np.testing.assert_allclose(output.presence_logits[0].sigmoid(), estimate.presence, atol=1e-3)


def test_the_training_stft_matches_the_inference_stft(signals):
    signal = signals[0][: 40 * mask_network.STFT.hop]
    spectra = torch_signals.compute_spectra(torch.from_numpy(signal)[None])
    np.testing.assert_allclose(spectra[0].numpy(), mask_network.STFT(signal)[:, 0], atol=1e-4)
    np.testing.assert_allclose(torch_signals.invert_spectra(spectra)[0], signal, atol=1e-5)


def compute_spectral_flux(batch):
    """Return the median relative change of the magnitudes over 0.13 s, in the louder frames."""
    magnitudes = torch_signals.compute_spectra(torch_signals.normalise_rms(batch)).abs()
    levels = magnitudes[:, 8:].norm(dim=2)
    changes = (magnitudes[:, 8:] - magnitudes[:, :-8]).norm(dim=2) / levels
    return changes[levels > levels.mean()].median().item()


@pytest.mark.parametrize("sing", [voices.sing_with_vocoder, voices.sing_with_periods])
def test_resynthesised_singing_is_more_stationary_than_speech(sing, signals):
    torch.manual_seed(0)
    speech = voices.draw_speech(torch_signals.ClipBank(signals, 1), 4, 0, 1.15)
    assert compute_spectral_flux(sing(speech)) < 0.7 * compute_spectral_flux(speech)


def test_speech_selection_trims_pauses_and_rejects_noisy_or_silent_signals():
    sentence = read_signal("john", 1)
    padded = np.pad(sentence, 2 * RATE)
    selected = selection.select_clean_speech(add_white_noise(padded, 45))
    assert len(selected) < len(sentence) + RATE / 2
    assert selected @ selected == pytest.approx(sentence @ sentence, rel=0.01)
    for signal in add_white_noise(padded, 10), np.zeros(RATE), sentence[:10]:
        assert len(selection.select_clean_speech(signal)) == 0


def test_training_on_only_noisy_speech_is_an_input_error(tmp_path):
    soundfile.write(tmp_path / "noisy.wav", add_white_noise(read_signal("john", 1), 0), RATE)
    arguments = "train-finder", tmp_path, tmp_path, "-o", tmp_path / "finder.npz"
    assert "no speech with an estimated SNR of 32 dB" in run_cli_expecting_error(*arguments)


def test_the_corrector_has_the_same_outputs_in_numpy_and_torch():
    model = MaskCorrector.bundled()
    magnitudes, mask = np.random.default_rng(0).random((2, 3, 80, corrector.BAND_COUNT), np.float32)
    features = corrector.compute_features(magnitudes, mask)
    logits = corrector.compute_logits(convert_weights(model), torch.from_numpy(features), torch)
    expected = corrector.compute_logits(model.weights, features)
    np.testing.assert_allclose(logits.numpy(), expected, atol=1e-3)


def test_the_masking_loss_matches_its_formula():
    rng = np.random.default_rng(0)
    mixture, target = rng.normal(size=(2, 3, 5, 7)) + 1j * rng.normal(size=(2, 3, 5, 7))
    logits = torch.tensor(rng.normal(size=(3, 5, 7)))
    error_floor = rng.uniform(1, 10, 3)
    errors = np.sum(np.abs(logits.sigmoid().numpy() * mixture - target) ** 2, axis=(1, 2))
    loss = optimiser.compute_masking_loss(logits, mixture, target, error_floor)
    assert loss.item() == pytest.approx(np.mean(10 * np.log10(1 + errors / error_floor)))


WITHOUT_TORCH_SCRIPT = """
import sys

class TorchBlocker:
    def find_spec(self, name, *arguments):
        if name == "torch":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, TorchBlocker())
from chimesep import InputError, SpeechFinder
from chimesep.recordings.corrector import MaskCorrector

for model in SpeechFinder.bundled(), MaskCorrector.bundled():
    try:
        model.fit([], [])
    except InputError as error:
        print(error)
"""


def test_training_without_torch_is_an_input_error():
    command = [sys.executable, "-c", WITHOUT_TORCH_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.count("needs PyTorch: pip install") == 2, result.stderr
