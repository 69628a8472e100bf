"""nfhmm-separate and nfhmm-keywords: the N-FHMM on the test mixtures."""

from pathlib import Path

import click
lazy import numpy as np
lazy from msgspec.structs import asdict

from chimesep.messages import InputError, log, prefix_errors
from chimesep.pipeline.inputs import check_known_speakers
from chimesep.pipeline.ssc.mixture_stage import (
    MIXTURES_INPUT,
    MixtureResultWriter,
    SpeakerModelsInput,
    check_mixtures,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import AUDIO_OPTION, Input, Output
lazy from chimesep.corpus.mixing import Mixture, list_source_utterances, load_mixtures
lazy from chimesep.models.separator import MixtureSegment, Separator
lazy from chimesep.models.talker import Talker
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact

LANGUAGE_MODELS = ("grammar", "word-loop", "transcript", "none")


@declare_stage(
    "nfhmm-separate",
    MIXTURES_INPUT,
    SpeakerModelsInput("nhmms", "nhmm", help="A directory of N-HMMs, or the models directory."),
    click.Option(
        ["--language-model"],
        type=click.Choice(LANGUAGE_MODELS),
        help="The allowed sequences: the grammar's sentences (the default), the words in any "
        "order, the true words, or the states in any order.",
    ),
    click.Option(["--no-grammar"], is_flag=True, help="Use --language-model none."),
    Input(
        "grammar_separation",
        "separation",
        flag="--reuse",
        required=False,
        help="With word-loop: the separation with the grammar, which is copied if the grammar is "
        "itself a word loop.",
    ),
    click.Option(["--blind"], is_flag=True, help="Identify the two speakers from the mixture."),
    AUDIO_OPTION,
    output=Output("separation", help="The separated signals."),
    settings=["nfhmm"],
)
def separate_with_nfhmm(
    stage: Stage,
    mixtures: Artefact,
    nhmms: dict[str, Artefact],
    *,
    language_model: str | None,
    grammar_separation: Artefact | None,
    no_grammar: bool,
    blind: bool,
    audio: Path | None,
) -> None:
    """Separate two talkers with the non-negative factorial HMM (N-FHMM).

    For a mixtures artefact, it separates every mixture. It uses the models of the true speakers,
    unless --blind is given. All language models use the same dictionaries and the same search.

    \b
    Example: chimesep nfhmm-separate mixtures.npz -m models -o separated.npz
    """
    language_model = _resolve_language_model(language_model, no_grammar=no_grammar, blind=blind)
    # The report reads these values from the header, to find this separation's row.
    stage.add_dependencies(
        grammar=language_model == "grammar", blind=bool(blind), language_model=language_model
    )
    mixture_list = load_mixtures(mixtures)
    has_transcripts = all(source.words for source in list_source_utterances(mixture_list))
    if language_model == "transcript" and not has_transcripts:
        raise InputError(
            f"{mixtures.path} has no transcripts: use another --language-model, "
            "or mixtures from `chimesep mix`"
        )
    if language_model == "transcript" or blind:
        option = "--blind" if blind else "--language-model transcript"
        check_known_speakers(list_source_utterances(mixture_list), mixtures, option)
    model_digests = sorted(model.digest for model in nhmms.values())
    if grammar_separation:
        if language_model != "word-loop" or blind:
            raise InputError("--reuse needs --language-model word-loop, and excludes --blind")
        check_mixtures(grammar_separation, mixtures)
        _check_reusable(stage, grammar_separation, model_digests)
    writer = MixtureResultWriter(stage, mixtures, audio)
    options = stage.settings.nfhmm
    talkers = list(map(Talker.from_artefact, nhmms.values()))
    source_factories = {
        "word-loop": Talker.make_word_loop_source,
        "none": Talker.make_ergodic_source,
    }
    make_source = source_factories.get(language_model, Talker.make_source)
    separator = Separator(talkers, options, make_source=make_source)

    def has_word_models(mixture: Mixture) -> bool:
        return all(map(talkers[0].grammar.has_model, mixture.first.words + mixture.second.words))

    def separate_mixture(mixture: Mixture) -> Arrays:
        signal = mixture.read_signal(separator.front.stft.rate)
        first, second = mixture.groups
        transcripts = mixture.first.words, mixture.second.words
        uses_transcripts = language_model == "transcript" and has_word_models(mixture)
        record = {}
        with prefix_errors(f"{mixture.first.clip} with {mixture.second.clip}"):
            if blind and (match := separator.identify([MixtureSegment(signal)])):
                record["found"] = np.array(match.speakers)
                # The true speakers only set the order of the outputs, so that a correctly
                # identified speaker is scored against their own source.
                is_swapped = match.pair[0] == second or match.pair[1] == first
                first, second = reversed(match.pair) if is_swapped else match.pair
            signals, words, pruned_fraction, state_path = separator.separate(
                signal,
                first,
                second,
                transcripts=transcripts if uses_transcripts else None,
            )
        return {
            "signals": np.hstack(signals),
            **record,
            "first_words": words[0],
            "second_words": words[1],
            "path": state_path.astype(np.int16),
            "pruned": np.array([pruned_fraction]),
        }

    equals_grammar = language_model == "word-loop" and talkers[0].has_loop_grammar
    if equals_grammar and grammar_separation:
        records = grammar_separation.read_records()
    else:
        records = stage.map_items(separate_mixture, mixture_list, "separating")
    if equals_grammar:
        notes = [
            "The corpus's grammar is itself a free loop of its words, so this row equals nfhmm."
        ]
    else:
        mean_pruned = np.mean([record["pruned"] for record in records])
        notes = [
            f"The N-FHMM's search ({options.search}) pruned {mean_pruned:.2%} of the state pairs."
        ]
    log.info(notes[0])
    if language_model == "word-loop" and not has_transcripts:
        notes.append("The row transcript is left out, because the mixtures have no transcripts.")
    untrained_count = sum(not has_word_models(mixture) for mixture in mixture_list)
    if language_model == "transcript" and untrained_count:
        notes.append(f"{untrained_count} mixtures have an untrained word, and use the grammar.")
    writer.save_records(records, notes, search=options.search, models=model_digests)


def _resolve_language_model(language_model: str | None, *, no_grammar: bool, blind: bool) -> str:
    """Return the item of LANGUAGE_MODELS that the options select. A conflict is an InputError."""
    if no_grammar and language_model not in (None, "none"):
        raise InputError(f"--no-grammar conflicts with --language-model {language_model}: give one")
    if blind and language_model == "transcript":
        raise InputError(
            "--language-model transcript needs the true speakers, so it excludes --blind"
        )
    return language_model or ("none" if no_grammar else "grammar")


def _check_reusable(stage: Stage, separation: Artefact, model_digests: list[str]) -> None:
    """Raise InputError unless `separation` used the grammar, and this stage's models and search."""
    expected = {"grammar": True, "blind": False, "nfhmm": asdict(stage.settings.nfhmm)}
    has_same_settings = expected.items() <= separation.header["settings"].items()
    if not has_same_settings or separation.info.get("models") != model_digests:
        raise InputError(
            f"{separation.path} was not separated with the grammar, the true speakers, and the "
            "same N-HMMs and nfhmm settings: compute it again, or omit --reuse"
        )


@declare_stage(
    "nfhmm-keywords",
    MIXTURES_INPUT,
    SpeakerModelsInput("nhmms", "nhmm", help="A directory of N-HMMs, or the models directory."),
    output=Output("target-words"),
    settings=["nfhmm"],
)
def decode_target_keywords(stage: Stage, mixtures: Artefact, nhmms: dict[str, Artefact]) -> None:
    """Recognise the target talker, who says the cue word, such as "white".

    MIXTURES is the output of mix --keywords. The decoder is given the two speakers, but not which
    of them is the target.

    \b
    Example: chimesep nfhmm-keywords keyword-mixtures.npz -m models -o targets.npz
    """
    if not (cue := mixtures.info.get("cue")):
        raise InputError(f"{mixtures.path} has no target talkers: make it with mix --keywords")
    separator = Separator(map(Talker.from_artefact, nhmms.values()), stage.settings.nfhmm)

    def decode_mixture(mixture: Mixture) -> Arrays:
        signal = mixture.read_signal(separator.front.stft.rate)
        return {"words": separator.decode_target_words(signal, mixture.groups, cue)}

    records = stage.map_items(decode_mixture, load_mixtures(mixtures), "recognising")
    MixtureResultWriter(stage, mixtures).save_records(records)
