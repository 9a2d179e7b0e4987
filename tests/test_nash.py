"""Nash equilibria, the entropy-regularised one, and welfare, against closed forms and their definitions."""

import math

import definitions
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_games
from scipy.optimize import linprog

import sandbox_jax as sj
from sandbox_jax.exact import nash

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]
SEEN = random_games.SEEN_FUNCTIONS


def solved(game):
    found = jax.device_get(sj.solve(game, math.inf))
    assert found.converged
    assert found.residual < 1e-8
    return found


@pytest.mark.parametrize(("demand", "slope"), [(1.3, 1.0), (1.5, 2.0)])
def test_cournot_is_its_closed_form(demand, slope):
    price = (demand + slope * 0.3) / (1 + slope)
    found = solved(sj.games.cournot(demand, slope))
    np.testing.assert_allclose(found.policy @ np.linspace(0, 1, 21), price - np.array([0.2, 0.4]), atol=1e-9)
    np.testing.assert_allclose(found.statistics, [price - 0.3], atol=1e-9)


@pytest.mark.parametrize(("network", "selfish", "planned"), [("pigou", 1, 0.75), ("braess", 2, 1.5)])
def test_the_price_of_anarchy_is_four_thirds_and_the_marginal_toll_ends_it(network, selfish, planned):
    game = sj.games.route_choice(network=network)
    gap, equilibrium, optimum = sj.exact.welfare_gap(game)
    np.testing.assert_allclose([equilibrium.welfare, optimum.welfare], [-selfish, -planned], atol=1e-6)
    assert equilibrium.welfare / optimum.welfare == pytest.approx(4 / 3, abs=1e-6)
    assert gap == pytest.approx(selfish - planned, abs=1e-6)
    assert solved(game.replace(toll=0.5)).welfare == pytest.approx(-planned, abs=1e-6)


def test_the_epidemics_are_mixed_where_their_agents_are_indifferent():
    found = solved(sj.games.sis())
    np.testing.assert_allclose([found.mean_field[1], found.policy[0, 0]], [0.507545, 0.752089], atol=1e-6)
    infected = 0.5 * (1 - 0.9 * 0.7) / ((1.25 - 0.5) * 0.81 * 0.9)
    robust = 0.81 * infected / (0.81 * infected + 0.3)
    found = solved(sj.games.risk_groups())
    np.testing.assert_allclose(found.mean_field[:, 1], [robust, (infected - 0.6 * robust) / 0.4], atol=1e-9)
    assert found.policy[0, 0, 0] == 1


def test_the_other_known_nash_values():
    damage, found = np.linspace(0, 1, 101), solved(sj.games.malware())
    assert found.mean_field @ damage == pytest.approx(0.346090, abs=1e-6)
    np.testing.assert_array_equal(found.policy[:, 1], damage > 0.4899)
    infected = solved(sj.games.cyber_security()).mean_field[1]
    assert infected == pytest.approx(np.roots([0.3, 0.28, -0.18]).max(), abs=1e-9)
    x, found = np.linspace(-0.4, 2, 25), solved(sj.games.linear_quadratic())
    assert found.mean_field @ x == pytest.approx(0.8, abs=1e-5)
    assert found.mean_field @ (x - 0.8) ** 2 == pytest.approx(0.0546863, abs=1e-3)
    assert solved(sj.games.asset_management(benchmarking=0.25)).statistics[0] == pytest.approx(0.5 / 1.25, abs=1e-6)


def test_a_hundred_hard_random_games():
    games = [random_games.random_game(seed)[1] for seed in range(15_000, 15_100)]
    found = [sj.solve(game, math.inf) for game in games]
    pairs = zip(games, found, strict=True)
    misses = np.array([definitions.misses(game, random_games.FUNCTIONS, each, math.inf) for game, each in pairs])
    is_nash = (misses < [1e-8, 1e-6]).all(1)
    assert is_nash.sum() >= 95
    assert is_nash[[bool(each.converged) for each in found]].all()


def test_a_game_with_no_nash_equilibrium_says_so():
    def reward(traffic, _):
        return jnp.array([[jnp.where(traffic[0] > 0.4, -1.0, 1.0), 0.0]])

    found = sj.solve(sj.tabular_game(np.ones((1, 2, 1)), reward, sees=[[[1], [0]]], discount=0.5), math.inf)
    assert not found.converged
    assert "no Nash equilibrium" in found.explain()


@pytest.mark.parametrize("few_unknowns", [500, 0], ids=["path", "rungs"])
def test_nash_has_the_closed_forms_derivative(few_unknowns, monkeypatch):
    monkeypatch.setattr(nash, "_FEW_UNKNOWNS", few_unknowns)
    game = sj.games.sis()
    jax.clear_caches()
    value, slope = jax.value_and_grad(lambda x: sj.solve(game.replace(infection=x), math.inf).mean_field[1])(0.81)
    np.testing.assert_allclose([value, slope], [0.37 / 0.729, -0.37 / 0.729 / 0.81], atol=1e-4)


