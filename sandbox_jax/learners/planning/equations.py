"""The fitted game's equilibrium as a root of 2S equations, their derivatives, and easier games that lead to it.

The unknowns are u = log μ and the values h of the rewards (R − offset) / scale, with V = h + mean(h) / (1 − ρ). Each
state's outflow must equal its inflow. Without the moves that stay put, that keeps its accuracy however rare the others
are. At τ, agents restart at the centre at the rate 1 / (e^τ − 1), λ is eased, and the max is rounded.

What a game sees of actions follows from the policy, and the policy from that. So its K coordinates y along the probes
are unknowns too, each with its equation, and "2S" below then stands for 2S + K.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.core.linear import product, solution
from sandbox_jax.core.operators import Kernel, boltzmann_policy, centred, normalised, row_maxima, row_sums
from sandbox_jax.learners.planning.fitted_game import FittedGame, Tables
from sandbox_jax.learners.planning.jacobian import Bordered, Core, Jacobian

# At this τ nothing is left of the easing.
EXACT = 300.0
# This share of those who leave a state restarts too, so that the equations have one root in float64.
_LEAST_RESTART = 1e-13


class Equations(NamedTuple):
    """A fitted game, λ, and the offset and scale of its rewards. `entropy` is 1 if agents are paid for that."""

    game: FittedGame
    inverse_temperature: Array
    offset: Array
    scale: Array
    entropy: Array | None

    @staticmethod
    def of(game: FittedGame, inverse_temperature: Array, entropy: Array | None = None) -> "Equations":
        best = row_maxima(jnp.where(game.tried, game.rewards, -jnp.inf))
        offset = best.max()
        # A ruinous action sets no scale. Rewards that depend on μ alone can be flat at the centre.
        scale = offset - best.min() + jnp.abs(game.reward_slopes).mean((0, 1)).sum()
        scale += jnp.minimum(offset - game.rewards.min(), 1 / inverse_temperature)
        return Equations(game, inverse_temperature, offset, jnp.where(scale > 0, scale, 1), entropy)

    @property
    def sharpness(self) -> Array:
        """λ times the range of the rewards."""
        return self.inverse_temperature * self.scale

    def at(self, point: Array) -> "Balance":
        """At (u, h, y, τ) [2S + 1]."""
        game, sight, size = self.game, self.game.probes.sight, len(self.game.tried)
        (log_mass, values, along), ease = jnp.split(point[:-1], [size, 2 * size]), jnp.exp(-point[-1])
        mass = jnp.exp(log_mass)
        tables = game.at(log_mass, along if sight.sees_actions else game.along(mass)[0])
        ahead = Kernel(tables.prospects, game.successors).expect(values)
        q_values = (tables.rewards - self.offset) / self.scale + game.discount * ahead
        top = row_maxima(jnp.where(game.tried, q_values, -jnp.inf))
        below = jnp.where(game.tried, q_values - top[:, None], 0)
        sharpness, softness = self.sharpness * (1 - ease) / (1 + self.sharpness * ease), ease / 8
        softness += 0 if self.entropy is None else self.entropy / self.sharpness
        policy = normalised(jnp.where(game.tried, jnp.exp(sharpness * below), 0))
        greedy = jnp.where(game.tried, jnp.exp(below / softness), 0)
        best = top + softness * jnp.log(row_sums(greedy))

        kernel = Kernel(tables.chances, game.successors)
        flows = (mass[:, None] * policy)[:, :, None] * tables.chances * kernel.leaving()
        leaving = flows.sum((1, 2))
        restarts = mass * (ease / (1 - ease) + game.lost) + _LEAST_RESTART * lax.stop_gradient(leaving)
        outflow, inflow = leaving + restarts, kernel.arrivals(flows) + sight.totals(restarts) * game.probes.homes()
        # Moves keep any total mass, so an equation for the total is folded in.
        traffic = lax.stop_gradient(outflow + inflow)
        gaps = [(outflow - inflow) / traffic + sight.count * sight.totals(mass) - 1, values + values.mean() - best]
        made, reach = game.along(sight.law(mass, policy))
        gap = jnp.concatenate(gaps + ([along - made] if sight.sees_actions else []))
        chosen = sharpness, policy, normalised(greedy)
        return Balance(self, tables, mass, values, q_values, *chosen, flows, restarts, traffic, reach, gap)

    def with_pace(self, point: Array) -> tuple["Balance", Array]:
        """The balance at a point, and the slope [2S] of its gap by τ."""

        def at(tau: Array) -> tuple[Array, Balance]:
            balance = self.at(jnp.append(point[:-1], tau))
            return balance.gap, balance

        return jax.jvp(at, (point[-1],), (jnp.ones_like(point[-1]),), has_aux=True)[:0:-1]


class Balance(NamedTuple):
    """The equations at one point.

    Attributes:
        q_values: [S, A], of the scaled rewards and h.
        sharpness: λ for those, eased.
        greedy: [S, A], the slopes of the rounded max.
        flows: [S, A, B], the agents who make each move to another state.
        restarts: [S], those who restart.
        traffic: [S], all who leave or enter each state, which is the unit of its equation.
        reach: [K, M], the slopes of the coordinates that the law makes, by its logarithm.
        gap: [2S], 0 at a root.
    """

    equations: Equations
    tables: Tables
    mass: Array
    values: Array
    q_values: Array
    sharpness: Array
    policy: Array
    greedy: Array
    flows: Array
    restarts: Array
    traffic: Array
    reach: Array
    gap: Array

    def disturbed(self, of_chances: Array, of_prospects: Array, of_rewards: Array) -> Array:
        """The gap's changes [2S, N] with those of the two kernels [S, A, B, N] and the rewards [S, A, N]. Linear."""
        return self._gaps(*self._changes(of_chances, of_prospects, of_rewards))

    def adrift(self) -> Array:
        """The mass that only restarts hold in place, as its moves are too rare; but for each population's most."""
        held = self.mass * self.restarts / self.traffic
        return held.sum() - self.equations.game.probes.sight.by_population(held).max(-1).sum()

    def unevenness(self) -> Array:
        """The masses times their gaps; but for a population's one sink, which the least mass of the others feeds."""
        sight, gaps = self.equations.game.probes.sight, self.gap[: len(self.mass)]
        is_sink = gaps < -1e-3
        is_spared = is_sink & (sight.totals(is_sink) == 1) & (sight.count * self.mass > 0.5)
        return jnp.where(is_spared, 0, self.mass * jnp.abs(gaps)).sum()

    def policy_change(self, change: Array) -> Array:
        """How far a change of (h, y) moves the policy, by Hellinger's distance, over agents and states alike."""
        game, (of_values, of_along) = self.equations.game, jnp.split(change, [len(self.mass)])
        q_values = self.q_values + game.discount * Kernel(self.tables.prospects, game.successors).expect(of_values)
        if len(of_along):
            q_values += product(self._tilted(game.logit_slopes, game.reward_slopes)[1], of_along[:, None])[..., 0]
        after = boltzmann_policy(jnp.where(game.tried, q_values, -jnp.inf), self.sharpness)
        distances = row_sums((jnp.sqrt(after) - jnp.sqrt(self.policy)) ** 2)
        return jnp.sqrt(2 * (self.mass * distances).sum() + 2 * distances.mean())

    def jacobian(self) -> Jacobian | Bordered:
        """The gap's slopes by (u, h, y)."""
        game, size, none = self.equations.game, len(self.mass), jnp.zeros_like(self.mass)
        by_mass, own_values, by_arrivals = self.flows, none, None
        if (local := game.local_slopes) is not None:
            flows, of_q, _ = self._tilted(local.logits[..., None], local.rewards[..., None])
            by_mass, own_values = by_mass + flows[..., 0], (self.greedy * of_q[..., 0]).sum(-1)
            by_arrivals = game.by_arrivals().weights / self.equations.scale
        core = Core(
            game.successors,
            self.flows,
            by_mass,
            game.discount * self.tables.prospects,
            self.policy,
            self.greedy,
            self.traffic,
            self.restarts,
            own_values,
            self.sharpness,
            by_arrivals,
        )
        # Beside the directions, sums tie states together: each population's mass and its restarts, and mean(h).
        sight, ones = game.probes.sight, jnp.ones((1, size))
        members, nobody = sight.members(size), jnp.zeros((sight.count, size))
        homes = members * (-game.probes.homes() / self.traffic)[None, :]
        columns = jnp.block([[members * sight.count, nobody], [homes, nobody], [0 * ones, ones]])
        rows = jnp.block(
            [*([members * each[None, :], nobody] for each in (self.mass, self.restarts)), [0 * ones, ones / size]]
        )
        by_directions = self._gaps(*self._tilted(game.logit_slopes, game.reward_slopes))
        columns = jnp.concatenate([by_directions[: 2 * size], columns.T], 1)
        if not sight.sees_actions:
            return Jacobian(
                core, columns, jnp.concatenate([jnp.pad(self.reach, ((0, 0), (0, size))), rows]), sight.count
            )
        reach, identity = self.reach.T.reshape(size, -1, len(self.reach)), jnp.eye(len(self.reach))
        of_states = row_sums(reach, 1)
        by_q = self.sharpness * (reach - self.policy[:, :, None] * of_states[:, None, :])
        by_values = self._kernel.arrivals(core.ahead[..., None] * by_q[:, :, None, :])
        inverse = solution(identity + by_directions[2 * size :], identity)
        along = product(inverse, jnp.concatenate([of_states, by_values]).T)
        return Bordered(Jacobian(core, columns, jnp.concatenate([along, rows]), sight.count), inverse)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.tables.chances, self.equations.game.successors)

    def _gaps(self, of_flows: Array, of_q: Array, of_log_policy: Array) -> Array:
        imbalance = of_flows.sum((1, 2)) - self._kernel.arrivals(of_flows)
        gaps = [imbalance / self.traffic[:, None], -row_sums(self.greedy[:, :, None] * of_q, 1)]
        if self.equations.game.probes.sight.sees_actions:
            gaps.append(-product(self.reach, of_log_policy.reshape(self.policy.size, -1)))
        return jnp.concatenate(gaps)

    def _tilted(self, of_logits: Array, of_rewards: Array) -> tuple[Array, Array, Array]:
        """As `_changes`, from the changes of the fitted logits [S, A, B, N]."""
        logits = of_logits * self.tables.give[..., None]
        kernels = (self.tables.chances[..., None], self.tables.prospects[..., None])
        of_chances, of_prospects = (rows * centred(logits, rows, 2) for rows in kernels)
        return self._changes(of_chances, of_prospects, of_rewards)

    def _changes(self, of_chances: Array, of_prospects: Array, of_rewards: Array) -> tuple[Array, Array, Array]:
        """Of the flows [S, A, B, N] and of Q and log π [S, A, N], at the same μ and h."""
        equations, kernel = self.equations, self._kernel
        ahead = row_sums(of_prospects * kernel.at_arrivals(self.values)[..., None], 2)
        of_q = (of_rewards + equations.scale * equations.game.discount * ahead) / equations.scale
        of_log_policy = self.sharpness * centred(of_q, self.policy[:, :, None], 1)
        movers = (self.mass[:, None] * self.policy)[:, :, None] * kernel.leaving()
        return (
            self.flows[..., None] * of_log_policy[:, :, None, :] + movers[..., None] * of_chances,
            of_q,
            of_log_policy,
        )
