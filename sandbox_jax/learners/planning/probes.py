"""The laws that a round shows the game: a centre c, and c ± d for each of F displacements d.

A small game has one for each entry of its law, and they span the simplex. A game that sees statistics has one for each
of those, at any size. A larger game gets a few directions, chosen anew in each round. If it sees only states, it also
gets two patterns of random signs, which show how a pair depends on the masses at its two ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.linear import product
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.sight import Sight

# Slopes take K times the memory of the counts, and each direction takes two blocks of a round.
MOST_SPANNED_STATES, _MOST_SPANNED, _DIRECTIONS = 32, 128, 8
# Of a large game's directions, so many go on from round to round.
KEPT_DIRECTIONS = 4
# Two independent estimates of one slope show whether it is real.
PATTERNS = 2
# The lengths of the directions' blocks, and then of the patterns'.
_SHARES = (8, 2, 1, 1, 1, 1, 1, 1, 2, 2)
# No probe changes a state's mass by more than this share: a state shown empty can change the game in kind.
_MOST_CHANGE = 0.5
# States lighter than this share of the mean are displaced in proportion to their mass, not to its root.
_LIGHT = 0.1


class Probes(NamedTuple):
    """The centre [M]; displacements [F, M]; and `duals` [K, M], which give a change of law's share of the first K."""

    centre: Array
    displacements: Array
    duals: Array
    sight: Sight

    def homes(self) -> Array:
        """[S], where each population's agents are at the centre."""
        return self.sight.count * self.sight.states(self.centre)

    def shown(self, block: Array) -> Array:
        """The law of a round's block, as [S] or [S, A]."""
        displaced = self.centre + sign_of(block, len(self.displacements)) * self.displacements[block // 2]
        law = self.sight.balanced(displaced)
        return law.reshape(-1, self.sight.num_actions) if self.sight.sees_actions else law


def sign_of(block: Array, probes: int) -> Array:
    """1 or −1 for a probe's two blocks, and 0 at the centre."""
    return jnp.where(block < 2 * probes, 1 - 2 * (block % 2), 0)


def follows_statistics(sight: Sight) -> bool:
    """Whether there is a direction for each statistic."""
    return sight.field_size < sight.law_size and is_spanned(sight)


def is_spanned(sight: Sight) -> bool:
    """Whether the directions span all that the game sees."""
    most = _MOST_SPANNED if sight.sees_actions else min(sight.count * MOST_SPANNED_STATES, _MOST_SPANNED)
    return min(sight.field_size, sight.law_size) <= most


def pattern_count(sight: Sight) -> int:
    return 0 if is_spanned(sight) or sight.sees_actions else PATTERNS


def probe_count(sight: Sight) -> int:
    """F."""
    return min(sight.field_size, sight.law_size) if is_spanned(sight) else _DIRECTIONS + pattern_count(sight)


def probe_shares(sight: Sight) -> np.ndarray:
    """[F], how long each probe is. A large game's must reach every state, which only the foremost can afford."""
    return np.array([1] * probe_count(sight) if is_spanned(sight) else _SHARES[: probe_count(sight)], np.int32)


def first_basis(sight: Sight, centre: Array) -> Array:
    """Orthonormal rows [K, M]. Unless it follows statistics, any centre [M] has the same."""
    if not follows_statistics(sight):
        return as_float(np.eye(sight.law_size)) if is_spanned(sight) else _waves(sight.law_size)
    unit = _unit(centre)
    # A displacement along the gradient of a statistic has that statistic as its dual.
    return _orthonormal(sight, unit, _unit_rows(jax.jacrev(sight.field)(centre) * unit[None, :]))


def _waves(num_states: int) -> Array:
    """Long waves over the states' numbers are a fair first guess at what a game reads."""
    angles = np.outer(np.arange(1, _DIRECTIONS + 1), np.arange(num_states) + 0.5) * np.pi / num_states
    return as_float(np.cos(angles) * np.sqrt(2 / num_states))


def around(sight: Sight, centre: Array, basis: Array, amplitude: Array, number: Array) -> Probes:
    """The probes of a round, along a basis [K, M]. Each has Σ d² / c = δ², unless a state's mass forbids that."""
    unit = _unit(centre)
    total = unit / jnp.sqrt(sight.totals(unit**2))
    basis = basis - sight.totals(basis * total[None, :]) * total[None, :]
    relative = basis * (unit / centre)[None, :]
    by_length = jnp.sqrt((relative**2 * centre[None, :]).sum(1)) / amplitude
    shortening = jnp.maximum(by_length, jnp.abs(relative).max(1) / _MOST_CHANGE)[:, None]
    # What is left of a direction that holds nearly all the mass is rounding.
    shortening = jnp.maximum(shortening, jnp.finfo(centre.dtype).eps ** 0.5)
    displacements, duals = basis * unit[None, :] / shortening, basis / unit[None, :] * shortening
    if not pattern_count(sight):
        return Probes(centre, displacements, duals, sight)

    key = jax.random.key(number, impl="threefry2x32")
    signs = jnp.where(jax.random.bernoulli(key, np.float32(0.5), (PATTERNS, len(centre))), amplitude, -amplitude)
    # Without their part along the directions, the patterns leave alone what the game is known to read.
    signs -= product(product(signs * centre[None, :], duals.T), displacements) / centre[None, :]
    signs = jnp.clip(signs, -_MOST_CHANGE, _MOST_CHANGE)
    signs -= sight.count * sight.totals(signs * centre[None, :])
    return Probes(centre, jnp.concatenate([displacements, signs * centre[None, :]]), duals, sight)


def next_basis(last: Probes, centre: Array, overlaps: Array, changes: Array) -> Array:
    """A large game's basis [K, S] about a new centre.

    The kept directions take a step of subspace iteration toward those that change the game most. So over the
    rounds they come to span whatever sums of μ the game reads, in any order of the states.

    Args:
        overlaps: [K, K], the inner products of the slopes along the last directions.
        changes: [K or more, S], likely changes of μ, which make the other directions.
    """
    unit, count = _unit(centre)[None, :], len(last.duals)
    wanted = jnp.concatenate(
        [product(overlaps[:KEPT_DIRECTIONS], last.duals) * unit, changes[: count - KEPT_DIRECTIONS] / unit]
    )
    # A direction that nothing calls for, or that repeats another, falls back on a wave.
    return _orthonormal(last.sight, unit[0], _unit_rows(wanted) + 1e-4 * _waves(len(centre)))


def _orthonormal(sight: Sight, unit: Array, wanted: Array) -> Array:
    """Rows [K, M] that span the same, less what would change a population's mass."""
    count = sight.count + len(wanted)

    def orthonormalise(row: Array, rows: Array) -> Array:
        earlier, vector = jnp.where(jnp.arange(count)[:, None] < row, rows, 0), rows[row]
        for _ in range(2):
            vector -= ((earlier * vector[None, :]).sum(1, keepdims=True) * earlier).sum(0)
        return rows.at[row].set(_unit_rows(vector))

    totals = unit[None, :] * as_float(sight.members(len(unit)))
    return lax.fori_loop(0, count, orthonormalise, jnp.concatenate([totals, wanted]))[sight.count :]


def _unit(centre: Array) -> Array:
    """[S], the change of each state's mass that counts as one."""
    return centre / jnp.sqrt(centre + _LIGHT / len(centre))


def _unit_rows(rows: Array) -> Array:
    length = jnp.sqrt((rows**2).sum(-1, keepdims=True))
    return jnp.where(length > 0, rows / length, 0)
