"""The social optimum: the policy whose stationary population earns the most, and how far an equilibrium falls short."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from sandbox_jax.core import devices, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.opaque import in_float64
from sandbox_jax.core.operators import as_float, boltzmann_policy, in_working_precision, normalised, policy_mean, select
from sandbox_jax.core.stationary import stationary_law
from sandbox_jax.exact import linear
from sandbox_jax.exact.equations import Equations
from sandbox_jax.exact.measures import model_of
from sandbox_jax.exact.solver import Equilibrium, narrowed
from sandbox_jax.exact.solving import solve
from sandbox_jax.games.base import Game
from sandbox_jax.games.populations import each_own
from sandbox_jax.games.sight import SMALLEST_MASS
from sandbox_jax.games.tabular import TabularGame

# Adam's first and last step in the logits. Its short memory keeps it moving as an action's chance dies away.
_FIRST_STEP, _LAST_STEP, _MOMENTUM, _MEMORY = 0.5, 1e-4, 0.7, 0.9
# The share of the agents who restart from p₁, at first and at last. Restarts round the edge where an epidemic dies
# out, and leave no stationary law that the least infection would upset.
_FIRST_RESTART, _LAST_RESTART = 1e-3, 1e-12
# Newton's method for the stationary field: its most steps, and the longest in the logarithm.
_MOST_CORRECTIONS, _LONGEST_CORRECTION = 40, 2.0
# The population takes so many half steps from p₁ first, which picks one of several stationary laws.
_APPROACHING_STEPS = 1000


class Optimum(NamedTuple):
    """What `social_optimum` returns. With populations, the first four have a leading axis P.

    Attributes:
        mean_field: μ [S], which the policy keeps in place.
        policy: π [S, A].
        welfare: The mean reward of a step.
        statistics: [D], if the game declares any.
        residual: How far what the game saw is from what μ and π make, in L1.
        found: [starts], the weighted welfare that each start reached. Where these differ, there are local optima.
    """

    mean_field: Array
    policy: Array
    welfare: Array
    statistics: Array | None
    residual: Array
    found: Array


class WelfareGap(NamedTuple):
    """What `welfare_gap` returns: the `gap` in weighted welfare by which the `optimum` beats the `equilibrium`."""

    gap: Array
    equilibrium: Equilibrium
    optimum: Optimum


def social_optimum(
    game: Game, *, starts: int = 8, steps: int = 500, weights: Any = None, initial_policy: Any = None
) -> Optimum:
    """The stationary pair of most welfare, Σ μ(s) π(a | s) R(s, a, μ), where μ is what π makes of p₁.

    It is the best that gradient ascent finds from several starts, and so may be only a local optimum. The discount
    plays no part. It works under `jit` and `vmap`, and the optimal welfare is differentiable in the game's numbers.

    Args:
        game: Tables.
        starts: How many: random play, and then random policies.
        steps: Those of the ascent from each.
        weights: [P], each population's share in the welfare that is raised; equal by default.
        initial_policy: [S, A], one more start.
    """
    model = model_of(game, "social_optimum")
    make_room()
    starts, steps = (validation.fixed(*each, validation.COUNT) for each in (("starts", starts), ("steps", steps)))
    whole = model.stacked()
    logits: Any = np.random.RandomState(0).normal(size=(starts, *whole.allowed.shape))
    logits *= 2 * (np.arange(starts) > 0)[:, None, None]
    if initial_policy is not None:
        given = validation.distribution(
            "initial_policy", model.joined("initial_policy", initial_policy, "state", "action")
        )
        logits = jnp.concatenate([as_float(logits), jnp.log(as_float(given) + 1e-6)[None]])
    arguments = (whole, logits, _checked_weights(model, weights))
    with devices.where_one_is_soonest(arguments):
        found = _optimum(*in_working_precision(arguments), steps)
    return found._replace(mean_field=model.split_law(found.mean_field), policy=model.split(found.policy))


def welfare_gap(
    game: Game,
    inverse_temperature: Any = math.inf,
    *,
    regularised: bool = False,
    initial_mean_field: Any = None,
    weights: Any = None,
    **options: Any,
) -> WelfareGap:
    """The social optimum's welfare less an equilibrium's, by default Nash's; NaN if that is not solved.

    The equilibrium is chosen as in `solve`, and the ascent also starts from its policy. The other `options`
    are those of `social_optimum`.
    """
    equilibrium = solve(
        model_of(game, "welfare_gap"),
        inverse_temperature,
        regularised=regularised,
        initial_mean_field=initial_mean_field,
    )
    policy = jnp.where(equilibrium.converged, equilibrium.policy, normalised(as_float(game.allowed)))
    options.setdefault("initial_policy", policy)
    optimum = social_optimum(game, weights=weights, **options)
    gap = (as_float(_checked_weights(game, weights)) * jnp.ravel(optimum.welfare - equilibrium.welfare)).sum()
    return WelfareGap(jnp.where(equilibrium.converged, gap, jnp.nan), equilibrium, optimum)


def _checked_weights(game: Game, weights: Any) -> Any:
    if weights is None:
        return np.full(game.sight.count, 1 / game.sight.count)
    weights = each_own("weights", weights, game.populations) if game.populations else weights
    return validation.shaped("weights", validation.distribution("weights", weights), (game.sight.count,), "population")


class _Outcome(NamedTuple):
    """z = log(1 + field / 10⁻¹²) [K], μ [S], the welfare of the scaled rewards [P], and the residual."""

    z: Array
    mean_field: Array
    welfare: Array
    residual: Array


def _outcome(equations: Equations, policy: Array, z: Array, restart: Any) -> _Outcome:
    """What a policy leads to, from a guess."""
    game, sight = equations.game, equations.sight
    start = as_float(game.initial_distribution)

    def settled(z: Array) -> tuple[Array, Array]:
        """The stationary μ under the kernel at z, and the z that it makes."""
        kernel = equations.tables(SMALLEST_MASS * jnp.expm1(z))[0]
        law = sight.balanced(stationary_law(kernel, policy, start, jnp.full_like(start, restart)).law)
        return law, jnp.log1p(sight.field(sight.law(law, policy)) / SMALLEST_MASS)

    def rooted(gap: linear.Linear, z: Array) -> Array:
        def correct(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            value, slope = jax.linearize(gap, loop[0])
            move = linear.krylov_solve(slope, value, 1e-4)[0]
            length = jnp.abs(move).max()
            return jnp.maximum(loop[0] - move / jnp.maximum(length / _LONGEST_CORRECTION, 1), 0), length, loop[2] + 1

        def is_rough(loop: tuple[Array, Array, Array]) -> Array:
            return (loop[1] > equations.rounding**0.4) & (loop[2] < _MOST_CORRECTIONS)

        return lax.while_loop(is_rough, correct, (z, as_float(jnp.inf), jnp.int32(0)))[0]

    with jax.enable_x64(game.initial_distribution.dtype == jnp.float64):
        follows = game.kernel_depends_on_mean_field()
    if follows:
        invert = functools.partial(linear.inverse, 1e-8)
        z = lax.custom_root(lambda z: z - settled(z)[1], z, rooted, invert)
    law, image = settled(z)
    field = SMALLEST_MASS * jnp.expm1(image)
    residual = follows * sight.count * jnp.abs(field - SMALLEST_MASS * jnp.expm1(z)).sum()
    return _Outcome(image, law, sight.mean(law, policy_mean(policy, equations.tables(field)[1])).ravel(), residual)


def _approached(equations: Equations, policy: Array) -> Array:
    """A z near where a policy takes the population from p₁."""
    sight = equations.sight

    def step(_: Array, law: Array) -> Array:
        return (law + equations.tables(sight.field(sight.law(law, policy)))[0].push(law[:, None] * policy)) / 2

    law = lax.fori_loop(0, _APPROACHING_STEPS, step, as_float(equations.game.initial_distribution))
    return jnp.log1p(sight.field(sight.law(law, policy)) / SMALLEST_MASS)


def _ascended(game: TabularGame, logits: Array, weights: Array, steps: int) -> tuple[Array, Array, Array]:
    """From the best of some starts [starts, S, A], the last policy and its z; and the welfare that each reached."""
    equations, (logits, weights) = Equations.of(game), map(as_float, (logits, weights))
    sizes, restarts = (
        np.geomspace(1, _LAST_STEP / _FIRST_STEP, steps),
        np.geomspace(_FIRST_RESTART, _LAST_RESTART, steps),
    )
    # The steps stay long for most of the way, and then close in.
    sizes = _FIRST_STEP * np.minimum(sizes**2 * _FIRST_STEP / _LAST_STEP, 1)
    adam = optax.scale_by_adam(_MOMENTUM, _MEMORY, eps=1e-14)

    def policy_of(logits: Array) -> Array:
        return boltzmann_policy(jnp.where(game.allowed, logits, -jnp.inf), 1.0)

    def worth(logits: Array, z: Array, restart: Array) -> tuple[Array, _Outcome]:
        outcome = _outcome(equations, policy_of(logits), z, restart)
        return (weights * outcome.welfare).sum(), outcome

    def is_sound(value: Array, outcome: _Outcome) -> Array:
        return (outcome.residual <= equations.rounding**0.5) & jnp.isfinite(value)

    def step(loop: Any, pace: Any) -> tuple[Any, None]:
        logits, z, state, best = loop
        (value, outcome), slope = jax.value_and_grad(worth, has_aux=True)(logits, z, pace[1])
        # A policy under which no stationary law was found leaves the last good one in place.
        best = select(is_sound(value, outcome), (logits, outcome.z, value), best)
        change, state = adam.update(jnp.nan_to_num(slope), state)
        return (logits + pace[0] * change, best[1], state, best), None

    def reached(logits: Array) -> tuple[Array, Array, Array]:
        value, outcome = worth(logits, _approached(equations, policy_of(logits)), as_float(_LAST_RESTART))
        return logits, outcome.z, jnp.where(is_sound(value, outcome), value, -jnp.inf)

    def from_start(logits: Array) -> tuple[Array, Array, Array]:
        z = _approached(equations, policy_of(logits))
        last = lax.scan(step, (logits, z, adam.init(logits), (logits, z, as_float(-jnp.inf))), (sizes, restarts))[0][3]
        # The ascent may have kept to a law that p₁ no longer leads to, and then even have lost ground.
        ends = lax.map(reached, jnp.stack([last[0], logits]))
        return jax.tree.map(lambda both: both[ends[2].argmax()], ends)

    logits, z, values = lax.map(from_start, logits)
    best = values.argmax()
    return narrowed(game, (policy_of(logits[best]), z[best], equations.scale * values + equations.offset))


def _evaluated(game: TabularGame, policy: Array, z: Array) -> tuple[Any, ...]:
    equations, policy = Equations.of(game), normalised(as_float(policy))
    _, mean_field, welfare, residual = _outcome(equations, policy, as_float(z), _LAST_RESTART)
    welfare = (equations.scale * welfare + equations.offset).reshape(game.sight.leading)
    return narrowed(game, (mean_field, policy, welfare, game.sight.statistics_of(mean_field, policy), residual))


@functools.partial(jax.jit, static_argnums=3)
def _optimum(game: TabularGame, logits: Array, weights: Array, steps: int) -> Optimum:
    policy, z, found = in_float64(functools.partial(_ascended, steps=steps))(
        *lax.stop_gradient((game, logits, weights))
    )
    # By the envelope theorem, the optimal welfare changes with the game as if the policy stood still.
    return Optimum._make([*in_float64(_evaluated)(game, policy, z), found])
