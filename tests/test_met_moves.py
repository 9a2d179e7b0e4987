"""A simulator of many states keeps only the moves that its path meets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulators
from programs import bytes_per_path, first_group

import sandbox_jax as sj
from sandbox_jax.estimation.slots import slot_in
from sandbox_jax.sampling.backends import choose_backend, sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.paths import Path
from sandbox_jax.sweeps import saving
from sandbox_jax.sweeps.program import Program

KEY = jax.random.key(0)


def ring(size, **options):
    def step(key, state, action, mean_field, params):
        leap = (params["reach"] * jax.random.uniform(key)).astype(int)
        return (state + action + leap) % size, jnp.cos(2 * np.pi * state / size) - 0.2 * jnp.log(mean_field[state])

    return sj.simulated_game(step, num_states=size, num_actions=2, discount=0.5, params={"reach": 3}, **options)


def stop_at_a_checkpoint(saver, program, batch):
    saver.keep(program, batch)
    raise KeyboardInterrupt


def test_a_row_keeps_its_first_next_states_and_turns_the_rest_through_its_spare_slots():
    row, slots = jnp.full(8, 7), []
    for step, next_state in enumerate([3, 7, 3, 0, 1, 2, 4, 5, 6, 5, 0, 7]):
        slots.append(int(slot := slot_in(row, next_state, jnp.int32(step))))
        row = row.at[slot].set(next_state)
    assert slots == [1, 0, 1, 2, 3, 4, 5, 7, 6, 7, 2, 0]
    assert row.tolist() == [7, 3, 0, 1, 2, 4, 6, 5]


@pytest.mark.slow
def test_the_slots_follow_the_widest_row_at_each_setting():
    game = ring(600)
    assert [each.met_slots for each in (game, game.replace(reach=40), game.replace(reach=400), ring(200))] == [
        8,
        64,
        0,
        0,
    ]

    def restarting(key, state, action, mean_field, params):
        return jnp.where(state == 1234, jax.random.randint(key, (), 0, 100), (state + 1) % 3000), 0.0

    assert sj.simulated_game(restarting, num_states=3000, num_actions=1, discount=0.5).met_slots == 256


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["auto", "scan"])
@pytest.mark.parametrize("kind", [sj.Sandbox, sj.PlanningSandbox], ids=lambda kind: kind.name)
def test_while_they_suffice_a_run_is_that_of_counting_all_moves(kind, backend):
    learner, record = kind(episodes=3, episode_length=1500), sj.Record(step_every=750)
    met, every = (
        sj.learn(ring(20, kept_successors=kept), learner, KEY, record=record, backend=backend) for kept in (8, 20)
    )
    assert met.state.met.shape == (20, 2, 8) and every.state.met is None
    # The planner takes a pair that it has never tried to stay put, or else to lead anywhere, and explores accordingly.
    np.testing.assert_allclose(met.mean_field, every.mean_field, atol=1e-5 if kind is sj.Sandbox else 0.02)
    if kind is sj.Sandbox:
        np.testing.assert_allclose(met.history.step_transitions, every.history.step_transitions, atol=1e-6)


@pytest.mark.slow
def test_when_they_do_not_the_counts_are_still_unbiased():
    chances = np.arange(1, 13) / 78
    step = lambda key, *_: (jax.random.choice(key, 12, p=chances), 0.0)  # noqa: E731
    game = sj.simulated_game(step, num_states=12, num_actions=1, discount=0.5, kept_successors=4)
    backend = choose_backend("auto", game)

    def arrivals(key):
        walker = Environment(sampler_of(game, backend))
        start = Path(key, jnp.int32(1), jnp.int32(0), jnp.int32(0), walker.successors)
        path, tally, _ = walker.walk(start, 300, walker.uniform_policy(), jnp.ones(12) / 12, walker.empty_tally())
        return jnp.zeros(12).at[path.met].add(tally.moves) / 300

    shares = np.asarray(
        jax.jit(jax.vmap(arrivals))(np.random.default_rng(0).integers(2**32, size=(4000, 2), dtype="u4"))
    )
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-5)
    assert (abs(shares.mean(0) - chances) < 4 * shares.std(0) / 4000**0.5).all()


@pytest.mark.slow
def test_ten_thousand_states_run_in_memory_that_follows_the_moves():
    game, learner = simulators.grid(100), sj.Sandbox(episodes=4)
    run = sj.learn(game, learner, KEY)
    cells = np.stack(np.divmod(np.asarray(run.state.met), 100))
    assert np.isfinite(run.mean_field).all() and 0 < abs(cells - cells[..., :1]).max() <= 2
    # Counting all moves would take 1,600 MB for one tally alone.
    held = bytes_per_path(group := first_group(game, learner, 2), run.state.backend, jax.devices()[0])
    assert held < group.path_bytes < 40e6


@pytest.mark.slow
def test_a_sweep_goes_on_from_its_checkpoint_with_the_moves_met(tmp_path, monkeypatch):
    arguments, work = (ring(20, kept_successors=8), sj.PlanningSandbox(episodes=4, episode_length=200), 2), Program.work
    whole = sj.sweep(*arguments, errors=False)
    monkeypatch.setattr(Program, "work", lambda self, batch, _, site: work(self, batch, 0, site))
    monkeypatch.setattr(saving.Saver, "note", stop_at_a_checkpoint)
    with pytest.raises(KeyboardInterrupt):
        sj.sweep(*arguments, out=tmp_path, errors=False)
    monkeypatch.undo()
    assert list(tmp_path.glob("checkpoints/*"))
    assert sj.sweep(*arguments, out=tmp_path, errors=False).equals(whole)


@pytest.mark.slow
def test_a_folder_that_was_begun_with_all_moves_and_no_errors_goes_on_so(tmp_path):
    """Its identity names no slots, like those of version 0.4 and before."""
    learner, work = sj.Sandbox(episodes=3, episode_length=200), Program.work
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sandbox_jax.sweeps.identity._SLOTS", "unknown")
        patch.setattr(Program, "work", lambda self, batch, _, site: work(self, batch, 0, site))
        patch.setattr(saving.Saver, "note", stop_at_a_checkpoint)
        with pytest.raises(KeyboardInterrupt):
            sj.sweep(ring(210, kept_successors=210), learner, out=tmp_path, errors=False)
    assert ring(210).met_slots and list(tmp_path.glob("checkpoints/*"))
    resumed = sj.sweep(ring(210), learner, out=tmp_path)
    assert resumed.equals(sj.sweep(ring(210, kept_successors=210), learner, errors=False))
