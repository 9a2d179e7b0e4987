"""At the paper's size the defaults are right, and the verdict knows when a run is not."""

import jax
import numpy as np
import pytest

import sandbox_jax as sj

pytestmark = pytest.mark.slow

GAME = sj.games.congestion_grid()


def test_the_defaults_reach_the_exact_equilibrium_on_both_grids():
    results = sj.sweep(GAME, sj.Sandbox(inverse_temperature=3), 8, {"one_way": [False, True]})
    assert results["mean_field"].dtype == np.float32
    open_grid, one_way = results["mean_field_error"].median("seed")
    assert open_grid <= 0.01
    assert one_way <= 0.02
    assert results["weighted_policy_error"].max() < 0.01
    assert results["converged"].all()
    assert results["reached"].sel(one_way=False).all()
    assert (results["reached"].sel(one_way=True) == (results["state_x"] + results["state_y"] < 9)).all()


@pytest.mark.parametrize(
    ("settings", "reason", "advice"),
    [
        ({"in_episode_decay": 2}, "far_from_visits", "in_episode_decay"),
        ({"averaged_fraction": 1}, "still_moving", "averaged_fraction"),
        ({"mean_field_step": 0.1}, "still_moving", "episodes"),
        ({"exploration": 0.1}, "off_best_response", "Lower exploration"),
        ({"q_step": 0.001}, "off_best_response", "episode_length"),
        ({"policy_step": 0}, "off_best_response", "best response"),
        ({"inverse_temperature": 30}, "under_explored", "Raise exploration"),
    ],
)
def test_a_run_that_levels_off_on_a_wrong_answer_says_why(settings, reason, advice):
    learner = sj.Sandbox(**settings)
    run, exact = sj.learn(GAME, learner, jax.random.key(0)), sj.solve(GAME, learner.inverse_temperature)
    errors = (
        sj.exact.mean_field_error(run.mean_field, exact.mean_field),
        sj.exact.policy_error(run.policy, exact.policy),
    )
    assert errors[0] > 0.05 or errors[1] > 0.3
    assert not run.converged
    assert getattr(run.verdict, reason)
    assert advice in run.explain()


def test_a_warm_start_at_the_equilibrium_stays_there():
    exact = sj.solve(GAME, 3)
    learner = sj.Sandbox(
        episodes=30,
        initial_mean_field=exact.mean_field,
        initial_policy=exact.policy,
        initial_q_values=exact.q_values,
    )
    # From a cold start this many episodes leave an error of 0.25.
    assert sj.exact.mean_field_error(sj.learn(GAME, learner, jax.random.key(0)).mean_field, exact.mean_field) < 0.015
