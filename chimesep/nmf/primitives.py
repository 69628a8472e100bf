"""Building blocks that the compiled kernels of this package have in common."""

import numpy as np
from scipy import sparse

from chimesep.kernel import kernel

type CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # row starts, column indices, values


def get_csr_arrays(matrix: sparse.csr_array) -> CsrArrays:
    """Return the row starts and column indices as uint32, and the values as float32.

    With fixed dtypes a kernel compiles once. Unsigned indices skip numba's negative-index check.
    """
    row_starts = np.asarray(matrix.indptr, np.int32).view(np.uint32)
    columns = np.asarray(matrix.indices, np.int32).view(np.uint32)
    return row_starts, columns, np.asarray(matrix.data, np.float32)


@kernel
def draw_permutation(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random permutation of range(count), by the Fisher-Yates shuffle.

    With correlated coordinates, coordinate descent converges far more slowly in a fixed order.
    """
    order = np.zeros(count, np.int64)
    for index in range(count):
        swap_index = int(rng.random() * (index + 1))
        order[index] = order[swap_index]
        order[swap_index] = index
    return order
