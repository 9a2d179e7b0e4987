"""The N-agent game against enumeration of the joint chain, and the law of large numbers."""

import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.sampling import noise

pytestmark = pytest.mark.slow

KEY, GRID = jax.random.key(0), sj.games.congestion_grid()
DISCOUNT, START = 0.6, np.array([0.3, 0.7])
POLICY = np.array([[0.7, 0.3], [0.4, 0.6]])


def to_one(crowd):
    """P(s' = 1 | s, a) and R(s, a), for the share of agents in state 1. Both are curved in it, so N matters."""
    return [[0.1 + 0.5 * crowd**2, 0.9 - 0.3 * crowd], [0.2, 0.95 - 0.6 * crowd**2]]


def reward(crowd):
    return [[crowd, crowd - 0.3], [2 - 3 * crowd**2, 1.5 - crowd]]


def transition(mean_field, _):
    rows = jnp.array(to_one(mean_field[1]))
    return jnp.stack([1 - rows, rows], -1)


def simulator(key, state, action, mean_field, _):
    move, luck = jax.random.uniform(key, (2,))
    earned = jnp.array(reward(mean_field[1]))[state, action] + luck - 0.5
    return (move < jnp.array(to_one(mean_field[1]))[state, action]).astype(int), earned


SHARED = {"discount": DISCOUNT, "initial_distribution": START, "num_states": 2, "num_actions": 2}
TABLES = sj.tabular_game(transition, lambda mean_field, _: jnp.array(reward(mean_field[1])), **SHARED)
GAMES = {"tables": TABLES, "simulator": sj.simulated_game(simulator, **SHARED)}


def enumerated_returns(policies):
    """Each agent's return, from the chain on all agents' states at once."""
    joint = list(itertools.product(range(2), repeat=len(policies)))
    chain, rewards = np.zeros((len(joint), len(joint))), np.zeros((len(joint), len(policies)))
    for row, states in enumerate(joint):
        ones, earned = np.array(to_one(np.mean(states))), np.array(reward(np.mean(states)))
        up = np.array([policy[state] @ ones[state] for policy, state in zip(policies, states, strict=True)])
        chain[row] = [np.prod(np.where(ahead, up, 1 - up)) for ahead in joint]
        rewards[row] = [policy[state] @ earned[state] for policy, state in zip(policies, states, strict=True)]
    return START[joint].prod(1) @ np.linalg.solve(np.eye(len(joint)) - DISCOUNT * chain, rewards)


@pytest.mark.parametrize(("kind", "agents"), [("tables", 2), ("tables", 3), ("simulator", 3)])
def test_returns_and_epsilon_match_enumeration(kind, agents):
    own = np.stack([np.eye(2), *[POLICY] * (agents - 1)])
    keys = jax.random.split(KEY, 50_000)
    returns = jax.jit(jax.vmap(lambda key: sj.play(GAMES[kind], own, key, agents, 25).returns))(keys)
    assert (abs(returns.mean(0) - enumerated_returns(own)) < 4 * returns.std(0) / np.sqrt(len(keys))).all()

    value = enumerated_returns([POLICY] * agents)[0]
    gains = {
        actions: enumerated_returns([np.eye(2)[list(actions)], *own[1:]])[0] - value
        for actions in itertools.product(range(2), repeat=2)
    }
    gap = sj.nash_gap(GAMES[kind], POLICY, KEY, agents, trials=200_000)
    assert gap.exhaustive
    assert tuple(gap.deviation.tolist()) == max(gains, key=gains.get)
    assert abs(gap.epsilon - max(gains.values())) < gap.high - gap.low < 0.01
    assert gap.value == pytest.approx(value, abs=0.01)
    if (kind, agents) == ("tables", 2):
        many = jax.vmap(lambda key: sj.nash_gap(TABLES, POLICY, key, 2, trials=200))(keys[:300])
        assert 0.91 < np.mean((many.low <= max(gains.values())) & (max(gains.values()) <= many.high)) < 0.99


def test_the_distance_from_the_mean_field_falls_like_the_root_of_n():
    exact, counts = sj.solve(GRID, 3), np.array([100, 3000, 100_000])
    plays = [sj.play(GRID, exact.policy, KEY, agents, 250) for agents in counts]
    distances = np.array([sj.exact.mean_field_error(each.distribution[50:], exact.mean_field).mean() for each in plays])
    assert np.polyfit(np.log(counts), np.log(distances), 1)[0] == pytest.approx(-0.5, abs=0.03)
    # The agents of this game move independently, so their counts are multinomial.
    normal = np.sqrt(2 / np.pi * exact.mean_field * (1 - exact.mean_field) / counts[-1]).sum()
    assert distances[-1] == pytest.approx(float(normal), rel=0.1)
    np.testing.assert_allclose(plays[-1].distribution[0], 1 / 25, atol=0.003)


def test_among_many_agents_epsilon_is_the_exploitability_also_of_a_policy_that_hides_in_a_corner():
    exact, game = sj.solve(GRID, 3), GRID.replace(jostle=0)
    gap = sj.nash_gap(GRID, exact.policy, KEY, 5000, trials=64, initial_distribution=exact.mean_field)
    assert not gap.exhaustive
    assert abs(gap.epsilon - sj.exact.exploitability(GRID, exact.policy, exact.mean_field)) < 0.003
    hiding, corner = np.eye(4)[[0] * 25], np.eye(25)[0]
    gap = sj.nash_gap(game, hiding, KEY, 5000, trials=64, initial_distribution=corner)
    assert abs(gap.epsilon - sj.exact.exploitability(game, hiding, corner)) < 0.003


