"""Aiyagari's model of saving, with QuantEcon's parameters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import validation
from sandbox_jax.games.base import Params, require_fit
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game

_PRODUCTIVITY = np.array([0.1, 1.0])
_MOST_ASSETS = 20.0
_CAPITAL_SHARE, _DEPRECIATION = 0.33, 0.05
# Interest grows without bound as capital vanishes. Holding it here lets a fixed mask rule most choices out.
_LEAST_CAPITAL = 1.0
# Whether a choice leaves anything to consume depends on μ, and a mask cannot. Those that do not get this
# consumption, whose utility of −69 no gain in assets repays.
_STARVATION = 1e-30


@rebuildable
def capital_accumulation(persistence: Any = 0.9, asset_points: int = 200, discount: Any = 0.96) -> TabularGame:
    """Households save against spells of low productivity, and their savings set wages and interest.

    With assets a and productivity z in {0.1, 1}, the action is next assets a', and the reward is log c for
    c = w z + (1 + r) a − a'. With K the mean assets, r = 0.33 K^−0.67 − 0.05 and w = 0.67 K^0.33.
    State 2 i + j has the i-th asset level and the j-th productivity.

    Args:
        persistence: The probability that productivity stays as it is.
        asset_points: The number of asset levels, from 1e-10 to 20.
        discount: ρ.
    """
    points = validation.fixed("asset_points", asset_points, validation.GRID_POINTS)
    require_fit(2 * points, points, 2)
    levels = np.linspace(1e-10, _MOST_ASSETS, points)
    assets, productivity = levels.repeat(2), np.tile(_PRODUCTIVITY, points)
    most_cash = _wage(_MOST_ASSETS) * productivity + (1 + _interest(_LEAST_CAPITAL)) * assets
    kept_or_changed = np.arange(2 * points)[:, None, None] % 2 ^ np.arange(2)
    return tabular_game(
        _transition,
        Partial(_reward, assets, productivity),
        successors=2 * np.arange(points)[:, None] + kept_or_changed,
        allowed=levels < most_cash[:, None],
        discount=discount,
        params={"persistence": persistence},
        rules={"persistence": validation.PROBABILITY},
        states={"assets": assets, "productivity": productivity},
        actions={"next_assets": levels},
        name="capital_accumulation",
    )


def _wage(capital: Any) -> Any:
    return (1 - _CAPITAL_SHARE) * capital**_CAPITAL_SHARE


def _interest(capital: Any) -> Any:
    return _CAPITAL_SHARE * capital ** (_CAPITAL_SHARE - 1) - _DEPRECIATION


def _transition(mean_field: Array, params: Params) -> Array:
    row = jnp.array([params["persistence"], 1 - params["persistence"]])
    return jnp.broadcast_to(row, (len(mean_field), len(mean_field) // 2, 2))


def _reward(assets: Array, productivity: Array, mean_field: Array, params: Params) -> Array:
    capital = jnp.maximum((mean_field * assets).sum(), _LEAST_CAPITAL)
    cash = _wage(capital) * productivity + (1 + _interest(capital)) * assets
    return jnp.log(jnp.maximum(cash[:, None] - assets[None, ::2], _STARVATION))
