"""Measure runs against the exact equilibrium. A run's errors depend on no other run."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax import exact
from sandbox_jax.core import devices, memory
from sandbox_jax.core.compiling import Jitted
from sandbox_jax.core.limits import core_count
from sandbox_jax.core.operators import MOST_MATRIX_STATES, in_working_precision
from sandbox_jax.exact.equations import Concept
from sandbox_jax.exact.floor import floor_of_one_sample
from sandbox_jax.exact.linear import is_small
from sandbox_jax.exact.solver import ROUNDING
from sandbox_jax.exact.solving import solve_with_tables
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.run.driver import Run
from sandbox_jax.sampling.backends import say_once

# A converged run this far from the equilibrium that p₁ leads to may have found another.
_ELSEWHERE = 0.05
# A setting's seeds run together, so it is mostly the settings in flight that are asked for again.
_REMEMBERED_BYTES = 2**25
# An answer that may be further off than this is too rough to measure a good run by.
_ROUGH = 2e-4
# The problems of one call of the compiled solver. It takes them in turn, so that none waits for a harder one.
_AT_ONCE = 64


def joined(structure: Any, swept: list[Any], shared: list[Any]) -> Any:
    """A pytree from the leaves that differ along a batch, and those that all share. Each list has None for the rest."""
    return jax.tree.unflatten(structure, [b if a is None else a for a, b in zip(swept, shared, strict=True)])


class Problems(NamedTuple):
    """The games of a batch's lanes, as `joined` takes them, and their λ [L].

    Simulators have the `samples` to estimate their tables from.
    """

    structure: Any
    swept: list[Any]
    shared: list[Any]
    inverse_temperatures: np.ndarray
    samples: int | None
    regularised: bool

    def game(self, lane: int) -> Any:
        return joined(self.structure, jax.tree.map(lambda column: column[lane], self.swept), self.shared)

    def keys(self, count: int) -> list[bytes]:
        """What tells each of the first lanes' game and λ from the others."""
        columns = (np.array(each[:count]) for each in jax.tree.leaves((self.inverse_temperatures, self.swept)))
        return list(map(bytes, np.hstack([each.reshape(count, -1).view(np.uint8) for each in columns])))


class _Solved(NamedTuple):
    """An equilibrium; for a simulator, the tables that stand in for it there; and one sample's floor."""

    equilibrium: exact.Equilibrium
    tables: TabularGame | None = None
    floor: np.float64 = np.float64(np.nan)


