"""The linear-quadratic benchmark of Angiuli, Fouque and Laurière (2022), on a grid."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core.validation import Number
from sandbox_jax.games.base import Params
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_TIME_STEP, _CELL = 0.01, 0.1
_DISCOUNT = math.exp(-_TIME_STEP)


@rebuildable
def linear_quadratic(
    herding: Any = 1.5, target: Any = 0.6, volatility: Any = 0.3, discount: Any = _DISCOUNT
) -> TabularGame:
    """Agents steer a diffusion toward a target and toward a multiple of the crowd's mean m.

    dX = a dt + volatility dW, at the cost rate a²/2 + 0.25 (x − herding · m)² + 0.5 (x − target)² + m².
    x runs from −0.4 to 2 in cells of 0.1, a from −1 to 1 in steps of 0.05, and dt = 0.01.

    Args:
        herding: The multiple of the mean that attracts agents.
        target: The fixed position that attracts them.
        volatility: The noise.
        discount: ρ for one step; the default is a discount rate of 1.
    """
    positions, drifts = _CELL * np.arange(-4, 21), 0.05 * np.arange(-20, 21)
    neighbours = np.clip(np.arange(len(positions))[:, None, None] + np.array([-1, 0, 1]), 0, len(positions) - 1)
    return tabular_game(
        Partial(_transition, drifts),
        Partial(_reward, positions, drifts),
        successors=neighbours.repeat(len(drifts), axis=1),
        discount=discount,
        params={"herding": herding, "target": target, "volatility": volatility},
        # Past this, a step's noise would reach beyond the next cell.
        rules={"volatility": Number(0, 0.99)},
        states={"x": positions},
        actions={"drift": drifts},
        name="linear_quadratic",
    )


def _transition(drifts: Array, mean_field: Array, params: Params) -> Array:
    """A step down, none or up, with the diffusion's mean and variance. Rounding would lose both."""
    shift = drifts * _TIME_STEP / _CELL
    # No such step has a second moment below the size of its mean.
    moving = jnp.maximum(params["volatility"] ** 2 * _TIME_STEP / _CELL**2 + shift**2, abs(shift))
    rows = jnp.stack([(moving - shift) / 2, 1 - moving, (moving + shift) / 2], axis=-1)
    return jnp.broadcast_to(rows, (len(mean_field), *rows.shape))


def _reward(positions: Array, drifts: Array, mean_field: Array, params: Params) -> Array:
    mean = (mean_field * positions).sum()
    cost = 0.25 * (positions - params["herding"] * mean) ** 2 + 0.5 * (positions - params["target"]) ** 2 + mean**2
    return -_TIME_STEP * (cost[:, None] + drifts[None, :] ** 2 / 2)
