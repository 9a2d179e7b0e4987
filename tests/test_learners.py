"""The rivals, what all learners share, and sweeps over several."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import xarray as xr
from typer.testing import CliRunner

import sandbox_jax as sj
from sandbox_jax import report
from sandbox_jax.cli.commands import app
from sandbox_jax.cli.config import read_config
from sandbox_jax.core.operators import PowerLaw
from sandbox_jax.learners import LEARNERS
from sandbox_jax.sampling.backends import choose_backend, sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.paths import Path

GRID = sj.games.congestion_grid()
LITERAL = {"episodes": 4, "episode_length": 200, "block_length": 1, "q_step": 0.3}


@pytest.mark.parametrize(
    "learner",
    [
        sj.SemiSGD(**LITERAL, mean_field_step=0.05),
        sj.SemiSGD(**LITERAL, mean_field_step=0.05, own_policy_target=True),
        sj.QMIteration(**LITERAL),
        sj.QMIteration(**LITERAL, on_policy=True, mean_field_step=0.5, mean_field_decay=0.7),
    ],
    ids=["semi_sgd", "own policy", "off-policy", "on-policy"],
)
def test_rivals_match_plain_numpy(float64, learner):
    successors, probabilities, cells = reference.congestion_tables()
    expected = reference.stepwise(probabilities, lambda mu: (1 - 0.5 * mu) * cells, successors, 0.7, learner, seed=5)
    history = sj.learn(GRID, learner, jax.random.key(5), record=sj.Record(q_values=True)).history
    np.testing.assert_allclose(history.mean_field, expected["mean_field"], atol=1e-12)
    np.testing.assert_allclose(history.q_values, expected["q_values"], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_no_learner_needs_the_model(name):
    def step(key, infected, keeps_away, mean_field, params):
        chance = jnp.where(infected, 0.5, 0.81 * mean_field[1] * (1 - keeps_away))
        return jax.random.bernoulli(key, chance).astype(int), -infected - 0.5 * keeps_away

    game = sj.simulated_game(step, num_states=2, num_actions=2, discount=0.9)
    run = sj.learn(game, LEARNERS[name](5.0, episodes=150, episode_length=10_000), jax.random.key(0))
    exact = sj.solve(sj.games.sis(recovery=0.5), 5.0)
    # Every learner starts at the uniform μ and π, which must not pass.
    assert sj.exact.mean_field_error(np.full(2, 0.5), exact.mean_field) > 0.3
    assert sj.exact.policy_error(np.full((2, 2), 0.5), exact.policy) > 0.5
    assert sj.exact.mean_field_error(run.mean_field, exact.mean_field) < 0.04
    assert sj.exact.policy_error(run.policy, exact.policy) < 0.15


CONFIG = """seeds = 2
[game]
name = "sis"
[[learner]]
episodes = 10
episode_length = 400
[[learner]]
name = "qm_iteration"
label = "QM/$x^{ [bold]é"
episodes = 20
episode_length = 300
[grid]
inverse_temperature = [2]
q_step = [0.1, 0.3]
"""


@pytest.mark.slow
def test_a_config_compares_learners(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG, encoding="utf-8")
    outcome = CliRunner().invoke(app, ["run", str(tmp_path / "config.toml"), "--out", str(tmp_path / "out")])
    assert outcome.exit_code == 0, outcome.output
    results, odd = sj.load(tmp_path / "out"), "QM/$x^{ [bold]é"
    assert "[bold]é" in outcome.output
    assert results["mean_field"].dims == ("learner", "inverse_temperature", "q_step", "seed", "state")
    assert results["learner"].values.tolist() == ["planning_sandbox", odd]
    assert json.loads(results.attrs["learner_settings"])[odd]["episode_length"] == 300
    assert len(list((tmp_path / "out" / "figures").glob("*.png"))) == 1 + 3 * 4

    row = results.sel(learner=odd, inverse_temperature=2, q_step=0.3, seed=1)
    run = sj.learn(sj.games.sis(), sj.QMIteration(2, 20, 300, q_step=0.3), jax.random.key(1))
    np.testing.assert_allclose(row["mean_field"], run.mean_field, atol=1e-5)
    assert row["error_bar"].isnull()
    planned = results.sel(learner="planning_sandbox").drop_vars("history_seconds")
    assert planned["error_bar"].notnull().all()
    xr.testing.assert_allclose(planned.isel(q_step=0, drop=True), planned.isel(q_step=1, drop=True))

    by_samples, by_seconds = report.error_figure(results).axes
    np.testing.assert_array_equal(by_samples.lines[2].get_xdata(), 300 * np.arange(1, 21))
    assert (np.diff(by_seconds.lines[2].get_xdata()) > 0).all()
    assert "Constants" not in CliRunner().invoke(app, ["check", str(tmp_path / "config.toml")]).output


def test_listed_learners_keep_their_own_arrays():
    starts = [[0.9, 0.1], [0.2, 0.8]]
    learners = [sj.Sandbox(episodes=1, episode_length=5, initial_mean_field=start) for start in starts]
    results = sj.sweep(sj.games.sis(), learners, errors=False)
    assert results["learner"].values.tolist() == ["sandbox", "sandbox_2"]
    np.testing.assert_allclose(results["mean_field"].sel(seed=0), starts, atol=1e-6)


def read(tmp_path, text):
    (tmp_path / "config.toml").write_text(f'[game]\nname = "sis"\n{text}')
    return read_config(str(tmp_path / "config.toml"))


def test_a_config_names_no_learner_or_a_users_own(tmp_path):
    assert read(tmp_path, "").learner == sj.PlanningSandbox()
    (tmp_path / "mine.py").write_text("import sandbox_jax as sj\nclass Mine(sj.SemiSGD):\n    name = 'mine'\n")
    learner = read(tmp_path, '[learner]\nname = "mine:Mine"\nq_step = 0.5').learner
    assert (learner.name, learner.q_step) == ("mine", 0.5)


def test_a_users_learner_is_named_by_its_class_and_a_field_without_a_rule_is_explained():
    class Idle(sj.Learner):
        init = advance = progress = None

    class Careless(Idle):
        pace: float = 0.2

    assert Idle().name == "Idle"
    with pytest.raises(ValueError, match=r"Careless\.pace .* give it a rule"):
        Careless()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[learner]\nexploration = 0.1", 'no setting of planning_sandbox: drop it, or write name = "sandbox"'),
        ("[learner]\ntolerence = 0.1", "Did you mean 'tolerance'"),
        ("[learner]\ntolerance = -1", "tolerance = -1"),
        ('[learner]\nname = "builtins:dict"', "must be a subclass of Learner"),
        ('[[learner]]\nlabel = "a"\n[[learner]]\nlabel = "a"', "label = 'a'"),
        ("[[learner]]\nseeds = 3", "move it to the top"),
        ('[grid]\nlearner = ["sandbox"]', r"\[\[learner\]\]"),
    ],
)
def test_bad_input_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("backend", ["scan", "auto"])
def test_paths_of_a_batch_may_stop_at_different_steps(backend):
    game, uniform = sj.games.sis(), jnp.full(2, 0.5)
    environment = Environment(sampler_of(game, choose_backend(backend, game)))

    @jax.jit
    def walk(stops):
        path = Path(jnp.uint32([0, 1]), *jnp.int32([1, 0, 0]))
        tally, q_values, policy = environment.empty_tally(), jnp.zeros((2, 2)), uniform[None].repeat(2, 0)
        for stop, step_sizes in zip(stops, (PowerLaw(1.0, 0.6), lambda t: 0.1 + 0 * t), strict=True):
            path, tally, q_values = environment.walk_q_learning(
                path, stop, policy, uniform, tally, q_values, step_sizes
            )
        return path.state, tally, q_values

    stops = np.int32([[10, 700], [600, 650], [0, 3], [40, 40]])
    together = jax.vmap(walk)(stops)
    assert together[1].visits.sum((1, 2)).tolist() == [700, 650, 3, 40]
    for lane, own in enumerate(stops):
        jax.tree.map(
            lambda all_, one, lane=lane: np.testing.assert_allclose(all_[lane], one, 1e-5), together, walk(own)
        )
