"""The driver: purity, batching, pausing, history and memory."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sandbox_jax as sj

GAME = sj.games.congestion_grid()
SHORT = sj.Sandbox(episodes=20, episode_length=700, in_episode_decay=3)
KEY = jax.random.key(0)


def test_a_paused_run_goes_on_as_if_it_had_never_stopped():
    whole = sj.learn(GAME, SHORT, KEY)
    run = sj.learn(GAME, SHORT, KEY, until=7)
    assert run.verdict.unfinished
    assert not run.converged
    assert np.isnan(run.history.mean_field[7:]).all()
    np.testing.assert_allclose(run.mean_field, whole.history.mean_field[6], atol=1e-7)
    # The second pause falls among the episodes that make the output.
    run = sj.learn(GAME, SHORT, state=sj.learn(GAME, SHORT, state=run.state, until=19).state)
    chex.assert_trees_all_equal(run, whole)


@pytest.mark.parametrize("fraction", [0.1, 1.0])
def test_a_finished_run_can_be_made_longer(fraction):
    learner = SHORT.replace(averaged_fraction=fraction)
    first = sj.learn(GAME, learner.replace(episodes=10), KEY)
    chex.assert_trees_all_equal(sj.learn(GAME, learner, state=first.state), sj.learn(GAME, learner, KEY))


def test_an_extension_shorter_than_the_window_averages_the_new_episodes():
    learner = SHORT.replace(averaged_fraction=0.8)
    run = sj.learn(GAME, learner, state=sj.learn(GAME, learner.replace(episodes=10), KEY).state)
    np.testing.assert_allclose(run.mean_field, run.history.mean_field[10:].mean(0), atol=1e-7)


@pytest.mark.parametrize(("fraction", "episodes"), [(0, 1), (0.1, 2), (0.25, 5), (1, 20)])
def test_the_output_is_the_mean_of_the_last_episodes(fraction, episodes):
    run = sj.learn(GAME, SHORT.replace(averaged_fraction=fraction), KEY)
    np.testing.assert_allclose(run.mean_field, run.history.mean_field[-episodes:].mean(0), atol=1e-7)


def test_history_has_its_cadence_and_does_not_change_the_run():
    plain = sj.learn(GAME, SHORT, KEY)
    run = sj.learn(GAME, SHORT, KEY, record=sj.Record(every=6, policy=True, step_every=333, step_episode=4))
    assert run.history.episode.tolist() == [6, 12, 18]
    assert run.history.step.tolist() == [333, 666]
    assert run.history.policy.shape == (3, 25, 4)
    assert run.history.q_values is None
    np.testing.assert_allclose(run.history.mean_field, plain.history.mean_field[5::6], atol=1e-6)
    np.testing.assert_allclose(run.history.step_transitions.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(run.q_values, plain.q_values, atol=1e-5)


@pytest.mark.slow
def test_a_callers_nested_vmap_matches_single_runs_and_a_bad_run_stays_alone():
    def one(seed, congestion, zeta, until):
        game = sj.games.congestion_grid(congestion=congestion)
        return sj.learn(game, SHORT.replace(in_episode_decay=zeta), jax.random.key(seed), until=until)

    settings = (
        jnp.array([0.2, jnp.nan, 0.9, 0.5]),
        jnp.array([1.2, 5, 12, jnp.nan]),
        jnp.array([20, 20, 11, 20]),
    )
    runs = jax.jit(jax.vmap(jax.vmap(one, (0, None, None, None)), (None, 0, 0, 0)))(jnp.arange(3), *settings)
    assert runs.verdict.not_finite.tolist() == [[False] * 3, [True] * 3, [False] * 3, [True] * 3]
    assert "not finite (6)" in runs.explain()
    for row in (0, 2):
        for seed in range(3):
            single = one(seed, *(values[row] for values in settings))
            np.testing.assert_allclose(runs.mean_field[row, seed], single.mean_field, atol=1e-5)
            np.testing.assert_allclose(runs.history.mean_field[row, seed], single.history.mean_field, atol=1e-5)
    assert len({float(value) for value in runs.mean_field[0, :, 0]}) == 3


def test_no_constant_of_the_paper_needs_a_recompile():
    traced = jax.jit(chex.assert_max_traces(lambda game, learner: sj.learn(game, learner, KEY).q_values, n=1))
    answers = [traced(GAME, SHORT)]
    for name, value in SHORT.settings.items():
        if isinstance(value, float):
            answers.append(traced(GAME, SHORT.replace(**{name: 1})))
    answers.append(traced(GAME, SHORT.replace(net_resolution=50)))
    for change in ({"congestion": 1}, {"jostle": 0}, {"one_way": True}, {"discount": 0}):
        answers.append(traced(sj.games.congestion_grid(**change), SHORT))
    assert len({answer.tobytes() for answer in map(np.asarray, answers)}) == len(answers) == 16


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length_of_a_run():
    def held(learner):
        batch = jax.jit(jax.vmap(lambda seed: sj.learn(GAME, learner, jax.random.key(seed))))
        usage = batch.lower(jnp.arange(1024)).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes

    paper = held(sj.Sandbox())
    assert paper < 200e6
    assert held(sj.Sandbox(episodes=3_000_000, episode_length=500_000_000)) < 1.01 * paper


def test_importing_changes_no_setting_and_starts_no_backend():
    program = """
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import sandbox_jax.cli.commands
from sandbox_jax import *
from sandbox_jax.exact import *
assert all(jax.config.values[name] == value for name, value in before.items())
print(xla_bridge.backends_are_initialized())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.Sandbox(exploration=1.5), r"exploration = 1.5 .* \[0, 1\]"),
        (lambda: sj.Sandbox(inverse_temperature=float("nan")), "inverse_temperature = nan"),
        (lambda: sj.Sandbox(inverse_temperature="3"), "inverse_temperature = '3'"),
        (lambda: sj.Sandbox(episodes=2.5), "episodes = 2.5 .* whole number from 1"),
        (lambda: sj.Sandbox(episodes=True), "episodes = True"),
        (lambda: sj.Sandbox(episode_length=1e12), "episode_length = 1000000000000.0"),
        (lambda: sj.Sandbox(literal=1), "true or false"),
        (lambda: sj.Sandbox(policy_step=lambda count: 3.0), r"policy_step\(0\) = 3.0"),
        (lambda: sj.Sandbox(initial_mean_field=[0.5, 0.2]), "sums to 0.7"),
        (lambda: sj.Sandbox(initial_q_values=[[np.nan]]), "initial_q_values is not finite"),
        (lambda: SHORT.replace(episode_lenght=3), "Did you mean 'episode_length'"),
        (lambda: jax.jit(lambda n: sj.Sandbox(episodes=n))(3), "episodes shapes the compiled program"),
        (lambda: sj.learn(GAME, SHORT.replace(initial_mean_field=[0.5, 0.5]), KEY), r"must be \(25,\)"),
        (lambda: sj.learn(GAME, SHORT, 0), "key = 0"),
        (lambda: sj.learn(GAME, SHORT, jax.random.split(KEY)), "one key"),
        (lambda: sj.learn(GAME, SHORT), "key is missing"),
        (lambda: sj.learn(SHORT, GAME, KEY), "is not a game"),
        (lambda: sj.learn(GAME, SHORT, KEY, record=sj.Record(every=21)), "at most episodes = 20"),
        (
            lambda: sj.learn(GAME, sj.Sandbox(episodes=1e9), KEY, record=sj.Record(1, True)),
            "would need about 1.0 TB",
        ),
        (lambda: sj.learn(GAME, SHORT, state=sj.learn(GAME, SHORT, KEY).state), r"replace\(episodes=40\)"),
        (lambda: sj.learn(GAME, SHORT, state=sj.learn(GAME, SHORT, KEY)), "must be a run's `state`"),
        (
            lambda: sj.learn(sj.games.congestion_grid(size=3), SHORT, state=sj.learn(GAME, SHORT, KEY, until=1).state),
            "another game",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_a_game_that_a_float32_program_closes_over_can_still_be_used_in_float64():
    def build():
        rng = np.random.default_rng(0)
        return sj.tabular_game(rng.dirichlet(np.ones(4), (4, 2)), rng.random((4, 2)), discount=0.9)

    def answers(game):
        run, found = sj.learn(game, SHORT, KEY), sj.solve(game, 3.0)
        return run.mean_field, found.mean_field, sj.exact.exploitability(game, found.policy, found.mean_field)

    game = build()
    program = jax.jit(lambda: (answers(game), game.rewards(game.initial_distribution)))
    program.trace()
    with jax.enable_x64(True):
        chex.assert_trees_all_equal(answers(game), answers(build()))
