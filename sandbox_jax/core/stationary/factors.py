"""Solves with T = D − P over the states that are not roots, by the quickest method that can prove itself right.

P holds a chain's moves between different states, and D the chance of leaving each. GTH elimination is always right.
Compiled LU and BiCGStab are far quicker, but subtract, so each is first tried on a solve whose answer is known.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import bicgstab, splu

from sandbox_jax.core.stationary.elimination import Elimination
from sandbox_jax.core.stationary.law import longest_stay

# Up to this many states, factoring is quick even if it fills the whole matrix in.
_MOST_FILLED_STATES = 1000
# A chain that needs more iterations than this mixes too slowly for their error to be bounded.
_MOST_ITERATIONS, _ITERATION_ACCURACY = 80, 1e-14
# What a quicker method may have lost, relative to each entry for LU, and to the largest for BiCGStab.
_MOST_LOSS = 1e-10


class _Jumps:
    """I − D⁻¹P, the chain seen only when it moves, with the rows and columns of the `roots` [S] made those of I."""

    def __init__(self, moves: sparse.csr_array, roots: np.ndarray) -> None:
        self.roots, self._leaving = roots, np.where(roots, 1, moves.sum(1))
        size, origins = len(roots), np.repeat(np.arange(len(roots)), np.diff(moves.indptr))
        inner = np.where(roots[origins] | roots[moves.indices], 0, moves.data / self._leaving[origins])
        self.matrix = sparse.eye_array(size, format="csr") - sparse.csr_array(
            (inner, moves.indices, moves.indptr), moves.shape
        )
        self._arriving = np.where(roots, 0, moves @ roots)
        self._factors: Any = None

    def factor(self) -> bool:
        """Unpivoted LU subtracts only on the diagonal. What it loses shows in the chance of reaching a root."""
        try:
            # The transpose is in the layout that SuperLU takes. Its blocks do not pay on so few entries a row.
            self._factors = splu(
                self.matrix.T, relax=1, panel_size=1, diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:
            return False
        is_whole = (np.abs(self.solve(self._arriving) - ~self.roots) < _MOST_LOSS).all()
        return bool(is_whole and self._leaving.min() * longest_stay(float) > 1)

    def iterates_well(self) -> bool:
        """Whether the jumps to a root are found at once, and are few enough to bound each solve's error."""
        right = ~self.roots * 1.0
        jumps, failed = bicgstab(self.matrix, right, rtol=_ITERATION_ACCURACY, maxiter=_MOST_ITERATIONS)
        is_sure = not failed and np.abs(self.matrix @ jumps - right).max() < 1e-8
        return is_sure and jumps.max() / self._leaving.min() < 0.1 / _MOST_LOSS

    def solve(self, right: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        """T⁻¹ right, or right T⁻¹: [S] to [S], with 0 at the roots."""
        right = np.where(self.roots, 0, right if transposed else right / self._leaving)
        if self._factors is None:
            x = _iterated(self.matrix.T if transposed else self.matrix, right)
        else:
            x = self._factors.solve(right, "N" if transposed else "T")
        return x / self._leaving if transposed else x


Factors = _Jumps | Elimination


def factors_of(moves: sparse.csr_array, last: np.ndarray) -> Factors:
    """For a chain [S, S] with an empty diagonal, and `last` [S], which marks one state of each closed class."""
    if not np.iscomplexobj(moves):
        jumps = _Jumps(moves, last)
        if jumps.factor() if is_narrow(jumps.matrix) else jumps.iterates_well():
            return jumps
    return Elimination(moves, last, longest_stay(float))


def is_narrow(matrix: sparse.csr_array, most: int = _MOST_FILLED_STATES) -> bool:
    """Whether LU stays sparse. Hubs aside, no more states fill in than the bandwidth: on a map, a side's length."""
    size = matrix.shape[0]
    if size <= most:
        return True
    degrees = np.diff(matrix.indptr) + np.bincount(matrix.indices, minlength=size)
    local = np.flatnonzero(degrees <= most)
    if size - len(local) > most:
        return False
    matrix = matrix[local][:, local]
    places = np.argsort(reverse_cuthill_mckee(matrix))
    return np.abs(np.subtract(*(places[states] for states in matrix.nonzero()))).max(initial=0) <= most


def _iterated(matrix: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    x = np.zeros(len(right))
    # A second pass corrects what the recurrence has lost to rounding, or a breakdown.
    for _ in range(2):
        gap = right - matrix @ x
        if (scale := np.abs(gap).max()) > _ITERATION_ACCURACY * np.abs(x).max():
            x += scale * bicgstab(matrix, gap / scale, rtol=_ITERATION_ACCURACY, maxiter=10 * _MOST_ITERATIONS)[0]
    return np.maximum(x, 0) if (right >= 0).all() else x
