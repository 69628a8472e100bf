"""prepare: reading and validating a corpus, and writing its manifests."""

import hashlib
from collections import defaultdict
from pathlib import Path

import click

from chimesep.messages import format_examples, log, raise_problems
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import FILE, PATH, SPLIT_OPTION, Output
lazy from chimesep.corpus import checks
lazy from chimesep.corpus.context import attach_noise_context
lazy from chimesep.corpus.grammar import Grammar
lazy from chimesep.corpus.groups import assign_clusters
lazy from chimesep.corpus.manifest import (
    CLEAN,
    NO_GROUP,
    Corpus,
    Utterance,
    collect_audio_paths,
    group_indices_by_group,
    list_speakers,
    make_natural_sort_key,
    serialise_utterances,
)
lazy from chimesep.corpus.notes import (
    describe_omitted_speakers,
    describe_unseen_speakers,
    describe_untrained_words,
)
lazy from chimesep.corpus.readers import (
    find_corpus_root,
    read_corpus,
    read_description,
    select_grammar,
)
lazy from chimesep.corpus.search import locate_clips
lazy from chimesep.corpus.spelling import normalise_transcripts
lazy from chimesep.corpus.splits import select_train_and_evaluation
lazy from chimesep.corpus.vocabulary import fit_grammar, remove_untrained_models
lazy from chimesep.dsp.voice import SpeechSummary, summarise_speech
lazy from chimesep.models.traits import GRAMMAR, RATE
lazy from chimesep.runner.stage import Stage
lazy from chimesep.settings import DEFAULTS
lazy from chimesep.store.artefact import Arrays, write_artefact
lazy from chimesep.store.audio import read_audio
lazy from chimesep.store.output import OutputDirectory

type Inspections = dict[Utterance, checks.AudioInspection]


