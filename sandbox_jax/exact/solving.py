"""`solve`: the checks of its arguments, and the way to the solver for tables or for a simulator."""

import math
from typing import Any

import jax
import numpy as np

from sandbox_jax.core import devices, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.operators import as_float, normalised
from sandbox_jax.exact.equations import Concept
from sandbox_jax.exact.measures import is_joint
from sandbox_jax.exact.nash import NASH
from sandbox_jax.exact.solver import BOLTZMANN, Equilibrium, solve_tables
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.games.tabular import TabularGame

# By whether float64 is enabled.
_TOLERANCE = {False: 1e-4, True: 1e-9}


def solve(
    game: Game,
    inverse_temperature: Any,
    *,
    regularised: bool = False,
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
        inverse_temperature: λ; or `math.inf` for a Nash equilibrium, mixed where it has to be.
        regularised: Pay agents for the entropy of their policy, so that log-sum-exp takes the place of the max in Q.
        initial_mean_field: μ [S], or the joint law [S, A]. Look for an equilibrium near this one first. Closed classes
            keep their shares of p₁.
        tolerance: The residual that counts as converged: 1e-9 in float64, 1e-4 in float32. The drift must be within
            1e-6 and 1e-3, or within this if it is larger.
        max_steps: The most steps on the way up in λ. By default it follows the size of the game.
        samples: The calls of a simulator that make its tables; by default 2²⁴, or 64 for each pair if that is more.
            Four times as many halve the uncertainty.
    """
    arguments = (initial_mean_field, tolerance, max_steps, samples)
    found = solve_with_tables(game, inverse_temperature, *arguments, regularised=regularised)[0]
    return in_form_of(game, found)


def in_form_of(game: Game, found: Equilibrium) -> Equilibrium:
    """The stacked game's equilibrium, as that of the game that was given."""
    return found._replace(
        mean_field=game.split_law(found.mean_field),
        policy=game.split(found.policy),
        q_values=game.split(found.q_values),
    )


def solve_with_tables(
    game: Game,
    inverse_temperature: Any,
    guess: Any = None,
    tolerance: Any = None,
    max_steps: Any = None,
    samples: int | None = None,
    *,
    regularised: bool = False,
) -> tuple[Equilibrium, TabularGame]:
    """`solve` for the stacked game; and the game that it solved, which for a simulator stands in near the answer."""
    game = checked_game(game)
    make_room()
    game, guess = game.stacked(), None if guess is None else _guessed_law(game, guess)
    regularised = validation.fixed("regularised", regularised, validation.FLAG)
    is_nash = not validation.is_traced(inverse_temperature) and np.array_equal(inverse_temperature, math.inf)
    if is_nash:
        method, concept = NASH, Concept(None)
    else:
        rule = validation.POSITIVE if regularised else validation.NON_NEGATIVE
        method, concept = BOLTZMANN, Concept.of(rule("inverse_temperature", inverse_temperature), regularised)
    tolerance = validation.POSITIVE("tolerance", _TOLERANCE[jax.enable_x64.value] if tolerance is None else tolerance)
    max_steps = None if max_steps is None else validation.COUNT("max_steps", max_steps)
    samples = None if samples is None else validation.fixed("samples", samples, validation.COUNT)

    def of_tables(tables: TabularGame, guess: Any) -> Equilibrium:
        return solve_tables(method, tables, concept, guess, tolerance, max_steps)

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


def _guessed_law(game: Game, guess: Any) -> Any:
    """[M], from a caller's μ or joint law."""
    name, whole = "initial_mean_field", game.stacked()
    has_actions = is_joint(game, guess)
    table = game.joined(name, guess, *("state", "action")[: 1 + has_actions])
    law = validation.distribution(name, table.reshape(*game.sight.leading if game.is_apart else (), -1)).ravel()
    law = law / game.sight.count if game.is_apart else law
    return as_float(law if has_actions else game.sight.law(law, normalised(1.0 * whole.allowed)))
