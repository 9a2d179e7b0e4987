"""The one driver: the scan over episodes, with its history, output and verdict."""

import dataclasses
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sandbox_jax.core import devices, memory, validation
from sandbox_jax.core.code_room import make_room
from sandbox_jax.core.copies import unshared
from sandbox_jax.core.operators import MOST_MATRIX_STATES, as_float, in_working_precision, normalised, only_if, select
from sandbox_jax.estimation.shrinkage import ratio
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.learners import Learner
from sandbox_jax.run import history, window
from sandbox_jax.run.history import History, Record
from sandbox_jax.run.questions import TRIALS
from sandbox_jax.run.verdict import Verdict, judge
from sandbox_jax.run.window import Window
from sandbox_jax.sampling.backends import SCAN, Backend, choose_backend, sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.lanes import batch_min
from sandbox_jax.sampling.noise import key_words
from sandbox_jax.sampling.paths import CHUNK, Path

# Beside its state and a copy, a path holds at most so many arrays like its kernel; like a chunk of steps; like a chain
# [S, S]; and like the trial steps of a simulator. Tests hold the sum against what XLA sets aside, on both devices.
_TABLES, _CHUNK_ARRAYS, _MATRICES, _SKETCH_ARRAYS = 6, 8, 8, 3
# A scan cannot end early, so a longer run repeats one of this length, and a pause passes over fewer episodes than this.
_MOST_SCANNED = 512


class RunState(NamedTuple):
    """All that a run needs to go on as if it had never stopped."""

    key: Array
    episodes_done: Array
    position: Array
    learner: Any
    window: Window
    history: History
    record: Record
    backend: Backend
    met: Array | None = None


class Run(NamedTuple):
    """What `learn` returns. With populations, all that is of one population has a leading axis P.

    Attributes:
        mean_field: μ [S], the mean over the last episodes.
        policy: π [S, A], likewise.
        q_values: Q [S, A], likewise; −∞ for actions that are not allowed.
        error_bar: A 95% bound on the L1 error of μ, and of what the game sees of actions; None if the learner gives
            none. It is of the sum over populations.
        samples: The steps that a path has taken so far, as a float.
        verdict: Whether to trust these, from the learner's own data.
        state: Hand it back to `learn` to go on.
        welfare: The mean reward of a step at μ and π, by the rewards that the run has seen.
        statistics: [D], if the game declares any.
    """

    mean_field: Array
    policy: Array
    q_values: Array
    error_bar: Array | None
    samples: Array
    verdict: Verdict
    state: RunState
    welfare: Array
    statistics: Array | None = None

    @property
    def converged(self) -> Array:
        return self.verdict.converged

    @property
    def reached(self) -> Array:
        """[S], whether the path still visits each state. The policy means nothing where it does not."""
        return self.verdict.reached

    def explain(self) -> str:
        """The verdict in words: whether the run converged, and if not, why and what to change."""
        return self.verdict.explain()

    @property
    def history(self) -> History:
        return self.state.history

    @property
    def backend(self) -> str:
        """Which loop took the steps: "native" or "scan"."""
        return self.state.backend.name


def learn(
    game: Game,
    learner: Learner,
    key: Array | None = None,
    *,
    state: RunState | None = None,
    record: Record | None = None,
    until: Any = None,
    backend: str = "auto",
) -> Run:
    """Learn a game's equilibrium along one sample path. Pure: it works inside `jit` and `vmap`.

    Args:
        game: The game.
        learner: The algorithm. Its `episodes` is the length of the whole run, however often that is paused.
        key: The seed of a new run, such as `jax.random.key(0)`.
        state: An earlier `run.state` to go on from. It holds its own key and `record`.
        record: Which history to keep; by default the mean field, at most 300 times.
        until: Pause after this episode. Changing it does not recompile.
        backend: "native" for the compiled kernel, "scan" for plain JAX, or "auto" for the kernel where it can run.
    """
    given, learner = checked_game(game), checked_learner(learner)
    make_room()
    game = counted_for(learner, given.stacked())
    until = learner.episodes if until is None else validation.COUNT("until", until)
    if state is not None:
        _require_resumable(game, learner, state, record, until)
        state = state._replace(history=history.stacked(state.history)) if given.is_apart else state
    elif key is None:
        raise ValueError("key is missing: give one, such as jax.random.key(0), or a state to go on from.")
    # A card takes one path's steps several times as slowly as a core.
    with devices.where_one_is_soonest((game, learner, key, state, until)) if backend == "auto" else nullcontext():
        if state is None:
            words, record = key_words(key), fitted_record(record, learner)
            checked_path_bytes(game, learner, record)
            state = start(game, learner, words, record)
        card = devices.card_of(devices.default_device())
        state = state._replace(backend=choose_backend(backend, game, card))
        state = advance(game, learner, state, until)
        return in_form_of(given, conclude(game, learner, state)._replace(state=state))


