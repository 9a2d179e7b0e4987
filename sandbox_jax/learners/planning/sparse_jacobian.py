"""Solves with a large game's `Jacobian`, on the host: by sparse LU where that stays sparse, and otherwise by GMRES."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import LinearOperator, gmres, splu

from sandbox_jax.core.stationary.factors import is_narrow
from sandbox_jax.core.stationary.sparse import or_nan, remembering
from sandbox_jax.learners.planning.jacobian import Algebra, Core

# A sharp policy leaves most actions less than this share of their state's agents, and of those who move.
_NEGLIGIBLE = 1e-12
# Newton's method and an error bar need few digits. A game that fills in mixes fast, and needs few products.
_ACCURACY, _RESTART, _MOST_RESTARTS = 1e-5, 30, 10
# A pivot off the diagonal spoils the order that keeps the factors sparse, so it is taken only at need.
_PIVOT_THRESHOLD = 1e-3
# Past this share of entries, dense factors are the quicker.
_DENSE_SHARE = 0.1

Solve = Callable[[np.ndarray, bool], np.ndarray]


@or_nan(0)
def solved(right: np.ndarray, is_wanted: Any, transposed: Any, *jacobian: np.ndarray) -> list[np.ndarray]:
    """J⁻¹ right or J⁻ᵀ right [2S, N], from the columns, the rows and the fields of the core."""
    try:
        return [_solver(*jacobian)(right, bool(transposed)) if is_wanted else right]
    except (RuntimeError, np.linalg.LinAlgError):  # The matrix is singular.
        return [np.full(right.shape, np.nan)]


@remembering
def _solver(columns: np.ndarray, rows: np.ndarray, *fields: np.ndarray) -> Solve:
    core = _played(Core(*fields))
    algebra = _sparse(core.successors)
    matrix = core.matrix(algebra)
    if matrix.nnz > _DENSE_SHARE * matrix.shape[0] ** 2:
        factors = lu_factor(matrix.toarray() + columns @ rows, check_finite=False)
        return lambda right, transposed: lu_solve(factors, right, transposed, check_finite=False)
    if is_narrow(algebra.by_state(core.ahead * (core.policy + core.greedy)[:, :, None])):
        return _by_factors(matrix, columns, rows, int(core.traffic.argmax()))
    return _by_iteration(matrix.tocsr(), columns, rows)


def _played(core: Core) -> Core:
    """Without the actions that make no difference."""
    moving = core.flows.sum(-1)
    played = (moving > _NEGLIGIBLE * moving.sum(-1, keepdims=True)) | (core.policy + core.greedy > _NEGLIGIBLE)
    return core._replace(**{name: getattr(core, name) * played[:, :, None] for name in ("flows", "by_mass", "ahead")})


def _sparse(successors: np.ndarray) -> Algebra:
    size, actions, _ = successors.shape

    def gathered(weights: np.ndarray, count: int) -> sparse.csr_array:
        kept = np.flatnonzero(weights != 0)
        places = (kept // (weights.size // count), successors.ravel()[kept])
        return sparse.csr_array((weights.ravel()[kept], places), shape=(count, size))

    return Algebra(
        lambda weights: gathered(weights, size * actions),
        lambda weights: gathered(weights, size),
        sparse.diags_array,
        operator.matmul,
        lambda blocks: sparse.block_array(blocks, format="csc"),
    )


def _by_factors(matrix: sparse.csc_array, columns: np.ndarray, rows: np.ndarray, pinned: int) -> Solve:
    """By Woodbury's identity. The core alone leaves the total mass free, so one state is pinned, and then let go."""
    pin = np.eye(1, matrix.shape[0], pinned)
    columns, rows = np.hstack([columns, -pin.T]), np.vstack([rows, pin])
    factors = splu(
        matrix + sparse.diags_array(pin[0]),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=_PIVOT_THRESHOLD,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    )
    reached = factors.solve(columns)
    inverse = np.linalg.inv(np.eye(len(rows)) + rows @ reached)

    def solve(right: np.ndarray, transposed: bool) -> np.ndarray:
        if transposed:
            return factors.solve(right - rows.T @ (inverse.T @ (reached.T @ right)), "T")
        plain = factors.solve(right)
        return plain - reached @ (inverse @ (rows @ plain))

    return solve


def _by_iteration(matrix: sparse.csr_array, columns: np.ndarray, rows: np.ndarray) -> Solve:
    def solve(right: np.ndarray, transposed: bool) -> np.ndarray:
        core, left, top = (matrix.T, rows.T, columns.T) if transposed else (matrix, columns, rows)
        sizes = np.linalg.norm(right, axis=0) + 1e-300

        def apply(flat: np.ndarray) -> np.ndarray:
            """All columns are one unknown, so that a pass over the matrix serves them all."""
            return (core @ (x := flat.reshape(right.shape)) + left @ (top @ x)).ravel()

        whole = LinearOperator((right.size, right.size), apply, dtype=float)
        x, _ = gmres(whole, (right / sizes).ravel(), rtol=_ACCURACY, restart=_RESTART, maxiter=_MOST_RESTARTS)
        return x.reshape(right.shape) * sizes

    return solve
