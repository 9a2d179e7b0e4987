"""A simulator's step in stages, by what each part of it depends on.

1. What depends on neither the key nor the agent, such as log μ, is computed by JAX, once for a block of steps. Its
   results are the kernel's tables.
2. `draw` is what depends on the key too. It needs no earlier step, so it is done for many steps at once.
3. `prepare` is what depends on the agent's state and action instead, such as a row of probabilities. In a long block it
   is done once for each pair, and kept in a memo.
4. `move` is the rest.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core import devices, tracing, validation
from sandbox_jax.core.graphs import Graph
from sandbox_jax.games.simulated import SimulatedGame, blank_mean_field, some_key
from sandbox_jax.sampling import noise
from sandbox_jax.translation.code import UntranslatableError

# Constants of up to this many entries are written into the code, where the compiler can work with their values.
_MOST_WRITTEN = 64
# An array of more entries is computed where it is used, so that it need not be stored.
_MOST_HANDED_ON = 512


def stages_of(game: SimulatedGame) -> "Stages":
    """Games that differ only in their numbers share these."""
    return _stages(tracing.flattened(game)[1], jax.threefry_partitionable.value)


@functools.lru_cache(maxsize=32)
def _stages(signature: tracing.Signature, _: bool) -> "Stages":
    # The caller may be tracing.
    with jax.core.eval_context(), jax.default_device(devices.host_device()):
        return Stages(signature.structure.unflatten(signature.shapes)[0][0])


class Stages:
    """Each stage is a function to a list of arrays.

    Attributes:
        steady: The values that the first stage gives, by their numbers in the step's graph.
        drawn: Likewise for `draw`.
        prepared: Likewise for `prepare`.
        pairs: S · A.
    """

    def __init__(self, blank: SimulatedGame) -> None:
        def step(numbers: Any, key: Array, agent: tuple[Array, Array]) -> tuple[Array, Array]:
            next_state, reward = numbers[0].step(key, *agent, numbers[1])
            return next_state.astype(jnp.int32), reward

        graph = Graph(step, (blank, blank_mean_field(blank)), some_key(), (np.int32(0), np.int32(0)))
        self._graph, self.pairs = graph, blank.allowed.size
        of_numbers, of_key, of_agent = map(graph.reached, graph.inputs)
        changing = of_key | of_agent
        names = (each.equation.primitive.name for each in graph.operations if changing.intersection(each.inputs))
        if graph.has_effects or any("callback" in name for name in names):
            raise UntranslatableError("prints, or calls Python")
        large = {each for each in changing if graph.types[each].size > _MOST_HANDED_ON}
        steady = graph.border(changing, graph.outputs)
        written = [each for each in steady if each not in of_numbers and graph.types[each].size <= _MOST_WRITTEN]
        self._written = dict(zip(written, jax.jit(lambda: graph.run({}, written))(), strict=True))
        self.steady = [each for each in steady if each not in written]
        self.drawn = [each for each in graph.border(of_agent | large, graph.outputs) if each in of_key]
        self.prepared = [
            each for each in graph.border(of_key | large, graph.outputs) if each in of_agent - set(graph.inputs[2])
        ]

    def blanks(self, values: list[int]) -> list[jax.ShapeDtypeStruct]:
        """The arrays that stand for some values."""
        return [jax.eval_shape(_packed, self._graph.types[value]) for value in values]

    def tables(self, game: SimulatedGame, mean_field: Array) -> list[Array]:
        """The first stage at a mean field [S], as flat arrays."""
        numbers = dict(zip(self._graph.inputs[0], tracing.flattened(game, mean_field)[0], strict=True))
        return [_packed(each).ravel() for each in self._graph.run(numbers, self.steady)]

    def draw(self, key: Array, episode: Array, step: Array, *tables: Array) -> list[Array]:
        """The draw for the action comes first."""
        given = self._given(self.steady, tables) | {self._graph.inputs[1][0]: noise.simulator_keys(key, episode, step)}
        return [noise.draws(key, episode, step)[0], *map(_packed, self._graph.run(given, self.drawn))]

    def prepare(self, *arrays: Array) -> list[Array]:
        """From the state, the action and the tables."""
        return list(
            map(_packed, self._graph.run(self._given(self._graph.inputs[2] + self.steady, arrays), self.prepared))
        )

    def move(self, *arrays: Array) -> list[Array]:
        """From those, the noise, and optionally what `prepare` gives; to the next state and the reward."""
        values = self._graph.inputs[2] + self.steady + self.drawn + self.prepared
        return self._graph.run(self._given(values[: len(arrays)], arrays), self._graph.outputs)

    def _given(self, values: list[int], arrays: Sequence[Array]) -> dict[int, Any]:
        pairs = zip(values, arrays, strict=True)
        return self._written | {value: _unpacked(array, self._graph.types[value]) for value, array in pairs}


def _packed(value: Any) -> Array:
    """A value as numbers of 32 or 64 bits, which is all that the stages hand each other."""
    if validation.is_key(value):
        if value.dtype != some_key().dtype:
            raise UntranslatableError("makes keys of another generator than Threefry")
        return jax.random.key_data(value)
    value = jnp.asarray(value)
    return value.astype(jnp.int32) if value.dtype.kind in "biu" and value.dtype.itemsize < 4 else value


def _unpacked(array: Array, like: Any) -> Array:
    return jax.random.wrap_key_data(array, impl="threefry2x32") if validation.is_key(like) else array.astype(like.dtype)
