"""Corpora with unseen test speakers, little speech per speaker and incomplete vocabularies."""

import shutil
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import toy
from conftest import read_scores, run_cli, run_cli_expecting_error, run_target

from chimesep import Bases, Recogniser, Talker, mel_bank
from chimesep.corpus import speech_commands
from chimesep.messages import summarise_problems
from chimesep.models.traits import load_artefact_grammar
from chimesep.pipeline.inputs import load_utterances
from chimesep.store.artefact import Artefact

WORDS = ["yes", "no", "on"]
SETTINGS = f"{toy.QUICK} clusters.count=2 simulate.snrs=clean,6,-6"


def write_sphinx_corpus(root):
    """Write 20 training speakers of three sentences, and four test speakers. One says "1"."""
    rng = np.random.default_rng(0)
    (root / "etc").mkdir(parents=True)
    for set_name, speaker_count in ("train", 20), ("test", 4):
        file_ids, transcripts = [], []
        for index, take in np.ndindex(speaker_count, 3):
            speaker = f"{'mf'[index % 2]}{set_name}{index}"
            pitch = (110, 220)[index % 2] * rng.uniform(0.97, 1.03)
            words = rng.choice(WORDS, 3).tolist()
            if (set_name, index, take) == ("test", 0, 0):
                words[0] = "1"
            file_ids.append(f"{set_name}/{speaker}/{speaker}-{take}")
            path = root / "wav" / f"{file_ids[-1]}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, toy.synthesise_sentence(words, pitch, rng), toy.RATE)
            text = " ".join(words).upper().replace("NO", "NO(2)")
            transcripts.append(f"<s> {text} ++BREATH++ </s> ({speaker}-{take})")
        (root / f"etc/toy_{set_name}.fileids").write_text("\n".join(file_ids))
        (root / f"etc/toy_{set_name}.transcription").write_text("\r\n".join(transcripts))
    (root / "etc/toy.dic").write_text("YES Y EH S\nNO N OW\nNO(2) N AH OW\nON AA N\n")
    return root


def prepare_corpus(root, *options):
    output = root.with_name(f"{root.name}-manifests")
    run_cli("prepare", root, "--set", "clusters.count=2", *options, "-o", output)
    return Artefact(output / "train.npz"), Artefact(output / "test.npz")


def remove_lines(corpus, is_removed):
    texts = dict(line.split(maxsplit=1) for line in (corpus / "text").read_text().splitlines())
    for filename in "text", "wav.scp", "utt2spk":
        lines = (corpus / filename).read_text().splitlines(keepends=True)
        kept = [line for line in lines if not is_removed(line.split()[0], texts[line.split()[0]])]
        (corpus / filename).write_text("".join(kept))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unseen")
    corpus = write_sphinx_corpus(directory / "sphinx")
    variables = [f"CHIME={corpus}", f"GRID={corpus}", f"SET={SETTINGS}"]
    result = run_target(directory, "tables", *variables)
    results = directory / "results/sphinx"
    return SimpleNamespace(
        corpus=corpus,
        cache=directory / "data/cache/sphinx",
        results=results,
        scores=read_scores(results / "chime.csv") | read_scores(results / "ssc.csv"),
        stderr=result.stderr,
    )


def test_unseen_speakers_are_recognised_and_separated(unseen):
    scores = unseen.scores
    for row in ("enhancement", "gmm-clean"), ("enhancement", "ms-group"), ("sc", "ms-group"):
        assert scores[*row, "clean", "accuracy"] > 80
    for system in "nfhmm", "plca":
        gain = scores["separation", system, "unknown-gender", "sdr"]
        assert gain > scores["separation", "mixture", "unknown-gender", "sdr"] + 1
    assert "group-adaptation" in (unseen.results / "chime-claims.csv").read_text()


def test_rows_that_need_a_known_speaker_are_left_out_with_one_line(unseen):
    assert {table for table, *_ in unseen.scores} == {"enhancement", "sc", "quality", "separation"}
    assert not {system for _, system, *_ in unseen.scores} & {"ss", "transcript"}
    text = (unseen.results / "chime.md").read_text()
    assert text.count("need a known speaker are left out: 4 of the 4 evaluated speakers") == 1


def test_an_untrained_word_is_reported_once_and_counts_as_an_error(unseen):
    assert (unseen.results / "chime.md").read_text().count("never recognised: 1.") == 1
    assert unseen.scores["enhancement", "gmm-clean", "clean", "accuracy"] <= 100 * 35 / 36 + 0.01


def test_the_average_excludes_clean_speech(unseen):
    values = [unseen.scores["sc", "ms-l1", column, "accuracy"] for column in ("6dB", "-6dB", "avg")]
    assert values[2] == pytest.approx(np.mean(values[:2]), abs=0.02)


