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
@pytest.mark.parametrize("seed", [1167, 1419])
def test_a_point_that_is_only_almost_an_equilibrium_is_not_called_converged(seed):
    """Just past a fold no equilibrium is left, but the equations nearly hold."""
    _, game, inverse_temperature = random_games.random_game(seed)
    run = sj.learn(game, sj.Sandbox(inverse_temperature), jax.random.key(seed))
    assert accuracy.distance_to_an_equilibrium(game, inverse_temperature, np.asarray(run.mean_field)) > 0.1
    assert run.verdict.response_gap < 0.01
    assert run.verdict.still_moving


@pytest.mark.slow
def test_a_path_that_agrees_with_its_own_few_counts_is_not_called_converged():
    """Nobody pays to switch, so rare slips decide μ. Visits always fit the kernel that is counted from them."""
    moves = 0.9999 * np.eye(2) + 0.00005
    towns = sj.tabular_game(np.stack([moves, moves]), [[0, -5], [-5, 0]], discount=0.9)
    results = sj.sweep(towns, sj.QMIteration(), 64)
    is_far = results["mean_field_error"] > 0.05
    assert (is_far & (results["response_gap"] < 0.04)).sum() >= 10
    assert not (is_far & results["converged"]).any()
