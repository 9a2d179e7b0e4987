"""`solve`, `check` and a sweep's errors for a simulator, against the tables that it was made from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulators
from jax.scipy.special import betainc
from programs import ring
from rich.console import Console

import sandbox_jax as sj

pytestmark = pytest.mark.slow


def error(found, tables, inverse_temperature):
    exact = sj.solve(tables, inverse_temperature, initial_mean_field=found.mean_field)
    return float(sj.exact.mean_field_error(found.mean_field, exact.mean_field))


@pytest.mark.parametrize("build", [sj.games.congestion_grid, sj.games.sis], ids=["rewards follow μ", "moves follow μ"])
def test_the_uncertainty_covers_the_error_and_falls_with_the_samples(build):
    tables, uncertainties = build(), []
    for samples in (2**17, 2**21):
        found = sj.solve(simulators.of_tables(tables), 3.0, samples=samples)
        assert found.converged and error(found, tables, 3.0) < found.uncertainty
        uncertainties.append(found.uncertainty)
    assert uncertainties[1] < min(uncertainties[0] / 2, 0.02)
    assert "uncertain by" in found.explain()
    assert sj.solve(tables, 3.0).uncertainty == 0


def test_a_reward_that_is_drawn_with_a_chance_that_follows_the_mean_field():
    def step(key, state, action, mean_field, params):
        return action, 0.5 * state - 4.0 * jax.random.bernoulli(key, mean_field[state])

    tables = sj.tabular_game(np.tile(np.eye(2), (2, 1, 1)), lambda mu, _: 0.5 * np.arange(2) - 4 * mu, discount=0.9)
    found = sj.solve(sj.simulated_game(step, num_states=2, num_actions=2, discount=0.9), 10.0, samples=2**20)
    assert found.converged and error(found, tables, 10.0) < found.uncertainty < 0.005


def test_a_large_simulator_is_solved_on_lists_of_the_moves_that_it_shows():
    found = sj.solve(simulators.drift(300), 3.0, samples=2**22)
    assert found.converged and error(found, simulators.drift_tables(300), 3.0) < found.uncertainty < 0.15


def test_check_finds_each_equilibrium_of_a_simulator():
    def step(key, state, action, mean_field, params):
        return jnp.where(jax.random.bernoulli(key, 0.1), 1 - action, action), mean_field[action]

    game = sj.simulated_game(step, num_states=2, num_actions=2, discount=0.5, initial_distribution=[0.7, 0.3])
    findings = sj.check(game, 20.0, starts=2)
    np.testing.assert_allclose([each.mean_field[0] for each in findings.equilibria], [0.9, 0.1], atol=0.002)
    assert "tables are estimated" in str(findings)


def test_a_sweep_measures_its_runs_and_says_how_surely(tmp_path):
    game, learner = simulators.drift(12), sj.PlanningSandbox(episodes=20, episode_length=10_000)
    results = sj.sweep(game, learner, 2, {"noise": [1.0, 2.0]})
    for noise in (1.0, 2.0):
        own, tables = results.sel(noise=noise), simulators.drift_tables(12, noise)
        true = sj.exact.mean_field_error(own["mean_field"].values, sj.solve(tables, 3.0).mean_field)
        assert (abs(own["mean_field_error"] - true) < own["exact_uncertainty"]).all()
        gain = sj.exact.exploitability(tables, own["policy"].values[0], own["mean_field"].values[0])
        np.testing.assert_allclose(own["exploitability"][0], gain, rtol=0.05)
    assert results["exact_uncertainty"].max() < 0.03
    sj.report.print_summary(results, console := Console(record=True, width=200))
    assert "uncertain by" in console.export_text()
    assert "uncertain by" in sj.report.write_report(results, tmp_path).read_text("utf-8")


def test_a_fault_is_no_answer_and_a_trace_is_refused():
    def step(key, state, action, mean_field, params):
        return 0, jnp.where(abs(mean_field[0] - 0.9) < 0.09, jnp.nan, mean_field[0] * jax.random.uniform(key))

    game = sj.simulated_game(step, num_states=2, num_actions=1, discount=0.5)
    assert not sj.solve(game, 1.0, samples=1000).converged
    with pytest.raises(ValueError, match="cannot sample under jit"):
        jax.jit(lambda: sj.solve(game, 1.0))()


@jax.custom_jvp
def root(x):
    return jnp.sqrt(jnp.maximum(x, 0))


root.defjvps(lambda change, value, _: change / (2 * jnp.maximum(value, 1e-3)))


@pytest.mark.parametrize("cost", [root, lambda x: betainc(2 + x, 2.0, 0.5)], ids=["its own derivative", "none"])
def test_a_reward_whose_derivative_is_odd(cost):
    def step(key, state, action, mean_field, params):
        return action, 0.3 * action - cost(mean_field[state] * action - 0.1)

    def rewards(mean_field, _):
        return 0.3 * np.arange(2.0)[None] - cost(mean_field[:, None] * np.arange(2.0)[None] - 0.1)

    found = sj.solve(sj.simulated_game(step, num_states=2, num_actions=2, discount=0.5), 3.0, samples=2**16)
    tables = sj.tabular_game(np.tile(np.eye(2), (2, 1, 1)), rewards, discount=0.5)
    moved = sj.exact.population_step(tables, sj.exact.best_response(tables, found.mean_field, 3.0), found.mean_field)
    assert found.converged and sj.exact.mean_field_error(moved, found.mean_field) < 1e-3


def test_runs_outlive_tables_that_cannot_be_estimated(monkeypatch, caplog):
    monkeypatch.setattr("sandbox_jax.exact.estimates._BYTES_PER_SAMPLE", 2**50)
    results = sj.sweep(ring(), sj.Sandbox(episodes=2, episode_length=100))
    assert results["mean_field"].notnull().all() and results["mean_field_error"].isnull().all()
    assert "its tables cannot be estimated" in caplog.text
