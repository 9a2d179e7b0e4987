"""The limit of a large chain and its derivatives, on the host and in float64.

A chain is a list of moves: `origins`, `arrivals` and `weights`, [M] each. All follows from solves with T, the matrix
I − P without the roots of the closed classes: x T⁻¹ counts the visits of agents x before they reach a root.
"""

import collections
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sandbox_jax.core.stationary.factors import factors_of
from sandbox_jax.core.stationary.law import longest_stay

# A solve whose right side has both signs errs by about 10⁻¹⁶ of the steps that it takes to reach a root.
_LONG_STEPS, _STIFF_STEPS, _HOPELESS_STEPS = 1e9, 1e12, 1e14
# A poor guess at the fullest states costs only a second factoring.
_GUESSING_STEPS = 20
# Factors are large, and Newton's method goes back at most one point.
_REMEMBERED_CHAINS = 2
# JAX calls back from any of its threads, and SciPy's LU leaks its memory unless the thread that made it frees it.
_worker = ThreadPoolExecutor(1, "sandbox_jax-chains")


def or_nan(*shaped_like: int) -> Callable[[Any], Any]:
    """Failures are data here, since an exception would end a whole batch. The places tell the results' shapes."""

    def decorate(function: Any) -> Any:
        def guarded(*arrays: np.ndarray) -> Any:
            try:
                if all(np.isfinite(array).all() for array in arrays):
                    with np.errstate(all="ignore"):
                        return function(*arrays)
            except MemoryError:
                pass
            return [np.full(arrays[place].shape, np.nan) for place in shaped_like]

        return functools.wraps(function)(lambda *arrays: _worker.submit(guarded, *arrays).result())

    return decorate


@or_nan(3, 3)
def law(*chain: np.ndarray) -> list[np.ndarray]:
    """The limit [S] of (origins, arrivals, weights, start), and the roots [S]."""
    solved = _solved(*chain)
    return [solved.law, solved.roots]


@or_nan(3)
def tangent(*arrays: np.ndarray) -> list[np.ndarray]:
    """The change of the limit [S], from the chain and the changes of its weights [M] and its start [S]."""
    origins, arrivals, weights, start, of_weights, of_start = arrays
    solved = _solved(*arrays[:4]).well_rooted
    if solved.slowest > _STIFF_STEPS:
        # The complex step carries the derivative through the elimination itself, which does not cancel.
        step = 1e-30 / max(np.abs(of_start).max(), np.abs(of_weights[weights > 0] / weights[weights > 0]).max(), 1e-30)
        moves = _matrix(origins, arrivals, weights + 1j * step * of_weights * (weights > 0), len(start))
        return [_Chain(moves, start + 1j * step * of_start, solved.roots).law.imag / step]

    def inflow(mass: np.ndarray) -> np.ndarray:
        flows = mass[origins] * of_weights * (origins != arrivals)
        return np.bincount(arrivals, flows, len(mass)) - np.bincount(origins, flows, len(mass))

    within = solved.visits(inflow(solved.law))
    return [within + solved.limit(of_start + inflow(solved.passing) - within)]


@or_nan(2, 3)
def cotangents(*arrays: np.ndarray) -> list[np.ndarray]:
    """The transpose of `tangent`: from the chain and a weight [S] on the limit, to ones on its weights and start."""
    origins, arrivals, *_, worth = arrays
    solved = _solved(*arrays[:4]).well_rooted
    final = solved.final_mean(worth) if solved.slowest < _HOPELESS_STEPS else np.full(len(worth), np.nan)
    relative = solved.factors.solve(worth - final)
    of_weights = solved.law[origins] * (relative[arrivals] - relative[origins])
    return [of_weights + solved.passing[origins] * (final[arrivals] - final[origins]), final]


@or_nan(3)
def discounted_values(*arrays: np.ndarray) -> list[np.ndarray]:
    """(I − ρP)⁻¹ x, from the moves of ρP, x [S] and 1 − ρ."""
    return [_ending(*arrays[:3], arrays[4], np.array(len(arrays[3]))).solve(np.append(arrays[3], 0))[:-1]]


@or_nan(3)
def discounted_visits(*arrays: np.ndarray) -> list[np.ndarray]:
    """x (I − ρP)⁻¹, from the same."""
    factors = _ending(*arrays[:3], arrays[4], np.array(len(arrays[3])))
    return [factors.solve(np.append(arrays[3], 0), transposed=True)[:-1]]


