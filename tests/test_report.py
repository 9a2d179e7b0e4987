"""The report ranks rightly, needs nothing beside it, and keeps users' names as text."""

import csv
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from test_cli import invoke

import sandbox_jax as sj
from sandbox_jax import report

SHORT = sj.Sandbox(episodes=20, episode_length=2000)
SCRIPT, FORMULA = "<script>alert('$^')</script>", "=1+1, é"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    learners = {SCRIPT: SHORT, FORMULA: SHORT.replace(in_episode_decay=1.5)}
    return out, sj.sweep(sj.games.sis(), learners, 13, {"recovery": [0.1, 0.3, 0.5]}, out)


def test_the_ranking_is_by_median_with_the_interval_of_a_plain_bootstrap(saved):
    errors, table = saved[1]["mean_field_error"].values.reshape(6, 13), report.ranking(saved[1])
    # The learners compete within each of the game's three settings.
    winners = np.median(errors, 1).reshape(2, 3).argsort(0)
    assert table.index.tolist() == (3 * winners + np.arange(3)).T.ravel().tolist()
    assert table["median_rank"].tolist() == [1, 2] * 3
    resampled = np.median(errors[:, np.random.default_rng(0).integers(13, size=(50_000, 13))], -1)
    expected = np.quantile(resampled, [0.025, 0.975], axis=1, method="nearest").T
    np.testing.assert_allclose(table.sort_index()[["median_low", "median_high"]], expected)


def test_failed_runs_count_against_a_setting_and_no_model_means_the_residual(saved):
    results, best = saved[1].copy(deep=True), report.ranking(saved[1]).index[0]
    results["not_finite"].values.reshape(6, 13)[best, :8] = True
    assert report.ranking(results).index[1] == best
    blind = report.ranking(saved[1].drop_vars("mean_field_error")).sort_index()
    np.testing.assert_allclose(blind["median"], saved[1]["response_gap"].median("seed").values.ravel())


def test_results_may_be_transposed_masked_or_cut_to_one_seed(saved):
    results = saved[1]
    errors = results["mean_field_error"]
    assert report.ranking(results.transpose("seed", "state", ...)).equals(report.ranking(results))
    one = report.ranking(results.sel(seed=4)).sort_index()
    np.testing.assert_allclose(one["median"], errors.sel(seed=4).values.ravel())
    masked = report.ranking(results.where(results["seed"] > 5)).sort_index()
    np.testing.assert_allclose(masked["median"], errors[..., 6:].median("seed").values.ravel())
    assert (masked["finished"] == 7).all()
    with pytest.raises(ValueError, match="one setting"):
        report.mean_field_figure(results)


def test_a_parameter_may_be_called_low(saved):
    table = report.ranking(saved[1].rename(recovery="low"))
    assert set(table["low"]) == {0.1, 0.3, 0.5}


def test_saved_again_by_xarray_the_results_still_load(saved, tmp_path):
    sj.load(saved[0]).to_netcdf(tmp_path / "copy.nc", engine="scipy")
    assert sj.load(tmp_path / "copy.nc").equals(saved[1])


def test_the_page_and_the_table_hold_every_run_and_names_stay_text(saved):
    out, results = saved
    assert invoke("report", out).exit_code == 0
    page = (out / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert FORMULA in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert f"{results['mean_field_error'].median('seed').min():#.3g}" in page
    assert f"{int(results['converged'].sum())} of 78 runs converged" in page
    assert "far from" in page
    rows = list(csv.DictReader((out / "runs.csv").read_text("utf-8-sig").splitlines()))
    assert {row["learner"] for row in rows} == {SCRIPT, f"'{FORMULA}"}
    errors = [float(row["mean_field_error"]) for row in rows]
    np.testing.assert_allclose(errors, results["mean_field_error"].values.ravel(), rtol=1e-6)


@pytest.mark.parametrize("missing", [slice(1, None), slice(None)])
def test_an_unfinished_sweep_has_a_report(saved, tmp_path, missing):
    results = saved[1].copy(deep=True)
    for variable in results.data_vars.values():
        variable.values[:, missing] = False if variable.dtype == bool else np.nan
    assert "This sweep is unfinished" in report.write_report(results, tmp_path).read_text("utf-8")


def test_plots_draw_on_the_axes_that_they_are_given(saved):
    results, (first, second, third) = saved[1], Figure().subplots(3)
    assert report.plot_heat_map(results, "recovery", "learner", first) is first
    medians = results["mean_field_error"].median("seed")
    np.testing.assert_allclose(first.images[0].get_array(), medians.sortby("learner"))
    assert report.plot_ranking(results, second) is second
    np.testing.assert_allclose(second.lines[0].get_xdata(), np.sort(medians.values, 0).T.ravel())
    assert report.plot_error(results, third, against="seconds") is third
    assert len(third.lines) == 6


def test_a_games_settings_are_plotted_over_the_exact_curve_and_not_ranked(saved, tmp_path):
    results = saved[1].sel(learner=[SCRIPT])
    page = report.write_report(results, tmp_path).read_text("utf-8")
    assert "How the equilibrium moves" in page
    assert not re.search(r"best setting|best first|does best|>rank<", page)
    assert report.ranking(results)["recovery"].tolist() == [0.1, 0.3, 0.5]
    learned, exact = report.plot_statics(results, "recovery").lines
    np.testing.assert_allclose(learned.get_ydata(), results["welfare"].median("seed")[0], rtol=1e-6)
    games = (sj.games.sis(recovery=recovery) for recovery in exact.get_xdata())
    expected = [sj.exact.welfare(game, *sj.solve(game, 3.0)[1::-1]) for game in games]
    np.testing.assert_allclose(exact.get_ydata(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="setting of the game"):
        report.plot_statics(saved[1], "learner")


def test_stored_results_that_do_not_list_the_games_keys_are_read_alike(saved):
    results = saved[1].copy()
    results.attrs = {name: value for name, value in results.attrs.items() if name != "game_keys"}
    assert report.ranking(results).equals(report.ranking(saved[1]))
