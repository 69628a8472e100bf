"""Selecting a recogniser's word insertion penalty on the tuning utterances."""

from collections.abc import Callable, Sequence

lazy from chimesep.models.decoding import StateScores, resolve_word_penalty, select_best_penalty
lazy from chimesep.pipeline.inputs import load_utterances
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.settings import Penalty
lazy from chimesep.store.artefact import Artefact


def select_word_penalty(
    setting: Penalty,
    default: float,
    compute_scores: Callable[..., StateScores],
    tuning: Sequence[Artefact],
    load_decoder_inputs: Callable[..., Sequence[tuple]],
    context: RunContext,
) -> float:
    """Return `setting`, or for `auto` the penalty with the fewest word errors on `tuning`.

    If `tuning` is empty, `auto` gives `default`. `load_decoder_inputs(*tuning)` returns the
    arguments of `compute_scores` for each tuning utterance.
    """
    if setting != "auto" or not tuning:
        return resolve_word_penalty(setting, default)

    def count_errors(trial: tuple[tuple, Sequence[str]]) -> list[int]:
        item, transcript = trial
        return compute_scores(*item).count_errors_by_penalty(transcript)

    transcripts = [utterance.words for utterance in load_utterances(tuning[0])]
    trials = list(zip(load_decoder_inputs(*tuning), transcripts, strict=True))
    error_counts = context.local.parallel_map(count_errors, trials, "selecting the word penalty")
    return select_best_penalty(error_counts)