def test_clusters_follow_the_voices_and_hold_out_whole_speakers(unseen):
    train = load_utterances(Artefact(unseen.cache / "chime/corpus/train.npz"))
    assert len({(u.group, u.speaker[0]) for u in train}) == len({u.group for u in train}) == 2
    trained_on = set(Bases.load(unseen.cache / "models/bases.npz").trained_on)
    assert len({(u.speaker, u.name in trained_on) for u in train}) == 20


def test_group_sparsity_weights_the_cluster_of_a_similar_voice(unseen):
    train = load_utterances(Artefact(unseen.cache / "chime/corpus/train.npz"))
    groups = {utterance.speaker[0]: utterance.group for utterance in train}
    enhanced = Artefact(unseen.cache / "chime/test/enhanced-ms-group.npz")
    chosen = [enhanced.info["groups"][row.argmax()] for row in enhanced.read_ragged("shares")]
    expected = [groups[utterance.speaker[0]] for utterance in load_utterances(enhanced)]
    is_clean = [utterance.condition == "clean" for utterance in load_utterances(enhanced)]
    assert np.mean((np.array(chosen) == expected)[is_clean]) > 0.9


def test_no_system_receives_an_unseen_speakers_identity(unseen, tmp_path):
    test = load_utterances(Artefact(unseen.cache / "chime/test/features.npz"))
    assert {utterance.group_name for utterance in test} == {""}
    features, models = unseen.cache / "chime/test/features.npz", unseen.cache / "models"
    arguments = "factorise", features, "-m", models, "--system", "ss", "-o", tmp_path / "x.npz"
    assert "needs a model of each speaker" in run_cli_expecting_error(*arguments)
    mixtures = unseen.cache / "ssc/test/mixtures.npz"
    arguments = "plca-separate", mixtures, "-m", models, "-o", tmp_path / "x.npz"
    assert "match-groups" in run_cli_expecting_error(*arguments)


def test_a_weight_of_one_selects_that_groups_recogniser(unseen):
    recogniser = Recogniser.load(unseen.cache / "models/gmm-mc.npz")
    spectrogram = Artefact(unseen.cache / "chime/test/features.npz").read_ragged("mel")[0]
    weighted, first, independent = (
        recogniser.scores(spectrogram, speaker).scores
        for speaker in ({"cluster-1": 2, "cluster-2": 0}, "cluster-1", None)
    )
    np.testing.assert_allclose(weighted, first, rtol=1e-4)
    assert np.abs(independent - first).max() > 1


def test_a_sphinx_corpus_gets_a_weighted_loop_with_measured_states(unseen):
    grammar = load_artefact_grammar(Artefact(unseen.cache / "chime/corpus/train.npz"))
    assert dict(zip(grammar.words, grammar.phones, strict=True)) == {"NO": 2, "ON": 2, "YES": 3}
    assert all(8 <= count <= 10 for count in grammar.states)  # a word lasts 275 ms on average
    assert grammar.bigram
    talker = Talker.load(unseen.cache / "models/nhmm/cluster-1.npz")
    assert len(set(talker.make_source().graph.arc_log_probability)) > 3
    assert len(set(talker.make_word_loop_source().graph.arc_log_probability)) == 2


def test_an_arpa_file_may_spell_the_words_in_another_case(unseen, tmp_path):
    path = tmp_path / "model.arpa"
    path.write_text("\\data\\\n\\1-grams:\n-1 yes\n-2 no\n-0.5 maybe\n\\end\\\n")
    train, _ = prepare_corpus(unseen.corpus, "--grammar", path)
    assert load_artefact_grammar(train).bigram.unigrams == (-2, -99, -1, 0)


def test_many_problems_of_one_kind_take_one_line(unseen, tmp_path):
    corpus = shutil.copytree(unseen.corpus, tmp_path / "broken")
    for path in corpus.glob("wav/train/m*/*.wav"):
        path.unlink()
    lines = run_cli_expecting_error("prepare", corpus, "-o", tmp_path / "out").splitlines()
    assert len(lines) == 2
    assert "30 of one kind" in lines[1]
    assert summarise_problems(["a: x", "b: y", "c: x"]) == ["a: x", "c: x", "b: y"]


def test_transcripts_in_another_order_are_refused(unseen, tmp_path):
    corpus = shutil.copytree(unseen.corpus, tmp_path / "broken")
    path = corpus / "etc/toy_test.transcription"
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    assert "same order" in run_cli_expecting_error("prepare", corpus, "-o", tmp_path / "out")


def test_sparse_speakers_without_a_split_are_held_out_whole(unseen, tmp_path):
    corpus = shutil.copytree(unseen.corpus, tmp_path / "unsplit")
    (corpus / "etc/toy_test.fileids").unlink()
    train, test = ({u.speaker for u in load_utterances(a)} for a in prepare_corpus(corpus))
    assert (len(train), len(test), train & test) == (18, 2, set())