def test_independent_learners_match_a_plain_loop(float64):
    agents, steps, words = 3, 50, jax.random.key_data(KEY)
    uniforms = np.array(noise.draws(words, *np.indices((agents, steps + 1)))) / 2**24
    q_values = np.random.default_rng(0).random((agents, 2, 2))
    run = sj.learn_together(TABLES, KEY, agents, steps, q_values=q_values, q_step=0.3, exploration=0.2, every=20)
    states, seen = (uniforms[0, :, 0] >= START[0]).astype(int), []
    for time in range(1, steps + 1):
        crowd, before, q_values = states.mean(), states.copy(), q_values.copy()
        for agent, state in enumerate(before):
            weights = np.exp(3 * q_values[agent, state])
            action = int(uniforms[0, agent, time] >= 0.8 * weights[0] / weights.sum() + 0.1)
            states[agent] = uniforms[1, agent, time] >= 1 - to_one(crowd)[state][action]
            seen.append(reward(crowd)[state][action])
            target = seen[-1] + DISCOUNT * q_values[agent, states[agent]].max()
            q_values[agent, state, action] += 0.3 * (target - q_values[agent, state, action])
    np.testing.assert_allclose(run.q_values, q_values, atol=1e-12)
    assert run.step.tolist() == [20, 40, 50]
    assert run.returns[-1] == pytest.approx(np.mean(seen[-10 * agents :]) / (1 - DISCOUNT))
    gains = [sj.exact.exploitability(TABLES, policy, run.distribution[-1]) for policy in run.policy]
    assert run.exploitability[-1] == pytest.approx(np.mean(gains))


def test_actions_that_are_not_allowed_are_never_taken_or_saved_as_numbers(tmp_path):
    allowed = np.array([[True, False], [True, True]])
    game = sj.simulated_game(simulator, allowed=allowed, states=["é", "=b"], **SHARED)
    run = sj.learn_together(game, KEY, 4, 100, exploration=1)
    assert run.exploitability is None
    assert (np.isfinite(run.q_values) == allowed).all()
    assert sj.nash_gap(game, run.policy[0], KEY, 2, trials=100).deviation[0] == 0
    sj.save_policy(tmp_path / "p.json", game, run.policy, run.q_values)
    assert json.loads((tmp_path / "p.json").read_text("utf-8"))["q_values"][0][0][1] is None
    np.testing.assert_array_equal(sj.load_policy(tmp_path / "p.json", game), (run.policy, run.q_values))
    with pytest.raises(ValueError, match=r"policy gives 0\.3 to state 0 .*action 1, which is not allowed"):
        sj.play(game, POLICY, KEY)
    with pytest.raises(ValueError, match="already exists"):
        sj.save_policy(tmp_path / "p.json", game, run.policy)


def test_a_policy_of_format_1_opens_also_as_windows_saves_it(tmp_path):
    sample = Path(__file__).parent / "data" / "format_1" / "policy.json"
    (tmp_path / "p.json").write_text(sample.read_text("utf-8"), "utf-16", newline="\r\n")
    for path in (sample, tmp_path / "p.json"):
        np.testing.assert_array_equal(sj.load_policy(path, sj.games.sis()), (POLICY, [[-1, -2], [-3, -4]]))
    with pytest.raises(ValueError, match=r"Its states are \['susceptible', 'infected'\]"):
        sj.load_policy(sample, GRID)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"policy": [[1, 0], [0.5, 0.6]]}', "sums to 1.1"),
        ('{"policy": [[1, 0], [1]]}', "rows differ"),
        ('{"policy": [[1, 0], [1, 0]], "qvalues": 1}', "Did you mean 'q_values'"),
        ('{"policy": 1, "format_version": 2}', "upgrade"),
        ('{"policy": [[1, 0]', "line 1"),
        ("[]", "JSON object"),
    ],
)
def test_a_bad_policy_file_is_named(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=rf"p\.json.*{message}"):
        sj.load_policy(tmp_path / "p.json", TABLES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": 0}, "agents = 0"),
        ({"agents": 1e9, "steps": 1e9}, "would need about"),
        ({"policy": np.ones((3, 2, 2)) / 2}, r"must be \(1000, 2, 2\)"),
        ({"initial_distribution": [1, 1]}, "sums to 2"),
        ({"key": 0}, "key = 0"),
        ({"policy": KEY, "key": POLICY}, "it must be one key"),
        ({"policy": sj.SavedPolicy(POLICY, None)}, "pass its `.policy`"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sj.play(**{"game": TABLES, "policy": POLICY, "key": KEY} | arguments)


def test_a_traced_policy_that_is_no_distribution_does_not_pass_for_play():
    spoilt = jax.vmap(lambda scale: sj.play(TABLES, scale * POLICY, KEY, 2, 3))(jnp.array([np.nan, 3, -1]))
    assert np.isnan(spoilt.distribution).all()
    assert np.isnan(spoilt.returns).all()
