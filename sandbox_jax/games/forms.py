"""Tables in the forms that other tools keep them in."""

import itertools
from typing import Any

import numpy as np

from sandbox_jax.core import validation
from sandbox_jax.games.base import require_fit

_AXES = ("state", "action", "next state")
# What turns each tool's table into [state, action, next state].
_TOOLS: dict[tuple[int, ...], str] = {(1, 0, 2): ", as the MDP toolboxes have it", (1, 2, 0): ", as MFGLib has it"}


def sparse_matrices(name: str, table: Any) -> list[Any] | None:
    """One matrix [S, S'] for each action, if the table is a list that holds sparse ones."""
    if not validation.is_from(table, "scipy"):
        return None
    from scipy import sparse

    if sparse.issparse(table):
        raise ValueError(
            f"{name} is one sparse matrix {table.shape}: give a list of them, [state, next state] for each action. "
            f"If row s · A + a is the pair (s, a), that is [{name}[a::A] for a in range(A)]."
        )
    is_list = isinstance(table, list | tuple) or (
        isinstance(table, np.ndarray) and table.dtype == object and table.ndim
    )
    if not (is_list and any(map(sparse.issparse, table))):
        return None
    matrices = [sparse.csr_array(each, dtype=float, copy=True) for each in table]
    for action, matrix in enumerate(matrices):
        validation.shaped(f"{name}[{action}]", matrix, (matrices[0].shape[0],) * 2, "state, next state")
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrices


def as_lists(matrices: list[Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """Weights and successors [S, A, B], B being the longest row; or if a row is full, the dense table and None."""
    size, width = matrices[0].shape[0], max(1, *(int(np.diff(matrix.indptr).max()) for matrix in matrices))
    require_fit(size, len(matrices), width)
    if width == size:
        return np.stack([matrix.toarray() for matrix in matrices], 1), None
    weights, successors = np.zeros((size, len(matrices), width)), np.zeros((size, len(matrices), width), np.int32)
    for action, matrix in enumerate(matrices):
        states = np.repeat(np.arange(size), np.diff(matrix.indptr))
        places = (states, action, np.arange(matrix.nnz) - matrix.indptr[states])
        weights[places], successors[places] = matrix.data, matrix.indices
    return weights, successors


def at_successors(matrices: list[Any], successors: Any) -> np.ndarray:
    """The matrices' entries [S, A, B] at the listed moves; all of them if none are listed."""
    if successors is None or callable(successors) or np.shape(successors)[:2] != (matrices[0].shape[0], len(matrices)):
        return np.stack([matrix.toarray() for matrix in matrices], 1)
    states = np.arange(len(successors))[:, None]
    return np.stack([matrix[states, successors[:, action]].toarray() for action, matrix in enumerate(matrices)], 1)


def order_hint(shape: tuple[int, ...], wanted: tuple[int, ...], rows: np.ndarray | None) -> str:
    """How to turn a transition table whose axes are in another order; empty if no turn would fit."""
    for turn in (*_TOOLS, *itertools.permutations(range(3))):
        if len(shape) != 3 or tuple(shape[axis] for axis in turn) != wanted or turn == (0, 1, 2):
            continue
        sums = None if rows is None else rows.sum(turn[-1])
        # A forbidden action may have an empty row.
        if sums is None or (sums.any() and ((abs(sums - 1) <= validation.MOST_ROUNDING) | (sums == 0)).all()):
            order = ", ".join(_AXES[turn.index(axis)] for axis in range(3))
            return f" It seems to be [{order}]{_TOOLS.get(turn, '')}: turn it with .transpose{turn}."
    return ""
