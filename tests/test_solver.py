"""`solve` on hard games, under transformations, and its gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_games
from jax.test_util import check_grads

import sandbox_jax as sj
from sandbox_jax.exact import linear

pytestmark = pytest.mark.usefixtures("float64")


def numpy_residual(game, inverse_temperature, mean_field):
    """‖Γ₂(Γ₁(μ), μ) − μ‖₁, with Q* from policy iteration."""
    kernel = np.asarray(random_games.transition(mean_field, game.params))
    rewards, rows = np.asarray(random_games.reward(mean_field, game.params)), np.arange(len(mean_field))
    choice = rewards.argmax(1)
    for _ in range(50):
        values = np.linalg.solve(np.eye(len(rows)) - game.discount * kernel[rows, choice], rewards[rows, choice])
        q_values = rewards + game.discount * kernel @ values
        choice = q_values.argmax(1)
    policy = np.exp(inverse_temperature * (q_values - q_values.max(1, keepdims=True)))
    return abs(np.einsum("s,sa,sat->t", mean_field / policy.sum(1), policy, kernel) - mean_field).sum()


@pytest.mark.slow
def test_two_hundred_hard_random_games():
    for seed in range(200):
        kind, game, inverse_temperature = random_games.random_game(seed)
        found = sj.solve(game, inverse_temperature)
        assert found.converged, (seed, kind)
        assert numpy_residual(game, inverse_temperature, np.asarray(found.mean_field)) < 1e-8, (seed, kind)


def test_it_says_when_there_is_no_equilibrium():
    """Everyone moves to the emptier state, so no distribution stays put."""

    def flee(mean_field, params):
        return jnp.broadcast_to(jnp.where(mean_field[0] > 0.5, jnp.array([0, 1]), jnp.array([1, 0])), (2, 1, 2))

    found = sj.solve(sj.tabular_game(flee, np.zeros((2, 1)), discount=0.5), 1)
    assert not found.converged
    assert found.residual > 0.9


def test_several_closed_classes_keep_the_shares_they_start_with():
    kernel = np.array([[[1, 0, 0]], [[0, 1, 0]], [[0.0001, 0.0003, 0.9996]]])
    game = sj.tabular_game(kernel, np.zeros((3, 1)), discount=0.5, initial_distribution=[0.1, 0.1, 0.8])
    np.testing.assert_allclose(sj.solve(game, 1).mean_field, [0.3, 0.7, 0], atol=1e-4)


@pytest.mark.slow
def test_jit_and_vmap_where_iteration_settles_and_where_it_cycles():
    def infected(inverse_temperature, recovery):
        found = sj.solve(sj.games.sis(recovery=recovery), inverse_temperature)
        return found.mean_field[1], found.converged

    cases = np.array([[0.0, 0.3], [5, 0.2], [1000, 0.3], [1e5, 0.25], [np.nan, 0.3]])
    shares, converged = jax.jit(jax.vmap(infected))(*cases.T)
    assert converged.tolist() == [True, True, True, True, False]
    np.testing.assert_allclose(shares[:4], [infected(*case)[0] for case in cases[:4]], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("inverse_temperature", [2.0, 300.0])
def test_gradients_match_finite_differences(inverse_temperature):
    check_grads(sis_answer, (inverse_temperature, 0.8, 0.5, 0.9), 1, eps=1e-6, atol=1e-6, rtol=1e-5)


@jax.jit
def sis_answer(inverse_temperature, infection, cost, discount):
    return sj.solve(sj.games.sis(infection, distancing_cost=cost, discount=discount), inverse_temperature)[:3]


@pytest.mark.slow
def test_large_games_are_solved_and_differentiated_without_a_matrix(monkeypatch):
    """A game with masks, passed off as large."""

    def mean_reserve(slope):
        return sj.solve(sj.games.resource_extraction(price_slope=slope), 3).mean_field @ jnp.arange(16.0)

    difference = float(mean_reserve(1 + 1e-5) - mean_reserve(1 - 1e-5)) / 2e-5
    monkeypatch.setattr(linear, "MOST_DENSE_STATES", 0)
    jax.clear_caches()
    assert jax.grad(mean_reserve)(1.0) == pytest.approx(difference, rel=1e-5)
    assert sj.solve(sj.games.sis(), 1000).residual < 1e-9
    jax.clear_caches()


@pytest.mark.slow
def test_a_crowd_that_starts_in_a_corner_is_solved():
    """The continuation from p₁ runs along the floor of log μ."""
    aim = np.clip(np.arange(40)[:, None] + np.array([-1, 0, 1]), 0, 39)
    crowd = sj.tabular_game(
        np.eye(40)[aim],
        lambda mu, _: -jnp.log(mu)[:, None].repeat(3, 1),
        discount=0.99,
        initial_distribution=np.eye(40)[0],
    )
    found = sj.solve(crowd, 10.0)
    assert found.converged
    np.testing.assert_allclose(found.mean_field, found.mean_field[::-1], atol=1e-4)
