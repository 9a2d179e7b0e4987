"""Linear solves for the solver: by a Jacobian's factors on small games, and without a matrix at any size."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.operators import as_float
from sandbox_jax.core.validation import is_traced
from sandbox_jax.games.tabular import TabularGame

Linear = Callable[[Array], Array]

# Past this many states a Jacobian is never built.
MOST_DENSE_STATES = 500
# Columns of a Jacobian are computed together until their tables hold this many entries.
_BATCH_ENTRIES = 2**20
# A Krylov basis holds at most this many vectors, which bounds its memory.
MOST_PRODUCTS = 200
# Up to this many states, even unoptimised code takes under a millisecond for a step.
_MOST_BRIEF_STATES = 40
# A solve that still misses this share after so many refinements has met a singular map.
_MOST_MISSED, _MOST_REFINEMENTS = 1e-3, 30


def is_small(game: TabularGame) -> bool:
    return game.num_states <= MOST_DENSE_STATES


def is_brief(vector: Array) -> bool:
    """Whether a step of the solver on a vector [S] is little work beside the call itself."""
    return len(vector) <= _MOST_BRIEF_STATES


def table_entries(game: TabularGame) -> int:
    """S · A · B, which the cost of a sweep follows."""
    listed = jax.eval_shape(game.successors)
    return game.num_states**2 * game.num_actions if listed is None else listed.size


def matrix_of(linear: Linear, like: Array, entries: int) -> Array:
    """The matrix of a linear map on vectors shaped `like`, each product of which builds so many entries."""
    # A batch size that divides the columns spares compiling a second batch for the rest.
    batches = -(-len(like) // max(_BATCH_ENTRIES // entries, 1))
    batch = -(-len(like) // batches)
    basis = jnp.eye(batches * batch, len(like), dtype=like.dtype)
    return lax.map(linear, basis, batch_size=batch)[: len(like)].T


def inverse_of(matrix: Array) -> tuple[Linear, Array]:
    """The inverse of a square matrix as a map, and the sign of its determinant."""
    factors, pivots = lu_factor(matrix)
    flips = (pivots != jnp.arange(len(matrix), dtype=pivots.dtype)) ^ (jnp.diag(factors) < 0)
    return lambda b: lu_solve((factors, pivots), b), jnp.where(flips, -1, 1).prod().astype(matrix.dtype)


def krylov_solve(linear: Linear, right: Array, accuracy: ArrayLike, *, is_brief: bool = False) -> tuple[Array, Array]:
    """x with linear(x) ≈ right, and the share of `right` that it misses, by generalised conjugate residuals.

    These are the iterates of GMRES. JAX's own holds four copies of the map, each of which would be compiled, and
    does not tell how far it got; with Lineax's, a solve takes three to eight times as long. Outside a transformation,
    SciPy's does the work.
    """
    if not is_traced((linear, right)):
        return _by_scipy(linear, right, accuracy, is_brief)
    most, scale = min(len(right), MOST_PRODUCTS), jnp.linalg.norm(right)

    def extend(loop: Any) -> Any:
        x, left, trial, images, sources, count = loop
        pair = jnp.stack([linear(trial), trial])
        # A second pass restores the orthogonality that the first loses to rounding.
        for _ in range(2):
            shares = (images * pair[0][None, :]).sum(1)
            pair -= jnp.stack([shares @ images, shares @ sources])
        length = jnp.linalg.norm(pair[0])
        image, source = pair / jnp.where(length > 0, length, 1)
        step = (image * left).sum()
        # The last image goes on, as in Walker and Zhou's simpler GMRES, where a residual that stalls would not.
        rest = left - step * image
        trial = jnp.where(jnp.linalg.norm(rest) < 0.9 * jnp.linalg.norm(left), rest, image)
        return x + step * source, rest, trial, images.at[count].set(image), sources.at[count].set(source), count + 1

    def unsolved(loop: tuple[Array, ...]) -> Array:
        return (jnp.linalg.norm(loop[1]) > accuracy) & (loop[5] < most)

    unit, blank = right / jnp.where(scale > 0, scale, 1), jnp.zeros((most, len(right)), right.dtype)
    x, left, *_ = lax.while_loop(unsolved, extend, (jnp.zeros_like(right), unit, unit, blank, blank, jnp.int32(0)))
    return scale * x, jnp.linalg.norm(left)


def _by_scipy(linear: Linear, right: Any, accuracy: Any, is_brief: bool) -> tuple[Any, Any]:
    from scipy.sparse.linalg import LinearOperator, gmres

    size, misses = len(right), [0.0]
    operator = LinearOperator((size, size), lambda x: np.array(_product(linear, x, is_brief=is_brief)), dtype=float)
    options = {"restart": MOST_PRODUCTS, "maxiter": 1, "callback": misses.append, "callback_type": "pr_norm"}
    return gmres(operator, right, rtol=float(accuracy), **options)[0], misses[-1]


@Jitted
def _product(linear: Linear, x: Array) -> Array:
    return linear(x)


def inverse(accuracy: float, linear: Linear, right: Array) -> Array:
    """`krylov_solve`, refined and differentiable; NaN if it gets nowhere near."""

    def solve(linear: Any, right: Array) -> Array:
        def refine(loop: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            x = loop[0] + krylov_solve(linear, loop[1], accuracy)[0]
            return x, right - linear(x), jnp.linalg.norm(loop[1]), loop[3] + 1

        def is_rough(loop: tuple[Array, Array, Array, Array]) -> Array:
            left = jnp.linalg.norm(loop[1])
            return (left > accuracy * jnp.linalg.norm(right)) & (left < loop[2] / 2) & (loop[3] < _MOST_REFINEMENTS)

        x, left, *_ = lax.while_loop(is_rough, refine, (jnp.zeros_like(right), right, as_float(jnp.inf), jnp.int32(0)))
        return jnp.where(jnp.linalg.norm(left) <= _MOST_MISSED * jnp.linalg.norm(right), x, jnp.nan)

    return lax.custom_linear_solve(linear, right, solve, solve)
