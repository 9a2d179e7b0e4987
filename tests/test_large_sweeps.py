"""Sweeps of very many runs or settings: the work around learning, done for a whole batch at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from programs import MEMORY_CASES, bytes_per_path, first_group, ring

import sandbox_jax as sj
from sandbox_jax.core.devices import Card
from sandbox_jax.games.variants import variants
from sandbox_jax.sampling.backends import choose_backend
from sandbox_jax.storage import netcdf, store
from sandbox_jax.sweeps import errors, saving
from sandbox_jax.sweeps.machines import Machine

GRID, BRIEF = sj.games.congestion_grid(), sj.Sandbox(episodes=2, episode_length=100)


@pytest.mark.slow
def test_a_hundred_thousand_runs_save_resume_and_load(tmp_path, monkeypatch, episodes_run):
    def sweep():
        return sj.sweep(GRID, BRIEF, 25_000, {"inverse_temperature": [1, 2, 3, 4]}, tmp_path)

    def interrupt_halfway(*_):
        if len(episodes_run) > 100_000:
            raise KeyboardInterrupt
        note(*_)

    note = saving.Saver.note
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saving.Saver, "note", interrupt_halfway)
        sweep()
    assert 45_000 < sj.load(tmp_path)["finished"].sum() < 55_000
    results = sweep()
    assert len(episodes_run) == 2 * 100_000
    assert results["finished"].all()
    assert sj.load(tmp_path).identical(results)
    for inverse_temperature, seed in [(1, 0), (2, 24_999), (4, 12_345)]:
        alone = sj.learn(GRID, BRIEF.replace(inverse_temperature=inverse_temperature), jax.random.key(seed))
        found = results.sel(inverse_temperature=inverse_temperature, seed=seed)
        np.testing.assert_allclose(found["q_values"], alone.q_values, atol=1e-4)
        error = np.abs(alone.mean_field - sj.solve(GRID, inverse_temperature).mean_field).sum()
        assert float(found["mean_field_error"]) == pytest.approx(error, abs=1e-4)


@pytest.mark.slow
def test_many_settings_are_solved_together_and_each_gets_its_own_equilibrium(monkeypatch):
    calls, solve = [], errors._solve_in_turn
    monkeypatch.setattr(errors, "_solve_in_turn", lambda *given: calls.append(None) or solve(*given))
    settings = sj.search(1100, linear={"congestion": [0, 1], "inverse_temperature": [1, 9], "q_step": [1, 5]})
    results = sj.sweep(GRID, BRIEF, 1, settings).isel(seed=0)
    assert 0 < len(calls) < 30
    for place in (0, 63, 64, 700, 1099):
        own, found = dict(settings[place]), results.isel(setting=place)
        game = GRID.replace(congestion=own.pop("congestion"))
        exact = sj.solve(game, own["inverse_temperature"])
        np.testing.assert_allclose(found["exact_mean_field"], exact.mean_field, atol=1e-5)
        alone = sj.learn(game, BRIEF.replace(**own), jax.random.key(0))
        np.testing.assert_allclose(found["q_values"], alone.q_values, atol=1e-4)


@pytest.mark.slow
def test_many_runs_at_another_equilibrium_are_each_measured_against_that():
    """Everyone wants to be with the crowd, so there is one equilibrium on each side."""
    moves = np.tile(np.array([[0.95, 0.05], [0.05, 0.95]]), (2, 1, 1))
    game = sj.tabular_game(moves, lambda mean_field, _: mean_field, discount=0.8, initial_distribution=[0.9, 0.1])
    learner = sj.Sandbox(10.0, episodes=200, episode_length=20_000, initial_mean_field=[0.1, 0.9])
    results = sj.sweep(game, learner, 80, batch_size=80)
    assert results["converged"].sum() >= 64
    other = sj.solve(game, 10.0).mean_field[::-1]
    assert np.abs(results["exact_mean_field"][results["converged"]] - np.asarray(other)[None]).max() < 1e-4


def tilted(mean_field, params):
    return jnp.array([[0, jnp.where(params["x"] > 0.9, -jnp.inf, 0)], [jnp.log(params["x"] + 0.5), 0]])


def test_games_checked_together_are_those_checked_one_by_one():
    game = sj.tabular_game(np.full((2, 2, 2), 0.5), tilted, discount=0.5, params={"x": 0.5})
    for start in (game, game.replace(x=1.0)):
        changes = [{"x": x, "discount": x / 2} for x in np.linspace(0, 1, 40).tolist()]
        for made, change in list(zip(variants(start, changes), changes, strict=True))[::13]:
            assert made.settings == change
            assert np.array_equal(made.allowed, [[True, change["x"] <= 0.9], [True, True]])
    with pytest.raises(ValueError, match="reward of state 1, action 0, at the uniform mean field, is nan"):
        variants(game, [{"x": 0.5}] * 299 + [{"x": -1.0}])


@pytest.mark.slow
def test_and_so_are_simulators():
    def step(key, state, action, mean_field, params):
        return (state + params["jump"]).astype(int), 0.0

    game = sj.simulated_game(step, num_states=2, num_actions=1, discount=0.5, params={"jump": 0.0})
    with pytest.raises(ValueError, match="returned state 2"):
        sj.sweep(game, BRIEF, grid={"jump": np.linspace(0, 1, 50)})
    assert len(variants(ring(), [{"discount": 0.1}] * 50)) == 50


def test_the_largest_variable_may_pass_the_files_limit(tmp_path, monkeypatch):
    dataset = xr.Dataset({"large": ("a", np.arange(100.0)), "small": ("b", np.arange(3.0))})
    monkeypatch.setattr(netcdf, "MOST_VARIABLE_BYTES", 500)
    store.save(dataset, tmp_path / "results.nc")
    found = sj.load(tmp_path)
    assert list(found.data_vars) == ["small", "large"]
    xr.testing.assert_equal(found, dataset)
    with pytest.raises(ValueError, match=r"In the results file, .* the limit here is 500 bytes"):
        sj.sweep(GRID, BRIEF, 2, out=tmp_path / "out")


def test_batches_suit_the_machine():
    paper, brief = first_group(GRID, sj.Sandbox(), 65_536), first_group(GRID, BRIEF, 65_536)
    cores, h100 = Machine(None, 16, 2**30), Machine(Card("H100", 90, 132), 1, 30 * 2**30)
    assert (cores.batch_size(paper), cores.batch_size(brief)) == (8, 256)
    assert h100.batch_size(paper) == -(-65_536 // 3)
    assert 0.9 < h100._replace(bytes_per_slot=2**28).batch_size(paper) * paper.path_bytes / 2**28 <= 1


@pytest.mark.slow
@pytest.mark.parametrize("case", MEMORY_CASES)
def test_the_estimate_of_memory_covers_what_xla_sets_aside(case):
    game, learner = MEMORY_CASES[case]()
    group = first_group(game, learner, 64)
    assert 1 <= group.path_bytes / bytes_per_path(group, choose_backend("auto", game), jax.devices("cpu")[0]) < 4


def test_an_integer_that_is_too_large_is_refused_among_many_too():
    rules = {"x": sj.Number(0, 1e12, whole=True)}
    game = sj.tabular_game(np.full((2, 2, 2), 0.5), tilted, discount=0.5, params={"x": 0}, rules=rules)
    with pytest.raises((ValueError, OverflowError), match=r"too large|overflow"):
        variants(game, [{"x": 2**32}] + [{"x": 0}] * 40)
