"""`solve`: the checks of its arguments, and the way to the solver for tables or for a simulator."""

from typing import Any

import jax

from sandbox_jax.core import devices, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.exact.measures import checked_mean_field
from sandbox_jax.exact.solver import Equilibrium, solve_tables
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.games.tabular import TabularGame

# By whether float64 is enabled.
_TOLERANCE = {False: 1e-4, True: 1e-9}


def solve(
    game: Game,
    inverse_temperature: Any,
    *,
    initial_mean_field: Any = None,
    tolerance: Any = None,
    max_steps: Any = None,
    samples: int | None = None,
) -> Equilibrium:
    """A pair with π = Γ₁(μ) and μ = Γ₂(π, μ), where μ is what π makes of p₁.

    For tables it works under `jit` and `vmap`; and where the equilibrium is isolated, μ, π and Q are differentiable in
    λ and the game's numbers, by the implicit function theorem. A simulator's tables are estimated by calling it at
    every pair, and the answer's `uncertainty` says how far that may leave μ off.

    Args:
        game: Tables or a simulator.
        inverse_temperature: λ.
        initial_mean_field: [S]. Look for an equilibrium near this one first. Closed classes keep their shares of p₁.
        tolerance: The residual that counts as converged: 1e-9 in float64, 1e-4 in float32. The drift must be within
            1e-6 and 1e-3, or within this if it is larger.
        max_steps: The most steps on the way up in λ. By default it follows the size of the game.
        samples: The calls of a simulator that make its tables; by default 2²⁴, or 64 for each pair if that is more.
            Four times as many halve the uncertainty.
    """
    return solve_with_tables(game, inverse_temperature, initial_mean_field, tolerance, max_steps, samples)[0]


def solve_with_tables(
    game: Game,
    inverse_temperature: Any,
    guess: Any = None,
    tolerance: Any = None,
    max_steps: Any = None,
    samples: int | None = None,
) -> tuple[Equilibrium, TabularGame]:
    """`solve`, and the game that it solved: for a simulator, one that stands in for it near the answer."""
    game = checked_game(game)
    make_room()
    if guess is not None:
        guess = validation.distribution("initial_mean_field", game.matched("initial_mean_field", guess, "state"))
        guess = checked_mean_field(game, guess, "initial_mean_field")
    inverse_temperature = validation.NON_NEGATIVE("inverse_temperature", inverse_temperature)
    tolerance = validation.POSITIVE("tolerance", _TOLERANCE[jax.enable_x64.value] if tolerance is None else tolerance)
    max_steps = None if max_steps is None else validation.COUNT("max_steps", max_steps)
    samples = None if samples is None else validation.fixed("samples", samples, validation.COUNT)

    def of_tables(tables: TabularGame, guess: Any) -> Equilibrium:
        return solve_tables(tables, inverse_temperature, guess, tolerance, max_steps)

    if isinstance(game, TabularGame):
        return of_tables(game, guess), game
    # Only a simulator needs SciPy's sparse matrices.
    from sandbox_jax.exact import estimates

    assert isinstance(game, SimulatedGame)
    # Inside a caller's `jit`, even a constant is placed as a tracer.
    if validation.is_traced((game, inverse_temperature, guess, tolerance, max_steps, jax.device_put(0))):
        raise ValueError(f"{game.name} has only a simulator, which solve cannot sample under jit, vmap or grad.")
    samples = samples or max(estimates.DEFAULT_SAMPLES, estimates.FEWEST_TRIALS * game.allowed.size)
    with devices.where_one_is_soonest(game):
        return estimates.estimated(game, of_tables, guess, samples)
