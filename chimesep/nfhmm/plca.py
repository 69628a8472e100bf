"""Probabilistic latent component analysis (PLCA): the baseline, and the model of one N-HMM state.

Equation 1: P(f | q) = sum over z of P(f | z, q) P(z | q), which is `weights @ dictionary`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from chimesep.kernel import kernel

FRAMES_PER_BLOCK = 128  # a block's modelled spectra fit in the CPU cache
MIN_PROBABILITY = (
    1e-12  # minimum probability; a product of two is still not a (slow) denormal float
)
OVER_RELAXATION = 1.7  # training then needs about half as many EM iterations
RANKING_ITERATIONS = 12
SPARSITY_EXPONENT = 0.1


def scale_to_counts(magnitudes: np.ndarray, count: float) -> np.ndarray:
    """Scale (frames, bins) magnitudes so that the mean frame sums to `count`."""
    return magnitudes * np.float32(count / (magnitudes.sum(axis=1).mean() or 1))


def normalise_distributions(values: np.ndarray) -> np.ndarray:
    """Normalise the last axis to sum to one. A row of zeros becomes a uniform distribution."""
    values = values + np.float32(1e-30)
    return np.maximum(values / values.sum(axis=-1, keepdims=True), MIN_PROBABILITY)


def init_uniform_weights(row_count: int, component_count: int) -> np.ndarray:
    """Return (rows, components) weights. Each row is a uniform distribution."""
    return np.full((row_count, component_count), 1 / component_count, np.float32)


def init_random_dictionary(
    counts: np.ndarray, component_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (components, bins): frames sampled in proportion to their level.

    Noise is added so that no component is sparse.
    """
    levels = counts.sum(axis=1, dtype=np.float64) + MIN_PROBABILITY
    frames = rng.choice(len(counts), component_count, p=levels / levels.sum())
    spectra = normalise_distributions(counts[frames])
    noise = rng.random(spectra.shape, np.float32)
    return normalise_distributions(spectra + normalise_distributions(noise * counts.mean(axis=0)))


def compute_frame_log_likelihoods(
    counts: np.ndarray, weights: np.ndarray, dictionary: np.ndarray
) -> np.ndarray:
    """Return the (frames,) sums over f of V[t, f] log P(f | q), with P from equation 1."""
    log_likelihoods = np.empty(len(counts))
    for block in _iterate_blocks(len(counts)):
        _fill_log_likelihoods(log_likelihoods[block], counts[block], weights[block] @ dictionary)
    return log_likelihoods


@kernel
def _fill_log_likelihoods(result: np.ndarray, counts: np.ndarray, spectra: np.ndarray) -> None:
    for frame in range(len(result)):
        result[frame] = compute_log_likelihood(counts[frame], spectra[frame])


@kernel
def compute_log_likelihood(counts: np.ndarray, spectrum: np.ndarray) -> np.float32:
    """Return sum(counts * log(spectrum)) for one frame. Both arrays are (bins,).

    The logarithm is a series, because the compiler cannot vectorise a call to `log`. With
    x = mantissa * 2^exponent and s = (mantissa - 1) / (mantissa + 1),
    log(x) = exponent * log(2) + 2 atanh(s).
    """
    total = np.float32(0)
    one = np.float32(1)
    for f in range(len(counts)):
        # 0x3F3504F3 is sqrt(1/2) as a float32, so the mantissa is between sqrt(1/2) and sqrt(2).
        bits = np.float32(spectrum[f]).view(np.int32)
        exponent = np.int32(bits - 0x3F3504F3) >> 23
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        s = (mantissa - one) / (mantissa + one)
        s2 = s * s
        atanh = s * (
            one + s2 * (np.float32(1 / 3) + s2 * (np.float32(1 / 5) + s2 * np.float32(1 / 7)))
        )
        total += counts[f] * (
            np.float32(np.int32(exponent)) * np.float32(np.log(2)) + atanh + atanh
        )
    return total


@kernel
def add_components(spectrum: np.ndarray, dictionary: np.ndarray, weights: np.ndarray) -> None:
    """Add equation 1 for one frame, `weights @ dictionary`, to the (bins,) spectrum in place.

    For speed, this loop and the one in `update_weights` are unrolled over five components.
    """
    unrolled_count = len(weights) - len(weights) % 5
    for z in range(0, unrolled_count, 5):
        a, b, c, d, e = weights[z], weights[z + 1], weights[z + 2], weights[z + 3], weights[z + 4]
        for f in range(len(spectrum)):
            spectrum[f] += (
                a * dictionary[z, f]
                + b * dictionary[z + 1, f]
                + c * dictionary[z + 2, f]
                + d * dictionary[z + 3, f]
                + e * dictionary[z + 4, f]
            )
    for z in range(unrolled_count, len(weights)):
        weight = weights[z]
        for f in range(len(spectrum)):
            spectrum[f] += weight * dictionary[z, f]


