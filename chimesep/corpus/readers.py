"""Reading a corpus in any supported layout. To support another, add a module to READERS."""

from dataclasses import replace
from pathlib import Path

from chimesep.corpus import chime, grid, jsgf, kaldi, sphinx
from chimesep.corpus.bigram import ARPA_SUFFIXES, UNKNOWN_WORD, ArpaModel, read_arpa
from chimesep.corpus.grammar import (
    DIGITS_GRAMMAR,
    GRID_GRAMMAR,
    Grammar,
    load_grammar,
    make_word_loop,
)
from chimesep.corpus.lexicon import find_lexicons, read_phone_counts
from chimesep.corpus.manifest import Corpus, Utterance
from chimesep.corpus.spelling import list_vocabulary, make_respeller, normalise_transcripts
from chimesep.messages import InputError, format_examples, log, prefix_errors
from chimesep.store.files import list_files
from chimesep.store.text import read_yaml

DESCRIPTION_FILE = "corpus.yaml"
GRAMMAR_SAMPLE_SIZE = 100  # the number of transcripts on which GRID's grammar is tested
MIN_ACCEPTED_FRACTION = 0.5  # the other transcripts are reported as errors

# Each module has matches_layout(files) and read_corpus(root, files). The first match is used.
READERS = (kaldi, sphinx, chime, grid)


def find_corpus_root(directory: Path) -> Path:
    """Return the resolved directory, or its parent if the directory is one set of a corpus."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory: give the root directory of the corpus")
    directory = directory.resolve()
    parent = directory.parent
    if directory.name.lower() not in kaldi.SET_NAMES:
        return directory
    spellings = str.lower, str.title, str.upper
    has_sibling_sets = all(
        any(_is_set_directory(parent / spell(name)) for spell in spellings)
        for name in ("train", "test")
    )
    return parent if has_sibling_sets else directory


def _is_set_directory(directory: Path) -> bool:
    return any((directory / name).exists() for name in ("wav.scp", "reverberated", "isolated"))


def read_corpus(root: Path) -> Corpus:
    """Read a directory with the first reader that matches its layout."""
    files = list_files(root)
    for reader in READERS:
        if reader.matches_layout(files):
            return reader.read_corpus(root, files)
    raise InputError(
        f"{root} holds no corpus in a supported layout. Give CHiME (train/reverberated/id1/"
        "bbaf2n.wav), GRID or SSC (s1/bbaf2n.wav), a Kaldi data directory (wav.scp), or "
        "a Sphinx corpus (etc/NAME_train.fileids)"
    )


def read_description(directory: Path) -> tuple[str, list[str]]:
    """Return the name of the speech or noise in a directory, and its credit line if it has one."""
    path = directory / DESCRIPTION_FILE
    description = (read_yaml(path) if path.is_file() else None) or {}
    if not isinstance(description, dict) or not set(description) <= {"name", "credit"}:
        raise InputError(f"{path} may contain only the entries `name: ...` and `credit: ...`")
    credit_lines = [str(description["credit"])] if "credit" in description else []
    return str(description.get("name", directory.name)), credit_lines


def select_grammar(corpus: Corpus, root: Path, grammar_path: Path | None) -> Grammar:
    """Return the grammar in `grammar_path`, or else the corpus's grammar file.

    Without either, return GRID's grammar or that of the digits if it fits the transcripts, or else
    a loop of the training words. An ARPA file weights such a loop.
    """
    train = corpus.sets.get("train", [])
    suffixes = ".yaml", *jsgf.SUFFIXES, *ARPA_SUFFIXES
    candidates = (root / f"grammar{suffix}" for suffix in suffixes)
    if path := grammar_path or next(filter(Path.exists, candidates), None):
        if path.suffix.lower() in ARPA_SUFFIXES:
            return _make_arpa_grammar(read_arpa(path), path, train, root)
        return load_grammar(path)
    sample = train[:: max(len(train) // GRAMMAR_SAMPLE_SIZE, 1)]
    grammar = load_grammar(GRID_GRAMMAR)
    accepted = [grammar.accepts(u.words) for u in normalise_transcripts(sample, grammar.words)]
    if sum(accepted) >= MIN_ACCEPTED_FRACTION * len(sample):
        return grammar
    grammar = load_grammar(DIGITS_GRAMMAR)
    if all(
        grammar.word_indices.keys() >= {*u.words}
        for u in normalise_transcripts(train, grammar.words)
    ):
        return grammar
    return _make_loop_grammar(train, root)


def _make_loop_grammar(train: list[Utterance], root: Path) -> Grammar:
    words = list_vocabulary(train)
    phone_counts = read_phone_counts(find_lexicons(root), words)
    with prefix_errors(f"{root}, as a loop of its {len(words)} training words"):
        return make_word_loop(words, phone_counts)


def _make_arpa_grammar(model: ArpaModel, path: Path, train: list[Utterance], root: Path) -> Grammar:
    grammar = _make_loop_grammar(train, root)
    # The model may spell the words in another case than the transcripts.
    respell = make_respeller(model.words)
    arpa_words = [respell(word) for word in grammar.words]
    missing_words = [word for word in arpa_words if word not in model.unigrams]
    if len(missing_words) == len(arpa_words):
        raise InputError(
            f"{path} has none of the training words, such as {arpa_words[0]}: add them"
        )
    if missing_words:
        probability = (
            "the probability of <unk>" if UNKNOWN_WORD in model.unigrams else "probability 0"
        )
        examples = format_examples(missing_words)
        log.warning("%s lacks training words, which get %s: %s", path, probability, examples)
    return replace(grammar, bigram=model.to_bigram(arpa_words))
