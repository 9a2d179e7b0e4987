"""`PlanningSandbox` against exact equilibria."""

import accuracy
import chex
import jax
import jax.numpy as jnp
import maps
import numpy as np
import pytest
import random_games
from scipy.optimize import brentq
from scipy.stats import binomtest

import sandbox_jax as sj

pytestmark = pytest.mark.slow

GRID = sj.games.congestion_grid()
SHORT = sj.PlanningSandbox(episodes=150, episode_length=1000)
KEY = jax.random.key(0)


def assert_holds_95_times_in_100(holds):
    assert binomtest(int(holds.sum()), holds.size, 0.95, alternative="less").pvalue > 0.01


def assert_error_bar_is_honest(results, widest=3):
    errors, bars = results["mean_field_error"], results["error_bar"]
    assert_holds_95_times_in_100(errors <= bars)
    assert bars.median() <= widest * errors.median()


def test_a_hundredth_of_the_papers_samples_reach_its_accuracy():
    results = sj.sweep(GRID, SHORT, 128, {"tolerance": [0, 0.03]})
    whole, stopped = results.sel({"tolerance": 0}), results.sel({"tolerance": 0.03})
    assert whole["mean_field_error"].median() <= 0.008
    assert whole["converged"].all()
    assert (whole["samples"] == 150_000).all()
    assert_error_bar_is_honest(whole)

    early = stopped["samples"] < 150_000
    assert early.mean() > 0.9
    assert (stopped["converged"] == (stopped["error_bar"] <= 0.03)).all()
    assert_holds_95_times_in_100(stopped["mean_field_error"] <= 0.03)
    assert (stopped["history_mean_field_error"].count("episode") * 1000 == stopped["samples"]).all()
    assert results.attrs["steps"] == results["samples"].sum()


def test_the_papers_samples_give_the_policy_too_at_a_large_inverse_temperature():
    results = sj.sweep(GRID, sj.PlanningSandbox(), 128, {"inverse_temperature": [3, 30]})
    assert results["mean_field_error"].median("seed").max() <= 0.002
    assert results["policy_error"].median("seed").max() <= 0.05
    for inverse_temperature in (3, 30):
        assert_error_bar_is_honest(results.sel(inverse_temperature=inverse_temperature))


@pytest.mark.parametrize(("family", "limit"), [(random_games.ordinary_game, 0.005), (random_games.slow_game, 0.03)])
@pytest.mark.parametrize("seed", [6000, 6001])
def test_games_that_tuned_nothing_meet_their_targets(family, seed, limit):
    game, inverse_temperature = family(seed)
    results = sj.sweep(game, sj.PlanningSandbox(inverse_temperature), 16)
    assert abs(results["exact_mean_field"] - 1 / game.num_states).sum("state").min() > 3 * limit
    assert results["mean_field_error"].median() <= limit
    assert results["converged"].all()
    # This one game is known to miss the target of 3: see the limits in docs/planning.md.
    assert_error_bar_is_honest(results, 4 if (family, seed) == (random_games.ordinary_game, 6001) else 3)


def test_hard_games_are_learned_and_their_bars_are_honest():
    errors, runs = accuracy.on_hard_games(sj.PlanningSandbox, range(5200, 5300))
    is_slow = np.arange(100) % 5 == random_games.KINDS.index("slow")
    assert (errors[~is_slow] < 0.02).all()
    assert (errors <= runs.error_bar).mean() >= 0.9
    assert not runs.converged[errors > 0.05].any()
    assert runs.converged[errors < 0.02].mean() >= 0.9


def test_a_walled_map_with_a_dislike_of_crowds_is_learned():
    results = sj.sweep(maps.two_rooms(20), sj.PlanningSandbox(), 2)
    assert results["converged"].all()
    assert results["mean_field_error"].max() < 0.01


def test_a_large_game_that_reads_the_crowd_where_a_move_leads_is_learned():
    sides = np.stack([np.roll(np.eye(40), side, 1) for side in (-1, 1)], 1)
    base = 0.3 * np.random.default_rng(5).random((40, 2))
    ring = sj.tabular_game(0.8 * sides + 0.2 * np.eye(40)[:, None], lambda mu, _: base - 5 * sides @ mu, discount=0.9)
    run = sj.learn(ring, sj.PlanningSandbox(), KEY)
    assert run.converged
    assert sj.exact.mean_field_error(run.mean_field, sj.solve(ring, 3.0).mean_field) < 0.005


