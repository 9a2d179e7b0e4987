"""GTH elimination of a sparse chain, in NumPy: many states at a time, those with the fewest neighbours first.

It factors T = D − P over the states that are not roots, where P holds the moves between different states and D the
chance of leaving each. Entries may be complex, to carry a derivative: see `sparse.tangent`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sandbox_jax.core import limits

# Past this share of entries, products of dense blocks are the faster.
_DENSE_SHARE = 0.06
# States eliminated one by one in Python, before a product of matrices updates the rest.
_BLOCK = 48
# States are taken together if they have up to this many times the neighbours of a state near the fewest.
_DEGREE_SLACK = 2


class _Stage(NamedTuple):
    """The states E taken out at once and those K kept, with N = T_EE⁻¹, P_KE N and N P_EK."""

    gone: np.ndarray
    kept: np.ndarray
    visits: Any
    inward: Any
    outward: Any


class Elimination:
    """The factors of a chain [S, S] with an empty diagonal. States marked in `last` [S] go after all others.

    Attributes:
        roots: [S], the states that could not be left when their turn came.
    """

    def __init__(self, moves: sparse.csr_array, last: np.ndarray, longest: float) -> None:
        size = len(last)
        self.roots, self._longest, self._stages = np.zeros(size, bool), longest, list[_Stage]()
        states = np.arange(size)
        # For each state: the chance of moving to a root, and the time that a move stands for.
        tails = np.tile(np.array([0, 1], moves.dtype), (size, 1))
        while len(states) > 2 * _BLOCK and moves.nnz < _DENSE_SHARE * len(states) ** 2 and not last[states].all():
            moves, tails, states = self._sparse_stage(moves, tails, states, last[states])
        if 3 * moves.dtype.itemsize * len(states) ** 2 > limits.host_bytes():
            raise MemoryError
        order = np.argsort(last[states], kind="stable")
        matrix, tails, states = moves.toarray()[np.ix_(order, order)], tails[order], states[order]
        while len(states):
            matrix, tails, states = self._dense_stage(matrix, tails, states)

    def solve(self, right: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """T⁻¹ right, or right T⁻¹: [S] to [S], with 0 at the roots."""
        x = right.astype(self._stages[0].visits.dtype)
        for gone, kept, _, inward, outward in self._stages:
            x[kept] += (outward.T if transposed else inward) @ x[gone]
        for gone, kept, visits, inward, outward in reversed(self._stages):
            x[gone] = (visits.T if transposed else visits) @ x[gone] + (inward.T if transposed else outward) @ x[kept]
        return x

    def _sparse_stage(self, moves: sparse.csr_array, tails: np.ndarray, states: np.ndarray, last: np.ndarray) -> Any:
        chosen = _independent_states(moves, last)
        gone, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        onward, staying = moves[gone][:, kept], moves[kept]
        leaving = onward.sum(1) + tails[gone, 0]
        roots = leaving.real * self._longest <= tails[gone, 1].real
        visits = sparse.diags_array(~roots / np.where(roots, 1, leaving), format="csr")
        inward, tails = self._record(states, gone, kept, roots, visits, staying[:, gone], onward, tails)
        moves = staying[:, kept] + inward @ onward
        moves.data[moves.indices == _origins(moves)] = 0
        moves.eliminate_zeros()
        return moves, tails, states[kept]

    def _dense_stage(self, matrix: np.ndarray, tails: np.ndarray, states: np.ndarray) -> Any:
        size = min(_BLOCK, len(states))
        gone, kept = slice(size), slice(size, None)
        # Gauss-Jordan on the block, beside each state's chance of leaving it, its time, and what becomes N.
        leaving = matrix[gone, kept].sum(1) + tails[gone, 0]
        block = np.column_stack([matrix[gone, gone], leaving, tails[gone, 1], np.eye(size)])
        roots = np.zeros(size, bool)
        for state, row in enumerate(block):
            chance = row[state + 1 : size + 1].sum()
            if chance.real * self._longest <= row[size + 1].real:
                roots[state], row[:] = True, 0
                row[size] = 1
            else:
                row[state] = 0
                row /= chance
            block[:, state + 1 :] += block[:, state, None] * row[state + 1 :]
        onward = matrix[gone, kept]
        # What the block passes on to its own roots counts as reaching them.
        tails = tails.copy()
        tails[gone, 0] += matrix[gone, gone] @ roots
        inward, tails = self._record(states, gone, kept, roots, block[:, size + 2 :], matrix[kept, gone], onward, tails)
        rest = matrix[kept, kept]
        rest += inward @ onward
        return rest, tails, states[kept]

    def _record(
        self, states: Any, gone: Any, kept: Any, roots: Any, visits: Any, entering: Any, onward: Any, tails: Any
    ) -> Any:
        """Keep a stage, and return P_KE N and the tails of the states that are left."""
        inward = entering @ visits
        self.roots[states[gone]] = roots
        self._stages.append(_Stage(states[gone], states[kept], visits, inward, visits @ onward))
        tails = tails[kept] + inward @ tails[gone]
        tails[:, 0] += entering @ roots
        return inward, tails


def _origins(moves: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(moves.shape[0], dtype=moves.indices.dtype), np.diff(moves.indptr))


def _independent_states(moves: sparse.csr_array, last: np.ndarray) -> np.ndarray:
    """[S], states with few neighbours and no move between them, by Luby's rounds."""
    size, origins, arrivals = len(last), _origins(moves), moves.indices
    degrees = np.diff(moves.indptr) + np.bincount(arrivals, minlength=size)
    open_ = ~last & (degrees <= _DEGREE_SLACK * np.quantile(degrees[~last], 0.1))
    # The golden ratio breaks ties in an order that has nothing to do with the states' own.
    ranks, chosen = degrees + np.arange(size) * 0.6180339887498949 % 1, np.zeros(size, bool)
    both = open_[origins] & open_[arrivals]
    origins, arrivals = origins[both], arrivals[both]
    while open_.any():
        best = open_.copy()
        both = open_[origins] & open_[arrivals]
        origins, arrivals = origins[both], arrivals[both]
        best[np.where(ranks[origins] > ranks[arrivals], origins, arrivals)] = False
        chosen |= best
        open_ &= ~best
        open_[arrivals[best[origins]]] = open_[origins[best[arrivals]]] = False
    return chosen
