"""Linear solves for Newton's method: by LU on small games, and without a matrix on large ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve
from jax.scipy.sparse.linalg import gmres

from sandbox_jax.game import TabularGame

Linear = Callable[[Array], Array]

# Past this many states a Jacobian costs more than the products that GMRES needs.
MOST_DENSE_STATES = 500
# Columns of a Jacobian are computed together until their tables hold this many entries.
_BATCH_ENTRIES = 2**20


def is_small(game: TabularGame) -> bool:
    return game.num_states <= MOST_DENSE_STATES


def matrix_of(linear: Linear, like: Array, game: TabularGame) -> Array:
    """The matrix of a linear map on vectors shaped `like`, each product of which builds a game's tables."""
    entries = jax.eval_shape(game.kernel, game.initial_distribution).weights.size
    # A batch size that divides the columns spares compiling a second batch for the rest.
    batches = -(-len(like) // max(_BATCH_ENTRIES // entries, 1))
    batch = -(-len(like) // batches)
    basis = jnp.eye(batches * batch, len(like), dtype=like.dtype)
    return lax.map(linear, basis, batch_size=batch)[: len(like)].T


def inverse_of(linear: Linear, like: Array, game: TabularGame) -> tuple[Linear, Array]:
    """The inverse of a square linear map, and the sign of its determinant: 1 where that is not known."""
    if not is_small(game):
        accuracy = jnp.finfo(like.dtype).eps ** 0.6
        return lambda b: gmres(linear, b, tol=accuracy, restart=60, maxiter=20)[0], jnp.ones((), like.dtype)
    factors, pivots = lu_factor(matrix_of(linear, like, game))
    flips = (pivots != jnp.arange(len(like), dtype=pivots.dtype)) ^ (jnp.diag(factors) < 0)
    return lambda b: lu_solve((factors, pivots), b), jnp.where(flips, -1, 1).prod().astype(like.dtype)
