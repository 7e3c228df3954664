"""The leading eigenvectors of a sparse, symmetric matrix with no negative entry.

Graphs often repeat an eigenvalue. Lanczos, as in SciPy's `eigsh`, follows one vector and so misses
the copies, and `lobpcg` breaks down on them. Subspace iteration with Chebyshev filters finds them.
"""

import itertools

import numpy as np
import scipy.sparse

_MOST_DENSE = 500  # rows, up to which LAPACK is used
_ROWS_PER_PACK = 64  # small components are solved together, about so many rows at a time
_TOLERANCE = 1e-5  # of a residual's length, relative to the largest eigenvalue
_MOST_ROUNDS = 1000
_FLOAT32_ROUNDS = 10  # about six are usual
_MOST_DEGREE = 60
_MOST_GROWTH = 1e5  # of one direction over another in a filter, so that float32 keeps both


def leading_eigenvectors(matrix: scipy.sparse.csr_array, count: int) -> np.ndarray:
    """Returns float32 [N, count], by falling eigenvalue, with zeros beyond the N that there are.

    A large matrix is solved by components, so a vector is exactly 0 on those that it does not
    reach. Of components that tie, the larger comes first.
    """
    size = matrix.shape[0]
    if size <= _MOST_DENSE:
        order = np.arange(size)
        bounds = [0, size]
    else:
        order, bounds = _sort_by_component(matrix)
        matrix = matrix[order][:, order]

    candidates = []
    for start, stop in itertools.pairwise(bounds):
        values, vectors = _solve_block(matrix[start:stop, start:stop], count)
        rows = order[start:stop]
        # Rounded, so that rounding errors do not decide between equal eigenvalues.
        for value, vector in zip(values.round(5), vectors.T, strict=True):
            candidates.append((value, rows, vector))
    candidates.sort(key=lambda candidate: -candidate[0])

    leading = np.zeros((size, count), np.float32)
    for column, (_, rows, vector) in enumerate(candidates[:count]):
        leading[rows, column] = vector
    return leading


def _sort_by_component(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, list[int]]:
    """Orders the rows by component, the largest first, and returns the bounds of blocks too.

    A block is one component, or a pack of small ones.
    """
    import scipy.sparse.csgraph  # here, since it is slow to import

    _, labels = scipy.sparse.csgraph.connected_components(matrix, directed=False)
    order = np.lexsort((labels, -np.bincount(labels)[labels]))
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    _, first_of_pack = np.unique(starts // _ROWS_PER_PACK, return_index=True)
    return order, [*starts[first_of_pack], len(order)]


def _solve_block(matrix: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a block's `count` largest eigenvalues, or all if it has fewer, and their vectors."""
    if matrix.shape[0] <= max(_MOST_DENSE, 4 * count):
        values, vectors = np.linalg.eigh(matrix.toarray().astype(np.float64))
        return values[::-1][:count], vectors[:, ::-1][:, :count].astype(np.float32)
    radius = _bound_eigenvalues(matrix)
    values, vectors = _iterate_subspace((matrix / radius).astype(np.float32), count)
    return values * radius, vectors


def _bound_eigenvalues(matrix: scipy.sparse.csr_array) -> float:
    """Returns a number that no eigenvalue's size exceeds, by the Collatz-Wielandt formula."""
    # Any positive vector gives a bound, and one near the leading eigenvector gives a close one.
    vector = np.ones(matrix.shape[0])
    for _ in range(20):
        vector += matrix @ vector
    return float(np.max(matrix @ vector / vector))


def _iterate_subspace(matrix: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `count` leading eigenvalues and vectors of a matrix whose spectrum is in [-1, 1].

    It raises a RuntimeError if they do not converge.
    """
    import scipy.linalg

    width = count + max(count // 4, 8)  # spare vectors speed up the last of those that are wanted
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], width), np.float32)
    for index in range(_MOST_ROUNDS):
        if index == _FLOAT32_ROUNDS:
            # Rounding in the sum over a large hub's edges can exceed the tolerance.
            matrix = matrix.astype(np.float64)
            basis = basis.astype(np.float64)
        # Rayleigh-Ritz: the best estimates that the subspace holds.
        basis, _ = scipy.linalg.qr(basis, mode="economic", overwrite_a=True)
        image = matrix @ basis
        values, rotation = np.linalg.eigh((basis.T @ image).astype(np.float64))
        values = values[::-1]
        rotation = rotation[:, ::-1].astype(basis.dtype)
        basis = basis @ rotation
        image = image @ rotation
        image -= basis * values.astype(basis.dtype)
        has_converged = np.linalg.norm(image[:, :count], axis=0) < _TOLERANCE
        del image
        if index == 0:
            # Random vectors may all lie near one much-repeated eigenvalue, and miss a larger one.
            num_done = 0
            largest = 1.0
        elif has_converged.all():
            return values[:count], basis[:, :count]
        else:
            num_done = int(np.argmin(has_converged))
            largest = values[num_done]
        cutoff, degree = _choose_filter(largest, values[count - 1], values[-1])
        done = np.ascontiguousarray(basis[:, :num_done])
        basis[:, num_done:] = _apply_filter(matrix, basis[:, num_done:], done, cutoff, degree)
    raise RuntimeError("the graph's eigenvectors did not converge; try another count")


def _choose_filter(largest: float, last_wanted: float, smallest: float) -> tuple[float, int]:
    """Returns the cutoff and the degree of the next filter, from estimates of three eigenvalues.

    They are the largest that has not converged, the last that is wanted, and the subspace's last.
    """
    growth_per_degree = np.arccosh(1 + 2 * max(largest - smallest, 1e-6) / (1 + smallest))
    degree = int(np.clip(np.log(_MOST_GROWTH) / growth_per_degree, 2, _MOST_DEGREE))
    # A filter does not amplify its cutoff, so that must lie below an eigenvalue whose copies fill
    # the rest of the subspace.
    margin = (1 + smallest) / degree**2 / 2
    return float(min(smallest, last_wanted - margin)), degree


def _apply_filter(
    matrix: scipy.sparse.csr_array,
    vectors: np.ndarray,
    done: np.ndarray,
    cutoff: float,
    degree: int,
) -> np.ndarray:
    """Multiplies `vectors` by the Chebyshev polynomial that is small on [-1, cutoff] alone.

    The eigenvectors in `done` are projected out at each step, or they would swamp the others.
    """
    identity = scipy.sparse.eye_array(matrix.shape[0], dtype=matrix.dtype)
    # Twice the matrix that has [-1, cutoff] mapped to [-1, 1], as the recurrence needs it.
    doubled = ((4 * matrix + 2 * (1 - cutoff) * identity) / (1 + cutoff)).astype(matrix.dtype)
    previous = np.ascontiguousarray(vectors)
    current = doubled @ previous / 2
    for _ in range(degree - 1):
        following = doubled @ current
        following -= previous
        following -= done @ (done.T @ following)
        previous = current
        current = following
    return current
