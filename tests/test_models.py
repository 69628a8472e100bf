"""The Python interface of the models, and the settings that stages read."""

import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import toy
from click.testing import CliRunner
from conftest import read_scores, run_cli, run_cli_expecting_error
from test_recordings import WORDS, add_reverberation, save_audio, synthesise_utterance

import chimesep
from chimesep import ErgodicTalker
from chimesep.cli import main
from chimesep.messages import InputError
from chimesep.models.model import get_speaker_entry
from chimesep.models.separator import MixtureSegment
from chimesep.models.traits import FACTORISATION
from chimesep.nfhmm.ergodic import ErgodicNhmm
from chimesep.pipeline.inputs import load_utterances
from chimesep.runner.experiment import run_experiment
from chimesep.runner.stage import Stage
from chimesep.settings import DEFAULTS, Factorise, Network, Plca
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.config import (
    flatten_settings,
    format_default_settings,
    get_preset_path,
    load_settings,
)
from chimesep.tuned.acoustic_model import NeuralAcousticModel
from chimesep.tuned.beamformer import apply_beamformer
from chimesep.tuned.exemplars import Exemplars
from chimesep.tuned.speaker_network import SpeakerNetwork, make_speaker_mel_bank
from chimesep.tuned.steering_vector import SteeringVector

FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_1_CLASSES = {
    "bases": chimesep.Bases,
    "beamformer": SteeringVector,
    "exemplars/ann": Exemplars,
    "gmm-mc": chimesep.Recogniser,
    "mapping-ms-group": chimesep.Classifier,
    "network": NeuralAcousticModel,
    "nhmm/ann": chimesep.Talker,
    "plca/ann": chimesep.PlcaTalker,
    "sid-ms-group": chimesep.Identifier,
}
EXPERIMENT_CLASSES = FORMAT_1_CLASSES | {"speaker-network": SpeakerNetwork}
COMPOSED_NAME = unicodedata.normalize("NFC", "José")
DECOMPOSED_NAME = unicodedata.normalize("NFD", "José")


@pytest.fixture(scope="module")
def models():
    """One small model of each class, by the name of its role. Every speaker is COMPOSED_NAME."""
    signal = synthesise_utterance()
    speaker_mel = make_speaker_mel_bank(toy.RATE)
    speaker_network = SpeakerNetwork.fit(
        [speaker_mel(signal)],
        [COMPOSED_NAME],
        noise=speaker_mel(signal[::-1]),
        rate=toy.RATE,
        options=Network(width=4, members=1),
    )

    def load_fixture(name):
        return FORMAT_1_CLASSES[name].load(FORMAT_1 / f"{name}.npz")

    def rename_speakers(speakers):
        return [COMPOSED_NAME if name == "ann" else name for name in speakers]

    bases = load_fixture("bases")
    recogniser = load_fixture("gmm-mc")
    classifier = load_fixture("mapping-ms-group")
    network = load_fixture("network")
    talker = replace(load_fixture("nhmm/ann"), name=COMPOSED_NAME)
    metadata = classifier.metadata._replace(speakers=rename_speakers(bases.speakers))
    dictionaries = talker.nhmm.dictionaries
    transitions = np.full((len(dictionaries),) * 2, 1 / len(dictionaries), np.float32)
    return SimpleNamespace(
        bases=replace(bases, speakers=metadata.speakers),
        recogniser=replace(recogniser, gmms={COMPOSED_NAME: recogniser.gmms["ann"]}),
        classifier=replace(classifier, metadata=metadata),
        identifier=load_fixture("sid-ms-group"),
        network=replace(network, speakers=rename_speakers(network.speakers)),
        speaker_network=speaker_network,
        talker=talker,
        ergodic_talker=ErgodicTalker(
            talker.name, ErgodicNhmm(dictionaries, transitions), talker.front
        ),
        separator=chimesep.Separator([talker]),
        plca=load_fixture("plca/ann"),
        exemplars=load_fixture("exemplars/ann"),
        steering_vector=SteeringVector.fit([signal], toy.RATE),
        spectrogram=bases.mel(signal),
    )


def assert_content_preserved(copy, original):
    for name in original.names:
        np.testing.assert_array_equal(copy[name], original[name], strict=True)
    assert copy.info.items() >= original.info.items()
    assert copy.traits.items() >= original.traits.items()
    for key in "settings", "changes":
        assert copy.header.get(key) == original.header.get(key)


