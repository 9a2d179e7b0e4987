"""Games that can only be sampled: the paper's own setting."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core import validation
from sandbox_jax.core.copies import with_fields
from sandbox_jax.core.operators import Kernel, as_float
from sandbox_jax.core.snapshot import Snapshot, explained, snapshot
from sandbox_jax.games import base
from sandbox_jax.games import populations as blocks
from sandbox_jax.games.arguments import common_fields
from sandbox_jax.games.base import Game, Params
from sandbox_jax.games.labels import LabelsLike, make_labels
from sandbox_jax.games.matching import known_labels
from sandbox_jax.games.sees import declared, sight_of
from sandbox_jax.games.sight import STATES, Sight

# At each mean field the checks take about this many steps, and at least one from each state and action.
_TRIAL_STEPS = 20_000
# A sketch of a small game takes this many steps in all for each trial that is asked for.
_SKETCH_STEPS = 1000
# The steps that are taken together hold about this many numbers, if each builds a row.
_ROW_ENTRIES = 2**16
# Up to this many states every move has a count, which costs little and is found without a search.
_MOST_STATES_COUNTED_WHOLE = 200
# To find the widest row, a few trial steps at every pair pick the pairs that get many.
_FIRST_TRIALS, _CLOSER_PAIRS, _CLOSER_TRIALS = 8, 128, 1024
# A path keeps no more moves than this unasked, which take about 800 MB; but any game gets an ample number of slots.
_MOST_MET_MOVES, _AMPLE_SLOTS, _FEWEST_SLOTS = 2**24, 64, 8
_CALL = "key, state, action, mean_field, params) and returns (next_state, reward"

Step = Callable[[Array, Array, Array, Array, Params], tuple[Any, Any]]


class SimulatedGame(Game):
    """A game known only through a simulator. Build one with `simulated_game`.

    Attributes:
        finds_slots: Whether trial steps settle `met_slots`, again for each new setting.
    """

    step_function: Snapshot | blocks.BlockStep
    finds_slots: bool = eqx.field(static=True, default=False, kw_only=True)

    def step(self, key: Array, state: Array, action: Array, mean_field: Array) -> tuple[Array, Array]:
        """One next state and reward, unchecked."""
        next_state, reward = self.step_function(key, jnp.int32(state), jnp.int32(action), *self.arguments(mean_field))
        return jnp.asarray(next_state), as_float(reward)

    def each_alone(self) -> list[Self]:
        """For each population, the same stacked game with the step of that one alone. Empty if it has none."""
        if not isinstance(whole := self.step_function, blocks.BlockStep):
            return []
        return [with_fields(self, step_function=with_fields(whole, only=each)) for each in range(len(whole.steps))]

    def slot(self, successors: Array | None, state: Array, action: Array, next_state: Array) -> tuple[Array, Array]:
        """A next state's place among the pair's successors, and whether it has one."""
        next_state = next_state.astype(jnp.int32)
        if successors is None:
            slot = jnp.clip(next_state, 0, self.num_states - 1)
            return slot, slot == next_state
        matches = successors[state, action] == next_state
        return matches.argmax().astype(jnp.int32), matches.any()

    def sketch(self, mean_field: Array, trials: int) -> tuple[Kernel, Array]:
        return self.sketch_of(*_trials(self, mean_field, _SKETCH_STEPS * trials, trials)[:2])

    def sketch_of(self, next_states: Array, rewards: Array) -> tuple[Kernel, Array]:
        """The `sketch` from trial steps [S, A, trials]."""
        arrivals = jnp.clip(next_states.astype(jnp.int32), 0, self.num_states - 1)
        kernel = Kernel(jnp.full_like(rewards, 1 / rewards.shape[-1]), arrivals)
        return kernel, jnp.where(self.allowed, rewards.mean(-1), -jnp.inf)

    def sketch_size(self, trials: int) -> int:
        return trials * max(_SKETCH_STEPS, self.allowed.size)

    def has_faults(self, mean_field: Array) -> Array:
        return jnp.bool_(True) if self.finds_slots else jnp.stack(_trials(self, mean_field)[2:]).any()

    def _fitted(self) -> Self:
        if not self.finds_slots or validation.is_traced(widest := _most_next_states(jax.device_put(self))):
            return self
        slots = _slots_for(int(widest), *self.allowed.shape)
        base.require_fit(self.num_states, self.num_actions, slots or self.num_states)
        return with_fields(self, met_slots=slots)

    def _check_shapes(self, moves: tuple[int, int, int]) -> None:
        def first_step(game: SimulatedGame) -> tuple[Array, Array]:
            return game.step(some_key(), jnp.int32(0), jnp.int32(0), game.some_mean_field())

        with explained("step", _CALL):
            outcome = jax.eval_shape(first_step, self)
        _require_outcome(*outcome)

    def _check_values(self, where: str, mean_field: Array) -> None:
        next_states, rewards, bad_states, bad_rewards = _trials(self, mean_field)
        if trial := base.first_fault(bad_states):
            rule = f"states run from 0 to {self.sight.num_states - 1}"
            rule = rule if self.successor_function is None else "that is not among its successors"
            stray = blocks.as_given(int(next_states[trial]), self.states)
            raise ValueError(f"step from {self.describe_pair(*trial[:2])}, {where}, returned state {stray}: {rule}.")
        if trial := base.first_fault(bad_rewards):
            raise ValueError(
                f"step from {self.describe_pair(*trial[:2])}, {where}, returned the reward {rewards[trial]}: "
                "it must be finite."
            )


def _require_outcome(next_state: Any, reward: Any) -> None:
    if next_state.shape or reward.shape or jnp.issubdtype(next_state.dtype, jnp.inexact):
        raise ValueError(
            f"step returned a next state of type {next_state.dtype} and shape {next_state.shape}, and a reward "
            f"of shape {reward.shape}: it must return (next_state, reward), one integer and one number."
        )


def some_key() -> Array:
    """One of the kind that a run hands to `step`, whatever JAX's default is."""
    return jax.random.key(0, impl="threefry2x32")


