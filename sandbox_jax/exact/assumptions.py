"""Hold a game against the paper's assumptions, to know beforehand what a run will do."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sandbox_jax import validation
from sandbox_jax.exact import linear
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.findings import MIXED, MOST_MIXING_STEPS, Assumptions
from sandbox_jax.exact.measures import best_response, model_of, population_step
from sandbox_jax.exact.solver import Equilibrium, solve
from sandbox_jax.game import Game, TabularGame
from sandbox_jax.learners import Learner, Sandbox
from sandbox_jax.operators import Kernel, in_working_precision, normalised
from sandbox_jax.patience import Patience

# Equilibria this close in L1 count as one.
_SAME = 5e-3
_STEP_FRACTION = 0.25
_TRIAL_PAIRS = 64


def check(
    game: Game, inverse_temperature: Any = None, learner: Learner | None = None, *, starts: int = 12
) -> Assumptions:
    """The paper's assumptions for a game with tables. Not for use under `jit`.

    Args:
        game: The game.
        inverse_temperature: λ; by default the learner's.
        learner: By default `Sandbox()`, whose step sizes are held against the mixing time and the theory.
        starts: How many starts, besides p₁, to look for other equilibria from.
    """
    model = model_of(game, "check")
    if not isinstance(learner, Learner | None):
        raise ValueError(f"learner = {validation.shown(learner)} is not allowed: it must be a learner.")
    learner = learner or Sandbox()
    if inverse_temperature is not None:
        learner = learner.replace(inverse_temperature=inverse_temperature)
    starts = validation.fixed("starts", starts, validation.Number(0, 10_000, whole=True))
    rng, sharp = np.random.default_rng(0), learner.inverse_temperature
    equilibria = _equilibria(model, sharp, starts, rng)
    first = equilibria[0]
    mean_field = np.asarray(first.mean_field)
    kernel = model.kernel(jnp.asarray(mean_field))
    classes, closed = _classes(_chain(kernel, model.allowed))
    start, covered, broken = np.full(model.num_states, 1 / model.num_states), math.nan, []
    if isinstance(learner, Sandbox):
        covered, broken = learner.mean_field_travel(), learner.broken_conditions()
        start = start if learner.initial_mean_field is None else learner.initial_mean_field
    validation.shaped("initial_mean_field", start, (model.num_states,), "state")
    mixing_time, lag = _mixing(_chain(kernel, first.policy), start, mean_field, covered)
    return Assumptions(
        game=model,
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
    )


def _equilibria(
    game: TabularGame, inverse_temperature: float, starts: int, rng: np.random.Generator
) -> list[Equilibrium]:
    size = game.num_states
    corners = np.linspace(0, size - 1, min(starts // 2, size)).round().astype(int)
    trials = [0.99 * (np.arange(size) == corner) + 0.01 / size for corner in corners]
    trials += list(rng.dirichlet(np.ones(size), starts - len(trials)))
    attempts, patience = list[Equilibrium](), Patience(f"Checking {game.name}")
    for start in (None, *trials):
        patience.tell(lambda: f"solved from {len(attempts)} of {starts + 1} starts")
        attempts.append(jax.device_get(solve(game, inverse_temperature, initial_mean_field=start)))
    found: list[Equilibrium] = []
    for attempt in attempts:
        if attempt.converged and all(abs(attempt.mean_field - other.mean_field).sum() > _SAME for other in found):
            found.append(attempt)
    return found or attempts[:1]


def _chain(kernel: Kernel, policy: Any) -> sparse.csr_array:
    """Σ_a π(a | s) P(s' | s, a) as a sparse [S, S'] without stored zeros."""
    flow = np.asarray(kernel.weights) * np.asarray(policy)[:, :, None]
    states, _, slots = moves = np.nonzero(flow)
    arrivals = slots if kernel.successors is None else np.asarray(kernel.successors)[moves]
    return sparse.csr_array((flow[moves], (states, arrivals)), shape=(len(flow), len(flow)))


def _classes(graph: sparse.csr_array) -> tuple[list[np.ndarray], list[bool]]:
    count, member = connected_components(graph, connection="strong")
    origins, arrivals = (member[states] for states in graph.nonzero())
    leaks = np.bincount(origins[origins != arrivals], minlength=count) > 0
    classes = np.split(np.argsort(member, kind="stable"), np.cumsum(np.bincount(member))[:-1])
    classes.sort(key=lambda states: states[0])
    return classes, [not leaks[member[states[0]]] for states in classes]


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
    matrix = np.asarray(_jacobian(game, inverse_temperature, equilibrium))
    (by_mass, by_values), (values_by_mass, values_by_values) = (np.hsplit(half, 2) for half in np.vsplit(matrix, 2))
    # Eliminating the values leaves the Jacobian of μ − F(μ).
    reduced = by_mass - by_values @ np.linalg.solve(values_by_values, values_by_mass)
    return float(-np.linalg.eigvals(reduced).real.min()) if np.isfinite(reduced).all() else math.nan


@jax.jit
def _jacobian(game: TabularGame, inverse_temperature: Array, equilibrium: Array) -> Array:
    equations = Equations.of(in_working_precision(game), inverse_temperature)
    x = equations.point(normalised(equilibrium))
    return linear.matrix_of(jax.linearize(equations.gap, x)[1], x, linear.table_entries(game))