@pytest.mark.parametrize("name", FORMAT_1_CLASSES)
def test_load_and_save_preserve_a_format_1_model(name, tmp_path):
    original = Artefact(FORMAT_1 / f"{name}.npz")
    FORMAT_1_CLASSES[name].load(original.path).save(tmp_path / "a.npz")
    FORMAT_1_CLASSES[name].load(tmp_path / "a.npz").save(tmp_path / "b.npz")
    assert_content_preserved(Artefact(tmp_path / "b.npz"), original)


@pytest.mark.parametrize("name", EXPERIMENT_CLASSES)
def test_load_and_save_preserve_the_output_of_a_stage(name, experiment, tmp_path):
    original = Artefact(experiment.models / f"{name}.npz")
    EXPERIMENT_CLASSES[name].load(original.path).save(tmp_path / "copy.npz")
    copy = Artefact(tmp_path / "copy.npz")
    assert_content_preserved(copy, original)
    assert copy.digest == original.digest


def test_load_and_save_preserve_an_ergodic_talker(models, tmp_path):
    models.ergodic_talker.save(tmp_path / "a.npz")
    loaded = chimesep.ErgodicTalker.load(tmp_path / "a.npz")
    loaded.save(tmp_path / "b.npz")
    copy = chimesep.ErgodicTalker.load(tmp_path / "b.npz")
    assert (copy.name, copy.front) == (COMPOSED_NAME, models.ergodic_talker.front)
    np.testing.assert_array_equal(copy.nhmm.transitions, loaded.nhmm.transitions)
    # Loading renormalises the dictionaries, which can change the last bit of a float16 root.
    np.testing.assert_allclose(copy.nhmm.dictionaries, loaded.nhmm.dictionaries, rtol=3e-3)


def test_save_preserves_added_speakers(models, tmp_path):
    bases = models.bases.add_speakers({"eve": models.bases.atoms[:3]})
    bases.save(tmp_path / "bases.npz")
    loaded = chimesep.Bases.load(tmp_path / "bases.npz")
    np.testing.assert_array_equal(loaded.groups, bases.groups)
    assert (loaded.digest, loaded.trained_on) == (bases.digest, bases.trained_on)


def test_saved_bases_work_with_held_out_factorisation(experiment, tmp_path):
    train = experiment.cache / "chime/train"
    chimesep.Bases.load(experiment.models / "bases.npz").save(tmp_path / "models/bases.npz")
    options = "-m", tmp_path / "models", "--system", "ms-group", "--held-out"
    run_cli("factorise", train / "features.npz", *options, "-o", tmp_path / "activations.npz")
    expected = load_utterances(Artefact(train / "activations-ms-group.npz"))
    assert load_utterances(Artefact(tmp_path / "activations.npz")) == expected


