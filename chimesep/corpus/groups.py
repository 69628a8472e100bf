"""Groups of training speakers. A group has its own atoms, recogniser and N-HMM.

In the papers, each speaker is a group. Clusters replace speakers who are too many, or who say too
little for a model each.
"""

from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from chimesep.corpus.manifest import Utterance, group_indices_by_speaker

MIN_SENTENCES_PER_SPEAKER = 4
MIN_EXAMPLES_PER_WORD = 1.5  # a speaker's words, divided by the size of the vocabulary
PITCH_WEIGHT = 1.0  # relative to the whole long-term spectrum


def has_little_speech_per_speaker(train: Sequence[Utterance]) -> bool:
    """Return whether the median speaker says too little for a speaker-dependent model."""
    speaker_indices = group_indices_by_speaker(train).values()
    if len(speaker_indices) < 2:
        return False
    vocabulary = {word for utterance in train for word in utterance.words}
    word_counts = [sum(len(train[i].words) for i in indices) for indices in speaker_indices]
    has_few_words = median(word_counts) < MIN_EXAMPLES_PER_WORD * len(vocabulary)
    return has_few_words or median(map(len, speaker_indices)) < MIN_SENTENCES_PER_SPEAKER


def assign_clusters(voices: Mapping[Utterance, np.ndarray], cluster_count: int) -> list[Utterance]:
    """Return the utterances with their speaker's cluster as their group.

    `voices` holds each utterance's `SpeechSummary.voice`. Genders are not used.
    """
    utterances = list(voices)
    speaker_indices = group_indices_by_speaker(utterances)
    rows = np.array(list(voices.values()))
    points = np.array([np.median(rows[indices], axis=0) for indices in speaker_indices.values()])
    points -= points.mean(axis=0)
    for columns, weight in (points[:, :1], PITCH_WEIGHT), (points[:, 1:], 1):
        columns *= weight / (np.linalg.norm(columns) or 1)
    speakers = list(speaker_indices)
    clusters = split_by_principal_axes(points, np.arange(len(points)), cluster_count)
    groups = {
        speakers[index]: f"cluster-{number}"
        for number, indices in enumerate(clusters, start=1)
        for index in indices
    }
    return [utterance._replace(group=groups[utterance.speaker]) for utterance in utterances]


def split_by_principal_axes(
    points: np.ndarray, indices: np.ndarray, cluster_count: int
) -> list[np.ndarray]:
    """Split the rows `indices` into at most `cluster_count` clusters, by recursive bisection.

    Unlike those of k-means, the clusters have equal sizes, so each has enough training speech.
    """
    cluster_count = min(cluster_count, len(indices))
    if cluster_count == 1:
        return [indices]
    centred = points[indices] - points[indices].mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    ordered = indices[np.argsort(centred @ axis * np.copysign(1, axis[0]), kind="stable")]
    left_count = cluster_count // 2
    left, right = np.split(ordered, [len(indices) * left_count // cluster_count])
    return [
        *split_by_principal_axes(points, left, left_count),
        *split_by_principal_axes(points, right, cluster_count - left_count),
    ]