@kernel
def update_weights(weights: np.ndarray, dictionary: np.ndarray, ratio: np.ndarray) -> None:
    """Apply equation 2's numerator to one frame, in place: weights *= dictionary @ ratio.

    `ratio` is the (bins,) observed counts divided by the modelled spectrum.
    """
    unrolled_count = len(weights) - len(weights) % 5
    for z in range(0, unrolled_count, 5):
        a = b = c = d = e = np.float32(0)
        for f in range(len(ratio)):
            a += dictionary[z, f] * ratio[f]
            b += dictionary[z + 1, f] * ratio[f]
            c += dictionary[z + 2, f] * ratio[f]
            d += dictionary[z + 3, f] * ratio[f]
            e += dictionary[z + 4, f] * ratio[f]
        for index, gain in enumerate((a, b, c, d, e), z):
            weights[index] = max(weights[index] * gain, np.float32(MIN_PROBABILITY))
    for z in range(unrolled_count, len(weights)):
        gain = np.float32(0)
        for f in range(len(ratio)):
            gain += dictionary[z, f] * ratio[f]
        weights[z] = max(weights[z] * gain, np.float32(MIN_PROBABILITY))


def run_em_step(
    counts: np.ndarray,
    weights: np.ndarray,
    dictionary: np.ndarray,
    posterior: np.ndarray | None,
    *,
    over_relaxation: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return new weights (equation 2) and a new dictionary (equation 3).

    `posterior` is the (frames,) probability of this dictionary's state, which cancels in
    equation 2. If it is None, the dictionary is fixed. Both updates are multiplicative, and
    `over_relaxation` is the exponent of their factors: a value above 1 takes a longer step.
    """
    weight_gains = np.empty_like(weights)
    dictionary_gains = np.zeros_like(dictionary)
    for block in _iterate_blocks(len(counts)):
        ratio = weights[block] @ dictionary  # equation 1
        np.divide(counts[block], ratio, out=ratio)
        np.matmul(ratio, dictionary.T, out=weight_gains[block])
        if posterior is not None:
            dictionary_gains += (weights[block] * posterior[block, None]).T @ ratio
    if posterior is not None:  # equation 3
        dictionary = normalise_distributions(dictionary * dictionary_gains**over_relaxation)
    weights = normalise_distributions(weights * weight_gains**over_relaxation)  # equation 2
    return weights, dictionary


def factorise_counts(
    counts: np.ndarray, dictionary: np.ndarray, *, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit (frames, components) weights and a (components, bins) dictionary, from an initial one."""
    weights = init_uniform_weights(len(counts), len(dictionary))
    posterior = np.ones(len(counts), np.float32)
    for remaining in reversed(range(iterations)):
        over_relaxation = OVER_RELAXATION if remaining else 1.0
        weights, dictionary = run_em_step(
            counts, weights, dictionary, posterior, over_relaxation=over_relaxation
        )
    return weights, dictionary


def fit_weights(counts: np.ndarray, dictionary: np.ndarray, *, iterations: int) -> np.ndarray:
    """Fit (frames, components) weights by EM, with the (components, bins) dictionary fixed."""
    weights = init_uniform_weights(len(counts), len(dictionary))
    for _ in range(iterations):
        weights, _ = run_em_step(counts, weights, dictionary, None)
    return weights


def fit_state_weights(counts: np.ndarray, dictionaries: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each talker's (frames, states) weights in one sparse fit with all states at once.

    `dictionaries` has one (states, components, bins) array for each talker.
    """
    dictionary = np.concatenate([array.reshape(-1, counts.shape[1]) for array in dictionaries])
    state_sizes = np.array([len(state) for array in dictionaries for state in array])
    state_offsets = np.cumsum(state_sizes) - state_sizes
    weights = init_uniform_weights(len(counts), len(dictionary))
    for _ in range(RANKING_ITERATIONS):
        weights, _ = run_em_step(counts, weights, dictionary, None, over_relaxation=2)
        state_weights = np.add.reduceat(weights, state_offsets, axis=1)
        weights *= np.repeat(state_weights**SPARSITY_EXPONENT, state_sizes, axis=1)
    return np.hsplit(state_weights, np.cumsum(list(map(len, dictionaries)))[:-1])


def separate_mixture(
    counts: np.ndarray, first: np.ndarray, second: np.ndarray, *, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a mixture with two dictionaries, and return each one's (frames, bins) contribution."""
    weights = fit_weights(counts, np.concatenate([first, second]), iterations=iterations)
    return weights[:, : len(first)] @ first, weights[:, len(first) :] @ second


def _iterate_blocks(frame_count: int) -> Iterator[slice]:
    for start in range(0, frame_count, FRAMES_PER_BLOCK):
        yield slice(start, start + FRAMES_PER_BLOCK)
