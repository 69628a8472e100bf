"""Error analysis: scores by speaker, word errors by type, confusions, and the worst items."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.layout import Table
from chimesep.scoring.metrics import compute_edit_distance
from chimesep.scoring.statistics import ItemSpeakers, Outcome

type Confusion = tuple[str, str]  # a reference and a hypothesis; either may be empty

# A table is broken down by the first of these metrics that it has.
METRIC_LABELS = {"sdr": "SDR (dB)", "si-sdr": "SI-SDR (dB)", "accuracy": "accuracy (%)"}
MAX_CONFUSIONS = 6  # for each row
SID_LABEL_PREFIXES = ("sid, ", "voices-sid, ", "recordings, sid")


def compute_mean_score(outcomes: Sequence[Outcome]) -> float:
    """Return sum(points) / sum(out_of), as a percentage if the metric is accuracy."""
    scale = 100 if outcomes[0].metric == "accuracy" else 1
    points = sum(outcome.points for outcome in outcomes)
    return scale * points / sum(outcome.out_of for outcome in outcomes)


def make_speaker_tables(outcomes: Iterable[Outcome], speakers: ItemSpeakers) -> Iterator[Table]:
    """Yield each result table broken down by speaker, with the worst speaker first."""
    grouped: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        if outcome.item in speakers and get_table_info(outcome.table).item != "recordings":
            grouped[outcome.table][outcome.metric].append(outcome)
    for name, by_metric in grouped.items():
        if metric := next((metric for metric in METRIC_LABELS if metric in by_metric), None):
            table = _make_speaker_table(name, by_metric[metric], speakers)
            if len(table.rows) > 2:  # a header and at least two speakers
                yield table


def _make_speaker_table(name: str, outcomes: Sequence[Outcome], speakers: ItemSpeakers) -> Table:
    systems = list(dict.fromkeys(outcome.system for outcome in outcomes))
    filled_cells = {(outcome.system, outcome.condition) for outcome in outcomes}
    # The columns are comparable only over the conditions that every system has.
    common_conditions = [
        condition
        for condition in dict.fromkeys(outcome.condition for outcome in outcomes)
        if all((system, condition) in filled_cells for system in systems)
    ]
    grouped: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        if outcome.condition in common_conditions:
            for speaker in dict.fromkeys(speakers[outcome.item]):
                grouped[speaker][outcome.system].append(outcome)
    scores = {
        speaker: [compute_mean_score(by_system[system]) for system in systems]
        for speaker, by_system in grouped.items()
    }
    rows = [["speaker", "n", *systems]]
    for speaker in sorted(scores, key=lambda speaker: sum(scores[speaker])):
        item_count = len({outcome.item for outcome in grouped[speaker][systems[0]]})
        rows.append([speaker, str(item_count), *(f"{score:z.1f}" for score in scores[speaker])])
    info = get_table_info(name)
    caption = f"n is the number of {info.item}. Conditions: {', '.join(common_conditions)}."
    if info.item == "mixtures":
        caption += " The score of a mixture is the mean over both talkers."
    title = f"{info.short_title or name}: {METRIC_LABELS[outcomes[0].metric]}"
    return Table(title, rows, 1, caption)


def make_error_tables(outcomes: Iterable[Outcome], speakers: ItemSpeakers) -> Iterator[Table]:
    """Yield tables of word error types, and of the most frequent word and speaker confusions."""
    by_row = defaultdict(list)
    for outcome in outcomes:
        # The two names of a pair are unordered, so they define no confusion.
        if outcome.metric == "accuracy" and outcome.table != "pair":
            by_row[f"{outcome.table}, {outcome.system}"].append(outcome)
    type_rows, word_rows, speaker_rows = [], [], []
    for label, row_outcomes in by_row.items():
        has_speaker_references = all(
            outcome.reference in speakers.get(outcome.item, ()) for outcome in row_outcomes
        )
        if has_speaker_references or label.startswith(SID_LABEL_PREFIXES):
            errors = [(o.reference, o.result) for o in row_outcomes if not o.points]
            speaker_rows.append([label, _format_confusions(errors)])
        else:
            errors = [error for outcome in row_outcomes for error in align_word_errors(outcome)]
            word_count = sum(outcome.out_of for outcome in row_outcomes)
            type_rows.append([label, str(word_count), *_format_error_counts(errors, word_count)])
            word_rows.append([label, _format_confusions(errors)])
    if type_rows:
        header = ["system", "words", "substitutions", "deletions", "insertions"]
        yield Table("Word error types", [header, *type_rows], 1, "Summed over all conditions.")
    for title, rows in ("Word confusions", word_rows), ("Speaker confusions", speaker_rows):
        if rows:
            caption = "Each entry gives the reference, the hypothesis and the count."
            yield Table(title, [["system", "most frequent errors"], *rows], 2, caption)


def align_word_errors(outcome: Outcome) -> list[Confusion]:
    """Return the errors that the outcome was scored with.

    Keywords are compared by position. Other words are aligned by minimum edit distance.
    """
    reference = outcome.reference.split()
    hypothesis = outcome.result.split()
    errors = [(a, b) for a, b in zip_longest(reference, hypothesis, fillvalue="") if a != b]
    if len(reference) == len(hypothesis) and len(errors) == outcome.out_of - outcome.points:
        return errors

    def compute_remaining_distance(step: tuple[int, int]) -> int:
        return compute_edit_distance(reference[step[0] :], hypothesis[step[1] :])

    errors = []
    while reference and hypothesis:
        # A step consumes i reference words and j hypothesis words.
        steps = [(1, 1)] if reference[0] == hypothesis[0] else [(1, 1), (1, 0), (0, 1)]
        i, j = min(steps, key=compute_remaining_distance)
        if reference[:i] != hypothesis[:j]:
            errors.append(("".join(reference[:i]), "".join(hypothesis[:j])))
        del reference[:i], hypothesis[:j]
    return [*errors, *zip_longest(reference, hypothesis, fillvalue="")]


def _format_error_counts(errors: Sequence[Confusion], word_count: int) -> list[str]:
    substitutions = sum(all(error) for error in errors)
    deletions = sum(not hypothesis for _, hypothesis in errors)
    insertions = sum(not reference for reference, _ in errors)
    counts = substitutions, deletions, insertions
    return [f"{count} ({count / word_count:.1%})" for count in counts]


def _format_confusions(errors: Iterable[Confusion]) -> str:
    def format_error(reference: str, hypothesis: str) -> str:
        if reference and hypothesis:
            return f"“{reference}” as “{hypothesis}”"
        return f"“{reference}” deleted" if reference else f"“{hypothesis}” inserted"

    counts = Counter(errors).most_common(MAX_CONFUSIONS)
    return ", ".join(f"{format_error(*error)}\xa0({count})" for error, count in counts) or "none"


def rank_items(outcomes: Iterable[Outcome], system: str) -> list[tuple[str, str]]:
    """Return the (item, condition) pairs of one metric, from the system's worst to its best.

    The mean over all systems breaks ties, and is used where `system` has no outcome.
    """
    by_item = defaultdict(list)
    for outcome in outcomes:
        by_item[outcome.item, outcome.condition].append(outcome)

    def compute_sort_key(key: tuple[str, str]) -> tuple[float, float]:
        system_outcomes = [outcome for outcome in by_item[key] if outcome.system == system]
        return compute_mean_score(system_outcomes or by_item[key]), compute_mean_score(by_item[key])

    return sorted(by_item, key=compute_sort_key)
