"""A game with tables that stands in for a simulator near one mean field, the anchor.

At the anchor its tables are the sampled ones. They follow μ in two ways. Whatever the rewards compute smoothly from μ,
such as log μ(s), is computed just so, with the draws and the choices of a few trial steps held as they fell at the
anchor. The rest, which is all of the kernel's dependence, is taken to be linear, with slopes from tables that were
sampled at other mean fields.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import sparse

from sandbox_jax.core import tracing, validation
from sandbox_jax.core.graphs import Graph, Operation
from sandbox_jax.core.operators import MOST_MATRIX_STATES, as_float, normalised
from sandbox_jax.games.base import require_fit
from sandbox_jax.games.simulated import SimulatedGame, blank_mean_field, some_key
from sandbox_jax.games.tabular import TabularGame

# The smooth part takes about this many trial steps, and at least one from each pair.
_SMOOTH_STEPS = 2**12
# Operations on real numbers that jump, or that hide others which may.
_NOT_SMOOTH = {"floor", "ceil", "round", "sign", "rem", "while", "scan", "cond", "stop_gradient", "ffi_call"}


class Slope(NamedTuple):
    """The tables [S · A, S + 1] change by `change` for each unit of direction · field, where the direction is [K]."""

    direction: np.ndarray
    change: sparse.csr_array


def smooth_part(game: SimulatedGame) -> "SmoothPart":
    """Games that differ only in their numbers share it, and so their compiled programs."""
    return _smooth_part(tracing.flattened(game)[1])


@functools.lru_cache(maxsize=32)
def _smooth_part(signature: tracing.Signature) -> "SmoothPart":
    return SmoothPart(signature.structure.unflatten(signature.shapes)[0][0])


class SmoothPart:
    """The mean rewards [S, A] of a few trial steps, as a smooth function of μ.

    Attributes:
        needs_slopes: Whether μ acts on the simulator in any other way.
        moves_follow: Whether it acts on the next state.
        is_whole: Whether the stand-in is as good at every mean field as at the anchor.
    """

    def __init__(self, blank: SimulatedGame) -> None:
        def trial_steps(game: SimulatedGame, mean_field: Array, key: Array) -> tuple[Array, Array]:
            def of_pair(state: Array, action: Array, keys: Array) -> tuple[Array, Array]:
                next_states, rewards = jax.vmap(game.step, (0, None, None, None))(keys, state, action, mean_field)
                return next_states, rewards.mean()

            keys = jax.random.split(key, (game.allowed.size, max(_SMOOTH_STEPS // game.allowed.size, 1)))
            states, actions = jnp.indices(game.allowed.shape, jnp.int32).reshape(2, -1)
            return jax.vmap(of_pair)(states, actions, keys)

        def is_smooth(operation: Operation) -> bool:
            name, types = operation.equation.primitive.name, graph.types
            if (
                name in _NOT_SMOOTH
                or "callback" in name
                or any(validation.is_key(types[each]) for each in operation.inputs)
            ):
                return False
            is_real = all(jnp.issubdtype(types[each].dtype, jnp.floating) for each in operation.outputs)
            return is_real and has_derivative(operation)

        def has_derivative(operation: Operation) -> bool:
            def slope(given: dict[int, Array]) -> Any:
                moving = {each: given[each] for each in given if each in following and given[each].dtype.kind == "f"}
                return jax.jvp(lambda moving: graph.run(given | moving, operation.outputs), (moving,), (moving,))

            try:
                jax.eval_shape(slope, {each: graph.types[each] for each in operation.inputs})
            except (NotImplementedError, TypeError, ValueError):
                return False
            return True

        self._graph = graph = Graph(trial_steps, blank, blank_mean_field(blank), some_key(), keeps_derivatives=True)
        (moves, rewards), (_, mean_field, key) = graph.outputs, graph.inputs
        following = graph.reached(mean_field)
        smooth = graph.reached(mean_field, is_smooth)
        self._held = graph.border(smooth, [rewards])
        self.moves_follow = moves in following
        self.needs_slopes = self.moves_follow or bool(following.intersection(self._held))
        self.is_whole = not self.needs_slopes and not (
            rewards in smooth and graph.reached(key).intersection(self._held)
        )
        self._hold = jax.jit(self._held_values)

    def at(self, game: SimulatedGame, anchor: np.ndarray) -> Partial:
        """The function, as the trial steps fell at a mean field."""
        return Partial(self._rewards, self._hold(tracing.flattened(game, anchor)[0]))

    def _held_values(self, leaves: list[Array]) -> list[Array]:
        inputs = [each for argument in self._graph.inputs for each in argument]
        return list(
            map(jnp.asarray, self._graph.run(dict(zip(inputs, [*leaves, some_key()], strict=True)), self._held))
        )

    def _rewards(self, held: list[Array], mean_field: Array) -> Array:
        given = dict(zip(self._held, held, strict=True)) | {self._graph.inputs[1][0]: mean_field}
        return self._graph.run(given, self._graph.outputs[1:])[0]


class StandIn:
    """`tables` [S · A, S + 1] were sampled at the anchor, a field [K]. There is room for so many slopes."""

    def __init__(
        self, game: SimulatedGame, anchor: np.ndarray, tables: sparse.csr_array, slopes: Sequence[Slope], room: int
    ) -> None:
        self.anchor, self.tables, self.slopes, self._room = anchor, tables, list(slopes), room
        self._game, self._part = game, smooth_part(game)
        self._smooth = self._part.at(game, game.sight.shown(anchor))

    def miss(self, field: np.ndarray, tables: sparse.csr_array) -> sparse.csr_array:
        """What tables that were sampled at another field have more than the stand-in there."""
        rewards = sparse.csr_array((self._smooth_at(field) - self._smooth_at(self.anchor))[:, None])
        foreseen = self.tables + sparse.hstack(
            [sparse.csr_array((rewards.shape[0], self._game.num_states)), rewards], "csr"
        )
        return tables - sum((each.change * (each.direction @ (field - self.anchor)) for each in self.slopes), foreseen)

    def game(self, tables: sparse.csr_array | None = None) -> TabularGame:
        """The stand-in; or with other tables at the anchor, which have no moves but its own."""
        game, (size, actions) = self._game, self._game.allowed.shape
        every = [self.tables if tables is None else tables, *(each.change for each in self.slopes)]
        moving = [each[:, :size] for each in (every if self._part.moves_follow else every[:1])]
        successors, weights = _as_lists(sum(map(abs, moving), self.tables[:, :size]), moving)
        rewards = np.stack([each[:, [size]].toarray()[:, 0] for each in every])
        rewards[0] -= self._smooth_at(self.anchor)
        # Its functions get the mean field, of which each entry is one of the field's, stretched.
        low, high, anchor = (
            np.ravel(game.sight.shown(each)) for each in (0 * self.anchor, 0 * self.anchor + 1, self.anchor)
        )
        directions = np.reshape([each.direction / (high - low) for each in self.slopes], (-1, len(anchor)))

        def linear(parts: np.ndarray, room: int) -> Partial:
            # Unused room keeps the shapes, and so the compiled solver.
            padded = (
                np.pad(each, [(0, room - len(each))] + [(0, 0)] * (each.ndim - 1))
                for each in (directions[:room], parts[1:])
            )
            return Partial(_linear, parts[0], anchor, *padded)

        shape, kept = (
            (size, actions),
            ("discount", "initial_distribution", "allowed", "name", "states", "actions", "sight"),
        )
        transition: Any = Partial(
            _rows, linear(weights.reshape(len(weights), *shape, -1), self._room * self._part.moves_follow)
        )
        reward: Any = Partial(_rewards, linear(rewards.reshape(-1, *shape), self._room), self._smooth)
        listed: Any = None if successors is None else Partial(_listed, successors.reshape(*shape, -1))
        functions = {"transition_function": transition, "reward_function": reward, "successor_function": listed}
        return TabularGame(**{name: getattr(game, name) for name in kept}, params={}, rules=(), **functions)

    def _smooth_at(self, field: np.ndarray) -> np.ndarray:
        rewards = _called(self._smooth, self._game.arguments(as_float(self._game.sight.shown(field)))[0])
        return np.where(np.ravel(self._game.allowed), np.asarray(rewards, float), 0)


@jax.jit
def _called(function: Partial, mean_field: Array) -> Array:
    return function(mean_field)


def _as_lists(met: sparse.csr_array, matrices: list[sparse.csr_array]) -> tuple[np.ndarray | None, np.ndarray]:
    """The successors [S · A, B] that were `met` [S · A, S], or None for all S; and the matrices' entries at those."""
    (pairs, size), lengths = met.shape, np.diff(met.indptr)
    # A power of two seldom changes from one sampling to the next.
    width = 1 << (int(lengths.max()) - 1).bit_length()
    width = size if size <= MOST_MATRIX_STATES or 2 * width >= size else width
    require_fit(size, pairs // size, width)
    if width == size:
        return None, np.stack([each.toarray() for each in matrices])
    is_used = np.arange(width) < lengths[:, None]
    successors, weights = np.zeros((pairs, width), np.int32), np.zeros((len(matrices), pairs, width))
    successors[is_used] = met.indices
    weights[:, is_used] = [each[np.repeat(np.arange(pairs), lengths), met.indices] for each in matrices]
    return successors, weights


def _linear(table: Array, anchor: Array, directions: Array, changes: Array, mean_field: Array) -> Array:
    if not len(directions):
        return table
    return table + jnp.tensordot(directions @ (mean_field.ravel() - anchor), changes, 1)


def _rows(linear: Partial, mean_field: Array, _: Any) -> Array:
    return normalised(jnp.maximum(linear(mean_field), 0))


def _rewards(linear: Partial, smooth: Partial, mean_field: Array, _: Any) -> Array:
    return (table := linear(mean_field)) + smooth(mean_field).reshape(table.shape)


def _listed(successors: Array, _: Any) -> Array:
    return successors