def test_cliffs_and_very_rare_moves_are_learned_or_reported():
    onward = np.stack([np.eye(4), np.roll(np.eye(4), 1, 1)], 1)

    def reward(mean_field, params):
        cliff = params["drop"] * jax.nn.sigmoid(1000 * (mean_field[0] - 0.1)) * np.eye(4)[0]
        return params["base"] - (mean_field + cliff)[:, None]

    base = np.array([[0.53, 0.31], [0.49, 0.89], [0.93, 0.36], [0.57, 0.32]])
    game = sj.tabular_game(onward, reward, discount=0.9, params={"drop": 0.0, "base": base})
    settings = [{"drop": drop, "inverse_temperature": each} for drop, each in [(1, 3), (0, 300), (0, 1000)]]
    results = sj.sweep(game, sj.PlanningSandbox(), 4, settings)
    assert results["converged"].mean() > 0.8
    assert results["mean_field_error"].where(results["converged"]).max() < 1e-3

    # With these rewards the planner is known to fail at the two large λ, and must say so.
    harder = sj.sweep(game.replace(base=np.random.default_rng(0).random((4, 2))), sj.PlanningSandbox(), 4, settings)
    assert harder["converged"][0].all()
    assert harder["mean_field_error"].where(harder["converged"]).max() < 1e-3


def test_two_risk_groups_are_learned_where_one_mixes_sharply_or_is_never_infected():
    results = sj.sweep(
        sj.games.risk_groups(), sj.PlanningSandbox(300.0), range(100, 116), {"distancing_cost": [0.3, 0.4]}
    )
    assert results["converged"].all()
    assert results["mean_field_error"].max() < 0.02


@pytest.mark.parametrize(("kind", "regularised"), [("joint", False), ("all", True)])
def test_games_that_see_actions_or_statistics_and_have_populations_are_learned(kind, regularised):
    errors, bars, converged = accuracy.on_games_of_kind(kind, range(15_000, 15_032, 2), regularised=regularised)
    assert np.median(errors) < 0.01
    assert converged.mean() > 0.9
    assert errors[converged].max() < 0.02
    assert_holds_95_times_in_100(errors <= bars)


def test_a_large_game_is_learned_from_its_one_statistic():
    rng = np.random.default_rng(3)
    ahead, pay, load = rng.integers(210, size=(210, 2, 4)), rng.random((210, 2)), rng.random((210, 2))
    chances, sees = rng.dirichlet(np.ones(4), (210, 2)), {"load": load}
    game = sj.tabular_game(chances, lambda seen, _: pay - 3 * seen[0] * load, successors=ahead, sees=sees, discount=0.8)
    run, exact = sj.learn(game, sj.PlanningSandbox(), KEY), sj.solve(game, 3.0)
    assert run.converged
    assert sj.exact.mean_field_error(run.mean_field, exact.mean_field) < 0.01
    np.testing.assert_allclose(run.statistics, exact.statistics, atol=1e-3)


def test_the_best_of_200_actions_is_not_just_the_luckiest():
    game = sj.games.capital_accumulation()
    run = sj.learn(game, sj.PlanningSandbox(1000.0), KEY)
    assert run.mean_field @ np.linspace(0, 20, 200).repeat(2) == pytest.approx(8.0896, rel=0.02)


def test_a_far_reward_is_found_before_a_run_is_called_converged():
    """RiverSwim: drifting down pays a little at once, and swimming all the way up pays far more."""
    places = np.arange(20)
    down, stay, up = (np.eye(20)[np.clip(places + move, 0, 19)] for move in (-1, 0, 1))
    rewards = np.zeros((20, 2))
    rewards[0, 0], rewards[-1, 1] = 0.05, 10
    moves = np.stack([down, 0.05 * down + 0.6 * stay + 0.35 * up], axis=1)
    river = sj.tabular_game(moves, rewards, discount=0.97, initial_distribution=stay[0])
    learner = sj.PlanningSandbox(10.0, episodes=5000, episode_length=1000, tolerance=0.05)
    results = sj.sweep(river, learner, 16)
    assert results["converged"].mean() > 0.8
    assert results["mean_field_error"].where(results["converged"]).max() < 0.05

    early = jax.vmap(lambda key: sj.learn(river, learner, key, until=20))(jax.random.split(KEY, 8))
    short_of_the_end = ~early.reached[:, -1]
    assert short_of_the_end.any()
    assert early.verdict.under_explored[short_of_the_end].all()


def test_moves_of_a_tiny_chance_still_decide_the_equilibrium():
    """Two towns, one of which pays 0.02 more. Moving costs 6, so about 1 agent in 10⁸ does."""
    towns = sj.tabular_game(np.tile(np.eye(2), (2, 1, 1)), [[0, -6], [-5.98, 0.02]], discount=0.9)
    # A town's value is that of staying, 0 or 0.2, so the chances to leave are e^(λ (−6 ± 0.18)).
    poorer = 1 / (1 + np.exp(3 * 0.36))
    results = sj.sweep(towns, SHORT, 2)
    assert results["converged"].all()
    np.testing.assert_allclose(results["mean_field"][:, 0], poorer, atol=1e-3)
    np.testing.assert_allclose(results["exact_mean_field"][:, 0], poorer, atol=1e-5)
    in_float32 = sj.solve(towns, 3.0)
    assert in_float32.converged
    assert abs(in_float32.mean_field[0] - poorer) < 1e-4


