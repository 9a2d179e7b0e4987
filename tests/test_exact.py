"""The operators and the equilibrium from the model."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import sandbox_jax as sj

# From an independent float64 solver, rounded to ten decimals.
KNOWN = json.loads((Path(__file__).parent / "data" / "equilibria.json").read_text())


@pytest.mark.parametrize("case", KNOWN, ids=lambda case: f"{case['game']}-{case['inverse_temperature']}")
def test_solve_matches_the_independent_solver(float64, case):
    found = sj.solve(sj.games.CATALOGUE[case["game"]](**case["arguments"]), case["inverse_temperature"])
    assert found.converged
    for name in ("mean_field", "policy", "q_values"):
        np.testing.assert_allclose(getattr(found, name), case[name], rtol=0, atol=1e-8)


def test_solve_in_float32():
    found = sj.solve(sj.games.congestion_grid(), 3)
    assert found.converged
    assert found.mean_field.dtype == np.float32
    assert sj.exact.mean_field_error(found.mean_field, KNOWN[1]["mean_field"]) < 1e-5


def test_operators_and_exploitability_match_numpy(float64):
    rng = np.random.default_rng(0)
    mean_field, policy = rng.dirichlet(np.ones(25)), rng.dirichlet(np.ones(4), 25)
    successors, probabilities, cells = reference.congestion_tables(jostle=0.3, one_way=True)
    kernel = (probabilities[..., None] * np.eye(25)[successors]).sum(2)
    rewards, q_values = (1 - 0.5 * mean_field) * cells, np.zeros((25, 4))
    for _ in range(200):
        q_values = rewards[:, None] + 0.7 * kernel @ q_values.max(1)
    chain = np.einsum("sa,sat->st", policy, kernel)
    gain = mean_field @ (q_values.max(1) - np.linalg.solve(np.eye(25) - 0.7 * chain, rewards))
    weights = np.exp(2 * q_values)

    game = sj.games.congestion_grid(jostle=0.3, one_way=True)
    np.testing.assert_allclose(sj.exact.q_values(game, mean_field), q_values, atol=1e-12)
    np.testing.assert_allclose(
        sj.exact.best_response(game, mean_field, 2), weights / weights.sum(1)[:, None], atol=1e-12
    )
    np.testing.assert_allclose(sj.exact.population_step(game, policy, mean_field), mean_field @ chain, atol=1e-14)
    np.testing.assert_allclose(sj.exact.exploitability(game, policy, mean_field), gain, atol=1e-12)


def test_exploitability_vanishes_as_the_equilibrium_nears_nash(float64):
    game = sj.games.congestion_grid()
    found = [sj.solve(game, inverse_temperature) for inverse_temperature in (3, 30, 3000)]
    first, second, third = (sj.exact.exploitability(game, each.policy, each.mean_field) for each in found)
    assert first > second > third >= 0
    assert third < 1e-3


def test_errors_by_hand():
    policy, exact = [[1, 0], [0.5, 0.5]], [[0, 1], [0.6, 0.4]]
    assert sj.exact.mean_field_error([0.2, 0.8], [0.5, 0.5]) == pytest.approx(0.6)
    assert sj.exact.policy_error(policy, exact) == pytest.approx(2)
    assert sj.exact.weighted_policy_error(policy, exact, [0.1, 0.9]) == pytest.approx(0.38)


@pytest.mark.parametrize("float64_on", [False, True])
def test_an_epidemic_that_has_ended_is_an_equilibrium(float64_on):
    def transition(mean_field, params):
        caught = 0.4 * mean_field[1]
        return jnp.array([[1 - caught, caught, 0], [0, 0.7, 0.3], [0, 0, 1]])[:, None]

    with jax.enable_x64(float64_on):
        found = sj.solve(sj.tabular_game(transition, np.zeros((3, 1)), discount=0.9), 1.0)
    assert found.converged
    # Any share may stay susceptible. This many would make the drift too large, if they were taken to leak.
    assert found.mean_field[0].item() > 0.03
    assert found.mean_field[1].item() < 1e-5
