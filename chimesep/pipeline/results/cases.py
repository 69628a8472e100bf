"""The report's worst and median cases, with their signals and plots of the model's inference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chimesep.pipeline.results.outcomes import make_accuracy_outcome
lazy from chimesep.corpus.mixing import Mixture, load_mixtures
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.system import FactorisationMetadata
lazy from chimesep.models.traits import RATE, SPECTRA, load_artefact_grammar, make_stft
lazy from chimesep.pipeline.chime.enhance import FactorisedUtterance, load_factorised_utterances
lazy from chimesep.pipeline.ssc.mixture_stage import check_mixtures
lazy from chimesep.scoring.case_plots import plot_activations, plot_state_path
lazy from chimesep.scoring.catalogue import get_table_info
lazy from chimesep.scoring.error_analysis import rank_items
lazy from chimesep.scoring.metrics import count_correct_words
lazy from chimesep.scoring.report import ReportExample
lazy from chimesep.scoring.statistics import Outcome
lazy from chimesep.store.artefact import Arrays, Artefact

WORD_ARRAYS = ("first_words", "second_words")  # of a separation: each output's decoded words


def make_enhancement_examples(
    activations: Artefact, features: Artefact, bases: Artefact, *, outcomes: Sequence[Outcome]
) -> Iterator[ReportExample]:
    """Yield the worst and median utterances, by the accuracy of the activations' system."""
    items = {
        (item.utterance.name, item.utterance.condition): item
        for item in load_factorised_utterances(activations, features, bases)
    }
    system = FactorisationMetadata.from_artefact(activations).system
    accuracies = [
        outcome
        for outcome in outcomes
        if outcome.metric == "accuracy"
        and (outcome.item, outcome.condition) in items
        and get_table_info(outcome.table).item == "sentences"
    ]
    if not (ranking := rank_items(accuracies, system)):
        return
    _, worst_condition = ranking[0]
    condition_ranking = [key for key in ranking if key[1] == worst_condition]
    labels = {
        condition_ranking[len(condition_ranking) // 2]: f"The median at {worst_condition}",
        ranking[len(ranking) // 2]: "The median",
        ranking[0]: "The worst",
    }
    model = Bases.from_artefact(bases)
    for key in sorted(labels, key=ranking.index):
        title = f"{labels[key]} for {system}: {items[key].utterance.label}"
        yield _make_enhancement_example(
            title, items[key], model, system, _select_item(accuracies, key)
        )


def _make_enhancement_example(
    title: str, item: FactorisedUtterance, bases: Bases, system: str, outcomes: Sequence[Outcome]
) -> ReportExample:
    utterance, _, activations = item
    hypotheses = defaultdict(list)
    for outcome in outcomes:
        mark = "✓" if outcome.points == outcome.out_of else "✗"
        hypotheses[outcome.table].append(f"{outcome.system} “{outcome.result}”\xa0{mark}")
    lines = [f"{utterance.speaker} says “{' '.join(utterance.words)}”"]
    lines += [f"{table}: {', '.join(texts)}" for table, texts in hypotheses.items()]

    stft = bases.mel.stft
    noisy, masked_spectra = item.apply_mask(bases)
    enhanced = stft.invert(masked_spectra, len(noisy))
    signals = {"noisy": noisy, f"enhanced by {system}": enhanced, "residual": noisy - enhanced}

    is_known = utterance.speaker in bases.speakers
    speaker_atoms = bases.get_speaker_slice(utterance.speaker) if is_known else None
    plot = plot_activations(activations.plot, speaker_atoms, stft.hop_seconds)
    return ReportExample(title, lines, signals, stft.rate, {"Speech activations": plot})


def make_separation_examples(
    mixtures: Artefact, separation: Artefact, *, outcomes: Sequence[Outcome]
) -> Iterator[ReportExample]:
    """Yield each condition's worst and median mixtures, by the SDR of the separation's system."""
    check_mixtures(separation, mixtures)
    pairs = zip(load_mixtures(mixtures), separation.read_records(), strict=True)
    items = {(mixture.name, mixture.condition): (mixture, record) for mixture, record in pairs}
    system = _infer_system_name(separation)
    sdrs = [o for o in outcomes if o.metric == "sdr" and (o.item, o.condition) in items]
    for condition in dict.fromkeys(outcome.condition for outcome in sdrs):
        ranking = rank_items([o for o in sdrs if o.condition == condition], system)
        for key, label in {ranking[0]: "worst", ranking[len(ranking) // 2]: "median"}.items():
            mixture, record = items[key]
            title = f"The {label} in {condition}: {mixture.name}"
            yield _make_separation_example(
                title, mixture, record, separation, _select_item(sdrs, key)
            )


def _make_separation_example(
    title: str, mixture: Mixture, record: Arrays, separation: Artefact, sdrs: Sequence[Outcome]
) -> ReportExample:
    vocabulary = load_artefact_grammar(separation).words
    words = [
        [(vocabulary[word], start, end) for word, start, end in record.get(name, [])]
        for name in WORD_ARRAYS
    ]
    lines = [f"{u.speaker} says “{' '.join(u.words)}”" for u in (mixture.first, mixture.second)]
    for index, segments in enumerate(words, start=1):
        if segments:
            lines.append(f"decoded in output {index}: “{' '.join(word for word, *_ in segments)}”")
    lines.append("SDR: " + ", ".join(f"{sdr.system} {sdr.points:z.1f}\xa0dB" for sdr in sdrs))

    rate = separation.traits[RATE]
    sources = mixture.read_sources(rate)
    signals = {"mixture": mixture.read_signal(rate)}
    for column in 0, 1:
        signals[f"output {column + 1}"] = record["signals"][:, [column]]
        signals[f"source {column + 1}"] = sources[:, [column]]

    plots = {}
    if "path" in record:
        hop_seconds = make_stft(separation.traits, SPECTRA).hop_seconds
        plots["Path through the states"] = plot_state_path(record["path"], words, hop_seconds)
    return ReportExample(title, lines, signals, rate, plots)


def score_decoded_words(mixtures: Artefact, separation: Artefact) -> Iterator[Outcome]:
    """Yield the word accuracy of a separation's Viterbi paths, with a table for each condition."""
    if WORD_ARRAYS[0] not in separation.names or not len(separation[WORD_ARRAYS[0]]):
        return
    grammar = load_artefact_grammar(mixtures)
    system = _infer_system_name(separation)
    records = separation.read_records(*WORD_ARRAYS)
    for mixture, record in zip(load_mixtures(mixtures), records, strict=True):
        hypotheses = [grammar.decode(record[name][:, 0]) for name in WORD_ARRAYS]
        orders = [hypotheses] if mixture.has_ordered_outputs else [hypotheses, hypotheses[::-1]]
        candidates = [list(_score_talkers(system, mixture, order)) for order in orders]
        yield from max(candidates, key=lambda pair: sum(outcome.points for outcome in pair))


def _score_talkers(
    system: str, mixture: Mixture, hypotheses: Sequence[Sequence[str]]
) -> Iterator[Outcome]:
    row = mixture.condition, system
    for talker, hypothesis in zip((mixture.first, mixture.second), hypotheses, strict=True):
        if talker.words:
            points = count_correct_words(talker.words, hypothesis, keywords=False)
            yield make_accuracy_outcome(row, mixture, points, talker.words, hypothesis)


def _select_item(outcomes: Sequence[Outcome], key: tuple[str, str]) -> list[Outcome]:
    return [outcome for outcome in outcomes if (outcome.item, outcome.condition) == key]


def _infer_system_name(separation: Artefact) -> str:
    """Return the system name that the make rules give to a separation with these settings."""
    settings = separation.header["settings"]
    if "nfhmm" not in settings:
        return "tuned" if "refine" in settings else "plca"
    if settings.get("blind"):
        return "blind"
    if (language_model := settings.get("language_model")) in ("word-loop", "transcript"):
        return str(language_model)
    return "nfhmm" if settings.get("grammar", True) else "no-grammar"
