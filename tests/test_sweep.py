"""Sweeps and their files."""

import json

import jax
import numpy as np
import pytest
import xarray as xr
from scipy.stats import kstest, uniform

import sandbox_jax as sj
from sandbox_jax.storage import store
from sandbox_jax.sweeps import machines
from sandbox_jax.sweeps.grid import make_grid
from sandbox_jax.sweeps.program import Program

GAME = sj.games.congestion_grid()
SHORT = sj.Sandbox(episodes=10, episode_length=600)
GRID = {"inverse_temperature": [1, 3, 10], "congestion": [0.2, 0.5], "one_way": [False, True]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep") / "new" / "folder"
    return out, sj.sweep(GAME, SHORT, 3, GRID, out)


def test_each_row_is_the_run_that_learn_replays(saved):
    _, results = saved
    assert results["policy"].dims == (*GRID, "seed", "state", "action")
    for lam, congestion, one_way, seed in [(1, 0.2, False, 0), (10, 0.2, True, 1), (3, 0.5, True, 2)]:
        game = GAME.replace(congestion=congestion, one_way=one_way)
        run, exact = (
            sj.learn(game, SHORT.replace(inverse_temperature=lam), jax.random.key(seed)),
            sj.solve(game, lam),
        )
        row = results.sel(inverse_temperature=lam, congestion=congestion, one_way=one_way, seed=seed)
        for name, expected in {
            "mean_field": run.mean_field,
            "q_values": run.q_values,
            "visit_gap": run.verdict.visit_gap,
            "history_mean_field": run.history.mean_field,
            "mean_field_error": abs(run.mean_field - exact.mean_field).sum(),
            "policy_error": abs(run.policy - exact.policy).sum(1).max(),
            "exploitability": sj.exact.exploitability(game, run.policy, run.mean_field),
        }.items():
            np.testing.assert_allclose(row[name], expected, atol=2e-5, err_msg=name)


@pytest.mark.slow
def test_the_batch_size_and_the_number_of_cores_change_nothing(saved, monkeypatch):
    monkeypatch.setattr(machines, "core_count", lambda: 7)
    xr.testing.assert_allclose(sj.sweep(GAME, SHORT, 3, GRID, batch_size=5), saved[1], atol=1e-5)


def test_a_list_of_settings_gives_the_rows_of_the_full_grid(saved):
    listed = [{"inverse_temperature": 10, "congestion": 0.2}, {"inverse_temperature": 1}]
    results = sj.sweep(GAME, SHORT, 3, {"setting": listed, "one_way": [False, True]}, batch_size=8)
    assert results["mean_field"].dims == ("setting", "one_way", "seed", "state")
    assert results["congestion"].values.tolist() == [0.2, 0.5]
    expected = saved[1].sel(inverse_temperature=results["inverse_temperature"], congestion=results["congestion"])
    np.testing.assert_allclose(results["policy"], expected["policy"], atol=1e-5)


@pytest.mark.parametrize("method", ["sobol", "random"])
def test_a_search_covers_its_ranges_evenly_and_can_be_extended(method):
    ranges = {"linear": {"jostle": [0.2, 0.4]}, "log": {"inverse_temperature": [0.1, 1000]}, "method": method}
    points = sj.search(256, **ranges)
    assert points[:100] == sj.search(100, **ranges) != sj.search(100, **ranges, seed=1)
    jostles, logs = np.array([[point["jostle"], np.log10(point["inverse_temperature"])] for point in points]).T
    assert kstest(jostles, uniform(0.2, 0.2).cdf).pvalue > (0.999 if method == "sobol" else 0.01)
    assert kstest(logs, uniform(-1, 4).cdf).pvalue > (0.999 if method == "sobol" else 0.01)


@pytest.mark.slow
def test_a_games_size_can_be_swept_and_compiles_once_for_each(monkeypatch):
    programs, warm_up = [], Program.warm_up
    monkeypatch.setattr(Program, "warm_up", lambda *arguments: programs.append(warm_up(*arguments)))
    results = sj.sweep(GAME, SHORT, 1, {"size": [3, 5], "congestion": [0.2, 0.5]}, backend="scan", errors=False)
    assert len(programs) == 2
    assert results["state_count"].values.tolist() == [[9, 9], [25, 25]]
    assert results["mean_field"].sel(size=3)[..., 9:].isnull().all()
    replayed = sj.learn(GAME, SHORT, jax.random.key(0)).mean_field
    np.testing.assert_allclose(results["mean_field"].sel(size=5, congestion=0.5, seed=0), replayed, atol=1e-5)


def test_each_setting_gets_the_game_that_its_function_builds():
    def build(discount, toll=0.5, tolled=False):
        # The toll matters only with the switch, and is tiny beside the penalty.
        rewards = np.array([[-1e6, 0], [1 - discount, toll * tolled]])
        return sj.tabular_game(np.full((2, 2, 2), 0.5), lambda *_: rewards, discount=discount, params={"toll": toll})

    grid = {"discount": jax.numpy.array([0.9, 0.3]), "toll": [2, 3], "tolled": [False, True]}
    for setting in make_grid(build, SHORT, 1, grid).settings:
        discount, toll, tolled = setting.values.values()
        assert setting.game.settings == {"discount": discount, "toll": toll}
        np.testing.assert_allclose(setting.game.rewards(np.ones(2) / 2)[1], [1 - discount, toll * tolled], atol=1e-6)
    with pytest.raises(ValueError, match="function needs discount"):
        sj.sweep(build, SHORT)


def test_builds_that_differ_only_in_numbers_share_a_program_and_their_tables():
    def build(price=1.0):
        def reward(mean_field, params):
            return params["price"] * mean_field[:, None]

        return sj.tabular_game(np.full((2, 1, 2), 0.5), reward, discount=0.5, params={"price": price})

    plan = make_grid(build, SHORT, 1, {"price": [2, 3, 4]})
    assert len(plan.alike) == 1
    assert len({id(*jax.tree.leaves(each.game.transition_function)) for each in plan.settings}) == 1
    assert [each.game.rewards(np.ones(2))[0, 0] for each in plan.settings] == [2, 3, 4]


def test_a_dry_run_counts_what_is_left_and_writes_nothing(saved):
    files = {path: path.stat().st_mtime_ns for path in saved[0].rglob("*")}
    estimate = sj.dry_run(GAME, SHORT, 5, GRID, saved[0])
    assert (estimate.paths, estimate.paths_left, estimate.steps, estimate.programs) == (60, 24, 24 * 6000, 1)
    assert estimate.results_bytes == 5 / 3 * sum(variable.nbytes for variable in saved[1].data_vars.values())
    assert estimate.learn_seconds > 0
    assert "36 are saved already" in str(estimate)
    assert files == {path: path.stat().st_mtime_ns for path in saved[0].rglob("*")}


def test_results_open_again_and_in_plain_xarray(saved):
    out, results = saved
    xr.testing.assert_identical(sj.load(out), results)
    xr.testing.assert_equal(xr.load_dataset(out / "results.nc", engine="scipy"), results)
    assert json.loads(results.attrs["game_settings"]) == {"jostle": 0.1, "discount": 0.7}


def test_results_are_replaced_only_on_request(tmp_path):
    def run(**options):
        return sj.sweep(GAME, SHORT, 3, GRID, tmp_path, errors=False, **options)

    (tmp_path / "results.nc").write_bytes(b"earlier")
    with pytest.raises(ValueError, match=r"already holds results\.nc"):
        run()
    with store.claimed(tmp_path), pytest.raises(ValueError, match="in use by another sweep"):
        run(overwrite=True)
    assert (tmp_path / "results.nc").read_bytes() == b"earlier"
    xr.testing.assert_identical(run(overwrite=True), sj.load(tmp_path))


def test_unreadable_results_are_named(saved, tmp_path):
    whole = (saved[0] / "results.nc").read_bytes()
    with pytest.raises(ValueError, match="no results at"):
        sj.load(tmp_path)
    for content in (b"", b"text", whole[:100], whole[:-1000]):
        (tmp_path / "results.nc").write_bytes(content)
        with pytest.raises(ValueError, match="cut short"):
            sj.load(tmp_path)
    saved[1].assign_attrs(format_version=99).to_netcdf(tmp_path / "results.nc", engine="scipy")
    with pytest.raises(ValueError, match="format 99"):
        sj.load(tmp_path)


@pytest.mark.slow
def test_run_lengths_can_be_swept_in_float64(float64):
    results = sj.sweep(GAME, SHORT, [7, 2], {"learner.episodes": [4, 10]}, errors=False)
    assert results["mean_field"].dtype == np.float64
    short, long = results["history_mean_field"].sel(seed=2)
    np.testing.assert_allclose(short[:4], long[:4], atol=1e-12)
    assert short[4:].isnull().all()
    assert long.notnull().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"congestoin": [1]}}, "Did you mean 'congestion'"),
        ({"grid": {"jostle": [0.1, 2]}}, r"jostle = 2 .* \[0, 1\]"),
        ({"grid": {"jostle": 0.1}}, "must be a list"),
        ({"grid": {"jostle": []}}, "must be a list"),
        ({"grid": {"exploration": [0, 0.0]}}, "must differ"),
        ({"grid": {"jostle": [0], "game.jostle": [1]}}, "twice"),
        ({"grid": {"initial_mean_field": [np.ones(25) / 25]}}, "only numbers and switches"),
        ({"grid": [1, 2]}, "must map names"),
        ({"seeds": 0}, "seeds = 0"),
        ({"seeds": [1, -1]}, "seed = -1"),
        ({"seeds": 10**6, "grid": {"jostle": [0, 1]}}, "2,000,000 runs"),
        ({"seeds": 10**6, "record": sj.Record(step_every=1)}, "The results would need about"),
        ({"batch_size": 0}, "batch_size = 0"),
        ({"client": "127.0.0.1"}, "must be a dask.distributed.Client"),
        ({"grid": {"size": [5, 0]}}, "size = 0"),
        ({"backend": "cuda"}, "Unknown backend 'cuda'"),
        ({"out": __file__}, "must be a folder"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sj.sweep(GAME, SHORT, **arguments)
