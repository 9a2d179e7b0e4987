"""Solves with a large game's `Jacobian`, on the host: by sparse LU where that is quick, and otherwise by GMRES."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import LinearOperator, gmres, splu

from sandbox_jax.core.stationary.factors import is_narrow
from sandbox_jax.core.stationary.sparse import or_nan, remembering
from sandbox_jax.learners.planning.jacobian import Algebra, Blocks, Core, Products

# A sharp policy leaves most actions less than this share of their state's agents, and of those who move.
_NEGLIGIBLE = 1e-12
# Newton's method and an error bar need few digits. A game that fills in mixes fast, and needs few products.
_ACCURACY, _MOST_PRODUCTS = 1e-4, 150
# GMRES starts again once its basis holds this many entries.
_BASIS_ENTRIES = 2**24
# From so many states, the factors of all 2S equations are worth avoiding, if so many products will do instead.
_MANY_STATES, _FEW_PRODUCTS = 3000, 6
# A pivot off the diagonal spoils the order that keeps the factors sparse, so it is taken only at need.
_PIVOT_THRESHOLD = 1e-3
# Factors are as good as dense once the moves' bandwidth passes this share of the states. Those of so many are quick.
_WIDEST_SHARE, _MOST_DENSE_STATES = 0.2, 1000

Solve = Callable[[np.ndarray, bool], np.ndarray]


@or_nan(0)
def solved(right: np.ndarray, is_wanted: Any, transposed: Any, *jacobian: np.ndarray) -> list[np.ndarray]:
    """J⁻¹ right or J⁻ᵀ right [2S, N], from the columns, the rows, the populations and the fields of the core."""
    try:
        return [_solver(*jacobian)(right, bool(transposed)) if is_wanted else right]
    except (RuntimeError, np.linalg.LinAlgError):  # The matrix is singular.
        return [np.full(right.shape, np.nan)]


@remembering
def _solver(columns: np.ndarray, rows: np.ndarray, populations: np.ndarray, *fields: np.ndarray) -> Solve:
    core = _played(Core(*fields))
    algebra, size = _sparse(core.successors), len(core.traffic)
    blocks = core.blocks(algebra)
    moves = algebra.by_state(core.ahead * (core.policy + core.greedy)[:, :, None])
    if not is_narrow(moves, min(int(_WIDEST_SHARE * size), _MOST_DENSE_STATES)):
        if size > _MOST_DENSE_STATES:
            return _by_iteration(_products(blocks, columns, rows), _state_by_state(blocks), _MOST_PRODUCTS)
        matrix = sparse.block_array(blocks.nested(operator.matmul)).toarray()
        factors = lu_factor(matrix + columns @ rows, overwrite_a=True, check_finite=False)
        return lambda right, transposed: lu_solve(factors, right, transposed, check_finite=False)

    # The core alone leaves each population's mass free, so one state is pinned there, and let go by one more column.
    traffic = core.traffic.reshape(int(populations), -1)
    busiest = traffic.argmax(1) + traffic.shape[1] * np.arange(len(traffic))
    pin = 1.0 * (np.arange(2 * size) == busiest[:, None])
    pinned = blocks.by_mass.direct + sparse.diags_array(pin.sum(0)[:size])
    blocks = blocks._replace(by_mass=blocks.by_mass._replace(direct=pinned))
    columns, rows = np.hstack([columns, -pin.T]), np.vstack([rows, pin])
    if size >= _MANY_STATES:
        near = _products(blocks, columns, rows), _with_sums(_in_turn(blocks), columns, rows)
        if np.isfinite(_by_iteration(*near, _FEW_PRODUCTS)(np.cos(np.arange(2 * size))[:, None], False)).all():
            return _by_iteration(*near, _MOST_PRODUCTS)
    return _with_sums(_by_factors(sparse.block_array(blocks.nested(operator.matmul), format="csc")), columns, rows)


def _played(core: Core) -> Core:
    """Without the actions that make no difference."""
    moving = core.flows.sum(-1)
    played = (moving > _NEGLIGIBLE * moving.sum(-1, keepdims=True)) | (core.policy + core.greedy > _NEGLIGIBLE)
    on_moves = ("flows", "by_mass", "ahead", "by_arrivals")
    return core._replace(**{name: getattr(core, name) * played[:, :, None] for name in on_moves})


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
    )


def _by_factors(matrix: sparse.sparray) -> Solve:
    factors = splu(
        matrix.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=_PIVOT_THRESHOLD,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    )
    return lambda right, transposed: factors.solve(right, "T" if transposed else "N")


def _times(matrix: Products, x: np.ndarray, transposed: bool) -> np.ndarray:
    if transposed:
        return sum((right.T @ (left.T @ x) for left, right in matrix.factors if right.nnz), matrix.direct.T @ x)
    return sum((left @ (right @ x) for left, right in matrix.factors if right.nnz), matrix.direct @ x)


def _diagonal(matrix: Products) -> np.ndarray:
    return sum((left.multiply(right.T).sum(1) for left, right in matrix.factors), matrix.direct.diagonal())


def _in_turn(blocks: Blocks) -> Solve:
    """For h and then for u, which is exact if no reward reads the masses at its move's ends."""
    for_mass, for_values = _by_factors(blocks.by_mass.direct), _by_factors(blocks.values)

    def solve(right: np.ndarray, transposed: bool) -> np.ndarray:
        upper, lower = np.vsplit(right, 2)
        if transposed:
            upper = for_mass(upper, True)
            return np.vstack([upper, for_values(lower - _times(blocks.by_values, upper, True), True)])
        lower = for_values(lower, False)
        return np.vstack([for_mass(upper - _times(blocks.by_values, lower, False), False), lower])

    return solve


