"""quality: SI-SDR, STOI and PESQ of each test utterance, against its clean speech."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.pipeline.inputs import EstimatesInput, load_utterances, read_duration
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.corpus.manifest import Utterance, group_indices_by_name
lazy from chimesep.corpus.references import NO_REFERENCES_MESSAGE, References
lazy from chimesep.dsp.levels import average_channels
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.chime.enhance import FactorisedUtterance, load_factorised_utterances
lazy from chimesep.pipeline.external.enhanced import EnhancedDirectory
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.quality import MAX_PESQ_SECONDS, compute_metric, list_available_metrics
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import read_audio


@declare_stage(
    "quality",
    Input("manifest", "manifest", reads_audio=True),
    EstimatesInput("activations", "activations", required=False),
    Input(
        "features",
        "features",
        flag="--features",
        required=False,
        help="For activations: the features that were factorised.",
    ),
    ModelInput(
        "bases",
        "bases",
        required=False,
        help="For activations: the bases, or the models directory.",
    ),
    output=Output("quality"),
    deferred=True,
)
def measure_quality(
    stage: Stage,
    manifest: Artefact,
    *,
    estimates: str | Path | None,
    activations: Artefact | None,
    features: Artefact | None,
    bases: Artefact | None,
) -> None:
    """Measure SI-SDR, STOI and PESQ against the clean speech.

    MANIFEST is the test set, from simulate. ESTIMATES is activations, or a directory of enhanced
    audio. Without ESTIMATES, the noisy audio is measured. Channels are averaged first, so a system
    may return one channel or all. PESQ needs the extra pesq.

    \b
    Example: chimesep quality noisy/test.npz enhanced -o quality.npz
    """
    if activations and not (features and bases):
        raise InputError(f"{estimates} is not a directory: for activations, give --features and -m")
    utterances = load_utterances(manifest)
    references = References.from_artefact(manifest)
    directory = None
    if estimates and not activations:
        directory = EnhancedDirectory.from_utterances(Path(estimates).absolute(), utterances)
        stage.add_dependencies(files=directory.paths.values())
    stage.add_dependencies(files=references.paths, measures=list_available_metrics())
    if stage.is_current():
        return
    if not references.sources:
        remarks = [f"The table quality is left out: {NO_REFERENCES_MESSAGE}."]
        stage.save({}, info={"notes": [], "remarks": remarks})
        return

    rate = manifest.traits[RATE]
    notes = []
    items: list[Any]
    load_estimate: Callable[[Any], np.ndarray]
    if directory:
        reader = directory.make_reader(rate)
        directory.check_test_set(reader, references)
        items = utterances
        load_estimate = partial(directory.read_signal, reader=reader)
        notes = reader.notes
    elif activations and features and bases:
        if load_utterances(activations) != utterances:
            raise InputError(
                f"{estimates} is not of the test set {manifest.path}: give the matching manifest"
            )
        items = load_factorised_utterances(activations, features, bases)
        load_estimate = partial(
            FactorisedUtterance.synthesise_enhanced, bases=Bases.from_artefact(bases)
        )
    else:
        items = [utterance.clip for utterance in utterances]
        load_estimate = partial(read_audio, rate=rate)

    columns = _compute_metric_columns(
        stage, list(zip(utterances, items, strict=True)), load_estimate, references
    )
    remarks = [
        f"{name.upper()} leaves out {count} noisy sentences that have too little speech for it."
        for name, column in columns.items()
        if (count := np.isnan(column).sum())
    ]
    if "pesq" in columns and max(map(read_duration, utterances)) > MAX_PESQ_SECONDS:
        remarks.append(f"PESQ of a sentence over {MAX_PESQ_SECONDS} s is a mean over its segments.")
    info = {"notes": notes, "remarks": remarks}
    stage.save({"utterances": manifest["utterances"], **columns}, info=info)


def _compute_metric_columns[Item](
    stage: Stage,
    items: list[tuple[Utterance, Item]],
    load_estimate: Callable[[Item], np.ndarray],
    references: References,
) -> Arrays:
    """Return each metric's (utterances,) values. A value is NaN where the metric is undefined."""
    rate = stage.traits[RATE]
    metrics = list_available_metrics()

    def measure_sentence(versions: list[tuple[Utterance, Item]]) -> Arrays:
        """Measure one sentence at all its SNRs, whose references differ only in level."""
        utterance = versions[0][0]
        clean = references.read_signal(utterance, rate, averaged=True)[:, 0]
        signals = [average_channels(load_estimate(item)) for _, item in versions]
        if {len(signal) for signal in signals} != {len(clean)}:
            raise InputError(
                f"the clean speech of {utterance.label} has changed: run simulate again"
            )
        if not clean.any():
            return {"values": np.full((len(signals), len(metrics)), np.nan)}
        columns = [compute_metric(name, clean, np.array(signals), rate) for name in metrics]
        return {"values": np.column_stack(columns)}

    reference_keys = [repr(references.sources[utterance][0]) for utterance, _ in items]
    index_groups = list(group_indices_by_name(reference_keys).values())
    sentences = [[items[index] for index in indices] for indices in index_groups]
    grouped_values = pack_records(stage.map_items(measure_sentence, sentences, "quality"))["values"]
    values = grouped_values[np.argsort(np.concatenate(index_groups))]
    return dict(zip(metrics, values.T, strict=True))
