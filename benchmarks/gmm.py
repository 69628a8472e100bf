"""Benchmark GMM scoring and Viterbi against hmmlearn, on one speaker and the whole grammar."""

from pathlib import Path

import numpy as np
from hmmlearn.hmm import GMMHMM

from benchmarks.common import measure_mean_seconds, print_timing
from chimesep.dsp.mel import compute_mfcc
from chimesep.hmm.graph import build_graph
from chimesep.models.recogniser import Recogniser
from chimesep.models.traits import load_artefact_grammar
from chimesep.nfhmm.lattice import Chain
from chimesep.store.artefact import Artefact


def main(cache: Path) -> None:
    artefact = Artefact(cache / "models/gmm-clean.npz")
    recogniser = Recogniser.from_artefact(artefact)
    grammar = load_artefact_grammar(artefact)
    model = next(iter(recogniser.gmms.values()))
    graph = build_graph(grammar.indexed_slots, grammar.states)
    # hmmlearn lets a path end in any state, and has no exit transitions.
    graph = graph._replace(end=np.zeros(len(graph.state)))
    transitions = np.exp(Chain(graph, model.self_loop_probability).transitions.astype(float))
    reference = GMMHMM(len(graph.state) + 1, model.weights.shape[1], covariance_type="diag")
    reference.transmat_ = np.pad(transitions, (0, 1))
    reference.transmat_[:, -1] = np.maximum(1 - reference.transmat_.sum(axis=1), 0)
    reference.startprob_ = np.append(np.exp(graph.start), 0)
    states = np.append(graph.state, 0)
    reference.weights_ = model.weights[states]
    reference.covars_ = model.variances[states]
    reference.means_ = model.means[states]
    # The extra state absorbs the exit probabilities. Its means are far from every frame.
    reference.means_[-1] += 1e3

    mels = Artefact(cache / "chime/test/features.npz").read_ragged("mel")[:40]
    features = [compute_mfcc(mel, recogniser.log_floor) for mel in mels]
    model.decode_features(features[0], graph)  # Compile the kernels.
    paths, seconds = measure_mean_seconds(
        lambda frames: model.decode_features(frames, graph).nodes, features
    )
    reference_paths, reference_seconds = measure_mean_seconds(
        lambda frames: reference.decode(frames)[1], features
    )
    agreement = np.mean(np.concatenate(paths) == np.concatenate(reference_paths))
    print_timing("scoring and Viterbi, per utterance", seconds)
    print_timing("hmmlearn", reference_seconds, seconds, f"{agreement:.1%} of frames agree")
