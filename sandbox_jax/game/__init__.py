"""What a game is: its structure is static, and its numbers are pytree leaves, so a sweep compiles once."""

from sandbox_jax.game.base import Game, Params
from sandbox_jax.game.recipe import rebuildable
from sandbox_jax.game.simulated import SimulatedGame, simulated_game
from sandbox_jax.game.tabular import TabularGame, tabular_game

__all__ = ["Game", "Params", "SimulatedGame", "TabularGame", "rebuildable", "simulated_game", "tabular_game"]