def test_a_speaker_may_lack_a_word_and_the_test_may_add_a_speaker(tmp_path):
    corpus = tmp_path / "kaldi"
    train = toy.write_corpus(corpus / "train", 24)
    test = shutil.copytree(train, corpus / "test")
    (corpus / "grammar.yaml").write_text(toy.GRAMMAR.replace("1]", "1, unsaid]"))

    def is_test(name, _):
        return name.endswith(("-0", "-1")) or name.startswith("../c$d-1")

    remove_lines(test, lambda name, text: not is_test(name, text))
    remove_lines(train, lambda name, text: is_test(name, text) or name.startswith("../c$d"))
    remove_lines(train, lambda name, text: name.startswith("ann") and "yes" in text)
    text = (test / "text").read_text()
    (test / "text").write_text(text.replace("ann-0 ", "ann-0 unsaid "))
    run_target(tmp_path, "tables", f"CHIME={corpus}", f"GRID={corpus}", f"SET={SETTINGS}")
    utterances = load_utterances(Artefact(tmp_path / "data/cache/kaldi/chime/corpus/test.npz"))
    assert {u.group_name for u in utterances} == {"ann", "=b&<i>", ""}
    assert "Only known speakers are mixed" in (tmp_path / "results/kaldi/ssc.md").read_text()
    scores = read_scores(tmp_path / "results/kaldi/chime.csv")
    assert scores["enhancement", "ms-group", "clean", "accuracy"] > 80
    assert (
        read_scores(tmp_path / "results/kaldi/ssc.csv")[
            "separation", "nfhmm", "different-gender", "sdr"
        ]
        > 3
    )


def test_each_cluster_of_a_small_corpus_has_two_speakers(unseen):
    train, _ = prepare_corpus(unseen.corpus, "--set", "clusters.count=50")
    assert len({utterance.group for utterance in load_utterances(train)}) == 10


def test_a_grammar_without_a_recognisable_sentence_is_refused(corpus, tmp_path):
    path = tmp_path / "weighted.jsgf"
    path.write_text("public <s> = (/0/ yes | /0/ no | /0/ on | /0/ 1 | /1/ unsaid)+;")
    message = run_cli_expecting_error("prepare", corpus, "--grammar", path, "-o", tmp_path / "out")
    assert "every sentence of the grammar" in message


def test_digits_with_another_word_get_a_loop(corpus):
    (corpus / "grammar.yaml").unlink()
    names = [line.split()[0] for line in (corpus / "text").read_text().splitlines()]
    lines = [f"{name} one {'oh' if name == 'ann-3' else 'two'}\n" for name in names]
    (corpus / "text").write_text("".join(lines))
    assert load_artefact_grammar(prepare_corpus(corpus)[0]).words == ("oh", "one", "two")


def test_a_missing_state_gets_the_pooled_atom():
    spectrograms = list(np.random.default_rng(0).gamma(1, size=(3, 30, 40)))
    states = [np.arange(30) // 15, np.arange(30) // 15, np.zeros(30, int)]
    options = {"mel": mel_bank(16000), "span": 5}
    atoms = Bases.fit(spectrograms, states, ["a", "b", "c"], **options).atoms
    pooled = Bases.fit(spectrograms, states, ["all"] * 3, **options).atoms
    np.testing.assert_array_equal(atoms[5], pooled[1])
    assert not np.array_equal(atoms[4], pooled[0])


@pytest.mark.parametrize("has_lists", [False, True])
def test_single_words_keep_every_speaker_and_the_official_split(tmp_path, has_lists):
    rng = np.random.default_rng(0)
    for speaker in range(20):
        for word in rng.choice(WORDS, 1 + speaker % 3, replace=False):
            (tmp_path / word).mkdir(exist_ok=True)
            signal = toy.synthesise_sentence([word], 120, rng)
            soundfile.write(tmp_path / word / f"s{speaker}_nohash_0.wav", signal, toy.RATE)
    for filename, glob in [("testing_list.txt", "s[01]_*"), ("validation_list.txt", "s2_*")]:
        names = [f"{path.parent.name}\\{path.name}" for path in tmp_path.glob(f"*/{glob}")]
        (tmp_path / filename).write_text("\r\n".join(names) if has_lists else "")
    strings = speech_commands.plan_word_strings(tmp_path).strings
    speakers = defaultdict(set)
    for string in strings:
        speakers[string.set_name].add(string.speaker)
    assert sum(len(string.words) for string in strings) == len(list(tmp_path.glob("*/*.wav")))
    assert sum(map(len, speakers.values())) == 20
    if has_lists:
        assert (speakers["test"], speakers["dev"]) == ({"s0", "s1"}, {"s2"})
    else:
        assert len(speakers["test"]) == 4