class _Chain:
    """A chain [S, S] with an empty diagonal, and its limit from `start`.

    Args:
        heavy: [S], states thought to hold the most of their classes. They make the best roots.
    """

    def __init__(self, moves: sparse.csr_array, start: np.ndarray, heavy: np.ndarray | None = None) -> None:
        self._moves, self._start = moves, start
        self._classes, closed = communicating_classes(moves)
        heavy = self._heaviest(_guess(moves)) & closed if heavy is None else heavy
        self.factors = factors_of(moves, heavy)
        self.roots = self.factors.roots
        times = self.factors.solve(np.ones(len(start)))
        self.slowest, self._return_times = times.real.max(), 1 + moves @ times
        self.law = self.limit(start)

    def visits(self, mass: np.ndarray) -> np.ndarray:
        """How often agents [S] are in each state before they reach a root."""
        return self.factors.solve(mass, transposed=True)

    def limit(self, mass: np.ndarray) -> np.ndarray:
        arrived = mass + self.visits(mass) @ self._moves if self.roots.sum() > 1 else mass.sum()
        at_roots = np.where(self.roots, arrived / self._return_times, 0)
        return at_roots + self.visits(at_roots @ self._moves)

    def final_mean(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `limit`: from each state, the mean of values [S] in the long run."""
        means = np.where(self.roots, (values + self._moves @ self.factors.solve(values)) / self._return_times, 0)
        if self.roots.sum() == 1:
            return np.full(len(means), means.sum())
        return means + self.factors.solve(self._moves @ means)

    @functools.cached_property
    def passing(self) -> np.ndarray:
        """The visits [S] that decide in which class the agents end."""
        return self.visits(self._start) * (self.law == 0) if self.roots.sum() > 1 else np.zeros(len(self.law))

    @property
    def well_rooted(self) -> "_Chain":
        """The same chain; if its roots are slow to reach, with the fullest states as its roots."""
        return self if self.slowest <= _LONG_STEPS else self._rooted_again

    @functools.cached_property
    def _rooted_again(self) -> "_Chain":
        spread = self.limit(self.roots.astype(float))
        return _Chain(self._moves, self._start, self._heaviest(spread) & (spread > 0))

    def _heaviest(self, mass: np.ndarray) -> np.ndarray:
        order = np.argsort(-mass, kind="stable")
        return np.isin(np.arange(len(mass)), order[np.unique(self._classes[order], return_index=True)[1]])


def remembering(function: Callable[..., Any]) -> Callable[..., Any]:
    """Newton's method asks for many solves with one chain."""
    latest: collections.deque[tuple[list[np.ndarray], Any]] = collections.deque(maxlen=_REMEMBERED_CHAINS)

    @functools.wraps(function)
    def remembered(*arrays: np.ndarray) -> Any:
        for known, result in latest:
            if all(map(np.array_equal, arrays[::-1], known[::-1])):
                return result
        result = function(*arrays)
        latest.appendleft(([array.copy() for array in arrays], result))
        return result

    return remembered


@remembering
def _solved(origins: np.ndarray, arrivals: np.ndarray, weights: np.ndarray, start: np.ndarray) -> _Chain:
    return _Chain(_matrix(origins, arrivals, weights.astype(float), len(start)), start.astype(float))


@remembering
def _ending(origins: np.ndarray, arrivals: np.ndarray, weights: np.ndarray, chance: Any, size: Any) -> Any:
    """The factors of a chain on `size` states that, with some chance at each step, ends in one more."""
    states, size = np.arange(size), int(size)
    origins, arrivals = np.append(origins, states), np.append(arrivals, np.full(size, size))
    moves = _matrix(origins, arrivals, np.append(weights, np.full(size, float(chance))), size + 1)
    return factors_of(moves, np.arange(size + 1) == size)


def _matrix(origins: np.ndarray, arrivals: np.ndarray, weights: np.ndarray, size: int) -> sparse.csr_array:
    real = np.flatnonzero((weights.real > 0) & (origins != arrivals))
    return sparse.csr_array((weights[real], (origins[real], arrivals[real])), shape=(size, size))


def communicating_classes(moves: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each state's communicating class, and whether no move leaves it: [S] each."""
    count, classes = connected_components(moves.real, connection="strong")
    origins, arrivals = (classes[states] for states in moves.nonzero())
    return classes, np.bincount(origins[origins != arrivals], minlength=count)[classes] == 0


def _guess(moves: sparse.csr_array) -> np.ndarray:
    """Where agents gather in a few jumps, [S]."""
    leaving, mass = np.maximum(moves.sum(1), 1 / longest_stay(float)), np.ones(moves.shape[0])
    backward = moves.T.tocsr()
    for _ in range(_GUESSING_STEPS):
        mass += backward @ (mass / leaving)
    return mass / leaving