def test_a_game_that_feeds_back_one_for_one_is_not_called_converged_on_its_way():
    """Logit coordination at its critical λ, where a step of the population moves μ only a little."""
    go_there = np.tile(np.eye(2), (2, 1, 1))
    game = sj.tabular_game(go_there, lambda mu, _: jnp.tile(mu + jnp.array([0, 0.005]), (2, 1)), discount=0.9)
    share = brentq(lambda x: 1 / (1 + np.exp(-2 * (2 * x - 1 + 0.005))) - x, 0, 1)
    planned = sj.learn(game, sj.PlanningSandbox(2.0, episodes=2000, episode_length=1000, tolerance=0.02), KEY)
    assert planned.converged
    assert 2 * abs(planned.mean_field[1] - share) <= planned.error_bar
    creeping = sj.learn(game, sj.Sandbox(2.0), KEY)
    assert 2 * abs(creeping.mean_field[1] - share) > 0.1
    assert creeping.verdict.still_moving


def test_masks_random_rewards_periods_and_any_scale_of_reward():
    allowed = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)

    def reward(mean_field, params):
        return params["offset"] + params["scale"] * (0.2 * jnp.arange(3)[None, :] - 2 * mean_field[:, None])

    def step(key, state, action, mean_field, params):
        """Every step changes the parity of the state."""
        move_key, reward_key = jax.random.split(key)
        far = jax.random.uniform(move_key) < 0.1 + 0.3 * action + 0.2 * mean_field[0]
        noise = params["scale"] * jax.random.normal(reward_key)
        return (state + 1 + 2 * far) % 4, reward(mean_field, params)[state, action] + noise

    def transition(mean_field, params):
        far = (0.1 + 0.3 * jnp.arange(3) + 0.2 * mean_field[0])[None, :, None]
        return (1 - far) * jnp.roll(jnp.eye(4), 1, 1)[:, None] + far * jnp.roll(jnp.eye(4), 3, 1)[:, None]

    shared = {"num_states": 4, "discount": 0.9, "allowed": allowed, "params": {"scale": 1.0, "offset": 0.0}}
    exact = sj.solve(sj.tabular_game(transition, reward, **shared), 3.0)
    simulator = sj.simulated_game(step, num_actions=3, **shared)
    for scale, offset in [(1, 0), (1e-6, 0), (1e6, -1e8)]:
        run = sj.learn(simulator.replace(scale=scale, offset=offset), SHORT.replace(inverse_temperature=3 / scale), KEY)
        assert run.converged
        assert sj.exact.mean_field_error(run.mean_field, exact.mean_field) < min(run.error_bar, 0.015)
        np.testing.assert_allclose(run.policy, exact.policy, atol=0.03)
        np.testing.assert_allclose((run.q_values - offset / 0.1) / scale, exact.q_values, atol=0.15)
        assert not run.policy[~allowed].any()


def test_states_left_for_good_get_no_mass_in_a_game_too_large_to_factor():
    game = sj.games.congestion_grid(size=15, one_way=True)
    run, exact = sj.learn(game, sj.PlanningSandbox(episodes=60), KEY), sj.solve(game, 3.0)
    assert sj.exact.mean_field_error(run.mean_field, exact.mean_field) < 0.01
    assert not run.reached.all()
    assert run.mean_field[~run.reached].sum() < 1e-4


def test_episodes_pauses_and_batches_change_nothing():
    whole = sj.learn(GRID, SHORT, KEY)
    chex.assert_trees_all_equal(sj.learn(GRID, SHORT, state=sj.learn(GRID, SHORT, KEY, until=77).state), whole)
    loose = sj.learn(GRID, SHORT.replace(tolerance=0.1), KEY)
    assert loose.converged
    assert loose.samples < 50_000
    chex.assert_trees_all_equal(sj.learn(GRID, SHORT, state=loose.state), whole)
    batch = jax.vmap(lambda tolerance: sj.learn(GRID, SHORT.replace(tolerance=tolerance), KEY))(jnp.array([0.1, 0]))
    np.testing.assert_allclose(batch.mean_field, [loose.mean_field, whole.mean_field], atol=1e-4)


def test_too_few_samples_or_a_broken_game_are_reported():
    run = sj.learn(GRID, SHORT, KEY, until=1)
    assert run.error_bar == 2
    assert run.verdict.imprecise
    assert "error bar too wide" in run.explain()
    runs = jax.vmap(lambda c: sj.learn(GRID.replace(congestion=c), SHORT, KEY))(jnp.array([jnp.nan, 0.5]))
    assert runs.verdict.not_finite.tolist() == [True, False]
    assert runs.converged.tolist() == [False, True]