@pytest.mark.parametrize("name", FORMAT_1_CLASSES)
def test_save_and_load_expand_the_home_directory(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model_class = FORMAT_1_CLASSES[name]
    model_class.load(FORMAT_1 / f"{name}.npz").save("~/models/a.npz")
    model_class.load(Path("~/models/a.npz")).save("~backup.npz")
    assert (tmp_path / "home/models/a.npz").is_file()
    assert {path.name for path in tmp_path.iterdir()} == {"home", "~backup.npz"}


def separate_with_talker(talker, signal, speaker=COMPOSED_NAME):
    return chimesep.Separator([talker]).separate(signal, speaker, speaker).signals


def fuse_network_scores(models, signal, speaker=COMPOSED_NAME):
    spectrograms = models.spectrogram, models.spectrogram
    return models.network.fuse_scores(signal, *spectrograms, speaker, models.recogniser).scores


def beamform_signal(models, signal):
    beamformer = models.steering_vector.make_beamformer(DEFAULTS.beamformer)
    return [apply_beamformer(signal, beamformer.compute_weights(signal, [signal]), toy.RATE)]


def factorise_spectrogram(models, system="ms-group", speaker=""):
    return chimesep.System(models.bases, system).factorise(models.spectrogram, speaker=speaker)


# Every case takes the `models` fixture as m, and the argument under test as x.
SIGNAL_TO_SIGNALS = {
    "Separator.separate": lambda m, x: separate_with_talker(m.talker, x),
    "Separator.separate, ergodic": lambda m, x: separate_with_talker(m.ergodic_talker, x),
    "PlcaTalker.separate": lambda m, x: m.plca.separate(x, m.plca, Plca(iterations=3)),
    "Exemplars.refine": lambda m, x: m.exemplars.refine_estimates([x, x], m.exemplars),
    "Beamformer": beamform_signal,
}
SIGNAL_TO_VALUES = {
    "mel_bank": lambda m, x: chimesep.mel_bank(toy.RATE)(x),
    "FrontEnd.counts": lambda m, x: m.talker.front.counts(x),
    "ErgodicTalker.fit": lambda m, x: chimesep.ErgodicTalker.fit("ann", [x]).nhmm.dictionaries,
    "Exemplars.fit": lambda m, x: Exemplars.fit("ann", [x], toy.RATE).frames,
    "SteeringVector.fit": lambda m, x: SteeringVector.fit([x], toy.RATE).response,
    "Separator.identify": lambda m, x: m.separator.identify([MixtureSegment(x)]),
    "Separator.decode_target_words": lambda m, x: m.separator.decode_target_words(
        x, [COMPOSED_NAME] * 2, WORDS[0]
    ),
    "SpeakerNetwork.compute_scores": lambda m, x: m.speaker_network.compute_scores(x),
    "NeuralAcousticModel.fuse_scores": fuse_network_scores,
}
NON_SIGNAL_ARGUMENTS = {
    "Bases.fit": lambda m, x: chimesep.Bases.fit([x], [np.zeros(9, int)], ["a"], mel=m.bases.mel),
    "Bases.fit, no list": lambda m, x: chimesep.Bases.fit(x, [], [], mel=m.bases.mel),
    "Bases.noise_atoms": lambda m, x: m.bases.noise_atoms(x),
    "System": lambda m, x: chimesep.System(x, "ss"),
    "System.factorise": lambda m, x: chimesep.System(m.bases, "ms-l1").factorise(x),
    "Identifier.fit": lambda m, x: chimesep.Identifier.fit([x], ["ann"]),
    "Identifier.scores": lambda m, x: m.identifier.scores(x),
    "Classifier.fit": lambda m, x: chimesep.Classifier.fit(
        x, [], [], grammar=m.talker.grammar, stay={}
    ),
    "Classifier.decode": lambda m, x: m.classifier.decode(x),
    "Recogniser.fit": lambda m, x: chimesep.Recogniser.fit(
        [x], [WORDS], ["ann"], grammar=m.talker.grammar, mel=m.bases.mel
    ),
    "Recogniser.decode": lambda m, x: m.recogniser.decode(x, COMPOSED_NAME),
    "Recogniser.align": lambda m, x: m.recogniser.align(x, WORDS, COMPOSED_NAME),
    "Talker.fit": lambda m, x: chimesep.Talker.fit(
        "ann",
        {word: [x] for word in m.talker.grammar.words},
        grammar=m.talker.grammar,
        front=m.talker.front,
    ),
    "PlcaTalker.fit": lambda m, x: chimesep.PlcaTalker.fit("ann", x, front=m.plca.front),
    "Separator": lambda m, x: chimesep.Separator([x]),
    "Separator.identify, no segment": lambda m, x: m.separator.identify([x]),
    "ErgodicTalker.fit, no list": lambda m, x: chimesep.ErgodicTalker.fit("ann", x),
    "Exemplars.fit, no list": lambda m, x: Exemplars.fit("ann", x, toy.RATE),
    "SteeringVector.fit, no list": lambda m, x: SteeringVector.fit(x, toy.RATE),
}
SIGNAL_ARGUMENTS = SIGNAL_TO_SIGNALS | SIGNAL_TO_VALUES
ALL_ARGUMENTS = SIGNAL_ARGUMENTS | NON_SIGNAL_ARGUMENTS
SPEAKER_ARGUMENTS = {
    "System.factorise": lambda m, x: factorise_spectrogram(m, "ss", x).totals,
    "Recogniser.decode": lambda m, x: m.recogniser.decode(m.spectrogram, x),
    "Recogniser.align": lambda m, x: m.recogniser.align(m.spectrogram, WORDS, x),
    "Classifier.decode": lambda m, x: m.classifier.decode(factorise_spectrogram(m), x),
    "NeuralAcousticModel": lambda m, x: fuse_network_scores(m, synthesise_utterance(), x),
    "Separator.separate": lambda m, x: separate_with_talker(m.talker, synthesise_utterance(), x),
    "Separator.separate, ergodic": lambda m, x: separate_with_talker(
        m.ergodic_talker, synthesise_utterance(), x
    ),
    "Separator.decode_target_words": lambda m, x: m.separator.decode_target_words(
        synthesise_utterance(), [x, x], WORDS[0]
    ),
}


@pytest.mark.parametrize("case", SIGNAL_ARGUMENTS)
def test_mono_signal_gives_the_result_of_one_channel(models, case):
    signal = synthesise_utterance()
    expected = SIGNAL_ARGUMENTS[case](models, signal)
    if case in SIGNAL_TO_SIGNALS:
        assert {output.shape for output in expected} == {signal.shape}
        expected = [output[:, 0] for output in expected]
    np.testing.assert_equal(SIGNAL_ARGUMENTS[case](models, signal[:, 0]), expected)


@pytest.mark.parametrize("argument", ["speech.wav", Path("speech.wav"), None])
@pytest.mark.parametrize("case", ALL_ARGUMENTS)
def test_non_array_argument_raises_input_error(models, case, argument):
    with pytest.raises(InputError, match=r"got (the path 'speech\.wav'|NoneType)"):
        ALL_ARGUMENTS[case](models, argument)


@pytest.mark.parametrize("case", NON_SIGNAL_ARGUMENTS)
def test_signal_in_place_of_another_argument_raises_input_error(models, case):
    signal = synthesise_utterance()
    with pytest.raises(InputError, match=rf"got an array with shape \({len(signal)}, 1\)"):
        NON_SIGNAL_ARGUMENTS[case](models, signal)


@pytest.mark.parametrize("case", SPEAKER_ARGUMENTS)
def test_speaker_name_matches_in_any_unicode_normal_form(models, case):
    call = SPEAKER_ARGUMENTS[case]
    np.testing.assert_equal(call(models, DECOMPOSED_NAME), call(models, COMPOSED_NAME))
    with pytest.raises(InputError, match=f"no speaker Jose: did you mean {COMPOSED_NAME}"):
        call(models, "Jose")


def test_exact_speaker_name_has_priority_over_another_normal_form():
    assert get_speaker_entry({DECOMPOSED_NAME: 1}, COMPOSED_NAME) == 1
    assert get_speaker_entry({DECOMPOSED_NAME: 1, COMPOSED_NAME: 2}, COMPOSED_NAME) == 2


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_loaded_models_preserve_the_shape_of_the_audio(shape):
    model_set = chimesep.load(FORMAT_1)
    audio = add_reverberation(synthesise_utterance())[:, 0].reshape(shape)
    assert model_set.enhance(audio, toy.RATE).shape == audio.shape
    assert model_set.identify(audio, toy.RATE)[0].speaker == "ann"
    assert [word.word for word in model_set.transcribe(audio, toy.RATE)] == WORDS
    assert model_set.separate(audio, toy.RATE)[0].audio.shape == audio.shape


def test_paper_preset_equals_the_default_settings():
    assert get_preset_path("paper").read_text() == format_default_settings()


def test_held_out_activations_exclude_the_training_utterances_of_the_bases(experiment):
    train = experiment.cache / "chime/train"
    all_names, held_out_names = (
        {utterance.name for utterance in load_utterances(Artefact(train / filename))}
        for filename in ("features.npz", "activations-ms-group.npz")
    )
    bases_names = set(Artefact(experiment.models / "bases.npz")["trained_on"].tolist())
    assert held_out_names == all_names - bases_names
    assert len(held_out_names) / len(all_names) == pytest.approx(0.4, abs=0.03)


def test_enhancement_beats_gmm_mc_in_unseen_noise(experiment, tmp_path):
    """The noise is a fourth speaker who repeats one word. Only the noise atoms can model it."""
    (tmp_path / "noise").mkdir()
    word = toy.synthesise_sentence(["on"], 310, np.random.default_rng(0))
    save_audio(tmp_path / "noise/voice.wav", np.tile(word, 200))
    test_set, features, activations, enhanced, noisy_words, enhanced_words = (
        tmp_path / f"{index}.npz" for index in range(6)
    )
    corpus = experiment.cache / "chime/corpus/test.npz"
    models_option = "-m", experiment.models
    run_cli("simulate", corpus, "--noise", tmp_path / "noise", "-o", test_set)
    run_cli("features", test_set, "-o", features)
    run_cli("factorise", features, *models_option, "--system", "ss", "-o", activations)
    run_cli("enhance", activations, "--features", features, *models_option, "-o", enhanced)
    run_cli("gmm-decode", features, *models_option, "-o", noisy_words)
    run_cli("gmm-decode", enhanced, *models_option, "-o", enhanced_words)
    rows = f"words:plain={noisy_words}", f"words:ss={enhanced_words}"
    run_cli("score", test_set, *rows, "-o", tmp_path / "a.csv")
    scores = read_scores(tmp_path / "a.csv")
    accuracy = {key[1]: value for key, value in scores.items() if "avg" in key}
    assert accuracy["ss"] > accuracy["plain"] + 5


def test_nfhmm_beats_plca(experiment):
    scores = read_scores(experiment.results / "ssc.csv")
    for condition in "different-gender", "same-gender":
        plca_sdr = scores["separation", "plca", condition, "sdr"]
        assert scores["separation", "nfhmm", condition, "sdr"] > plca_sdr


def test_command_line_setting_is_applied_or_rejected(tmp_path):
    audio_path = save_audio(tmp_path / "a.wav", add_reverberation(synthesise_utterance()))
    command = "sid", audio_path, "-m", FORMAT_1
    default_output = run_cli(*command)
    assert run_cli(*command, "--set", "factorise.speech_l1=2") != default_output
    assert "does not use features.bands" in run_cli_expecting_error(*command, "--set", "bands=26")

    retrained_directory = tmp_path / "models"
    shutil.copytree(FORMAT_1, retrained_directory)
    identifier = Artefact(FORMAT_1 / "sid-ms-group.npz")
    identifier.traits[FACTORISATION]["speech_l1"] = 2.0
    path = retrained_directory / identifier.path.name
    write_artefact(path, identifier.kind, identifier.read_arrays(), traits=identifier.traits)
    retrained_command = "sid", audio_path, "-m", retrained_directory
    assert run_cli(*retrained_command, "--set", "speech_l1=0.1") == default_output
    assert run_cli(*retrained_command) != default_output

    stage = "features", FORMAT_1 / "manifest.npz", "-o", tmp_path / "a.npz"
    assert "does not use gmm.gaussians" in run_cli_expecting_error(*stage, "--set", "gaussians=2")


REPORTING_STAGES = "score", "report"  # they record every setting that differs from its default
ALTERNATIVE_VALUES = {
    "solver": "multiplicative",
    "search": "full",
    "cue": "no",
    "word_penalty": 7,
    "form": "plain",
    "method": "tuned",
    "language_model": "bigram",
}


def get_alternative_value(key, value):
    if isinstance(value, tuple):
        return "5,1"
    if alternative := ALTERNATIVE_VALUES.get(key.split(".")[1]):
        return alternative
    return value + 1 if isinstance(value, int) else 0.9 * value


def test_stage_output_depends_only_on_its_declared_settings(corpus, tmp_path, monkeypatch):
    """Each stage runs a second time with --force, and with all undeclared settings changed."""
    output_paths = []
    checked_stages = set()
    values = flatten_settings(load_settings([], [toy.QUICK]))
    original_is_current = Stage.is_current

    def record_output_path(stage):
        output_paths.append(stage.output)
        return original_is_current(stage)

    def run_and_check_stage(arguments):
        output_paths.clear()
        run_cli(*arguments)
        paths = list(output_paths)
        declared_keys = Artefact(paths[0]).header["settings"]
        stage_key = arguments[0], *declared_keys
        if stage_key in checked_stages or arguments[0] in REPORTING_STAGES:
            return
        checked_stages.add(stage_key)
        expected_digests = [Artefact(path).digest for path in paths]
        overrides = [
            f"{key}={get_alternative_value(key, value)}"
            for key, value in values.items()
            if key not in declared_keys and key.split(".")[0] not in declared_keys
        ]
        environment = {"CHIMESEP_SET": " ".join([toy.QUICK, *overrides])}
        assert not CliRunner(env=environment).invoke(main, [*arguments, "--force"]).exit_code
        assert [Artefact(path).digest for path in paths] == expected_digests, arguments

    monkeypatch.setattr(Stage, "is_current", record_output_path)
    monkeypatch.setenv("PRESET", "tuned")
    monkeypatch.chdir(tmp_path)
    run_experiment("both", str(corpus), [], run_and_check_stage)
    assert len(checked_stages) > 25


def test_settings_constructed_in_python_are_validated():
    assert Factorise(iterations=np.int64(5), noise_l1=1).iterations == 5
    for invalid in {"solver": "Multiplicative"}, {"iterations": 0}, {"noise_l1": object()}:
        with pytest.raises(InputError, match=next(iter(invalid))):
            Factorise(**invalid)
