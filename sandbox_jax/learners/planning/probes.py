"""The mean fields that a round shows the game: a centre c, and c ± d for each of F displacements d.

On a small game there is one for each state, and they span the simplex. A larger game gets a few directions, chosen
anew in each round, and two patterns of random signs, which show how a pair depends on the masses at its two ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core.linear import product
from sandbox_jax.core.operators import as_float, normalised

# Slopes take K times the memory of the counts, and each direction takes two blocks of a round.
_MOST_SPANNED_STATES, _DIRECTIONS = 32, 8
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
    """The centre [S]; displacements [F, S]; and `duals` [K, S], which give a change of μ's share of the first K."""

    centre: Array
    displacements: Array
    duals: Array

    def shown(self, block: Array) -> Array:
        """The mean field [S] of a round's block."""
        displaced = self.centre + sign_of(block, len(self.displacements)) * self.displacements[block // 2]
        return normalised(displaced)


def sign_of(block: Array, probes: int) -> Array:
    """1 or −1 for a probe's two blocks, and 0 at the centre."""
    return jnp.where(block < 2 * probes, 1 - 2 * (block % 2), 0)


def is_spanned(num_states: int) -> bool:
    return num_states <= _MOST_SPANNED_STATES


def probe_count(num_states: int) -> int:
    """F."""
    return num_states if is_spanned(num_states) else _DIRECTIONS + PATTERNS


def probe_shares(num_states: int) -> np.ndarray:
    """[F], how long each probe is. A large game's must reach every state, which only the foremost can afford."""
    return np.array([1] * num_states if is_spanned(num_states) else _SHARES, np.int32)


def first_basis(num_states: int) -> Array:
    """Orthonormal rows [K, S]. Long waves over the states' numbers are a fair first guess at what a game reads."""
    if is_spanned(num_states):
        return as_float(np.eye(num_states))
    angles = np.outer(np.arange(1, _DIRECTIONS + 1), np.arange(num_states) + 0.5) * np.pi / num_states
    return as_float(np.cos(angles) * np.sqrt(2 / num_states))


def around(centre: Array, basis: Array, amplitude: Array, number: Array) -> Probes:
    """The probes of a round, along a basis [K, S]. Each has Σ d² / c = δ², unless a state's mass forbids that."""
    unit = _unit(centre)
    total = unit / jnp.sqrt((unit**2).sum())
    basis = basis - (basis * total[None, :]).sum(1, keepdims=True) * total[None, :]
    relative = basis * (unit / centre)[None, :]
    by_length = jnp.sqrt((relative**2 * centre[None, :]).sum(1)) / amplitude
    shortening = jnp.maximum(by_length, jnp.abs(relative).max(1) / _MOST_CHANGE)[:, None]
    # What is left of a direction that holds nearly all the mass is rounding.
    shortening = jnp.maximum(shortening, jnp.finfo(centre.dtype).eps ** 0.5)
    displacements, duals = basis * unit[None, :] / shortening, basis / unit[None, :] * shortening
    if is_spanned(len(centre)):
        return Probes(centre, displacements, duals)

    key = jax.random.key(number, impl="threefry2x32")
    signs = jnp.where(jax.random.bernoulli(key, np.float32(0.5), (PATTERNS, len(centre))), amplitude, -amplitude)
    # Without their part along the directions, the patterns leave alone what the game is known to read.
    signs -= product(product(signs * centre[None, :], duals.T), displacements) / centre[None, :]
    signs = jnp.clip(signs, -_MOST_CHANGE, _MOST_CHANGE)
    signs -= (signs * centre[None, :]).sum(1, keepdims=True)
    return Probes(centre, jnp.concatenate([displacements, signs * centre[None, :]]), duals)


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
    wanted = _unit_rows(wanted) + 1e-4 * first_basis(len(centre))

    def orthonormalise(row: Array, rows: Array) -> Array:
        earlier, vector = jnp.where(jnp.arange(count + 1)[:, None] < row, rows, 0), rows[row]
        for _ in range(2):
            vector -= ((earlier * vector[None, :]).sum(1, keepdims=True) * earlier).sum(0)
        return rows.at[row].set(_unit_rows(vector))

    return lax.fori_loop(0, count + 1, orthonormalise, jnp.concatenate([unit, wanted]))[1:]


def _unit(centre: Array) -> Array:
    """[S], the change of each state's mass that counts as one."""
    return centre / jnp.sqrt(centre + _LIGHT / len(centre))


def _unit_rows(rows: Array) -> Array:
    length = jnp.sqrt((rows**2).sum(-1, keepdims=True))
    return jnp.where(length > 0, rows / length, 0)
