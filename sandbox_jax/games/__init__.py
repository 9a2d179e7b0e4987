"""The catalogue of games. docs/games.md gives their known answers."""

from collections.abc import Callable

from sandbox_jax.game import Game
from sandbox_jax.games.capital_accumulation import capital_accumulation
from sandbox_jax.games.congestion import congestion_grid
from sandbox_jax.games.cyber_security import cyber_security
from sandbox_jax.games.garnet import garnet
from sandbox_jax.games.linear_quadratic import linear_quadratic
from sandbox_jax.games.malware import malware
from sandbox_jax.games.resource_extraction import resource_extraction
from sandbox_jax.games.sis import sis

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
