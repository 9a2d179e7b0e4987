"""The verdict against the truth, on random games that set none of its limits."""

import accuracy
import jax
import numpy as np
import pytest
import random_games

import sandbox_jax as sj


@pytest.mark.slow
def test_no_wrong_run_is_called_converged_and_most_right_ones_are():
    errors, runs = accuracy.on_hard_games(sj.Sandbox, range(5000, 5200))
    converged = runs.converged
    assert (errors > 0.1).sum() > 30
    assert (errors < 0.02).sum() > 60
    assert not converged[errors > 0.1].any()
    assert converged[errors < 0.02].mean() >= 0.9


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="The known limit that docs/method.md describes.")
def test_a_point_that_is_only_almost_an_equilibrium_is_not_called_converged():
    """Just past a fold no equilibrium is left, but the equations nearly hold."""
    _, game, inverse_temperature = random_games.random_game(1167)
    run = sj.learn(game, sj.Sandbox(inverse_temperature), jax.random.key(1167))
    is_far = accuracy.distance_to_an_equilibrium(game, inverse_temperature, np.asarray(run.mean_field)) > 0.1
    assert not (is_far and run.converged)
