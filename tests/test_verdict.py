"""The verdict against the truth, on the random games that the solver is tested on."""

import accuracy
import jax
import numpy as np
import pytest
import random_games

import sandbox_jax as sj


@pytest.mark.slow
def test_no_wrong_run_is_called_converged_and_most_right_ones_are():
    errors, runs = accuracy.on_hard_games(sj.Sandbox, range(200))
    converged = runs.converged
    assert (errors > 0.1).sum() > 30
    assert (errors < 0.02).sum() > 60
    assert not converged[errors > 0.1].any()
    assert converged[errors < 0.02].mean() >= 0.9


@pytest.mark.slow
def test_the_known_limit_is_a_point_that_is_almost_an_equilibrium():
    """Just past a fold no equilibrium is left, but the equations nearly hold, and no sample shows otherwise."""
    _, game, inverse_temperature = random_games.random_game(1167)
    mean_field = np.asarray(sj.learn(game, sj.Sandbox(inverse_temperature), jax.random.key(1167)).mean_field)
    response = sj.exact.best_response(game, mean_field, inverse_temperature)
    assert accuracy.distance_to_an_equilibrium(game, inverse_temperature, mean_field) > 0.1
    assert sj.exact.mean_field_error(sj.exact.population_step(game, response, mean_field), mean_field) < 0.005
