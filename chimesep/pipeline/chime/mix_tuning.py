"""mix-tuning: held-out training speech in training noise, for selecting word penalties."""

from chimesep.messages import InputError
from chimesep.pipeline.inputs import BACKGROUND_INPUT, load_utterances
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.corpus.context import attach_noise_context, draw_excerpt
lazy from chimesep.corpus.manifest import (
    NO_GROUP,
    Utterance,
    format_snr_condition,
    make_rng,
    serialise_utterances,
)
lazy from chimesep.corpus.mixing import add_noise
lazy from chimesep.corpus.splits import shuffle_utterances
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.traits import RATE, load_artefact_grammar
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio, write_audio


@declare_stage(
    "mix-tuning",
    Input("manifest", "manifest", reads_audio=True),
    BACKGROUND_INPUT,
    ModelInput("bases", "bases", help="The bases, or the models directory."),
    output=Output("manifest", help="The manifest. Its audio goes into a directory beside it."),
    settings=["tuning", "multi_condition.snrs"],
)
def mix_tuning_set(stage: Stage, manifest: Artefact, background: Artefact, bases: Artefact) -> None:
    """Mix held-out training speech with noise, for selecting word penalties.

    It uses the utterances that the bases were not built from. The noise around each excerpt is
    that utterance's noise context.

    \b
    Example: chimesep mix-tuning train.npz --background background.npz -m models -o tuning.npz
    """
    training_names = set(Bases.from_artefact(bases).trained_on)
    held_out = [
        utterance for utterance in load_utterances(manifest) if utterance.name not in training_names
    ]
    held_out = shuffle_utterances(held_out, "tuning")
    noise_clips = [recording.clip for recording in load_utterances(background)]
    if not held_out or not noise_clips:
        raise InputError("tuning needs noise, and sentences that the bases were not built from")

    rate = manifest.traits[RATE]
    snrs = stage.settings.multi_condition.snrs
    count = min(stage.settings.tuning.sentences, len(held_out) * len(snrs))
    if load_artefact_grammar(manifest).has_fixed_length:
        count = 1  # the penalty cannot change a word, so one sentence is enough
    directory = stage.open_audio_directory(stage.output.with_name(f"{stage.output.stem}-audio"))
    paths = [directory.root / f"{index}.wav" for index in range(count)]
    directory.check_paths_replaceable(paths)

    def mix_utterance(index: int) -> Utterance:
        repetition, utterance_index = divmod(index, len(held_out))
        utterance = held_out[utterance_index]
        snr = snrs[(utterance_index + repetition) % len(snrs)]
        rng = make_rng("tuning", index)
        speech = read_audio(utterance.clip, rate)
        excerpt = draw_excerpt(noise_clips, len(speech) / rate, rng)
        signal = add_noise(speech, [excerpt], rng, snr=snr, rate=rate)
        write_audio(paths[index], signal, rate, directory=directory)
        clip = Clip(str(paths[index]))
        noisy = utterance._replace(clip=clip, condition=format_snr_condition(snr))
        if utterance.group:  # a test utterance is never assigned to a cluster
            noisy = noisy._replace(group=NO_GROUP)
        return attach_noise_context([noisy], {clip: excerpt})[0]

    utterances = list(stage.context.local.parallel_map(mix_utterance, range(count), "mixing"))
    info = {"set": "tuning", "noisy_corpus": True}
    stage.save({"utterances": serialise_utterances(utterances)}, info=info, files=paths)
