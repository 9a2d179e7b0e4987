"""Games that see actions or statistics, and games of several populations, through every interface."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import random_games
import xarray as xr

import sandbox_jax as sj
from sandbox_jax import report

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
KERNEL, BASE, TABLE = RNG.dirichlet(np.ones(3), (3, 2)), RNG.random((3, 2)), RNG.random((3, 2, 2))
TWO = {"populations": ["a", "b"], "discount": 0.8}
SHORT = sj.Sandbox(episodes=6, episode_length=500)


def crowded(mean_field, _):
    return BASE - 2 * mean_field[:, None]


def twins():
    def reward(mean_field, params):
        return jnp.stack([crowded(mean_field.mean(0), params)] * 2)

    return sj.tabular_game([KERNEL, KERNEL], reward, **TWO)


def priced(mean_field, _):
    """Two populations that each pay for the other's statistics."""
    return BASE[None] - (TABLE[None] * mean_field[::-1, None, None, :]).sum(-1) * jnp.array([1, 2])[:, None, None]


def market(form="tables"):
    if form == "tables":
        return sj.tabular_game([KERNEL, KERNEL[::-1]], priced, sees=TABLE, **TWO)

    def step_of(place, kernel):
        def step(key, state, action, mean_field, params):
            row = jnp.asarray(kernel)[state, action]
            return jax.random.choice(key, 3, p=row), priced(mean_field, params)[place, state, action]

        return step

    return sj.simulated_game(
        [step_of(0, KERNEL), step_of(1, KERNEL[::-1])], num_states=3, num_actions=2, sees=TABLE, **TWO
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sees": "actions"}, "Did you mean 'states_and_actions'"),
        ({"sees": TABLE[..., 0]}, r"\[..., None\]"),
        ({"sees": TABLE[:2]}, r"sees has shape \(2, 2, 2\): it must be \(3, 2, 2\)"),
        ({"sees": TABLE * np.nan}, "sees is not finite"),
        ({"sees": np.mean}, "a table"),
        ({"populations": "ab"}, "list of names"),
        ({"populations": ["a", "a"]}, "names must differ"),
        ({"populations": ["a", "b"]}, "reward has shape .* first axis of 2"),
        ({"populations": ["a", "b"], "reward": lambda m, _: BASE}, r"must begin with \(2, 3\)"),
        ({"populations": ["a", "b"], "reward": {"a": BASE, "c": BASE}}, "the populations are"),
        ({"populations": ["a", "b"], "reward": [BASE] * 2, "transition": [KERNEL, 2 * KERNEL]}, "0 of population 'b'"),
        (
            {"populations": ["a", "b"], "reward": [BASE] * 2, "successors": np.broadcast_to([0, 1, 3], KERNEL.shape)},
            "population 'a', action 0 lists 3: states run from 0 to 2",
        ),
        ({"sees": "states_and_actions", "reward": lambda m, _: jnp.log(0.9 - m)}, "all agents at state 0, action 0"),
        (
            {
                "sees": "states_and_actions",
                "transition": lambda m, _: KERNEL,
                "reward": lambda m, _: m,
                "num_states": 3,
            },
            "num_actions is missing",
        ),
    ],
)
def test_mistakes_are_refused_with_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        sj.tabular_game(**{"transition": KERNEL, "reward": BASE, "discount": 0.8} | options)


def test_a_populations_simulator_may_not_leave_its_own_states():
    steps = [lambda key, state, *_: (state + 1, 0.0), lambda key, state, *_: (state, 0.0)]
    with pytest.raises(ValueError, match=r"state 2 of population 'a'.* returned state 3: states run from 0 to 2"):
        sj.simulated_game(steps, num_states=3, num_actions=1, **TWO)


def test_learners_refuse_what_they_cannot_take_and_name_one_that_can():
    for learner in (sj.SemiSGD(), sj.QMIteration()):
        with pytest.raises(ValueError, match="use PlanningSandbox"):
            sj.sweep(twins(), learner)
    with pytest.raises(ValueError, match=r"inverse_temperature = 0.0 is not allowed"):
        sj.sweep(twins(), sj.PlanningSandbox(regularised=True), grid={"inverse_temperature": [0, 1]})


