"""Measure runs against the exact equilibrium. A run's errors depend on no other run."""

import contextlib
import threading
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax import exact
from sandbox_jax.exact.linear import is_small
from sandbox_jax.exact.solver import ROUNDING
from sandbox_jax.games.tabular import TabularGame

# A converged run this far from the equilibrium that p₁ leads to may have found another.
_ELSEWHERE = 0.05
# A setting's seeds run together, so only the settings in flight are asked for again.
_MOST_REMEMBERED = 256
# An answer that may be further off than this is too rough to measure a good run by.
_ROUGH = 2e-4


class Equilibria:
    """Solves each setting once for all its seeds, whichever threads run them."""

    def __init__(self) -> None:
        self._solved: dict[Hashable, exact.Equilibrium] = {}
        self._lock = threading.Lock()

    def first(self, key: Hashable, game: TabularGame, inverse_temperature: Any) -> exact.Equilibrium:
        """The solver's answer from p₁. The key tells this game and λ from the others."""
        with self._lock:
            if key not in self._solved:
                if len(self._solved) == _MOST_REMEMBERED:
                    del self._solved[next(iter(self._solved))]
                self._solved[key] = _solved(game, inverse_temperature)
            return self._solved[key]

    def nearest(
        self, key: Hashable, game: TabularGame, inverse_temperature: Any, mean_field: np.ndarray, converged: bool
    ) -> exact.Equilibrium:
        """Of the equilibria found, the nearest to a run's mean field [S]."""
        nearest = self.first(key, game, inverse_temperature)
        distance = np.abs(mean_field - nearest.mean_field).sum() if nearest.converged else np.inf
        if converged and distance > _ELSEWHERE:
            other = _solved(game, inverse_temperature, mean_field)
            if other.converged and np.abs(mean_field - other.mean_field).sum() < distance:
                return other
        return nearest


def errors_of(runs: dict[str, Any], equilibria: list[exact.Equilibrium]) -> dict[str, Any]:
    """The errors of a batch of runs, each against its own equilibrium; NaN where that is not solved."""
    nearest = jax.tree.map(lambda *leaves: np.stack(leaves), *equilibria)
    errors = _errors(runs["mean_field"], runs["policy"], runs["history_mean_field"], nearest)
    return jax.device_get(errors) | {"exact_residual": nearest.residual}


def _solved(game: TabularGame, inverse_temperature: Any, start: Any = None) -> exact.Equilibrium:
    """In the runs' precision; again in float64 if that falls short, for want of precision or on a small game."""
    found = jax.device_get(exact.solve(game, inverse_temperature, initial_mean_field=start))
    may_gain = found.drift > _ROUGH if found.converged else found.cause == ROUNDING or is_small(game)
    if jax.enable_x64.value or not may_gain:
        return found
    # Not every function can be read again in another precision.
    with contextlib.suppress(TypeError, ValueError), jax.enable_x64(True):
        precise = jax.device_get(exact.solve(game, inverse_temperature, initial_mean_field=start))
        return precise if precise.converged else found
    return found


@jax.jit
@jax.vmap
def _errors(mean_field: Array, policy: Array, history: Array, nearest: exact.Equilibrium) -> dict[str, Array]:
    errors = {
        "exact_mean_field": nearest.mean_field,
        "exact_policy": nearest.policy,
        "mean_field_error": exact.mean_field_error(mean_field, nearest.mean_field),
        "policy_error": exact.policy_error(policy, nearest.policy),
        "weighted_policy_error": exact.weighted_policy_error(policy, nearest.policy, nearest.mean_field),
        "history_mean_field_error": exact.mean_field_error(history, nearest.mean_field[None, :]),
    }
    return {name: jnp.where(nearest.converged, value, jnp.nan) for name, value in errors.items()}
