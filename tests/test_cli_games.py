"""A user's own game through the command line."""

import numpy as np
import pytest
from test_cli import invoke

import sandbox_jax as sj
from sandbox_jax.cli.config import read_config

pytestmark = pytest.mark.slow

LEARNER = "\n[learner]\nepisodes = 5\nepisode_length = 200\n"
MODULE = r"""
import jax
import sandbox_jax as sj
from neighbour_of_the_game import NAMES

def step(key, state, action, mean_field, params):
    return action, params["price"] * mean_field[state] + jax.random.normal(key)

def build(discount=0.5):
    return sj.simulated_game(step, discount=discount, states=NAMES, num_actions=2, params={"price": 1}, name="[red]$^$")

def ring(size=2):
    return sj.tabular_game(jax.numpy.eye(size)[:, None], [[0]] * size, discount=0)

def broken():
    return 1 / 0
"""


def config(folder, text):
    (folder / "config.toml").write_text(text, encoding="utf-8")
    return folder / "config.toml"


@pytest.fixture
def folder(tmp_path):
    # The name of a module that Python has already loaded.
    (tmp_path / "random.py").write_text(MODULE)
    (tmp_path / "neighbour_of_the_game.py").write_text("NAMES = ['[/bold] é', '$x_^$']", encoding="utf-8")
    return tmp_path


def test_a_count_for_a_users_function_may_be_written_like_a_float(folder):
    assert read_config(str(config(folder, '[game]\nname = "random:ring"\nsize = 1e1'))).game.num_states == 10


def test_a_simulator_in_a_file_beside_the_config_runs_and_its_names_stay_text(folder):
    text = '[game]\nname = "random:build"\ndiscount = 0.25\nprice = -2' + LEARNER
    outcome = invoke("run", config(folder, text), "--out", folder / "out")
    assert outcome.exit_code == 0, outcome.output
    assert "[red]$^$" in outcome.output
    assert "estimated" in outcome.output
    results = sj.load(folder / "out")
    assert results["state"].values.tolist() == ["[/bold] é", "$x_^$"]
    assert results.attrs["game_settings"] == '{"price": -2.0, "discount": 0.25}'
    assert (folder / "out" / "figures" / "mean_field.png").exists()
    for command in ("solve", "check"):
        assert "estimated" in invoke(command, folder / "config.toml").output


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('name = "random.py:broken"', "line 16 of random.py: ZeroDivisionError"),
        ('name = "random:biuld"', "Did you mean 'build'?"),
        ('name = "random:build"\nprise = 1', "Did you mean 'price'?"),
        ('name = "random:build"\ndiscount = 2', "discount = 2 is not allowed"),
        ('name = "os:getcwd"', "it must return a game"),
    ],
)
def test_a_fault_in_a_users_file_gets_one_message(folder, lines, message):
    outcome = invoke("solve", config(folder, f"[game]\n{lines}"))
    assert outcome.exit_code == 2
    assert message in outcome.output


def test_tables_in_an_npz_are_solved_checked_and_saved(tmp_path):
    np.savez(tmp_path / "t.npz", transition=[[[0.9, 0.1]], [[0.3, 0.7]]], reward=[[0], [1]], states=["dry", "wet"])
    assert "no array 'discount'" in invoke("solve", config(tmp_path, '[game]\nname = "t.npz"')).output
    path = config(tmp_path, '[game]\nname = "t.npz"\ndiscount = 0.5\n[grid]\ngame.discount = [0, 0.5]')
    outcome = invoke("solve", path, "--out", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    assert "0.750000" in outcome.output
    np.testing.assert_allclose(sj.load(tmp_path / "out")["mean_field"].sel(state="wet"), [0.25, 0.25])
    assert invoke("solve", path, "--out", tmp_path / "out").exit_code == 2
    assert invoke("check", path).output.count("Expect runs to converge") == 2


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "t.npz", transition=np.array([{}], object))
    assert "must hold plain arrays" in invoke("solve", config(tmp_path, '[game]\nname = "t.npz"')).output


def test_games_lists_the_catalogue_with_parameters():
    output = invoke("games").output
    assert all(name in output for name in sj.games.CATALOGUE)
    assert "recovery = 0.3" in output
    assert "probability of recovering" in output