class Equilibria:
    """Solves each setting once for all its seeds, whichever threads run them. It does so on the CPU."""

    def __init__(self, solves_many: bool) -> None:
        self._solves_many = solves_many
        self._solved: dict[bytes, _Solved] = {}
        self._lock = threading.Lock()

    def first(self, problems: Problems, count: int) -> exact.Equilibrium:
        """The solver's answers from p₁ [L, ...]. Lanes past the first `count` repeat the last of those."""
        keys, found = self._known(problems, count)
        places = {key: place for place, key in enumerate(found)}
        chosen = np.pad([places[key] for key in keys], (0, len(problems.inverse_temperatures) - count), "edge")
        return jax.tree.map(lambda *field: np.array(field)[chosen], *(each.equilibrium for each in found.values()))

    def exploitabilities(self, problems: Problems, count: int, policies: np.ndarray, mean_fields: np.ndarray) -> Any:
        """Those of a simulator's first runs [count], on the tables that were estimated for their settings."""
        keys, found = self._known(problems, count)
        with jax.default_device(devices.host_device()):
            placed = {key: jax.device_put(each.tables) for key, each in found.items()}
            return np.array(
                [_exploitability(placed[key], *run) for key, *run in zip(keys, policies, mean_fields, strict=False)]
            )

    def floors(self, problems: Problems, count: int) -> np.ndarray:
        """The statistical floors of one sample, for the first runs [count]."""
        keys, found = self._known(problems, count)
        return np.array([found[key].floor for key in keys])

    def _known(self, problems: Problems, count: int) -> tuple[list[bytes], dict[bytes, _Solved]]:
        """The first lanes' keys, and the answer for each."""
        keys = problems.keys(count)
        lanes = dict(zip(keys, range(count), strict=True))
        # Where there are many, threads seldom want the same one, and should not wait for each other.
        with contextlib.nullcontext() if self._solves_many else self._lock:
            found: dict[bytes, Any] = {key: self._solved.get(key) for key in lanes}
            if new := [key for key, known in found.items() if known is None]:
                answers = _all_solved(problems, [lanes[key] for key in new], None, self._solves_many)
                if not self._solves_many:
                    answers = [_with_floor(problems, lanes[key], each) for key, each in zip(new, answers, strict=True)]
                found.update(zip(new, answers, strict=True))
                if len(self._solved) * (len(new[0]) + memory.tree_bytes(answers[0])) > _REMEMBERED_BYTES:
                    self._solved.clear()
                self._solved.update(found)
        return keys, found

    def nearest(
        self, problems: Problems, count: int, mean_fields: np.ndarray, policies: np.ndarray, converged: np.ndarray
    ) -> exact.Equilibrium:
        """Of the equilibria found, the nearest to each run's μ [L, S]; and to its π, if the game sees actions."""
        nearest, sight = self.first(problems, count), problems.game(0).sight

        def law(mean_field: Any, policy: Any) -> np.ndarray:
            return mean_field[..., None] * policy if sight.sees_actions else mean_field

        laws = law(mean_fields, policies)
        distances = sight.count * np.abs(laws - law(*nearest[:2])).reshape(len(laws), -1).sum(-1)
        distances = np.where(nearest.converged, distances, np.inf)
        strays = np.flatnonzero((converged & (distances > _ELSEWHERE + nearest.uncertainty))[:count]).tolist()
        are_many = len(strays) >= _AT_ONCE and mean_fields.shape[1] <= MOST_MATRIX_STATES and not problems.samples
        for lane, (other, *_) in zip(strays, _all_solved(problems, strays, laws, are_many), strict=True):
            if other.converged and sight.count * np.abs(laws[lane] - law(*other[:2])).sum() < distances[lane]:
                for field, value in zip(*map(jax.tree.leaves, (nearest, other)), strict=True):
                    field[lane] = value
        return nearest


def errors_of(runs: Run, nearest: exact.Equilibrium, *, on_card: bool) -> dict[str, Any]:
    """The errors of a batch of runs, each against its own equilibrium; NaN where that is not solved."""
    errors = _errors(runs.mean_field, runs.policy, runs.history.mean_field, nearest, on_card=on_card)
    return errors | {"exact_residual": nearest.residual}


def _all_solved(problems: Problems, lanes: list[int], starts: Any, at_once: bool) -> list[_Solved]:
    """Some lanes' equilibria, from p₁ or from their `starts`, which are laws."""
    float64 = jax.enable_x64.value

    def solved(lanes: list[int]) -> list[_Solved]:
        with jax.enable_x64(float64), jax.default_device(devices.host_device()):
            found: Any = _by_compiled(problems, lanes, starts) if at_once else [None] * len(lanes)
            return [
                _solved(problems, lane, None if starts is None else starts[lane], each)
                for lane, each in zip(lanes, found, strict=True)
            ]

    if not at_once or len(lanes) <= _AT_ONCE:
        return solved(lanes)
    with ThreadPoolExecutor(core_count()) as pool:
        parts = pool.map(solved, (lanes[first : first + _AT_ONCE] for first in range(0, len(lanes), _AT_ONCE)))
        return [each for part in parts for each in part]


def _with_floor(problems: Problems, lane: int, solved: _Solved) -> _Solved:
    """A large game's floor would take longer than a run, and is left to `check`."""
    game = problems.game(lane) if solved.tables is None else solved.tables
    if not (solved.equilibrium.converged and is_small(game)):
        return solved
    with jax.default_device(devices.host_device()):
        floor = floor_of_one_sample(
            game, Concept.of(problems.inverse_temperatures[lane], problems.regularised), solved.equilibrium
        )
    return solved._replace(floor=np.float64(floor))


