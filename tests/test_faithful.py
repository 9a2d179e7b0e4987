"""`Sandbox` is the paper's Algorithm 1."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference

import sandbox_jax as sj

EPISODES, LENGTH = 6, 150
LITERAL = sj.Sandbox(episodes=EPISODES, episode_length=LENGTH, literal=True)
EVERYTHING = sj.Record(every=1, policy=True, q_values=True, step_every=7, step_episode=2)


def assert_matches(run, expected, averaged=1):
    history = run.history
    steps = LENGTH + np.asarray(history.step) - 1
    for found, wanted in [
        (history.mean_field, expected["mean_field"]),
        (history.policy, expected["policy"]),
        (history.q_values, expected["q_values"][LENGTH - 1 :: LENGTH]),
        (history.step_q_values, expected["q_values"][steps]),
        (history.step_transitions, expected["transitions"][steps]),
        (run.mean_field, expected["mean_field"][-averaged:].mean(0)),
        (run.policy, expected["policy"][-averaged:].mean(0)),
    ]:
        assert found.dtype == np.float64
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-11)


@pytest.mark.parametrize("backend", ["scan", "auto"])
@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize("zeta", [1.1, 2, 12])
def test_literal_schedule_matches_numpy_on_the_grid(float64, zeta, one_way, backend):
    successors, probabilities, cells = reference.congestion_tables(one_way=one_way)
    learner = LITERAL.replace(in_episode_decay=zeta)
    expected = reference.algorithm_1(
        lambda mu: probabilities,
        lambda mu: np.outer((1 - 0.5 * mu) * cells, np.ones(4)),
        successors,
        0.7,
        learner,
        3,
    )
    game = sj.games.congestion_grid(one_way=one_way)
    run = sj.learn(game, learner, jax.random.key(3), record=EVERYTHING, backend=backend)
    assert_matches(run, expected)


rng = np.random.default_rng(0)
STATES, ACTIONS = 11, 10
CALM, CROWDED = rng.dirichlet(np.ones(STATES), (2, STATES, ACTIONS))
REWARDS = rng.normal(size=(STATES, ACTIONS))


def transition(mean_field, params=None):
    return mean_field[:, None, None] * CROWDED + (1 - mean_field[:, None, None]) * CALM


def reward(mean_field, params=None):
    return REWARDS - 3 * mean_field[:, None]


@pytest.mark.parametrize("net_resolution", [0, 1000])
def test_every_option_matches_numpy_on_a_dense_kernel_that_depends_on_the_mean_field(float64, net_resolution):
    learner = LITERAL.replace(
        inverse_temperature=1.7,
        in_episode_decay=1.5,
        exploration=0.2,
        mean_field_step=0.9,
        mean_field_decay=0.3,
        policy_step=1,
        policy_decay=0.8,
        q_step=2,
        q_decay=0.9,
        averaged_fraction=1,
        net_resolution=net_resolution,
        initial_mean_field=CALM[0, 0],
        initial_policy=rng.dirichlet(np.ones(ACTIONS), STATES),
        initial_q_values=-REWARDS,
    )
    successors = np.broadcast_to(np.arange(STATES), CALM.shape)
    expected = reference.algorithm_1(transition, reward, successors, 0.8, learner, seed=5)
    game = sj.tabular_game(transition, reward, num_states=STATES, discount=0.8)
    assert_matches(sj.learn(game, learner, jax.random.key(5), record=EVERYTHING), expected, EPISODES)


@pytest.mark.slow
def test_blocks_stay_near_the_literal_schedule_when_zeta_is_swept():
    grid = {"literal": [True, False], "in_episode_decay": [1.001, 1.1, 1.5, 2, 3, 4, 8, 12]}
    learner = sj.Sandbox(episodes=60, episode_length=2000)
    results = sj.sweep(sj.games.congestion_grid(), learner, 4, grid, errors=False)
    for mean_field in (results["mean_field"], results["history_mean_field"].isel(episode=-1)):
        gap = abs(mean_field.isel(literal=0) - mean_field.isel(literal=1)).sum("state").mean("seed")
        assert gap.max() < 0.01
        assert gap.sel(in_episode_decay=1.1) > 0


@pytest.mark.slow
def test_optax_schedules_stand_in_for_step_sizes(float64):
    game, key = sj.games.congestion_grid(), jax.random.key(1)
    plain = sj.Sandbox(episodes=8, episode_length=300, mean_field_decay=0, mean_field_step=0.3)
    scheduled = plain.replace(
        mean_field_step=optax.constant_schedule(0.3),
        policy_step=optax.join_schedules([optax.constant_schedule(0.5), lambda n: 0.5 / (n + 2.0) ** 0.55], [1]),
        q_step=lambda n: 5 / (jnp.asarray(n, float) + 2) ** 0.55,
    )
    expected, found = sj.learn(game, plain, key), sj.learn(game, scheduled, key)
    np.testing.assert_allclose(found.mean_field, expected.mean_field, atol=1e-7)
    np.testing.assert_allclose(found.q_values, expected.q_values, atol=1e-7)
