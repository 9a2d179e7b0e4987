"""What a game is, and the catalogue, whose functions are named here.

A game's structure is static and its numbers are pytree leaves, so a sweep compiles once.
"""

from collections.abc import Callable

from sandbox_jax.games.base import Game
from sandbox_jax.games.catalogue.asset_management import asset_management
from sandbox_jax.games.catalogue.capital_accumulation import capital_accumulation
from sandbox_jax.games.catalogue.congestion import congestion_grid
from sandbox_jax.games.catalogue.cournot import cournot
from sandbox_jax.games.catalogue.cyber_security import cyber_security
from sandbox_jax.games.catalogue.garnet import garnet
from sandbox_jax.games.catalogue.linear_quadratic import linear_quadratic
from sandbox_jax.games.catalogue.malware import malware
from sandbox_jax.games.catalogue.resource_extraction import resource_extraction
from sandbox_jax.games.catalogue.risk_groups import risk_groups
from sandbox_jax.games.catalogue.route_choice import route_choice
from sandbox_jax.games.catalogue.sis import sis

CATALOGUE: dict[str, Callable[..., Game]] = {
    "congestion_grid": congestion_grid,
    "sis": sis,
    "malware": malware,
    "cyber_security": cyber_security,
    "linear_quadratic": linear_quadratic,
    "capital_accumulation": capital_accumulation,
    "resource_extraction": resource_extraction,
    "asset_management": asset_management,
    "cournot": cournot,
    "risk_groups": risk_groups,
    "route_choice": route_choice,
    "garnet": garnet,
}

__all__ = [
    "CATALOGUE",
    "asset_management",
    "capital_accumulation",
    "congestion_grid",
    "cournot",
    "cyber_security",
    "garnet",
    "linear_quadratic",
    "malware",
    "resource_extraction",
    "risk_groups",
    "route_choice",
    "sis",
]
