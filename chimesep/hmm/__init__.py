"""Hidden Markov models: grammar graphs, Viterbi, forward-backward and Gaussian mixtures.

features               (frames, dimensions)  usually MFCCs
scores                 (frames, states)      natural log likelihoods; (frames, nodes) on a graph
self_loop_probability  (states,)             P(q_t+1 = q | q_t = q)
"""
