"""What a game is, and the catalogue, whose functions are named here.

A game's structure is static and its numbers are pytree leaves, so a sweep compiles once.
"""

from collections.abc import Callable

from sandbox_jax.games.base import Game
from sandbox_jax.games.catalogue.capital_accumulation import capital_accumulation
from sandbox_jax.games.catalogue.congestion import congestion_grid
from sandbox_jax.games.catalogue.cyber_security import cyber_security
from sandbox_jax.games.catalogue.garnet import garnet
from sandbox_jax.games.catalogue.linear_quadratic import linear_quadratic
from sandbox_jax.games.catalogue.malware import malware
from sandbox_jax.games.catalogue.resource_extraction import resource_extraction
from sandbox_jax.games.catalogue.sis import sis

CATALOGUE: dict[str, Callable[..., Game]] = {
    "congestion_grid": congestion_grid,
    "sis": sis,
    "malware": malware,
    "cyber_security": cyber_security,
    "linear_quadratic": linear_quadratic,
    "capital_accumulation": capital_accumulation,
    "resource_extraction": resource_extraction,
    "garnet": garnet,
}

__all__ = [
    "CATALOGUE",
    "capital_accumulation",
    "congestion_grid",
    "cyber_security",
    "garnet",
    "linear_quadratic",
    "malware",
    "resource_extraction",
    "sis",
]
