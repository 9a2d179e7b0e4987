"""The command, its configs and its figures."""

import matplotlib.image
import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import sandbox_jax as sj
from sandbox_jax import report
from sandbox_jax.cli.commands import app
from sandbox_jax.cli.config import examples, read_config

CONFIG = """seeds = 3
[game]
name = "congestion_grid"
[learner]
name = "sandbox"
inverse_temperature = 3.0
episodes = 12
episode_length = 500
[grid]
one_way = [false, true]
"""


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "config.toml").write_text(CONFIG)
    return folder, invoke("run", folder / "config.toml", "--out", folder / "out")


def test_run_prints_a_table_and_saves_results_and_figures(finished):
    folder, outcome = finished
    assert outcome.exit_code == 0, outcome.output
    results = sj.load(folder / "out")
    for text in (
        f"{results['mean_field_error'][1].median().item():.4f}",
        "one_way=true",
        "0/3",
        "steps a second",
    ):
        assert text in outcome.output
    assert "still moving" in outcome.output
    kinds = ("episodes", "mean_field", "within_episode")
    expected = {f"{kind}-one_way={flag}.png" for kind in kinds for flag in ("false", "true")}
    expected |= {"error.png", "statics-one_way.png"}
    figures = list((folder / "out" / "figures").glob("*.png"))
    assert {figure.name for figure in figures} == expected
    assert all(matplotlib.image.imread(figure).std() > 0.05 for figure in figures)


def test_figures_draw_the_results(finished):
    results = sj.load(finished[0] / "out")
    samples, errors = report.error_figure(results).axes[0].lines[1].get_data()
    np.testing.assert_array_equal(samples, 500 * np.arange(1, 13))
    np.testing.assert_allclose(errors, results["history_mean_field_error"][1].median("seed"), rtol=1e-6)
    setting = results.sel(one_way=True)
    drawn = report.mean_field_figure(setting).axes[1].collections[0].get_array()
    np.testing.assert_allclose(drawn.T.ravel(), setting["exact_mean_field"][0], atol=1e-7)


@pytest.mark.slow
def test_a_config_saved_on_windows_gives_the_same_results_and_replaces_only_on_request(finished):
    folder, _ = finished
    before = sj.load(folder / "out")
    typed = CONFIG.replace("500", "5e2").replace("3.0", "3").replace("seeds = 3", "seeds = 3.0")
    (folder / "typed.toml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    (folder / "out" / "figures" / "mine.png").touch()
    (folder / "other.toml").write_text(CONFIG.replace("3.0", "4.0"))
    refused = invoke("run", folder / "other.toml", "--out", folder / "out")
    assert refused.exit_code == 2
    assert "inverse_temperature was 3.0, and is now 4.0" in refused.output
    assert "--overwrite" in refused.output
    replaced = invoke("run", folder / "typed.toml", "--out", folder / "out", "--overwrite")
    assert replaced.exit_code == 0, replaced.output
    xr.testing.assert_equal(sj.load(folder / "out"), before)
    (folder / "out" / "figures" / "mine.png").unlink()


def test_a_dry_run_prints_the_size_of_a_sweep(finished):
    outcome = invoke("run", finished[0] / "config.toml", "--dry-run")
    assert all(text in outcome.output for text in ("Paths: 6", "Steps: 36,000", "Memory: ", "Time: about 0:00:"))


def test_the_examples_are_the_papers_experiment():
    for name, seeds in [("congestion", 64), ("congestion_256", 256)]:
        config = read_config(name)
        assert (config.learner.episodes, config.learner.episode_length) == (300, 50_000)
        assert config.expanded.shape == (2, seeds)
        assert config.record.policy
        assert config.record.step_every
    assert "congestion" in examples()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "epsiodes", "Unknown key in [learner] 'epsiodes'. Did you mean 'episodes'?"),
        ("= 12", "= -1", "episodes = -1 is not allowed: it must be a whole number from 1"),
        ("= 12", '= "12"', "episodes = '12'"),
        ("= 12", "= 50,000", "not valid TOML"),
        ("false", "False", "line 10"),
        ("[false, true]", "[0, 1]", "one_way = 0 is not allowed: it must be true or false"),
        ("congestion_grid", "congestion", "Did you mean 'congestion_grid'?"),
        ('name = "congestion_grid"', "", "needs a [game] section with name"),
        ("[learner]", "jostel = 1\n[learner]", "Did you mean 'jostle'?"),
        ("[learner]", "size = 1e6\n[learner]", "would need about"),
        ("[learner]", "[Learner]", "Did you mean 'learner'?"),
        ("seeds", "episodes", "It belongs under [learner]"),
        ("congestion_grid", "none.npz", "Cannot read the tables"),
        ("congestion_grid", "no_such_module:build", "No module named 'no_such_module'"),
        ("congestion_grid", "mine.py", "must also name the function"),
        ("[grid]", "[grid]\nseeds = 4", "move it to the top"),
        ("[grid]", "[history]\nevery = 13\n[grid]", "every = 13"),
        ("[grid]", "[search]\ncount = 4\nlog.exploration = [0, 1]\n[grid]", "log range of exploration = 0"),
        ("[grid]", "[search]\nlinear.jostle = [0, 1]\n[grid]", "count = None"),
        ("[grid]", "[setting]\njostle = 0\n[grid]", "write each one under [[setting]]"),
        ("seeds = 3", 'precision = "double"', "Allowed: float32, float64"),
    ],
)
@pytest.mark.slow
def test_a_bad_config_gets_one_message_and_nothing_is_written(tmp_path, old, new, message):
    (tmp_path / "config.toml").write_text(CONFIG.replace(old, new))
    outcome = invoke("run", tmp_path / "config.toml", "--out", tmp_path / "out")
    assert outcome.exit_code == 2
    assert message in outcome.output
    assert outcome.output.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_missing_or_undecodable_config_is_named(tmp_path):
    assert "name of an example: " in invoke("run", tmp_path / "none.toml", "--out", tmp_path).output
    (tmp_path / "wide.toml").write_text(CONFIG, encoding="utf-16")
    assert "save it as UTF-8" in invoke("run", tmp_path / "wide.toml", "--out", tmp_path).output
