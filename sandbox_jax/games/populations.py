"""Read the tables and functions of several populations as those of one game, whose states are in blocks."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import validation
from sandbox_jax.core.operators import as_float
from sandbox_jax.core.snapshot import Snapshot
from sandbox_jax.games import matching
from sandbox_jax.games.labels import Labels, make_labels
from sandbox_jax.games.matching import POPULATION


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blocks(Labels):
    """The states of all populations in a row. Each population has the `own` ones."""

    own: Labels
    populations: tuple[str, ...]

    def describe(self, index: int) -> str:
        population, state = divmod(int(index), self.own.size)
        return f"{self.own.describe(state)} of population {self.populations[population]!r}"


def in_blocks(states: Labels, populations: tuple[str, ...]) -> Labels:
    return Blocks(len(populations) * states.size, own=states, populations=populations) if populations else states


def own_states(states: Labels) -> Labels:
    return states.own if isinstance(states, Blocks) else states


def checked_names(populations: Any) -> tuple[str, ...]:
    if populations is None:
        return ()
    is_list = isinstance(populations, list | tuple | np.ndarray) and np.ndim(populations) == 1
    if not is_list or not len(populations) or not all(isinstance(name, str) for name in populations):
        raise ValueError(
            f"populations = {validation.shown(populations)} is not allowed: it must be a list of names, such as "
            "['prey', 'hunters']."
        )
    return (make_labels("populations", list(populations), None) or Labels(0)).names or ()


def each_own(name: str, given: Any, populations: tuple[str, ...]) -> list[Any]:
    """One entry for each population, from a list, a dict by name, an xarray's `population` or an array's first axis."""
    if POPULATION in getattr(given, "dims", ()):
        parts = list(given.transpose(POPULATION, ...))
        given = (
            dict(zip(given[POPULATION].values.tolist(), parts, strict=True)) if POPULATION in given.coords else parts
        )
    elif validation.is_from(given, "pandas") and hasattr(given, "iloc"):
        first = given.index.get_level_values(0)
        is_numbered = list(first) == list(range(len(first)))
        given = [given.loc[key] for key in first] if is_numbered else {key: given.loc[key] for key in first.unique()}
    if isinstance(given, Mapping):
        if set(given) != set(populations):
            raise ValueError(f"{name} is for {validation.shown(list(given))}: the populations are {list(populations)}.")
        return [given[each] for each in populations]
    count = len(given) if isinstance(given, Sequence) or np.ndim(given) else 1
    if count != len(populations) or not hasattr(given, "__getitem__"):
        found = f"has shape {given.shape}" if hasattr(given, "shape") else f"has {count} entries"
        raise ValueError(f"{name} {found}: it needs a first axis of {len(populations)}, one for each population.")
    return [given[place] for place in range(count)]


def stacked(
    name: str, table: Any, roles: Sequence[str], known: matching.Known, populations: tuple[str, ...], *, may_share: bool
) -> Any:
    """A table [P, S, ...] of numbers, each part matched by its labels. If it `may_share`, one [S, ...] serves all."""
    is_plain = not (isinstance(table, Mapping) or validation.is_from(table, "pandas", "xarray"))
    table = validation.array(name, table) if is_plain else table
    if may_share and not isinstance(table, Mapping) and matching.rank(table, known) == len(roles):
        table = [table] * len(populations)
    parts = [
        validation.array(name, matching.matched(name, each, roles[: matching.rank(each, known)], known))
        for each in each_own(name, table, populations)
    ]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"{name} has the shapes {sorted(shapes)}: all populations have the same states and actions.")
    return (jnp if validation.is_traced(parts) else np).stack(parts)


def merged(table: Any) -> Any:
    """[P, S, ...] to [N, ...]."""
    return table.reshape(-1, *table.shape[2:])


def merged_call(function: Callable[..., Any], *arguments: Any) -> Array:
    return merged(jnp.asarray(function(*arguments)))


def in_block(states: Array, population: Any, size: int, count: int) -> Array:
    """A population's states among all. One that is out of range stays so: `as_given` tells what it was."""
    return jnp.where(states < 0, states, states + size * jnp.where(states < size, population, count - 1))


def as_given(state: int, states: Labels) -> int:
    size = own_states(states).size
    return state if state < 0 else state % size if state < states.size else state - states.size + size


def block_successors(function: Callable[..., Any], params: Any) -> Array:
    """[N, A, B], from a function that gives [P, S, A, B]."""
    listed = jnp.asarray(function(params))
    count, size = listed.shape[:2]
    return merged(in_block(listed, jnp.arange(count)[:, None, None, None], size, count))


class BlockStep(eqx.Module):
    """Takes the step of the population that a state belongs to, or `only` that of one. Each has `size` states."""

    steps: tuple[Snapshot, ...]
    size: int = eqx.field(static=True)
    only: int | None = eqx.field(static=True, default=None)

    def __call__(self, key: Array, state: Array, *rest: Any) -> Any:
        def of_population(place: int) -> tuple[Array, Array]:
            next_state, reward = self.steps[place](key, jnp.clip(state - place * self.size, 0, self.size - 1), *rest)
            return in_block(jnp.int32(next_state), place, self.size, len(self.steps)), as_float(reward)

        if self.only is not None:
            return of_population(self.only)
        return lax.switch(
            state // self.size, [functools.partial(of_population, each) for each in range(len(self.steps))]
        )

    def digest(self, *arguments: Any) -> str:
        return "".join(step.digest(*arguments) for step in self.steps)
