"""A simulator's step in three stages, by what each part of it depends on.

1. What depends on neither the key nor the agent, such as log μ, is computed by JAX, once for a block of steps. Its
   results are the kernel's tables.
2. `draw` is what depends on the key too. It needs no earlier step, so it can be done for many steps at once.
3. `move` is the rest.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sandbox_jax.core import devices, tracing, validation
from sandbox_jax.core.graphs import Graph
from sandbox_jax.core.operators import as_float
from sandbox_jax.games.simulated import SimulatedGame, some_key
from sandbox_jax.sampling import noise
from sandbox_jax.sampling.native.build import Headers
from sandbox_jax.translation.code import INDEX, Array, UntranslatableError, type_name
from sandbox_jax.translation.operations import translated
from sandbox_jax.translation.printing import printed

# Constants of up to this many entries are written into the code, where the compiler can work with their values.
_MOST_WRITTEN = 64
# Noise of more entries is drawn where it is used, so that it need not be stored.
_MOST_DRAWN_AHEAD = 512
# A GPU's kernel takes about 500 arguments.
_MOST_TABLES = 400
# By whether it is for the CPU. A GPU sets this much aside for each thread that it could ever run.
_MOST_BYTES_PER_PATH = {True: 2**22, False: 2**13}
# As in simulator_cpu.cc.
_DRAWN_VECTORS = 4
_DRAW = "const Model& __restrict__ model, const Clocks& __restrict__ clocks, Noise& __restrict__ noise"
_MOVE = "const Model& __restrict__ model, const Noise& __restrict__ noise, int shift, Agents& __restrict__ agents"
_WORD = np.dtype(np.uint32)


def stages_of(game: SimulatedGame) -> "Stages":
    """Games that differ only in their numbers share these."""
    return _stages(tracing.flattened(game)[1], jax.threefry_partitionable.value)


@functools.lru_cache(maxsize=32)
def _stages(signature: tracing.Signature, _: bool) -> "Stages":
    # The caller may be tracing.
    with jax.core.eval_context(), jax.default_device(devices.host_device()):
        return Stages(signature.structure.unflatten(signature.shapes)[0][0])


class Stages:
    def __init__(self, blank: SimulatedGame) -> None:
        def step(numbers: Any, key: jax.Array, agent: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            next_state, reward = numbers[0].step(key, *agent, numbers[1])
            return next_state.astype(jnp.int32), reward

        graph = Graph(step, (blank, blank.initial_distribution), some_key(), (np.int32(0), np.int32(0)))
        if graph.has_effects:
            raise UntranslatableError("prints, or calls Python")
        numbers, key, agent = graph.inputs
        changing, given = graph.reached(key + agent), graph.reached(numbers)
        steady = graph.border(changing, graph.outputs)
        written = [each for each in steady if each not in given and graph.types[each].size <= _MOST_WRITTEN]
        large = {each for each in changing if graph.types[each].size > _MOST_DRAWN_AHEAD}
        self._graph, self._tables = graph, [each for each in steady if each not in written]
        self._written = dict(zip(written, jax.jit(lambda: graph.run({}, written))(), strict=True))
        self._noise = [each for each in graph.border(graph.reached(agent) | large, graph.outputs) if each in changing]
        if len(self._tables) > _MOST_TABLES:
            raise UntranslatableError(f"reads over {_MOST_TABLES} arrays and params")
        self.headers = functools.cache(self._headers)

    def tables(self, game: SimulatedGame, mean_field: jax.Array) -> list[jax.Array]:
        """The first stage at a mean field [S], as flat arrays."""
        numbers = dict(zip(self._graph.inputs[0], tracing.flattened(game, mean_field)[0], strict=True))
        return [_packed(each).ravel() for each in self._graph.run(numbers, self._tables)]

    def _headers(self, for_cpu: bool) -> Headers:
        """The files that simulation.h includes."""
        real = as_float(0).dtype
        tables = self._arrays(self._tables, "t", "model.{}.at({{0}}, lane)", "model.{}.shared_at({{0}}, lane)")
        clock = [(Array("keys", _WORD, 2, "clocks.keys[{0}][lane]"), (2,))]
        clock += [(Array(name, _WORD, 1, f"clocks.{name}[lane]"), ()) for name in ("episodes", "steps")]
        agent = [(Array(name, INDEX, 1, f"agents.{name}[lane]"), ()) for name in ("states", "actions")]
        drawn = [Array("action_draws", INDEX, 1, "noise.action_draws[0][lane]")]
        drawn += [array for array, _ in self._arrays(self._noise, "n", "noise.{}[{{0}}][lane]")]
        moved = [Array(name, kind, 1, f"agents.{name}[lane]") for name, kind in (("next_states", INDEX), ("rewards", real))]
        draw = translated(self._draw, clock + tables, drawn)
        move = translated(self._move, agent + tables + self._arrays(self._noise, "n", "noise.{}[{{0}}][shift + lane]"), moved)
        functions = {
            f"WIDE void draw({_DRAW})" if for_cpu else f"ALONE void draw({_DRAW}, int lane)": printed(draw, drawn, _DRAWN_VECTORS * for_cpu),
            f"ALONE void move({_MOVE}, int lane)": printed(move, moved, 0),
        }
        functions |= {f"WIDE void move({_MOVE})": printed(move, moved, 1)} if for_cpu else {}
        lines = ["struct Noise {", *(f"{type_name(each.kind)} {each.name}[{each.size}][kDrawn];" for each in drawn), "};"]
        lines += [f"{start} {{\n{body.text}\n}}" for start, body in functions.items()]
        room = sum(each.size * each.kind.itemsize for each in drawn) + max(each.bytes_per_lane for each in functions.values())
        if room > _MOST_BYTES_PER_PATH[for_cpu]:
            raise UntranslatableError(f"holds arrays of {room:,} bytes, over the {_MOST_BYTES_PER_PATH[for_cpu]:,} allowed")
        listed = (f"X({each.name}, {type_name(each.kind)}, {each.size}, {place})" for place, (each, _) in enumerate(tables))
        summary = f"constexpr int kTables = {len(tables)};\n#define EACH_TABLE(X) {' '.join(listed)}\n"
        return ("tables.h", summary), ("translated.h", "\n".join([*lines, ""]))

    def _draw(self, key: jax.Array, episode: jax.Array, step: jax.Array, *tables: jax.Array) -> list[jax.Array]:
        given = self._given(self._tables, tables) | {self._graph.inputs[1][0]: noise.simulator_keys(key, episode, step)}
        return [noise.draws(key, episode, step)[0], *map(_packed, self._graph.run(given, self._noise))]

    def _move(self, state: jax.Array, action: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        agent = dict(zip(self._graph.inputs[2], (state, action), strict=True))
        return self._graph.run(self._given(self._tables + self._noise, arrays) | agent, self._graph.outputs)

    def _given(self, values: list[int], arrays: Sequence[jax.Array]) -> dict[int, Any]:
        pairs = zip(values, arrays, strict=True)
        return self._written | {value: _unpacked(array, self._graph.types[value]) for value, array in pairs}

    def _arrays(self, values: list[int], letter: str, *accesses: str) -> list[tuple[Array, tuple[int, ...]]]:
        blanks = [jax.eval_shape(_packed, self._graph.types[value]) for value in values]
        names = [f"{letter}{place}" for place in range(len(values))]
        return [
            (Array(name, blank.dtype, math.prod(blank.shape), *(each.format(name) for each in accesses)), blank.shape)
            for name, blank in zip(names, blanks, strict=True)
        ]


def _packed(value: Any) -> jax.Array:
    """A value as numbers of 32 or 64 bits, which is all that the stages hand each other."""
    if validation.is_key(value):
        if value.dtype != some_key().dtype:
            raise UntranslatableError("makes keys of another generator than Threefry")
        return jax.random.key_data(value)
    value = jnp.asarray(value)
    return value.astype(jnp.int32) if value.dtype.kind in "biu" and value.dtype.itemsize < 4 else value


def _unpacked(array: jax.Array, like: Any) -> jax.Array:
    return jax.random.wrap_key_data(array, impl="threefry2x32") if validation.is_key(like) else array.astype(like.dtype)
