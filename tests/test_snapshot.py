"""A game or a learner means what its functions computed when it was built."""

import copy
import pickle
import random

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.core.snapshot import snapshot
from sandbox_jax.games import fingerprint

# The action is the next state, so at ρ = 0 and λ = 1 the equilibrium is the softmax of the actions' rewards.
GO_THERE = np.tile(np.eye(2), (2, 1, 1))


def share_in_state_1(game):
    return sj.solve(game, 1.0).mean_field[1]


def logistic(bonus):
    return 1 / (1 + np.exp(-np.asarray(bonus)))


def paying(reward, **options):
    return sj.tabular_game(GO_THERE, reward, discount=0.0, **options)


@pytest.mark.slow
def test_games_keep_the_variables_and_arrays_that_their_functions_read():
    table, bonuses, games = np.zeros((2, 2)), (0.0, 1.0, 2.0), []

    def from_a_variable(mean_field, params):
        return jnp.array([[0, bonus]] * 2)

    def from_an_array(mean_field, params):
        return table + 0 * mean_field[0]

    for bonus in bonuses:
        table[:, 1] = bonus
        as_param = paying(lambda _, params: params["table"], params={"table": table})
        games.append([paying(from_a_variable), paying(from_an_array), paying(table), as_param])
    for bonus, alike in zip(bonuses, games, strict=True):
        np.testing.assert_allclose([share_in_state_1(game) for game in alike], logistic(bonus), atol=1e-5)


@pytest.mark.parametrize(
    "wrapped",
    [
        jax.jit,
        jax.checkpoint,
        lambda helper: lambda x: jax.lax.cond(x[0] > 0, helper, helper, x),
        lambda helper: lambda x: jax.lax.map(helper, x[None])[0],
    ],
    ids=["jit", "checkpoint", "cond", "map"],
)
@pytest.mark.slow
def test_a_large_array_behind_one_of_jaxs_caches_is_read_again_and_tells_games_apart(wrapped):
    helper = wrapped(lambda mean_field: (table * mean_field.sum()).mean())
    shares, digests = [], set()
    for bonus in (1.0, 2.0):
        table = np.full(1000, bonus)
        game = paying(lambda mean_field, _: jnp.array([[0, helper(mean_field)]] * 2))
        shares.append(share_in_state_1(game))
        digests.add(fingerprint.programs(game)["reward"])
    np.testing.assert_allclose(shares, logistic([1.0, 2.0]), atol=1e-5)
    assert len(digests) == 2


def test_games_that_compute_the_same_are_alike_unless_their_derivatives_differ():
    def build(helper):
        def reward(mean_field, params):
            jax.debug.callback(lambda _: None, mean_field)
            return jnp.array([[0, helper(params["bonus"])]] * 2)

        return paying(reward, params={"bonus": 1.0})

    def named(x):
        return 2 * x

    plain, again, frozen = build(lambda x: x), build(lambda x: x), build(jax.lax.stop_gradient)
    assert jax.tree.structure(plain) == jax.tree.structure(again) != jax.tree.structure(frozen)
    assert fingerprint.programs(build(jax.jit(named))) == fingerprint.programs(build(jax.jit(lambda x: 2 * x)))


def test_a_learner_keeps_its_schedule():
    def schedule(count):
        return size / (1.0 + count)

    learners = []
    for size in (0.25, 0.5):  # noqa: B007
        learners.append(sj.Sandbox(mean_field_step=schedule))
    first_step = jax.jit(lambda learner: learner.replace(episodes=2).mean_field_step(jnp.int32(0)))
    assert [first_step(learner) for learner in learners] == [0.25, 0.5]


