"""The sequential loops: walking a path, Q-learning along it, and counting its moves.

XLA:CPU compiles a loop as one kernel only while its body touches under 1 KiB and has no scatter, and it
recomputes a value for each array written. So each loop reads single entries and writes one array.

L is the number of lanes, and C the room in a chunk, of which `steps` < C are taken. A move is a flat index
into [S, A, B]. `arrivals` [L, S·A·B + S] holds the state that each move leads to, then every state itself, so
that a start reads like a move. It is empty for a dense kernel, where a move's last index is that state.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from sandbox_jax.estimation.slots import slot_in
from sandbox_jax.sampling import inversion, lanes
from sandbox_jax.sampling.lanes import Flat, index, load, store

# The most thresholds, and the most Q-values, that are read at once.
_THRESHOLD_PIECE = 4
_ROW_PIECE = 8


def paired(action_draws: Array, move_draws: Array) -> Array:
    """Both draws of each step in one array, as the bits of a complex number's parts.

    For two arrays XLA would run the generator twice.
    """
    return lax.complex(*(lax.bitcast_convert_type(draws, jnp.float32) for draws in (action_draws, move_draws)))


def _arrival(arrivals: Flat, lane: Array, move: Array, num_states: int) -> Array:
    return arrivals.read(lane, move) if arrivals.width else lax.rem(move, index(num_states))


def _row_max(flat: Array, first: Array, width: int) -> Array:
    def piece_max(at: Array) -> Array:
        # A comparison is cheaper than `maximum`, which must pass NaN on. A NaN stays in its own entry.
        entries = jnp.unstack(load(flat, at, min(width, _ROW_PIECE)), axis=-1)
        return functools.reduce(lambda x, y: lax.select(x > y, x, y), entries)

    if width <= _ROW_PIECE:
        return piece_max(first)
    return lax.fori_loop(
        index(0),
        index((width - 1) // _ROW_PIECE),
        lambda piece, best: jnp.maximum(best, piece_max(first + piece * index(_ROW_PIECE))),
        piece_max(first + index(width - _ROW_PIECE)),
    )


@lanes.over_lanes
def walk(
    steps: Array,
    state: Array,
    draws: Array,
    action_thresholds: Array,
    move_thresholds: Array,
    arrivals: Array,
) -> Array:
    """The moves [L, C] of each lane from its state [L].

    The draws [L, C] are `paired`, and the thresholds are [L, S, A] and [L, S, A, B].
    """
    count = lanes.count(state, draws, action_thresholds, move_thresholds, arrivals)
    num_states, room = action_thresholds.shape[1], draws.shape[1]
    start = state.astype(index) + index(max(arrivals.shape[1] - num_states, 0))
    trail = Flat(jnp.broadcast_to(start[:, None], (count, room)))
    noise, policy, kernel, arrival = map(Flat, (draws, action_thresholds, move_thresholds, arrivals))

    def search(table: Flat, lane: Array, row: Array, bits: Array) -> Array:
        draw = lax.bitcast_convert_type(bits, jnp.int32)
        return inversion.search(table, lane, row, draw, _THRESHOLD_PIECE, as_vector=count > 1)

    def step(lane: Array, t: Array, moves: Array) -> Array:
        # At t = 0 the unsigned t − 1 wraps, and the last slot, which no step writes, gives the start.
        last = load(moves, trail.origin(lane) + jnp.minimum(t - index(1), index(room - 1)))
        both = noise.read(lane, t)
        pair = search(policy, lane, _arrival(arrival, lane, last, num_states), both.real)
        return store(moves, trail.origin(lane) + t, search(kernel, lane, pair, both.imag))

    return lanes.for_each_step(step, count, steps[0], room - 1, trail.entries).reshape(count, room)


@lanes.over_lanes
def q_learn(
    steps: Array,
    q_values: Array,
    moves: Array,
    arrivals: Array,
    rewards: Array,
    step_sizes: Array,
    discount: Array,
) -> Array:
    """Q [L, S, A] after Q(s, a) ← Q(s, a) + β (r + ρ max Q(s', ·) − Q(s, a)) for each of the moves [L, C].

    The rewards r are a table [L, S, A] or one for each step [L, C]. The step sizes β are [L, C], and ρ is [L].
    If the arrivals are [L, C, 1], one for each step, the moves are flat indices into [S, A].
    """
    count = lanes.count(q_values, moves, arrivals, rewards, step_sizes, discount)
    shape = _, num_states, num_actions = (count, *q_values.shape[1:])
    width = (arrivals.shape[1] - num_states) // (num_states * num_actions) if arrivals.size else num_states
    width = 1 if (is_by_step := arrivals.ndim == 3) else width
    table, trail, arrival, reward, step_size, rho = map(
        Flat, (jnp.broadcast_to(q_values, shape), moves, arrivals, rewards, step_sizes, discount)
    )

    def step(lane: Array, t: Array, q: Array) -> Array:
        move = trail.read(lane, t)
        pair = lax.div(move, index(width))
        ahead = table.origin(lane) + _arrival(arrival, lane, t if is_by_step else move, num_states) * index(num_actions)
        target = reward.read(lane, pair if rewards.ndim == 3 else t)
        target += rho.read(lane, index(0)) * _row_max(q, ahead, num_actions)
        old = load(q, table.origin(lane) + pair)
        return store(q, table.origin(lane) + pair, old + step_size.read(lane, t) * (target - old))

    return lanes.for_each_step(step, count, steps[0], moves.shape[1] - 1, table.entries).reshape(shape)


@lanes.over_lanes
def count_moves(steps: Array, counts: Array, moves: Array) -> Array:
    """Counts [L, S, A, B] with 1 added for each of the moves [L, C]."""
    shape = (lanes.count(counts, moves), *counts.shape[1:])
    table, trail = Flat(jnp.broadcast_to(counts, shape)), Flat(moves)

    def step(lane: Array, t: Array, counts: Array) -> Array:
        at = table.origin(lane) + trail.read(lane, t)
        return store(counts, at, load(counts, at) + 1)

    return lanes.for_each_step(step, shape[0], steps[0], moves.shape[1] - 1, table.entries).reshape(shape)


@lanes.over_lanes
def meet(steps: Array, met: Array, pairs: Array, next_states: Array, times: Array) -> tuple[Array, Array]:
    """The rows [L, S, A, B] of `estimation.slots` after some steps [L, C], and the steps' moves [L, C]."""
    shape = count, *_, width = (lanes.count(met, pairs, next_states, times), *met.shape[1:])
    table, trail = Flat(jnp.broadcast_to(met, shape)), Flat(jnp.zeros((count, pairs.shape[1]), index))
    pair, arrival, time = map(Flat, (pairs, next_states.astype(met.dtype), times))

    def step(lane: Array, t: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        (met, moves), start, state = loop, pair.read(lane, t) * index(width), arrival.read(lane, t)
        row = load(met, table.origin(lane) + start, width)
        move = start + jnp.vectorize(slot_in, signature="(b),(),()->()")(row, state, time.read(lane, t)).astype(index)
        return store(met, table.origin(lane) + move, state), store(moves, trail.origin(lane) + t, move)

    met, moves = lanes.for_each_step(step, count, steps[0], pairs.shape[1] - 1, (table.entries, trail.entries))
    return met.reshape(shape), moves.reshape(count, -1)


@lanes.over_lanes
def sarsa(steps: Array, q_values: Array, pairs: Array, rewards: Array, step_sizes: Array, discount: Array) -> Array:
    """Q [L, S, A] after Q(p) ← Q(p) + β (r + ρ Q(p') − Q(p)) for each of the flat pairs p [L, C] and the next, p'."""
    shape = (lanes.count(q_values, pairs, rewards, step_sizes, discount), *q_values.shape[1:])
    table, trail, reward, step_size, rho = map(
        Flat, (jnp.broadcast_to(q_values, shape), pairs.astype(index), rewards, step_sizes, discount)
    )

    def step(lane: Array, t: Array, q: Array) -> Array:
        at, ahead = (table.origin(lane) + trail.read(lane, time) for time in (t, t + index(1)))
        target = reward.read(lane, t) + rho.read(lane, index(0)) * load(q, ahead)
        return store(q, at, load(q, at) + step_size.read(lane, t) * (target - load(q, at)))

    return lanes.for_each_step(step, shape[0], steps[0], pairs.shape[1] - 2, table.entries).reshape(shape)
