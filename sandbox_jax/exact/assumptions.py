"""Hold a game against the paper's assumptions, to know beforehand what a run will do."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from sandbox_jax.core import validation
from sandbox_jax.core.operators import Kernel
from sandbox_jax.core.patience import Patience
from sandbox_jax.core.stationary.sparse import communicating_classes
from sandbox_jax.exact import linear
from sandbox_jax.exact.findings import MIXED, MOST_MIXING_STEPS, Assumptions
from sandbox_jax.exact.floor import floor_of_one_sample, linearised
from sandbox_jax.exact.measures import best_response, population_step
from sandbox_jax.exact.solver import Equilibrium
from sandbox_jax.exact.solving import solve, solve_with_tables
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.learners import Learner, Sandbox, schedules

# Equilibria this close in L1 count as one.
_SAME = 5e-3
# The search for further ones takes this many samples of a simulator, and at least this many for each pair.
_SEARCH_SAMPLES, _SEARCH_TRIALS = 2**21, 32
# Γ₂ is followed in pieces this small, as a learner's steps follow it, so that periodic chains settle.
_STEP_FRACTION = 0.25
# The factor is only a lower bound, so a few dozen trials do.
_TRIAL_PAIRS = 64
# Beyond this many, evenly spaced episodes stand for the rest.
_MOST_SUMMED_EPISODES = 1_000_000


def check(
    game: Game, inverse_temperature: Any = None, learner: Learner | None = None, *, starts: int = 12
) -> Assumptions:
    """The paper's assumptions for a game. Not for use under `jit`.

    For a simulator, all but the equilibria themselves rests on the tables that are estimated around the first.

    Args:
        game: The game.
        inverse_temperature: λ; by default the learner's.
        learner: By default `Sandbox()`, whose step sizes are held against the mixing time and the theory.
        starts: How many starts, besides p₁, to look for other equilibria from.
    """
    game = checked_game(game)
    if not isinstance(learner, Learner | None):
        raise ValueError(f"learner = {validation.shown(learner)} is not allowed: it must be a learner.")
    learner = learner or Sandbox()
    if inverse_temperature is not None:
        learner = learner.replace(inverse_temperature=inverse_temperature)
    starts = validation.fixed("starts", starts, validation.Number(0, 10_000, whole=True))
    rng, sharp = np.random.default_rng(0), learner.inverse_temperature
    equilibria, model = _equilibria(game, sharp, starts, rng)
    first = equilibria[0]
    mean_field = np.asarray(first.mean_field)
    kernel = model.kernel(jnp.asarray(mean_field))
    classes, closed = _classes(_chain(kernel, model.allowed))
    start, covered, broken = np.full(model.num_states, 1 / model.num_states), math.nan, []
    if isinstance(learner, Sandbox):
        covered, broken = _covered_steps(learner), _broken_conditions(learner)
        start = start if learner.initial_mean_field is None else learner.initial_mean_field
    validation.shaped("initial_mean_field", start, (model.num_states,), "state")
    mixing_time, lag = _mixing(_chain(kernel, first.policy), start, mean_field, covered)
    return Assumptions(
        game=game,
        learner=learner,
        starts=starts + 1,
        equilibria=equilibria,
        solved=bool(first.converged),
        classes=classes,
        closed=closed,
        contraction=_contraction(model, sharp, mean_field, rng),
        growth=[_growth(model, sharp, np.asarray(each.mean_field)) for each in equilibria],
        mixing_time=mixing_time,
        covered_steps=covered,
        lag=lag,
        broken_conditions=broken,
        statistical_floor=floor_of_one_sample(model, sharp, first)
        / math.sqrt(learner.episodes * learner.episode_length),
    )


def _covered_steps(learner: Sandbox) -> float:
    """The sum of all step sizes on μ: how many steps of the population a whole run amounts to."""
    stride = -(-learner.episodes // _MOST_SUMMED_EPISODES)
    counts = jnp.arange(stride // 2, learner.episodes, stride)
    sizes = jnp.sum(schedules.schedule(learner.mean_field_step, learner.mean_field_decay)(counts))
    return float(stride * sizes * schedules.episode_weight(learner.in_episode_decay, learner.episode_length))


def _broken_conditions(learner: Sandbox) -> list[str]:
    """The conditions of the paper's theorem that a learner's constants do not meet."""
    if any(map(callable, (learner.mean_field_step, learner.policy_step, learner.q_step))):
        return ["step sizes that are powers, not schedules"]
    conditions = {
        "0 < policy_decay < mean_field_decay < 1": 0 < learner.policy_decay < learner.mean_field_decay < 1,
        "in_episode_decay > 1": learner.in_episode_decay > 1,
        "1/2 < q_decay ≤ 1": 0.5 < learner.q_decay <= 1,
        "0 < exploration < 1 − policy_step": 0 < learner.exploration < 1 - learner.policy_step,
    }
    return [condition for condition, holds in conditions.items() if not holds]


def _equilibria(
    game: Game, inverse_temperature: float, starts: int, rng: np.random.Generator
) -> tuple[list[Equilibrium], TabularGame]:
    """The distinct ones that are found, and the tables behind the one from p₁."""
    size = game.num_states
    corners = np.linspace(0, size - 1, min(starts // 2, size)).round().astype(int)
    trials = [0.99 * (np.arange(size) == corner) + 0.01 / size for corner in corners]
    trials += list(rng.dirichlet(np.ones(size), starts - len(trials)))
    patience, (first, model) = Patience(f"Checking {game.name}"), solve_with_tables(game, inverse_temperature)
    attempts, samples = [jax.device_get(first)], max(_SEARCH_SAMPLES, _SEARCH_TRIALS * game.allowed.size)
    for start in trials:
        patience.tell(lambda: f"solved from {len(attempts)} of {starts + 1} starts")
        attempts.append(jax.device_get(solve(game, inverse_temperature, initial_mean_field=start, samples=samples)))

    def differ(one: Equilibrium, other: Equilibrium) -> Any:
        return abs(one.mean_field - other.mean_field).sum() > _SAME + one.uncertainty + other.uncertainty

    found: list[Equilibrium] = []
    for attempt in attempts:
        if attempt.converged and all(differ(attempt, other) for other in found):
            found.append(attempt)
    return found or attempts[:1], model


def _chain(kernel: Kernel, policy: Any) -> sparse.csr_array:
    """Σ_a π(a | s) P(s' | s, a) as a sparse [S, S'] without stored zeros."""
    flow = np.asarray(kernel.weights) * np.asarray(policy)[:, :, None]
    states, _, slots = moves = np.nonzero(flow)
    arrivals = slots if kernel.successors is None else np.asarray(kernel.successors)[moves]
    return sparse.csr_array((flow[moves], (states, arrivals)), shape=(len(flow), len(flow)))


def _classes(graph: sparse.csr_array) -> tuple[list[np.ndarray], list[bool]]:
    member, closed = communicating_classes(graph)
    classes = np.split(np.argsort(member, kind="stable"), np.cumsum(np.bincount(member))[:-1])
    classes.sort(key=lambda states: states[0])
    return classes, [bool(closed[states[0]]) for states in classes]


def _mixing(chain: sparse.csr_array, start: np.ndarray, end: np.ndarray, covered: float) -> tuple[float, float]:
    """When dμ/dτ = Pᵀμ − μ comes near its end, and how far off it is at τ = covered, or when it was left."""
    transposed, mass = chain.T.tocsr(), start
    mixing_time, lag = math.inf, math.nan
    for time in np.arange(0, MOST_MIXING_STEPS, _STEP_FRACTION):
        distance = float(abs(mass - end).sum())
        lag = distance if time <= covered else lag
        mixing_time = min(mixing_time, float(time)) if distance <= MIXED else mixing_time
        if not time <= covered and mixing_time < math.inf:
            break
        mass = mass + _STEP_FRACTION * (transposed @ mass - mass)
    return mixing_time, lag


def _contraction(
    game: TabularGame, inverse_temperature: float, equilibrium: np.ndarray, rng: np.random.Generator
) -> float:
    """Move a little mass between two states, from mean fields between the equilibrium and random ones."""
    size = game.num_states
    if size == 1:
        return 0.0
    share = rng.random((_TRIAL_PAIRS, 1)) ** 3
    points = (1 - share) * equilibrium + share * rng.dirichlet(np.ones(size), _TRIAL_PAIRS)
    moved, nudge = points.copy(), float(jnp.finfo(equilibrium.dtype).eps) ** 0.25
    for point in moved:
        source = rng.choice(size, p=point / point.sum())
        amount = nudge * point[source]
        point[source] -= amount
        point[(source + rng.integers(1, size)) % size] += amount
    images = [np.asarray(_images(game, inverse_temperature, each)) for each in (points, moved)]
    return float((abs(images[1] - images[0]).sum(1) / abs(moved - points).sum(1)).max())


@jax.jit
def _images(game: TabularGame, inverse_temperature: Array, points: Array) -> Array:
    return lax.map(lambda point: population_step(game, best_response(game, point, inverse_temperature), point), points)


def _growth(game: TabularGame, inverse_temperature: float, equilibrium: np.ndarray) -> float:
    if not linear.is_small(game):
        return math.nan
    matrix = linearised(game, inverse_temperature, equilibrium)[0]
    (by_mass, by_values), (values_by_mass, values_by_values) = (np.hsplit(half, 2) for half in np.vsplit(matrix, 2))
    # Eliminating the values leaves the Jacobian of μ − F(μ).
    reduced = by_mass - by_values @ np.linalg.solve(values_by_values, values_by_mass)
    return float(-np.linalg.eigvals(reduced).real.min()) if np.isfinite(reduced).all() else math.nan