def blank_mean_field(blank: SimulatedGame) -> jax.ShapeDtypeStruct:
    """The shape and type of a mean field, from those of a game."""
    return jax.ShapeDtypeStruct(blank.sight.shape, blank.initial_distribution.dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _trials(game: SimulatedGame, mean_field: Array, steps: int = _TRIAL_STEPS, fewest: int = 1) -> tuple[Array, ...]:
    """Next states and rewards [S, A, trials], and which of each are faults."""
    count = max(steps // game.allowed.size, fewest)
    outcomes = _trials_at(game, mean_field, jnp.arange(game.allowed.size, dtype=jnp.int32), count)
    return tuple(outcome.reshape(*game.allowed.shape, count) for outcome in outcomes)


def _trials_at(game: SimulatedGame, mean_field: Array, pairs: Array, count: int) -> tuple[Array, ...]:
    """The same [N, count] at some pairs [N], which are flat indices into [S, A]."""
    successors, size = game.successors(), len(pairs) * count

    def trial(key: Array, state: Array, action: Array) -> tuple[Array, ...]:
        next_state, reward = game.step(key, state, action, mean_field)
        allowed, listed = game.allowed[state, action], game.slot(successors, state, action, next_state)[1]
        return next_state, reward, allowed & ~listed, allowed & ~jnp.isfinite(reward)

    given = jax.random.split(some_key(), size), *divmod(pairs.repeat(count), game.num_actions)
    return tuple(outcome.reshape(len(pairs), count) for outcome in in_pieces(game, trial, *given))


def steps_at_once(game: SimulatedGame) -> int:
    """How many steps XLA may take together, given that one step may itself build a row of S probabilities."""
    return max(_ROW_ENTRIES // game.num_states, 1)


def in_pieces(game: SimulatedGame, step: Callable[..., Any], *arrays: Array) -> Any:
    """`vmap` of a function that calls the simulator over arrays [N]. The pieces are of one size, and compiled once."""
    pieces = -(-(size := len(arrays[0])) // steps_at_once(game))
    places = jnp.minimum(jnp.arange(pieces * -(-size // pieces)).reshape(pieces, -1), size - 1)
    outcomes = jax.lax.map(lambda piece: jax.vmap(step)(*piece), [array[places] for array in arrays])
    return jax.tree.map(lambda outcome: outcome.ravel()[:size], outcomes)


@jax.jit
def _most_next_states(game: SimulatedGame) -> Array:
    """The most distinct next states that the trial steps of one pair show, at the uniform mean field."""

    def distinct(pairs: Array, count: int) -> Array:
        arrivals = jnp.sort(_trials_at(game, uniform, pairs, count)[0].astype(jnp.int32))
        return jnp.where(game.allowed.ravel()[pairs], 1 + (arrivals[:, 1:] != arrivals[:, :-1]).sum(-1), 0)

    uniform = as_float(game.sight.of_law(game.even_law()))
    # Pairs that tie are taken from all over the game.
    every = jnp.asarray(np.random.default_rng(0).permutation(game.allowed.size), jnp.int32)
    widest = every[jnp.argsort(-distinct(every, _FIRST_TRIALS))[:_CLOSER_PAIRS]]
    return distinct(widest, _CLOSER_TRIALS).max()


def _slots_for(next_states: int, num_states: int, num_actions: int) -> int:
    """B for rows that hold so many beside their own state and the spare quarter; 0 if all S would cost little more."""
    slots = max(1 << (4 * (next_states + 1) // 3 - 1).bit_length(), _FEWEST_SLOTS)
    slots = min(slots, max(_MOST_MET_MOVES // (num_states * num_actions), _AMPLE_SLOTS))
    return 0 if 2 * slots >= num_states else slots


def simulated_game(
    step: Step | Sequence[Step] | Mapping[str, Step],
    *,
    discount: Any,
    num_states: int | None = None,
    num_actions: int | None = None,
    params: Params | None = None,
    sees: Any = STATES,
    populations: Any = None,
    successors: Any = None,
    kept_successors: int | None = None,
    allowed: Any = None,
    initial_distribution: Any = None,
    states: LabelsLike = None,
    actions: LabelsLike = None,
    rules: Mapping[str, validation.Rule] | None = None,
    name: str = "simulated_game",
) -> SimulatedGame:
    """A game from its simulator, checked on trial steps. The other arguments are those of `tabular_game`.

    Args:
        step: A JAX function (key, state, action, mean_field, params) → (next_state, reward) for one agent.
            States and actions are integers from 0, and the key is new at each step. The reward may be random.
            With `populations`, a list of one such function for each.
        num_states: S, unless `states` tells it.
        num_actions: A, unless `actions` tells it.
        successors: Integers [S, A, B], all the states that each pair might lead to, if you know them.
        kept_successors: Without those, how many next states a path keeps for each pair, of the ones that it meets.
            By default all S up to 200 states, and past that as many as trial steps call for.
    """
    names = blocks.checked_names(populations)
    if names and callable(step):
        raise ValueError(f"step is one function: give a list of {len(names)}, one for each population.")
    steps: list[Any] = blocks.each_own("step", step, names) if names else [step]
    if not all(map(callable, steps)):
        raise ValueError(f"step = {validation.shown(step)} is not allowed: it must be a function.")
    state_labels, action_labels = (
        make_labels("states", states, num_states),
        make_labels("actions", actions, num_actions),
    )
    if state_labels is None or action_labels is None:
        key = "states" if state_labels is None else "actions"
        raise ValueError(f"num_{key} is missing: a simulator cannot tell it, so give num_{key} or {key}.")
    known = known_labels(state_labels, action_labels, names)
    sight = sight_of(sees, declared(sees, known, names), state_labels.size, action_labels.size, names)
    size, slots = sight.count * state_labels.size, 0
    finds_slots = successors is None and kept_successors is None and size > _MOST_STATES_COUNTED_WHOLE
    if kept_successors is not None:
        if successors is not None:
            raise ValueError("kept_successors must be left out: a path keeps all the successors that are listed.")
        slots = validation.fixed("kept_successors", kept_successors, dataclasses.replace(validation.COUNT, low=4))
    elif finds_slots:
        # These stay if the game's numbers are traced, so that no trial can be looked at.
        slots = _slots_for(size, size, action_labels.size)
    labels, slots = (state_labels, action_labels), 0 if slots >= size else slots
    fields = common_fields(
        *labels, discount, params, rules, initial_distribution, allowed, successors, known, sight, slots
    )
    function = _step_function(steps, sight, fields["params"])
    return SimulatedGame(name=name, step_function=function, finds_slots=finds_slots, **fields).checked().apart()


def _step_function(steps: list[Step], sight: Sight, params: Params) -> Snapshot | blocks.BlockStep:
    """That of the stacked game, from one for each population."""
    arguments = (some_key(), np.int32(0), np.int32(0), np.ones(sight.shape), params)
    own = [snapshot("step", _CALL, each, *arguments) for each in steps]
    if not sight.populations:
        return own[0]
    for each in own:
        with explained("step", _CALL):
            next_state, reward = jax.eval_shape(lambda each=each: tuple(map(jnp.asarray, each(*arguments))))
        _require_outcome(next_state, reward)
    return blocks.BlockStep(tuple(own), sight.num_states)
