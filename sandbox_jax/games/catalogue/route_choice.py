"""Commuters on the networks of Pigou (1920) and Braess (1968)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from sandbox_jax.core import messages
from sandbox_jax.games.base import Params
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.tabular import TabularGame, tabular_game


class _Network(NamedTuple):
    """For each route, the time on its wide roads; and for each narrow road, which routes take it."""

    wide: dict[str, float]
    narrow: dict[str, tuple[int, ...]]


_NETWORKS = {
    "pigou": _Network({"narrow": 0, "wide": 1}, {"narrow road": (1, 0)}),
    "braess": _Network({"north": 1, "south": 1, "shortcut": 0}, {"first road": (1, 0, 1), "second road": (0, 1, 1)}),
}


@rebuildable
def route_choice(toll: Any = 0.0, network: str = "braess", discount: Any = 0.9) -> TabularGame:
    """Each day commuters choose a route, and narrow roads slow down with their traffic.

    A wide road takes the time 1, and a narrow one as long as the share of commuters on it. Tolls are paid back to all
    alike, so welfare is minus the mean time of a trip.

    Args:
        toll: The charge for each narrow road, in units of time.
        network: "pigou" has a narrow road beside a wide one. In "braess" the north route is a narrow road and then a
            wide one, the south route is the reverse, and a shortcut joins the two narrow roads.
        discount: ρ.
    """
    messages.known(network, _NETWORKS, "network")
    wide, narrow = _NETWORKS[network]
    uses = np.array(list(narrow.values()), float)
    return tabular_game(
        np.ones((1, len(wide), 1)),
        Partial(_reward, np.array(list(wide.values()), float), uses),
        sees=dict(zip(narrow, uses[:, None, :], strict=True)),
        discount=discount,
        params={"toll": toll},
        states=["at home"],
        actions=list(wide),
        name="route_choice",
    )


def _reward(wide: Array, uses: Array, traffic: Array, params: Params) -> Array:
    costs = wide + jnp.sum(uses * (traffic + params["toll"])[:, None], 0)
    return (params["toll"] * traffic.sum() - costs)[None, :]