@declare_stage(
    "prepare",
    click.Argument(["directory"], type=PATH),
    SPLIT_OPTION,
    click.Option(
        ["--grammar", "grammar_path"],
        type=FILE,
        help="A YAML or JSGF grammar, or an ARPA language model.",
    ),
    click.Option(
        ["--separation"], is_flag=True, help="Select and split the data as in the second paper."
    ),
    click.Option(
        ["--without-background"],
        type=click.Choice(["stop", "warn", "continue"]),
        default="warn",
        show_default=True,
        help="The action if a noisy corpus has no background noise.",
    ),
    output=Output(
        "manifest",
        "The directory for train.npz, background.npz, and test.npz or devel.npz.",
        lambda arguments: arguments["output"] / f"{arguments['split']}.npz",
    ),
    settings=["corpus", "clusters.count"],
    deferred=True,
)
def prepare_corpus(
    stage: Stage,
    directory: Path,
    split: str,
    grammar_path: Path | None,
    separation: bool,
    without_background: str,
    output: Path,
) -> None:
    """Validate a corpus, and write its manifests.

    DIRECTORY is CHiME-1, CHiME-2 track 1, SSC, GRID, a Kaldi data directory or a Sphinx corpus.

    \b
    Example: chimesep prepare ~/PCCdata16kHz -o corpus
    """
    root = find_corpus_root(directory)
    corpus, grammar = _read_normalised_corpus(root, grammar_path)
    is_noisy = not separation and any(u.condition != CLEAN for u in corpus.sets.get(split, []))
    if is_noisy and "background" not in corpus.sets:
        if without_background == "stop":
            raise_problems([*corpus.problems, checks.NO_BACKGROUND_MESSAGE], root)
        elif without_background == "warn":
            log.warning(checks.NO_BACKGROUND_MESSAGE)
    recordings = corpus.recordings.get(split, []) if is_noisy else []
    name, notes = read_description(root)
    all_utterances = [utterance for utterances in corpus.sets.values() for utterance in utterances]
    listing = repr([sorted(map(repr, all_utterances)), corpus.problems])
    stage.add_dependencies(
        files=[*collect_audio_paths(all_utterances), *recordings],
        listing=hashlib.sha256(listing.encode()).hexdigest(),
        grammar=grammar.to_json(),
        unsized_words=grammar.unsized_words,
        is_open=grammar.is_open,
        description=[name, *notes],
    )
    if stage.is_current():
        return
    train_path = output / "train.npz"
    background_path = output / "background.npz"
    OutputDirectory(output).check_paths_replaceable([train_path, background_path])

    # Select the utterances, and validate their transcripts.
    problems = corpus.problems
    for set_name, utterances in corpus.sets.items():
        if set_name != "background":
            problems += checks.find_transcript_problems(utterances, grammar)
    options = stage.settings.corpus
    train, evaluation, needs_clusters = select_train_and_evaluation(
        corpus, split, options, separation=separation
    )
    background = [] if separation else corpus.sets.get("background", [])
    raise_problems(list(checks.find_size_problems(1, grammar, separation=separation)), root)

    # Validate the audio, and locate the evaluation utterances in the embedded recordings.
    parallel_map = stage.context.parallel_map
    selected = [*train, *evaluation, *background]
    results = parallel_map(checks.inspect_audio, selected, "checking audio")
    inspections = dict(zip(selected, results, strict=True))
    problems += dict.fromkeys(filter(None, (inspections[u].problem for u in selected)))
    train = _drop_unusable_utterances(train, inspections, grammar)
    background = _drop_unusable_utterances(background, inspections, grammar)
    if separation:  # this set is only a pool for drawing mixtures, so it need not be complete
        evaluation = _drop_unusable_utterances(evaluation, inspections, grammar)
    if dropped_count := len(selected) - len(train) - len(evaluation) - len(background):
        notes.append(f"{dropped_count} silent or very short recordings were not used.")
    problems += checks.find_split_problems(train, evaluation, inspections)
    clip_rates = {u.clip: inspections[u].rate for u in evaluation if not inspections[u].problem}
    if recordings and clip_rates:
        search_rate = min(clip_rates.values())
        segments = locate_clips(list(clip_rates), recordings, search_rate, parallel_map, problems)
        evaluation = attach_noise_context(evaluation, segments)
    raise_problems(problems, root)

    # Fit the grammar to the training speech, and group the speakers.
    rate = _select_sample_rate(train, inspections, options.max_rate)
    train, grammar = _fit_to_training_speech(
        stage,
        train,
        grammar,
        inspections,
        rate=rate,
        needs_clusters=needs_clusters,
        separation=separation,
    )
    group_count = len(group_indices_by_group(train))
    problems += checks.find_size_problems(group_count, grammar, separation=separation)
    raise_problems([*problems, *checks.find_decoding_problems(grammar)], root)
    known_speakers = {utterance.speaker for utterance in train if utterance.group is None}
    evaluation = [
        u if u.speaker in known_speakers else u._replace(group=NO_GROUP) for u in evaluation
    ]
    unseen_notes = describe_unseen_speakers(train, evaluation)
    omission_notes = [] if unseen_notes else describe_omitted_speakers(corpus, split)
    for note in describe_untrained_words(grammar, evaluation) + unseen_notes + omission_notes:
        log.info("%s", note)
        notes.append(note)

    # Write the manifests.
    if is_noisy and not all(utterance.context for utterance in evaluation):
        notes.append("Where the corpus has no noise context, noise atoms come from its background.")
    traits = {RATE: rate, GRAMMAR: grammar.to_json()}
    background = [u._replace(clip=u.clip._replace(stop=inspections[u].seconds)) for u in background]
    common_info = {"noisy_corpus": is_noisy, "unseen_speakers": bool(unseen_notes)}
    for path, utterances in (train_path, train), (background_path, background):
        info = {"set": path.stem, **common_info}
        write_artefact(path, "manifest", _serialise_manifest(utterances), traits=traits, info=info)
    stage.save(
        _serialise_manifest(evaluation),
        traits=traits,
        info={"set": split, **common_info, "name": name, "notes": notes},
        files=[train_path, background_path],
    )


