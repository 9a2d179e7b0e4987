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
from sandbox_jax.exact.equations import Concept, unknowns
from sandbox_jax.exact.findings import MIXED, MOST_MIXING_STEPS, Assumptions
from sandbox_jax.exact.floor import floor_of_one_sample, linearised
from sandbox_jax.exact.measures import best_response
from sandbox_jax.exact.solver import Equilibrium
from sandbox_jax.exact.solving import in_form_of, solve, solve_with_tables
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.learners import Learner, Sandbox, schedules
from sandbox_jax.learners.base import is_regularised
from sandbox_jax.run.driver import require_taken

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
    given, game = game, checked_game(game).stacked()
    if not isinstance(learner, Learner | None):
        raise ValueError(f"learner = {validation.shown(learner)} is not allowed: it must be a learner.")
    learner = learner or Sandbox()
    if inverse_temperature is not None:
        learner = learner.replace(inverse_temperature=inverse_temperature)
    starts = validation.fixed("starts", starts, validation.Number(0, 10_000, whole=True))
    require_taken(learner, game)
    rng, concept = np.random.default_rng(0), Concept.of(learner.inverse_temperature, is_regularised(learner))
    equilibria, model = _equilibria(game, learner, starts, rng)
    first = equilibria[0]
    mean_field = np.asarray(first.mean_field)
    kernel = model.kernel(jnp.asarray(model.sight.seen(mean_field, first.policy)))
    classes, closed = _classes(_chain(kernel, model.allowed))
    start, covered, broken = np.full(model.num_states, 1 / model.num_states), math.nan, []
    if isinstance(learner, Sandbox):
        covered, broken = _covered_steps(learner), _broken_conditions(learner)
        start = (
            start
            if learner.initial_mean_field is None
            else given.joined_law("initial_mean_field", learner.initial_mean_field)
        )
    mixing_time, lag = _mixing(_chain(kernel, first.policy), start, mean_field, covered)
    return Assumptions(
        game=game,
        learner=learner,
        starts=starts + 1,
        equilibria=[in_form_of(given, each) for each in equilibria],
        solved=bool(first.converged),
        classes=classes,
        closed=closed,
        contraction=_contraction(model, concept, model.sight.law(mean_field, first.policy), rng),
        growth=[_growth(model, concept, each) for each in equilibria],
        mixing_time=mixing_time,
        covered_steps=covered,
        lag=lag,
        broken_conditions=broken,
        statistical_floor=floor_of_one_sample(model, concept, first)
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
    game: Game, learner: Learner, starts: int, rng: np.random.Generator
) -> tuple[list[Equilibrium], TabularGame]:
    """The distinct ones that are found, and the tables behind the one from p₁."""
    sight, even = game.sight, game.even_law()
    corners = [each for each in sight.corners() if even[each] > 0]
    chosen = np.linspace(0, len(corners) - 1, min(starts // 2, len(corners))).round().astype(int)
    trials = [sight.toward(even, corners[place], 0.99) for place in chosen]
    trials += list(_random_laws(game, starts - len(trials), rng))
    concept = {"inverse_temperature": learner.inverse_temperature, "regularised": is_regularised(learner)}
    patience, (first, model) = Patience(f"Checking {game.name}"), solve_with_tables(game, **concept)
    attempts, samples = [jax.device_get(first)], max(_SEARCH_SAMPLES, _SEARCH_TRIALS * game.allowed.size)
    for start in trials:
        patience.tell(lambda: f"solved from {len(attempts)} of {starts + 1} starts")
        guess = start.reshape(game.allowed.shape) if sight.sees_actions else start
        attempts.append(jax.device_get(solve(game, initial_mean_field=guess, samples=samples, **concept)))

    def differ(one: Equilibrium, other: Equilibrium) -> Any:
        apart = sight.count * abs(sight.law(*one[:2]) - sight.law(*other[:2])).sum()
        return apart > _SAME + one.uncertainty + other.uncertainty

    found: list[Equilibrium] = []
    for attempt in attempts:
        if attempt.converged and all(differ(attempt, other) for other in found):
            found.append(attempt)
    return found or attempts[:1], model


def _random_laws(game: Game, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, M]."""
    return game.sight.balanced(rng.dirichlet(np.ones(game.sight.law_size), count) * (game.even_law() > 0))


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


def _contraction(game: TabularGame, concept: Concept, equilibrium: np.ndarray, rng: np.random.Generator) -> float:
    """Move a little mass within a population, from laws between the equilibrium's [M] and random ones."""
    size = len(equilibrium) // game.sight.count
    if size == 1:
        return 0.0
    share = rng.random((_TRIAL_PAIRS, 1)) ** 3
    points = (1 - share) * equilibrium + share * _random_laws(game, _TRIAL_PAIRS, rng)
    moved, nudge = points.copy(), float(jnp.finfo(equilibrium.dtype).eps) ** 0.25
    for point in moved:
        source = rng.choice(len(point), p=point / point.sum())
        amount = nudge * point[source]
        point[source] -= amount
        point[source - source % size + (source + rng.integers(1, size)) % size] += amount
    images = [np.asarray(_images(game, concept, each)) for each in (points, moved)]
    return float((abs(images[1] - images[0]).sum(1) / abs(moved - points).sum(1)).max())


@jax.jit
def _images(game: TabularGame, concept: Concept, laws: Array) -> Array:
    def image(law: Array) -> Array:
        seen = game.sight.of_law(law)
        policy = best_response(game, seen, concept.inverse_temperature, regularised=concept.entropy is not None)
        return game.sight.law(game.kernel(seen).push(game.sight.states(law)[:, None] * policy), policy)

    return lax.map(image, laws)


def _growth(game: TabularGame, concept: Concept, equilibrium: Equilibrium) -> float:
    if unknowns(game) > 2 * linear.MOST_DENSE_STATES:
        return math.nan
    matrix = linearised(game, concept, equilibrium.mean_field, equilibrium.policy)[0]
    is_value = np.arange(len(matrix)) // game.num_states == 1
    (by_mass, by_values), (values_by_mass, values_by_values) = (
        (matrix[rows][:, ~is_value], matrix[rows][:, is_value]) for rows in (~is_value, is_value)
    )
    # Eliminating the values leaves the Jacobian of μ − F(μ).
    reduced = by_mass - by_values @ np.linalg.solve(values_by_values, values_by_mass)
    return float(-np.linalg.eigvals(reduced).real.min()) if np.isfinite(reduced).all() else math.nan