def in_form_of(game: Game, run: Run) -> Run:
    """A run of the stacked game, as that of the game that was given."""
    if not game.is_apart:
        return run
    return run._replace(
        mean_field=game.split_law(run.mean_field),
        policy=game.split(run.policy),
        q_values=game.split(run.q_values),
        verdict=run.verdict._replace(reached=game.split(run.reached)),
        state=run.state._replace(history=history.apart(run.history, game.sight.count)),
    )


def checked_learner(learner: Learner) -> Learner:
    if not isinstance(learner, Learner):
        raise ValueError(f"learner = {validation.shown(learner)} is not a learner, such as Sandbox().")
    return unshared(learner)


def require_taken(learner: Learner, game: Game) -> None:
    if game.populations and not learner.takes_populations:
        raise ValueError(
            f"{learner.name} follows one population, and {game.name} has populations = {list(game.populations)}: "
            "use PlanningSandbox or Sandbox."
        )


def counted_for(learner: Learner, game: Game) -> Game:
    require_taken(learner, game)
    return game if learner.follows_met_moves else game.counting_all_moves()


def fitted_record(record: Record | None, *learners: Learner) -> Record:
    if not isinstance(record, Record | None):
        raise ValueError(f"record = {validation.shown(record)} is not allowed: it must be a Record or None.")
    return (record or Record()).fitted(*learners)


def blank_state(game: Game, learner: Learner, record: Record) -> RunState:
    """The shapes of a run's state."""
    return start.eval_shape(game, learner, jax.ShapeDtypeStruct((2,), jnp.uint32), record)


def checked_path_bytes(game: Game, learner: Learner, record: Record) -> int:
    """About how much memory one running path takes, if the device has that much."""
    state = blank_state(game, learner, record)
    (size, actions, slots), word = state.window.sums.tally.moves.shape, as_float(0).itemsize
    entries = _TABLES * size * actions * (slots + 1) + _CHUNK_ARRAYS * CHUNK
    entries += _MATRICES * size**2 if size <= MOST_MATRIX_STATES else 0
    entries += _SKETCH_ARRAYS * game.sketch_size(TRIALS)
    needed = 2 * memory.tree_bytes(state) + word * entries + 4 * learner.working_entries(game.sight, actions, slots)
    memory.require(needed, memory.device_bytes(), "One path with its history", "Record less, or less often.")
    return needed


def _require_resumable(game: Game, learner: Learner, state: RunState, record: Record | None, until: Any) -> None:
    if not isinstance(state, RunState):
        raise ValueError(f"state = {validation.shown(state)} is not allowed: it must be a run's `state`.")
    if record is not None and dataclasses.replace(record, every=record.every or state.record.every) != state.record:
        raise ValueError(f"record cannot change within a run: this one keeps {state.record}.")

    def layout(state: RunState) -> Any:
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), (state.learner, state.history.step))

    if layout(state) != layout(blank_state(game, learner, state.record)):
        raise ValueError(
            "state does not fit: it comes from another game, learner or precision, or holds a batch of runs. "
            "For a batch, call learn under jax.vmap."
        )
    if not validation.is_traced((state.episodes_done, until)):
        done = int(np.asarray(state.episodes_done))
        if done >= min(until, learner.episodes):
            raise ValueError(
                f"state has done {done:,} episodes, and this call would stop at {min(until, learner.episodes):,}. "
                f"Episodes count from the run's start: to go on, use learner.replace(episodes={2 * done})"
                " and a later `until`, if any."
            )


@jax.jit
def start(game: Game, learner: Learner, key: Array, record: Record) -> RunState:
    """The state before the first episode, from the key's two words."""
    game, learner = in_working_precision((game, learner))
    sampler = sampler_of(game)
    learner_state = learner.init(Environment(sampler))
    return RunState(
        key,
        jnp.int32(0),
        sampler.first_states(key, 1, game.initial_distribution).reshape(game.sight.leading),
        learner_state,
        window.empty_window(learner.progress(learner_state)),
        history.blank_history(record, learner, sampler.shape),
        record,
        SCAN,
        sampler.shape.successors if game.met_slots else None,
    )