def _read_normalised_corpus(root: Path, grammar_path: Path | None) -> tuple[Corpus, Grammar]:
    corpus = read_corpus(root)
    if not corpus.sets.get("train"):
        corpus.problems.append("there is no training speech, which in CHiME is train/reverberated")
    grammar = select_grammar(corpus, root, grammar_path)
    for set_name, utterances in corpus.sets.items():
        corpus.sets[set_name] = normalise_transcripts(utterances, grammar.words)
    return corpus, grammar


def _drop_unusable_utterances(
    utterances: list[Utterance], inspections: Inspections, grammar: Grammar
) -> list[Utterance]:
    """Drop silent and too short utterances. Unreadable ones stay, as they are already errors."""
    kept = []
    dropped_clips = defaultdict(list)
    for utterance in utterances:
        inspection = inspections[utterance]
        if inspection.problem:
            kept.append(utterance)
        elif not inspection.digest:
            dropped_clips["digital silence"].append(utterance.clip)
        elif inspection.seconds < _compute_min_duration(utterance, grammar):
            dropped_clips["too short for its transcript"].append(utterance.clip)
        else:
            kept.append(utterance)
    for cause, clips in dropped_clips.items():
        log.warning("this audio is %s, and is not used: %s", cause, format_examples(clips))
    return kept


def _fit_to_training_speech(
    stage: Stage,
    train: list[Utterance],
    grammar: Grammar,
    inspections: Inspections,
    *,
    rate: int,
    needs_clusters: bool,
    separation: bool,
) -> tuple[list[Utterance], Grammar]:
    """Return the training utterances with their groups, and the grammar that is fitted to them."""

    def summarise_utterance(utterance: Utterance) -> SpeechSummary:
        return summarise_speech(read_audio(utterance.clip, rate), rate)

    def summarise_utterances() -> dict[Utterance, SpeechSummary]:
        results = stage.context.parallel_map(summarise_utterance, train, "measuring speech")
        return dict(zip(train, results, strict=True))

    summaries = summarise_utterances() if grammar.unsized_words else {}
    seconds = {u: (summaries.get(u) or inspections[u]).seconds for u in train}
    grammar = fit_grammar(grammar, seconds, stage.settings.corpus)
    train = _drop_unusable_utterances(train, inspections, grammar)  # the states may have grown
    grammar = remove_untrained_models(grammar, train)
    atom_count = len(list_speakers(train)) * sum(grammar.states)
    if needs_clusters or (atom_count > checks.MAX_SPEECH_ATOMS and not separation):
        summaries = summaries or summarise_utterances()
        voices = {utterance: summaries[utterance].voice for utterance in train}
        cluster_count = stage.settings.clusters.count
        if not separation:  # each cluster needs a speaker for its atoms, and one to hold out
            cluster_count = min(cluster_count, max(len(list_speakers(train)) // 2, 1))
        train = assign_clusters(voices, cluster_count)
    return train, grammar


def _compute_min_duration(utterance: Utterance, grammar: Grammar) -> float:
    """Return the seconds for one frame per state of both HMM and N-HMM, at the default hops."""
    indices = grammar.encode([word for word in utterance.words if word in grammar.word_indices])
    return max(
        DEFAULTS.features.hop_ms / 1000 * sum(grammar.states[index] for index in indices),
        DEFAULTS.spectra.hop_ms / 1000 * sum(grammar.phones[index] for index in indices),
    )


def _select_sample_rate(train: list[Utterance], inspections: Inspections, max_rate: int) -> int:
    """Return the lowest sample rate in the training set, but at most `max_rate`."""
    rate = min(max_rate, *(inspections[utterance].rate for utterance in train))
    if other_rates := {inspection.rate for inspection in inspections.values()} - {rate}:
        rates_text = " and ".join(map(str, sorted(other_rates)))
        log.info("audio at %s Hz is resampled to %d Hz", rates_text, rate)
    return rate


def _serialise_manifest(utterances: list[Utterance]) -> Arrays:
    ordered = sorted(
        utterances, key=lambda u: (make_natural_sort_key(u.speaker), u.name, u.condition)
    )
    return {"utterances": serialise_utterances(ordered)}
