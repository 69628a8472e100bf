"""Mysore and Smaragdis (2012): language-informed speech separation with the N-FHMM.

N-HMM is the non-negative hidden Markov model, and N-FHMM is its factorial form for two sources.
Equation and section numbers in this package refer to that paper.

    Equation 1    observation model      plca.add_components, plca.compute_frame_log_likelihoods
    Equation 2    weights update         plca.run_em_step, plca.update_weights
    Equation 3    dictionary update      plca.run_em_step
    Equation 4    transition update      nhmm.iterate_word_em, ergodic.train_ergodic_nhmm
    Equation 5    interaction model      pairs.fit_pairs
    Section 2.3   combining word models  lattice.Chain
    Section 3.1   inference              lattice.Lattice; hub.py factorises dense transitions
    Section 3.2   separation             separation.py
    Section 3.3   pruning                separation.py; screening.py is our faster alternative

    counts        (frames, bins)              V, a magnitude spectrogram at a fixed level
    dictionaries  (states, components, bins)  P(f | z, q)
    weights       (..., components)           P(z | q) in one frame
    scores        (frames, nodes, nodes)      log likelihoods of the two speakers' node pairs

A node is a state at one position in the grammar. Logarithms are natural.
"""