def test_labelled_tables_are_matched_to_populations_and_states():
    states, rewards = ["x", "y", "z"], np.stack([BASE, -BASE])
    frames = {name: pd.DataFrame(each, states).iloc[::-1] for name, each in zip("ba", rewards[::-1], strict=True)}
    cube = xr.DataArray(rewards, {"population": ["a", "b"], "state": states}, ("population", "state", "action"))
    for given in (frames, pd.concat(frames), cube[::-1, ::-1].transpose("action", ...)):
        game = sj.tabular_game(KERNEL, given, states=states, initial_distribution=[1, 0, 0], **TWO)
        np.testing.assert_allclose(game.rewards(game.initial_distribution), rewards, rtol=1e-6)
        assert (game.num_states, game.allowed.shape) == (3, (2, 3, 2))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("inverse_temperature", [5.0, np.inf])
def test_two_identical_populations_are_one_and_so_are_three_ways_to_see_a_law(inverse_temperature):
    one = sj.solve(sj.tabular_game(KERNEL, crowded, discount=0.8), inverse_temperature)
    two = sj.solve(twins(), inverse_temperature)
    for name in ("mean_field", "policy", "q_values", "welfare"):
        np.testing.assert_allclose(getattr(two, name), [getattr(one, name)] * 2, atol=1e-9)
    joint = sj.tabular_game(KERNEL, lambda law, _: crowded(law.sum(1), _), sees="states_and_actions", discount=0.8)
    shares = sj.tabular_game(KERNEL, crowded, sees=np.eye(3)[:, None].repeat(2, 1), discount=0.8)
    for game in (joint, shares):
        np.testing.assert_allclose(sj.solve(game, inverse_temperature).policy, one.policy, atol=1e-9)


