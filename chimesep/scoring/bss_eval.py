"""The BSS-Eval ratios (Vincent, Gribonval and Fevotte, 2006), as mir_eval defines them.

An estimate is projected onto delayed copies of the sources. Only the energies of the projections
are needed. They follow from the correlations, so no signal is filtered. The Gram matrix of the
copies is block Toeplitz, so the generalised Schur algorithm factorises it in quadratic time.
"""

from itertools import permutations

import numpy as np
from scipy import fft

from chimesep.kernel import kernel

RATIOS = ("sdr", "sir", "sar")
FILTER_LENGTH = 512  # taps of the distortion filter
RIDGE = 1e-13  # relative to a source's energy; it keeps two identical sources solvable


def compute_bss_eval(sources: np.ndarray, estimates: np.ndarray, *, permute: bool) -> np.ndarray:
    """Return SDR, SIR and SAR in dB, averaged over the columns of (samples, sources) signals.

    With `permute`, the estimates are matched to the sources by the permutation with the best SIR.
    """
    return compute_matched_ratios(sources, estimates, permute=permute)[0]


def compute_matched_ratios(
    sources: np.ndarray, estimates: np.ndarray, *, permute: bool
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the ratios of `compute_bss_eval`, and the index of each source's estimate.

    Estimates are normalised to unit energy. Let T be the energy of the projection onto the target
    source, and A that onto all sources. Then SDR = T / (1 - T), SIR = T / (A - T) and
    SAR = A / (1 - A).
    """
    source_count = sources.shape[1]
    indices = range(source_count)
    fft_size = fft.next_fast_len(len(sources) + FILTER_LENGTH, real=True)
    signals = np.hstack([sources, estimates]).T.astype(float)
    spectra = fft.rfft(signals / np.linalg.norm(signals, axis=1, keepdims=True), fft_size)
    cross_spectra = spectra[:source_count, None].conj() * spectra
    correlations = fft.irfft(cross_spectra, fft_size)[..., :FILTER_LENGTH]

    total = _compute_projection_energies(correlations, slice(0, source_count))
    target = np.array(
        [_compute_projection_energies(correlations, slice(i, i + 1)) for i in indices]
    )
    # Both are (ratios, sources, estimates).
    numerators = np.stack(np.broadcast_arrays(target, target, total))
    denominators = np.stack(np.broadcast_arrays(1 - target, total - target, 1 - total))
    ratios = 10 * np.log10(numerators / np.maximum(denominators, 1e-15))

    orders = permutations(indices) if permute else [tuple(indices)]
    mean_ratios = {order: ratios[:, indices, order].mean(axis=1) for order in orders}
    best_order = max(mean_ratios, key=lambda order: mean_ratios[order][RATIOS.index("sir")])
    return mean_ratios[best_order], best_order


def _compute_projection_energies(correlations: np.ndarray, sources: slice) -> np.ndarray:
    """Return the (estimates,) energies of the projections onto the delayed copies of `sources`.

    `correlations` is (sources, signals, delays). The signals are the sources, then the estimates.
    """
    block_size = sources.stop - sources.start
    column_count = FILTER_LENGTH * block_size  # one column for each delay of each source

    def select_rows(signals: slice) -> np.ndarray:
        return correlations[sources, signals].transpose(1, 2, 0).reshape(-1, column_count)

    gram_rows = select_rows(sources)  # the first block row of the Gram matrix
    inner_products = select_rows(slice(len(correlations), None))
    cholesky = np.linalg.cholesky(gram_rows[:, :block_size] + RIDGE * np.eye(block_size))
    positive = np.hstack([cholesky.T, np.linalg.solve(cholesky, gram_rows[:, block_size:])])
    negative = positive * (np.arange(column_count) >= block_size)
    return _run_schur_algorithm(positive.copy(), negative.copy(), inner_products.copy())


@kernel
def _run_schur_algorithm(
    positive: np.ndarray, negative: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Return v' inv(G) v for each row v of `vectors`. All arguments are overwritten.

    `positive` and `negative` are the generators P and N of G: G - Z G Z' = P' P - N' N, where Z
    shifts by one block. Each step yields one row of G's Cholesky factor, which is used at once
    for forward substitution, and is not stored.
    """
    block_size, column_count = positive.shape
    energies = np.zeros(len(vectors))
    for step in range(column_count):
        for row_index in range(1, block_size):
            _apply_givens_rotation(positive[0, step:], positive[row_index, step:])
            _apply_givens_rotation(negative[0, step:], negative[row_index, step:])
        row = positive[0, step:]
        negative_row = negative[0, step:]
        reflection = negative_row[0] / row[0]
        if not abs(reflection) < 1:  # the remaining Schur complement is only rounding error
            break
        scale = np.sqrt((1 - reflection) * (1 + reflection))
        for i in range(len(row)):  # a hyperbolic rotation
            row[i] = (row[i] - reflection * negative_row[i]) * (1 / scale)
            negative_row[i] = scale * negative_row[i] - reflection * row[i]
        for vector_index in range(len(vectors)):
            vector = vectors[vector_index, step:]
            whitened = vector[0] / row[0]
            energies[vector_index] += whitened * whitened
            for i in range(len(row)):
                vector[i] -= whitened * row[i]
        for i in range(len(row) - 1, -1, -1):
            row[i] = row[i - block_size] if i >= block_size else 0
    return energies


@kernel
def _apply_givens_rotation(pivot_row: np.ndarray, other_row: np.ndarray) -> None:
    """Rotate two rows in place, so that other_row[0] becomes zero."""
    norm = np.sqrt(pivot_row[0] ** 2 + other_row[0] ** 2)
    if norm > 0:
        cosine = pivot_row[0] / norm
        sine = other_row[0] / norm
        for i in range(len(pivot_row)):
            x, y = pivot_row[i], other_row[i]
            pivot_row[i] = cosine * x + sine * y
            other_row[i] = cosine * y - sine * x