def _state_by_state(blocks: Blocks) -> Solve:
    """With only the 2 × 2 block of each state's own u and h."""
    own = np.array([list(map(_diagonal, blocks[:2])), [each.diagonal() for each in blocks[2:]]])
    inverses = np.linalg.inv(np.moveaxis(own, -1, 0))
    matrix = sparse.block_array([[sparse.diags_array(inverses[:, i, j]) for j in (0, 1)] for i in (0, 1)], format="csr")
    return lambda right, transposed: (matrix.T if transposed else matrix) @ right


def _with_sums(core: Solve, columns: np.ndarray, rows: np.ndarray) -> Solve:
    """With columns · rows added to a matrix, by Woodbury's identity."""
    reached = core(columns, False)
    inverse = np.linalg.inv(np.eye(len(rows)) + rows @ reached)

    def solve(right: np.ndarray, transposed: bool) -> np.ndarray:
        if transposed:
            return core(right - rows.T @ (inverse.T @ (reached.T @ right)), True)
        plain = core(right, False)
        return plain - reached @ (inverse @ (rows @ plain))

    return solve


def _products(blocks: Blocks, columns: np.ndarray, rows: np.ndarray) -> Solve:
    def times(x: np.ndarray, transposed: bool) -> np.ndarray:
        u, h = np.vsplit(x, 2)
        if transposed:
            upper = _times(blocks.by_mass, u, True) + blocks.values_by_mass.T @ h
            return np.vstack([upper, _times(blocks.by_values, u, True) + blocks.values.T @ h]) + rows.T @ (
                columns.T @ x
            )
        upper = _times(blocks.by_mass, u, False) + _times(blocks.by_values, h, False)
        return np.vstack([upper, blocks.values_by_mass @ u + blocks.values @ h]) + columns @ (rows @ x)

    return times


def _by_iteration(times: Solve, nearly: Solve, most_products: int) -> Solve:
    """By GMRES, preconditioned on the right by a solve that is `nearly` right; NaN if it does not converge."""

    def solve(right: np.ndarray, transposed: bool) -> np.ndarray:
        sizes = np.linalg.norm(right, axis=0) + 1e-300

        def apply(flat: np.ndarray) -> np.ndarray:
            """All columns are one unknown, so that a pass over the matrix serves them all."""
            return times(nearly(flat.reshape(right.shape), transposed), transposed).ravel()

        whole = LinearOperator((right.size, right.size), apply, dtype=float)
        restart = min(most_products, max(_BASIS_ENTRIES // right.size, _FEW_PRODUCTS))
        limits = {"restart": restart, "maxiter": -(-most_products // restart)}
        x, failed = gmres(whole, (right / sizes).ravel(), rtol=_ACCURACY, **limits)
        return nearly(x.reshape(right.shape), transposed) * (np.nan if failed else sizes)

    return solve