@pytest.mark.slow
def test_an_epidemic_that_ends_leaves_the_same_survivors_whether_it_sees_a_law_or_a_share():
    def sir(infected):
        return jnp.array([[[1 - 0.6 * infected, 0.6 * infected, 0]], [[0, 0.7, 0.3]], [[0, 0, 1]]])

    common = {"reward": np.zeros((3, 1)), "discount": 0.5, "initial_distribution": [0.99, 0.01, 0]}
    by_law = sj.solve(sj.tabular_game(lambda law, _: sir(law[1]), **common), 1.0)
    by_share = sj.solve(sj.tabular_game(lambda share, _: sir(share[0]), sees=[[[0]], [[1]], [[0]]], **common), 1.0)
    assert by_share.converged
    np.testing.assert_allclose(by_share.mean_field, by_law.mean_field, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tables", "simulator"])
def test_each_population_has_a_path_of_its_own_that_backends_and_pauses_do_not_change(form):
    game, record = market(form), sj.Record(policy=True, step_every=250)
    whole = sj.learn(game, SHORT, KEY, record=record, backend="native")
    paused = sj.learn(game, SHORT, KEY, record=record, until=2, backend="scan")
    resumed = sj.learn(game, SHORT, state=paused.state, backend="scan")
    np.testing.assert_array_equal(whole.state.position // 3, [0, 1])
    np.testing.assert_array_equal(whole.state.window.sums.tally.visits.reshape(2, -1).sum(1), [500, 500])
    for found, expected in zip(*(jax.tree.leaves((run[:3], run.history)) for run in (resumed, whole)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(whole.history.mean_field.sum(-1), np.ones((6, 2)), atol=1e-5)
    np.testing.assert_allclose(whole.history.step_transitions.sum(-1), np.ones((2, 2, 3)), atol=1e-5)


@pytest.mark.slow
def test_a_simulator_is_solved_as_its_tables_are():
    found, exact = (sj.solve(market(form), 4.0, samples=2**20) for form in ("simulator", "tables"))
    assert found.converged
    assert abs(found.mean_field - exact.mean_field).sum() < found.uncertainty < 0.02
    np.testing.assert_allclose(found.statistics, exact.statistics, atol=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [sj.Sandbox(), sj.SemiSGD(episodes=40)], ids=lambda each: each.name)
def test_learners_that_follow_their_policy_show_it_to_the_game(learner):
    game = sj.tabular_game(KERNEL, lambda law, _: BASE - 2 * law, sees="states_and_actions", discount=0.8)
    run, exact = sj.learn(game, learner, KEY), sj.solve(game, 3.0)
    assert run.converged
    np.testing.assert_allclose(run.policy, exact.policy, atol=0.02)


@pytest.mark.slow
def test_many_agents_make_the_statistics_of_the_equilibrium(tmp_path):
    game = market()
    exact = jax.device_get(sj.solve(game, 4.0))
    sj.save_policy(tmp_path / "policy.json", game, exact.policy, exact.q_values)
    policy, q_values = sj.load_policy(tmp_path / "policy.json", game)
    shared = sj.play(game, policy, KEY, 2000, 60)
    np.testing.assert_allclose(shared.distribution[10:].mean(0), exact.mean_field, atol=0.006)
    np.testing.assert_allclose(shared.statistics[10:].mean(0), exact.statistics, atol=0.004)
    np.testing.assert_allclose(shared.rewards[10:].mean(0), exact.welfare, atol=0.01)
    own = sj.play(game, policy[:, None].repeat(2000, 1), KEY, 2000, 60)
    np.testing.assert_array_equal(own.states, shared.states)
    together = sj.learn_together(
        game, KEY, 200, 200, q_values=q_values, inverse_temperature=4.0, q_step=0.001, every=100
    )
    np.testing.assert_allclose(together.policy.mean(1), exact.policy, atol=0.02)
    gains = sj.exact.exploitability(game, exact.policy, exact.mean_field)
    np.testing.assert_allclose(together.exploitability[-1], gains, rtol=0.1)
    gap = sj.nash_gap(game, policy, KEY, 200, trials=400, initial_distribution=exact.mean_field)
    np.testing.assert_allclose(gap.epsilon, gains, rtol=0.1)


@pytest.mark.slow
def test_a_sweep_of_populations_is_saved_resumed_and_reported(tmp_path):
    game, grid, learner = market(), {"discount": [0.5, 0.8]}, sj.Sandbox(episodes=40, episode_length=5000)
    sj.sweep(game, learner, 1, grid, tmp_path)
    sj.sweep(game, learner, 2, grid, tmp_path)
    results = sj.load(tmp_path)
    one, run, exact = results.sel(discount=0.8, seed=1), sj.learn(game, learner, jax.random.key(1)), sj.solve(game, 3.0)
    assert one["statistics"].dims == ("population", "statistic")
    for name in ("mean_field", "policy", "statistics", "welfare"):
        np.testing.assert_allclose(
            [one[name], one[f"exact_{name}"]], [getattr(run, name), getattr(exact, name)], atol=1e-5
        )
    assert float(one["mean_field_error"]) == pytest.approx(
        float(abs(run.mean_field - exact.mean_field).sum()), abs=1e-5
    )
    assert "statistics[b, 1]" in report.runs_table(results)
    assert "statics-discount.png" in [path.name for path in report.save_figures(results, tmp_path / "figures")]
    assert "How the equilibrium moves" in report.write_report(results, tmp_path).read_text("utf-8")
    with pytest.raises(ValueError, match=r"game.sees was"):
        sj.sweep(sj.tabular_game([KERNEL, KERNEL[::-1]], priced, sees=TABLE / 2, **TWO), learner, 2, grid, tmp_path)


@pytest.mark.slow
def test_check_takes_each_population_as_a_class_of_its_own():
    found = sj.check(random_games.game_of_kind("all", 0)[0], starts=2)
    assert [each.mean_field.shape for each in found.equilibria] == [(2, 5)]
    assert found.growth[0] < 0 < found.statistical_floor
    assert "in each population every state can reach every other" in str(found)


def test_params_are_matched_to_populations_by_label():
    def reward(mean_field, params):
        return params["pay"][:, None] - mean_field

    pay = pd.Series({"b": 2.0, "a": 1.0})
    game = sj.tabular_game(np.full((3, 2, 3), 1 / 3), reward, populations=["a", "b"], params={"pay": pay}, discount=0.5)
    assert game.params["pay"].tolist() == [1, 2]
    assert game.replace(pay=3 * pay).params["pay"].tolist() == [3, 6]
    with pytest.raises(ValueError, match="populations' names"):
        sj.tabular_game(
            np.ones((1, 1, 1)), np.ones((2, 1)), populations=["a", "b"], sees={"a": [[1]], "b": [[2]]}, discount=0
        )