@jax.jit
def advance(game: Game, learner: Learner, state: RunState, until: Array) -> RunState:
    """The state after episode `until`, or after the learner's last."""
    game, learner = in_working_precision((game, learner))
    environment = Environment(sampler_of(game, state.backend))
    until = jnp.minimum(until, learner.episodes)
    blank = history.blank_history(state.record, learner, environment)
    if len(blank.episode) != len(state.history.episode):
        state = state._replace(history=history.carried_over(state.history, blank))

    def stopped(state: RunState) -> Array:
        return (state.episodes_done >= until) | learner.finished(state.learner)

    # Each test has one answer for a whole batch: `vmap` would otherwise copy the history at every episode.
    def step(state: RunState, _: None) -> tuple[RunState, None]:
        done = stopped(state)
        return only_if(~batch_min(done), lambda state: _episode(environment, learner, state, ~done), state), None

    def scanned(state: RunState) -> RunState:
        return lax.scan(step, state, length=min(learner.episodes, _MOST_SCANNED))[0]

    if learner.episodes <= _MOST_SCANNED:
        return scanned(state)
    return lax.while_loop(lambda state: ~batch_min(stopped(state)), scanned, state)


def _episode(environment: Environment, learner: Learner, state: RunState, active: Array) -> RunState:
    """One more episode; or, if not `active`, no change."""
    record, episode = state.record, state.episodes_done + 1
    length = jnp.int32(learner.episode_length)
    path = Path(state.key, episode, jnp.int32(0), state.position, state.met)
    watched = active & (episode == record.step_episode)

    def to_next_snapshot(loop: tuple[Any, Path, History]) -> tuple[Any, Path, History]:
        learner_state, path, kept = loop
        stop = batch_min(jnp.where(watched, jnp.minimum(path.step + record.step_every, length), length))
        learner_state, path = learner.advance_if(active, environment, learner_state, path, stop)
        progress = learner.progress(learner_state)
        return (
            learner_state,
            path,
            history.with_step(kept, record, path, watched, progress, environment.with_met(path.met)),
        )

    kept = state.history
    if record.step_every:
        learner_state, path, kept = lax.while_loop(
            lambda loop: loop[1].step < length, to_next_snapshot, (state.learner, path, kept)
        )
    else:
        learner_state, path = learner.advance_if(active, environment, state.learner, path, length)
    progress = learner.progress(learner_state)
    after = state._replace(
        episodes_done=episode,
        position=path.state,
        met=path.met,
        window=window.with_episode(state.window, learner, episode, progress, environment.allowed),
    )
    kept = history.with_episode(kept, record, episode, active, progress)
    return select(active, after, state)._replace(learner=learner_state, history=kept)


@jax.jit
def conclude(game: Game, learner: Learner, state: RunState) -> Run:
    """The run that a state amounts to. Of the state it keeps only the history and the count of episodes."""
    game, learner = in_working_precision((game, learner))
    sampler = sampler_of(game, state.backend)
    shape = sampler.shape.with_met(state.met)
    means = state.window.means()
    q_values = jnp.where(shape.allowed, means.q_values, -jnp.inf)
    finished = (state.episodes_done >= learner.episodes) | learner.finished(state.learner)
    verdict = judge(sampler, shape, learner, state.window, finished)
    samples = as_float(state.episodes_done) * learner.episode_length
    kept = jax.tree.map(lambda _: None, state)._replace(history=state.history, episodes_done=state.episodes_done)
    mean_field, policy, seen = game.sight.balanced(means.mean_field), normalised(means.policy), state.window.sums.tally
    # A pair that has not been tried counts as the mean of those that have.
    played = mean_field[:, None] * policy * (seen.visits > 0)
    earned = played * ratio(seen.reward_sums, seen.visits)
    welfare = jnp.divide(*(game.sight.mean(1.0, each.sum(-1)) for each in (earned, played)))
    statistics = game.sight.statistics_of(mean_field, policy)
    return Run(mean_field, policy, q_values, means.error_bar, samples, verdict, kept, welfare, statistics)
