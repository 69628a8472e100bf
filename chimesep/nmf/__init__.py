"""Hurmalainen, Saeidi and Virtanen (2012): group-sparse convolutive NMF.

The paper's matrices are transposed here, so that time is the first axis:

    spectrogram, estimate   (frames, bands)         Y and Psi, linear magnitudes
    atoms                   (atoms, span, bands)    A; span is the atom length T, in frames
    activations             (windows, atoms)        X; windows = frames - span + 1
    totals                  (atoms,)                x_Sigma, the activations summed over windows

Where the paper's equations and sections are implemented:

    equations 1, 2   speech plus noise model    problem.Problem.compute_estimate
    equation 3       KL divergence              problem.compute_kl_divergence
    equation 4       L1 penalty                 problem.compute_cost
    equations 5, 6   per-window group penalty   not implemented; equation 7 replaces them
    equation 7       group penalty              problem.compute_group_norms, problem.compute_cost
    equation 8       total cost                 problem.compute_cost
    equation 9       multiplicative update      multiplicative.solve_activations
    equation 10      convolutive estimate       problem.reconstruct_spectrogram
    equation 11      group penalty gradient     problem.compute_penalty_gradient
    section 4.2      atoms; state mapping       bases; mapping
    section 4.3      speaker identification     sda

`factoriser.Factoriser` is the entry point. Its default solver (`active_set` and `candidates`) is
not in the paper. That solver minimises the same cost as equation 9, but faster.
"""