@pytest.mark.parametrize("kind", random_games.NEW_KINDS)
def test_each_kind_of_game_meets_each_definition(kind):
    game, inverse_temperature = random_games.game_of_kind(kind, 15_000, strength=2)
    for sharpness, regularised in ((inverse_temperature, False), (inverse_temperature, True), (math.inf, False)):
        found = sj.solve(game, sharpness, regularised=regularised)
        assert found.converged
        assert max(definitions.misses(game, SEEN, found, sharpness, regularised)) < 1e-8
        rewards = SEEN[1](definitions.seen_by(game, *jax.device_get(found[:2])), game.params)
        welfare = (found.mean_field * (found.policy * rewards).sum(-1)).sum(-1)
        np.testing.assert_allclose([found.welfare, sj.exact.welfare(game, *found[1::-1])], [welfare] * 2, atol=1e-9)


def test_gradients_of_a_regularised_game_of_populations_and_statistics_are_finite_differences():
    game, _ = random_games.game_of_kind("all", 15_000)

    def outcome(sharpness):
        found = sj.solve(game.replace(discount=0.3 * sharpness), sharpness, regularised=True)
        return found.welfare[0] + found.statistics[1, 0] + found.mean_field[1, 2] + found.q_values[0, 1, 1]

    assert jax.grad(outcome)(2.0) == pytest.approx(float(outcome(2 + 1e-5) - outcome(2 - 1e-5)) / 2e-5, rel=1e-6)


def test_the_optimum_ends_an_epidemic_with_the_least_distancing():
    """Below the share 0.3 / 0.81 of agents going out, nobody is infected. Each who keeps away costs 0.5."""
    optimum = sj.exact.social_optimum(sj.games.sis())
    assert optimum.welfare == pytest.approx(-0.5 * (1 - 0.3 / 0.81), abs=1e-4)
    assert optimum.mean_field[1] < 1e-3


def test_the_optimum_of_a_game_without_a_crowd_is_that_of_a_linear_programme():
    rng = np.random.default_rng(0)
    kernel, rewards = rng.dirichlet(np.full(6, 0.3), (6, 3)), rng.random((6, 3))
    balance = np.vstack([np.eye(6).repeat(3, 1) - kernel.reshape(18, 6).T, np.ones(18)])
    best = -linprog(-rewards.ravel(), A_eq=balance, b_eq=np.eye(7)[6]).fun
    assert sj.exact.social_optimum(sj.tabular_game(kernel, rewards, discount=0.5)).welfare == pytest.approx(
        best, abs=1e-7
    )


@pytest.mark.parametrize("is_fine", [False, True])
def test_a_ruinous_state_that_nobody_enters_loosens_nothing_and_stays_empty(is_fine):
    """Two zones, of which one crowds twice as badly, and a jail with no way in or out."""
    moves = np.stack([np.eye(3)[:2]] * 2 + [np.eye(3)[[2, 2]]])

    def reward(mean_field, params):
        return -jnp.array([mean_field[0], 2 * mean_field[1], params["jail"]])

    with jax.enable_x64(is_fine):
        game = sj.tabular_game(moves, reward, params={"jail": 0.0}, initial_distribution=[0.5, 0.5, 0], discount=0.99)
        for jail in (1e4, 1e7):
            found = sj.solve(game.replace(jail=jail), math.inf)
            assert found.converged
            np.testing.assert_allclose([*found.mean_field, found.welfare], [2 / 3, 1 / 3, 0, -2 / 3], atol=1e-3)


def test_where_nobody_moves_the_population_stays_as_it_began():
    def reward(mean_field, _):
        return -0.1 * mean_field[:, None] - np.array([[0, 5.0]])

    towns = sj.tabular_game([np.eye(2), np.eye(2)[::-1]], reward, initial_distribution=[0.9, 0.1], discount=0.9)
    found = solved(towns)
    np.testing.assert_allclose(found.mean_field, [0.9, 0.1], atol=1e-9)
    assert found.regret_share == 0


def test_the_optimum_is_the_law_that_the_first_one_leads_to():
    """Infection takes two carriers, so it dies out from 1%, and lasts from 90% at best at 0.45 I (1 − I) = 0.1."""

    def transition(mean_field, _):
        infected = jnp.array([0.9 * mean_field[1] ** 2 * jnp.array([1, 0.5]), [0.9, 0.9]])
        return jnp.stack([1 - infected, infected], -1)

    for first, last in ((0.01, 0), (0.9, 2 / 3)):
        game = sj.tabular_game(transition, [[0, -0.1], [-1, -1]], initial_distribution=[1 - first, first], discount=0.9)
        assert sj.exact.social_optimum(game, starts=3).mean_field[1] == pytest.approx(last, abs=1e-4)
