"""When the planner plans, and the blocks of steps between two plans. Neither depends on the budget."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.operators import as_float

# Plans fall on these multiples of a power of ten, so that a round budget ends on one.
# Below a million, a plan takes longer than the steps before it, and there are fewer.
_EARLY_NUMBERS, _LATE_NUMBERS, _LATE_POWER = (10, 15, 20, 30, 50, 70), (10, 12, 15, 20, 25, 30, 40, 50, 60, 80), 5
# A plan's work follows the game's size, and so does the shortest round.
_STEPS_PER_STATE, _STEPS_PER_PAIR = 64, 5
# Counts are 32-bit.
_LONGEST = 10**9
# Sample i of n weighs (i / n)^½. That costs 6% in accuracy, and forgets what no test has shown to be stale.
_FADING_POWER = 0.5
# One step in so many is a probe's. If curvature makes those useless as counts, the error grows by 15%.
_STEPS_PER_PROBE_STEP = 4
# The rest are at the centre. Their blocks show the noise of the rewards, and the agent turns after each.
CENTRE_BLOCKS = 4
# The probes' amplitude is this times n^−¼, which keeps their curvature in proportion to the noise.
_AMPLITUDE, _MOST_AMPLITUDE = 6.0, 0.3


class Round(NamedTuple):
    """Its steps; the share of their weight that earlier samples keep; and the relative size δ of its probes."""

    length: Array
    kept: Array
    amplitude: Array

    def block_length(self, block: Array, shares: np.ndarray) -> Array:
        """Two blocks for each probe come first, in proportion to whole `shares` [F], and then those at the centre."""
        probing, total = 2 * len(shares), 2 * int(shares.sum())
        unit = jnp.maximum(self.length // (total * _STEPS_PER_PROBE_STEP), 1)
        each, spare = jnp.divmod(self.length - total * unit, CENTRE_BLOCKS)
        return jnp.where(block < probing, unit * jnp.asarray(shares)[block // 2], each + (block == probing) * spare)


def numbered(number: Array, num_states: int, num_actions: int, probes: int = 0) -> Round:
    """The round that follows so many plans. It is long enough for each of so many probes to meet every pair."""
    of_probes = 2 * _STEPS_PER_PROBE_STEP * probes
    ends = _ends(max(_STEPS_PER_STATE, max(_STEPS_PER_PAIR, of_probes) * num_actions) * num_states)
    listed = jnp.minimum(number, len(ends) - 2)
    length = jnp.asarray(np.diff(ends), jnp.int32)[listed]
    before = as_float(ends.astype(float))[listed] + as_float(number - listed) * length
    after = before + length
    return Round(length, (before / after) ** _FADING_POWER, jnp.minimum(_AMPLITUDE * after**-0.25, _MOST_AMPLITUDE))


@functools.cache
def _ends(shortest: int) -> np.ndarray:
    """The samples at each plan, from 0 until rounds have their greatest length."""
    ends = [0]
    for power in range(9):
        for number in _EARLY_NUMBERS if power < _LATE_POWER else _LATE_NUMBERS:
            if shortest <= 10**power * number - ends[-1] <= _LONGEST:
                ends.append(10**power * number)
    return np.array(ends)