@pytest.mark.slow
def test_a_function_is_read_again_for_another_precision_or_process_only_if_it_is_unchanged():
    table = np.array([[0, 0.1]] * 2)
    game = paying(lambda mean_field, _: table + 0 * mean_field[0])
    stale = paying(lambda mean_field, _: table - 0 * mean_field[1])
    np.testing.assert_allclose(share_in_state_1(pickle.loads(cloudpickle.dumps(game))), logistic(0.1), atol=1e-6)
    with jax.enable_x64(True):
        np.testing.assert_allclose(share_in_state_1(game), logistic(0.1), atol=1e-12)
    table[:, 1] = 3
    np.testing.assert_allclose(share_in_state_1(copy.deepcopy(stale)), logistic(0.1), atol=1e-6)
    with pytest.raises(ValueError, match="reward had to be read again"):
        pickle.loads(cloudpickle.dumps(stale)).rewards(np.ones(2))
    with jax.enable_x64(True), pytest.raises(ValueError, match="reward had to be read again"):
        share_in_state_1(stale)


@pytest.mark.slow
def test_solve_is_differentiable_in_a_value_that_the_game_closes_over():
    slope = jax.grad(lambda bonus: share_in_state_1(paying(lambda *_: jnp.array([[0, bonus]] * 2))))(0.7)
    np.testing.assert_allclose(slope, logistic(0.7) * (1 - logistic(0.7)), rtol=1e-4)


@pytest.mark.parametrize("draw", ["a number", "a branch", "NumPy's global", "Python's global"])
def test_a_simulator_with_numpys_random_numbers_is_refused(draw):
    rng = np.random.default_rng(0)

    def step(key, state, action, mean_field, params):
        if draw == "a number":
            return jax.random.randint(key, (), 0, 2), rng.normal()
        draws = {"a branch": rng, "NumPy's global": np.random, "Python's global": random}
        return state if draws[draw].random() < 1e-9 else action, 0.0

    with pytest.raises(ValueError, match=r"step changes from one call to the next.*jax\.random"):
        sj.simulated_game(step, num_states=2, num_actions=2, discount=0.5)


def test_a_games_matrix_products_keep_their_precision_on_a_gpu():
    game = paying(lambda mean_field, _: jnp.tile(np.array([[1.0, 2.0], [3.0, 4.0]]) @ mean_field, (2, 1)))
    lowered = jax.jit(jax.vmap(game.rewards)).trace(np.ones((4, 2))).lower(lowering_platforms=("cuda",)).as_text()
    assert "HIGHEST" in lowered
    assert "DEFAULT" not in lowered


def test_each_part_of_a_computation_tells_functions_apart():
    table = np.arange(4.0).reshape(2, 2)
    rewards = [
        lambda mu, p: table * (mu[0] - mu[1]),
        lambda mu, p: table * (mu[1] - mu[0]),
        lambda mu, p: table * (mu[0] + mu[1]),
        lambda mu, p: table.T * (mu[0] + mu[1]),
        lambda mu, p: table * mu[0] ** 2,
        lambda mu, p: table * mu[0] ** 3,
        lambda mu, p: table * p["a"],
        lambda mu, p: table * p["b"],
        lambda mu, p: table * (p["b"] + 1.0),
        lambda mu, p: table * (p["b"] + 1.0000001),
        lambda mu, p: jnp.cumsum(table * p["a"], 0),
        lambda mu, p: jnp.cumsum(table * p["a"], 1),
        lambda mu, p: table * jax.lax.fori_loop(0, 3, lambda _, x: x * p["a"], mu[0]),
        lambda mu, p: table * jax.lax.fori_loop(0, 4, lambda _, x: x * p["a"], mu[0]),
        lambda mu, p: table * jax.lax.fori_loop(0, 4, lambda _, x: x + p["a"], mu[0]),
        lambda mu, p: jnp.linalg.solve(table + p["a"], table),
        lambda mu, p: jax.nn.relu(table - p["a"]),
    ]

    def digests():
        params = {"a": 1.0, "b": 1.0}
        return [snapshot("reward", "", each, np.ones(2), params).digest(np.ones(2), params) for each in rewards]

    first = digests()
    assert len(set(first)) == len(rewards)
    jax.clear_caches()
    assert digests() == first
