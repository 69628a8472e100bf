"""train-speakers: each speaker's word N-HMMs, or the baseline's PLCA dictionary."""

from collections import defaultdict
from collections.abc import Callable

import click
lazy import numpy as np

from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep.corpus.manifest import Utterance, group_indices_by_group
lazy from chimesep.corpus.splits import limit_utterances_per_speaker, shuffle_utterances
lazy from chimesep.models.front_end import FrontEnd
lazy from chimesep.models.plca_size import select_component_count
lazy from chimesep.models.plca_talker import PlcaTalker
lazy from chimesep.models.talker import Talker
lazy from chimesep.models.traits import RATE, load_artefact_grammar, load_mel_bank
lazy from chimesep.pipeline.inputs import load_utterances
lazy from chimesep.pipeline.ssc.speakers import find_pending_speakers, train_pending_speakers
lazy from chimesep.runner.stage import Stage
lazy from chimesep.settings import Plca
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import read_audio

MODEL_KINDS = ("nhmm", "plca")
MIN_PAUSE_FRAMES = 3
MAX_POOLED_UTTERANCES = 20  # for a word that a speaker never says


@declare_stage(
    "train-speakers",
    Input("alignment", "alignment"),
    click.Option(
        ["--kind"],
        type=click.Choice(MODEL_KINDS),
        default="nhmm",
        show_default=True,
        help="The kind of model, and the section of settings that is read.",
    ),
    output=Output(MODEL_KINDS, help="The directory for the models, one file for each speaker."),
    settings=["spectra"],
    deferred=True,
)
def train_speaker_models(stage: Stage, alignment: Artefact, kind: str) -> None:
    """Train each speaker's non-negative HMM (N-HMM) or PLCA dictionary.

    A word that a speaker never says is trained on other speakers' examples.

    \b
    Example: chimesep train-speakers alignment.npz -o models/nhmm
    """
    stage.add_dependencies(settings=[kind])
    if pending := find_pending_speakers(stage, alignment, kind):
        front_end = FrontEnd.at(alignment.traits[RATE], stage.settings.spectra)
        make_trainer = _make_nhmm_trainer if kind == "nhmm" else _make_plca_trainer
        train_pending_speakers(pending, make_trainer(stage, alignment, front_end))


def _make_nhmm_trainer(
    stage: Stage, alignment: Artefact, front_end: FrontEnd
) -> Callable[[list[Utterance]], Talker]:
    """Return a function that cuts a speaker's utterances into words, and fits the word N-HMMs."""
    options = stage.settings.nhmm
    grammar = load_artefact_grammar(alignment)
    # Each utterance has one row (word, start frame, stop frame) for each word.
    word_rows = dict(zip(load_utterances(alignment), alignment.read_ragged("words"), strict=True))
    frame_scale = load_mel_bank(alignment).stft.hop / front_end.stft.hop
    has_silence = grammar.has_silence_state(alignment["stay"].shape[1])

    def cut_utterance(utterance: Utterance) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the counts of each word, and of each pause."""
        counts = _compute_counts(utterance, front_end)
        bounds = np.round(word_rows[utterance][:, 1:] * frame_scale).astype(int)
        gaps = np.concatenate([[0], bounds.ravel(), [len(counts)]]).reshape(-1, 2)
        return (
            [counts[min(start, len(counts) - 1) : max(stop, start + 1)] for start, stop in bounds],
            [counts[start:stop] for start, stop in gaps if stop - start >= MIN_PAUSE_FRAMES],
        )

    def pool_instances(word: str) -> list[np.ndarray]:
        examples = shuffle_utterances([u for u in word_rows if word in u.words], word)
        return [
            cut_utterance(utterance)[0][utterance.words.index(word)].copy()
            for utterance in examples[:MAX_POOLED_UTTERANCES]
        ]

    def train_nhmm(utterances: list[Utterance]) -> Talker:
        instances = defaultdict(list)
        pauses = []
        for utterance in utterances:
            word_counts, pause_counts = cut_utterance(utterance)
            for word, counts in zip(utterance.words, word_counts, strict=True):
                instances[word].append(counts)
            pauses += pause_counts if has_silence else []
        for word in filter(grammar.has_model, grammar.words):
            instances[word] = instances[word] or pool_instances(word)
        speaker = utterances[0].group_name
        return Talker.fit(
            speaker, instances, grammar=grammar, front=front_end, pauses=pauses, options=options
        )

    return train_nhmm


def _make_plca_trainer(
    stage: Stage, alignment: Artefact, front_end: FrontEnd
) -> Callable[[list[Utterance]], PlcaTalker]:
    """Return a function that fits one PLCA dictionary to all of a speaker's utterances."""
    options = _resolve_plca_options(stage, load_utterances(alignment), front_end)

    def train_plca(utterances: list[Utterance]) -> PlcaTalker:
        counts = np.concatenate([_compute_counts(utterance, front_end) for utterance in utterances])
        return PlcaTalker.fit(utterances[0].group_name, counts, front=front_end, options=options)

    return train_plca


def _resolve_plca_options(stage: Stage, utterances: list[Utterance], front_end: FrontEnd) -> Plca:
    """Return the PLCA settings, with `components=auto` replaced by the selected count."""
    # In this order, a speaker's last utterances add no new word, so they are the ones to hold out.
    ordered = limit_utterances_per_speaker(utterances, len(utterances), "PLCA's size")
    rate = front_end.stft.rate
    speaker_signals = {  # generators, so that only the selected speakers' audio is read
        speaker: (read_audio(ordered[index].clip, rate) for index in reversed(indices))
        for speaker, indices in group_indices_by_group(ordered).items()
    }
    local_map = stage.make_local_map("sizing PLCA")
    return select_component_count(stage.settings.plca, speaker_signals, front_end, local_map)


def _compute_counts(utterance: Utterance, front_end: FrontEnd) -> np.ndarray:
    """Return an utterance's (frames, bins) magnitude spectrogram, scaled to counts."""
    return front_end.counts(read_audio(utterance.clip, front_end.stft.rate))