def _by_compiled(problems: Problems, lanes: list[int], starts: Any) -> list[exact.Equilibrium]:
    rows = np.resize(lanes, _AT_ONCE)
    own = jax.tree.map(lambda column: column[rows], (problems.swept, problems.inverse_temperatures, starts))
    arguments = in_working_precision((problems.shared, own, np.arange(_AT_ONCE) < len(lanes)))
    found = jax.device_get(_solve_in_turn(problems.structure, problems.regularised, *arguments))
    leaves, structure = jax.tree.flatten(found)
    return list(map(functools.partial(jax.tree.unflatten, structure), zip(*leaves, strict=True)))[: len(lanes)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _solve_in_turn(
    structure: Any, regularised: bool, shared: list[Any], own: tuple[Any, ...], is_wanted: Array
) -> exact.Equilibrium:
    @jax.jit
    def one(swept: list[Any], inverse_temperature: Array, start: Array | None) -> exact.Equilibrium:
        game = joined(structure, swept, shared)
        return exact.solve(game, inverse_temperature, regularised=regularised, initial_mean_field=start)

    def none(*arguments: Any) -> exact.Equilibrium:
        return jax.tree.map(jnp.zeros_like, one.eval_shape(*arguments))

    return lax.map(lambda row: lax.cond(row[0], one, none, *row[1]), (is_wanted, own))


def _solved(problems: Problems, lane: int, start: Any, found: exact.Equilibrium | None) -> _Solved:
    if problems.samples:
        return _estimated(problems, lane, start)
    return _Solved(_from_tables(problems, lane, start, found))


def _estimated(problems: Problems, lane: int, start: Any) -> _Solved:
    game, sharpness = problems.game(lane), float(problems.inverse_temperatures[lane])
    try:
        found = solve_with_tables(game, sharpness, start, samples=problems.samples, regularised=problems.regularised)
        return _Solved(*jax.tree.map(np.asarray, found))
    except ValueError as error:
        # A path may fit in memory where the tables do not. Its run is worth having without errors.
        say_once(f"The runs of {game.name} have no errors, as its tables cannot be estimated: {error}")
    unknown: Any = dict.fromkeys(exact.Equilibrium._fields, np.float64(np.nan)) | {"converged": np.False_}
    tables = np.full(game.allowed.shape, np.nan)
    unknown |= {
        "welfare": np.full(game.sight.leading, np.nan),
        "statistics": game.sight.statistics_of(tables[:, 0], tables),
    }
    return _Solved(exact.Equilibrium(**unknown | {"mean_field": tables[:, 0], "policy": tables, "q_values": tables}))


def _from_tables(problems: Problems, lane: int, start: Any, found: exact.Equilibrium | None) -> exact.Equilibrium:
    """In the runs' precision, unless `found`; again in float64 if that falls short for it, or on a small game."""

    def solve() -> exact.Equilibrium:
        inverse_temperature = float(problems.inverse_temperatures[lane])
        options = {"regularised": problems.regularised, "initial_mean_field": start}
        return jax.device_get(exact.solve(problems.game(lane), inverse_temperature, **options))

    found = solve() if found is None else found
    may_gain = found.drift > _ROUGH if found.converged else found.cause == ROUNDING or is_small(problems.game(lane))
    if jax.enable_x64.value or not may_gain:
        return found
    # Not every function can be read again in another precision.
    with contextlib.suppress(TypeError, ValueError), jax.enable_x64(True):
        precise = solve()
        return precise if precise.converged else found
    return found


@jax.jit
def _exploitability(tables: TabularGame | None, policy: Array, mean_field: Array) -> Any:
    return np.nan if tables is None else exact.exploitability(tables, policy, mean_field)


@Jitted
@jax.vmap
def _errors(mean_field: Array, policy: Array, history: Array, nearest: exact.Equilibrium) -> dict[str, Array]:
    # Errors of μ add up over the populations.
    count = nearest.welfare.size
    errors = {
        "exact_welfare": nearest.welfare,
        **({} if nearest.statistics is None else {"exact_statistics": nearest.statistics}),
        "exact_mean_field": nearest.mean_field,
        "exact_policy": nearest.policy,
        "mean_field_error": count * exact.mean_field_error(mean_field, nearest.mean_field),
        "policy_error": exact.policy_error(policy, nearest.policy),
        "weighted_policy_error": exact.weighted_policy_error(policy, nearest.policy, nearest.mean_field),
        "history_mean_field_error": count * exact.mean_field_error(history, nearest.mean_field[None, :]),
    }
    return {name: jnp.where(nearest.converged, value, jnp.nan) for name, value in errors.items()}
