"""Unsupervised learning of view cells from temporal continuity. It uses no object labels."""

import numpy as np
from scipy import sparse

from visattn.model.parameters import Learning

_MIN_TRACE = 1e-3  # smaller traces are truncated to 0
_BATCH_SIZE = 2048


def train_view_cells(
    inputs: np.ndarray, sequence_lengths: list[int], parameters: Learning
) -> sparse.csr_array:
    """Learn cells from sequences of unit vectors, with a blank screen between sequences.

    Cells compete for each input. The winner's trace decays over later inputs. The weights follow

        dw = rate * trace * (input - w),

    so that a cell also learns the inputs that follow those that it wins. Each epoch jumps to the
    rule's fixed point, the mean of the inputs weighted by the trace. The result contains the
    weights of those means, with the shape (cells, inputs).
    """
    starts = np.cumsum([0, *sequence_lengths[:-1]])
    seed_indices = [
        start + index
        for start, length in zip(starts, sequence_lengths, strict=True)
        for index in _select_seed_inputs(inputs[start : start + length], parameters)
    ]
    input_weights = _build_one_hot_matrix(np.array(seed_indices), len(inputs))
    trace_matrix = sparse.block_diag(
        [_build_trace_matrix(length, parameters.trace) for length in sequence_lengths]
    )
    for _ in range(parameters.epochs):
        weights = normalise_rows(input_weights @ inputs)
        # Renumbering removes the cells that win no input.
        _, winners = np.unique(find_winners(weights, inputs), return_inverse=True)
        traces = _build_one_hot_matrix(winners, int(winners.max()) + 1).T @ trace_matrix
        input_weights = sparse.csr_array(traces / traces.sum(axis=1)[:, None], dtype=np.float32)
    return input_weights


def find_winners(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the index of the cell with the highest response to each input."""
    batches = np.split(inputs, range(_BATCH_SIZE, len(inputs), _BATCH_SIZE))
    return np.concatenate([(batch @ weights.T).argmax(axis=1) for batch in batches])


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Normalise each row to an L2 norm of 1, in place."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-9)[:, None]
    return vectors


def _select_seed_inputs(inputs: np.ndarray, parameters: Learning) -> list[int]:
    """Select the inputs that initialise cells: the most typical, then each most novel one."""
    seed_indices = [int((inputs @ inputs.sum(axis=0)).argmax())]
    best_similarity = inputs @ inputs[seed_indices[0]]
    while len(seed_indices) < parameters.max_cells and best_similarity.min() < parameters.vigilance:
        seed_indices.append(int(best_similarity.argmin()))
        best_similarity = np.maximum(best_similarity, inputs @ inputs[seed_indices[-1]])
    return sorted(set(seed_indices))


def _build_one_hot_matrix(columns: np.ndarray, column_count: int) -> sparse.csr_array:
    """Build a matrix whose row i has a 1 at `columns[i]`."""
    ones, rows = np.ones(len(columns), np.float32), np.arange(len(columns))
    return sparse.csr_array((ones, (rows, columns)), shape=(len(columns), column_count))


def _build_trace_matrix(length: int, trace: float) -> sparse.dia_array:
    """Build the matrix of the trace that a win at one input (row) leaves at each (column)."""
    lags = [lag for lag in range(length) if trace**lag > _MIN_TRACE]
    return sparse.diags_array([trace**lag for lag in lags], offsets=lags, shape=(length, length))
