"""The three ways to give a game, and the checks at the door."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sandbox_jax as sj

KEY = jax.random.key(0)
LEARNER = sj.Sandbox(inverse_temperature=3, episodes=200, episode_length=2000, mean_field_decay=0.4)

# A ring of five places. An agent stays or tries to step on, dislikes crowds, and may not stay in the last.
APPEAL = np.array([0.0, 0.3, 0.6, 0.2, 0.9])
ALLOWED = np.array([[True, True]] * 4 + [[False, True]])
AHEAD = np.broadcast_to((np.arange(5)[:, None, None] + np.arange(2)) % 5, (5, 2, 2))
RING = {
    "discount": 0.7,
    "allowed": ALLOWED,
    "states": list("abcde"),
    "actions": ["stay", "go"],
    "params": {"shy": 0.5},
}


def chance(mean_field, state, action):
    return jnp.where(action == 1, 1 - mean_field[(state + 1) % 5], 0.2)


def listed(mean_field, params):
    on = chance(mean_field, *jnp.indices((5, 2)))
    return jnp.stack([1 - on, on], axis=-1)


def dense(mean_field, params):
    return (listed(mean_field, params)[..., None] * np.eye(5)[AHEAD]).sum(2)


def reward(mean_field, params):
    return jnp.where(ALLOWED, (APPEAL - params["shy"] * jnp.log(mean_field))[:, None], jnp.nan)


def step(key, state, action, mean_field, params):
    move, luck = jax.random.uniform(key, (2,))
    earned = jnp.asarray(APPEAL)[state] - params["shy"] * jnp.log(mean_field[state])
    return (state + (move < chance(mean_field, state, action))) % 5, earned + luck - 0.5


FORMS = {
    "dense": lambda: sj.tabular_game(dense, reward, **RING),
    "sparse": lambda: sj.tabular_game(listed, reward, successors=AHEAD, **RING),
    "simulated": lambda: sj.simulated_game(step, **RING),
    "sparse simulated": lambda: sj.simulated_game(step, successors=AHEAD, **RING),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_game_learns_the_same_equilibrium(form, tmp_path):
    results = sj.sweep(FORMS[form](), LEARNER, 2, {"shy": [0.1, 0.5]}, tmp_path)
    for shy in (0.1, 0.5):
        exact = sj.solve(FORMS["dense"]().replace(shy=shy), 3)
        runs = results.sel(shy=shy)
        assert sj.exact.mean_field_error(runs["mean_field"].values, exact.mean_field).max() < 0.025
        assert sj.exact.policy_error(runs["policy"].values, exact.policy).max() < 0.06
    assert results["converged"].all()
    assert ("exact_uncertainty" in results) == ("simulated" in form)
    assert (results["policy"].sel(state="e", action="stay") == 0).all()
    assert (results["q_values"].sel(state="e", action="stay") == -np.inf).all()
    xr.testing.assert_identical(sj.load(tmp_path), results)


def test_what_needs_the_model_says_so():
    game, uniform = FORMS["simulated"](), np.full(5, 0.2)
    for call in (
        lambda: sj.exact.best_response(game, uniform, 3),
        lambda: sj.exact.exploitability(game, ALLOWED, uniform),
    ):
        with pytest.raises(ValueError, match="needs the game's model"):
            call()


def scaled(mean_field, params):
    return params["scale"] * reward(mean_field, params) + params["offset"]


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e12, 0), (1, -50), (1, 20)])
def test_rewards_of_any_scale_and_sign(scale, offset):
    game = sj.tabular_game(dense, scaled, **RING | {"params": {"shy": 0.5, "scale": scale, "offset": offset}})
    expected = sj.solve(FORMS["dense"](), 3).mean_field
    run = sj.learn(game, LEARNER.replace(inverse_temperature=3 / scale), KEY)
    assert sj.exact.mean_field_error(sj.solve(game, 3 / scale).mean_field, expected) < 1e-4
    assert sj.exact.mean_field_error(run.mean_field, expected) < 0.025
    assert run.converged


def test_log_of_an_empty_state_stays_finite():
    """The ε-net and the warm start both empty some states."""
    learner = LEARNER.replace(net_resolution=3, initial_mean_field=[1, 0, 0, 0, 0])
    assert np.isfinite(sj.learn(FORMS["dense"](), learner, KEY).q_values[ALLOWED]).all()


@pytest.mark.slow
def test_a_fault_that_the_door_cannot_see_is_not_called_converged():
    def rare(mean_field):
        return abs(mean_field[4] - 0.17) < 0.02

    def leaky(mean_field, params):
        return dense(mean_field, params) * jnp.where(rare(mean_field), 0.9, 1)

    def straying(key, state, action, mean_field, params):
        next_state, earned = step(key, state, action, mean_field, params)
        return jnp.where(rare(mean_field), 5, next_state), earned

    for game in (sj.tabular_game(leaky, reward, **RING), sj.simulated_game(straying, **RING)):
        run = sj.learn(game, LEARNER, KEY)
        assert run.verdict.not_finite
        assert not run.converged


def test_functions_may_close_over_a_callers_traced_values():
    def share(shy):
        game = sj.tabular_game(dense, lambda mean_field, _: reward(mean_field, {"shy": shy}), **RING)
        return sj.learn(game, LEARNER, KEY).mean_field

    expected = sj.learn(FORMS["dense"](), LEARNER, KEY).mean_field
    np.testing.assert_allclose(jax.jit(jax.vmap(share))(jnp.array([0.1, 0.5]))[1], expected, atol=2e-3)


@pytest.mark.slow
def test_ten_thousand_sparse_states_need_nothing_of_size_s_squared():
    game, learner = sj.games.garnet(num_states=10_000), sj.Sandbox(episodes=3)
    program = jax.jit(sj.learn).lower(game, learner, KEY).compile()
    usage = program.memory_analysis()
    assert usage.temp_size_in_bytes + usage.output_size_in_bytes < 10_000**2 / 5
    run = program(game, learner, KEY)
    assert run.mean_field.sum() == pytest.approx(1, abs=1e-4)
    assert run.reached.mean() > 0.5
    assert not run.converged


KERNEL, REWARDS = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2)), np.zeros((3, 2))


def changed(table, index, value):
    table = np.array(table)
    table[index] = value
    return table


def tables(transition=KERNEL, reward=REWARDS, **options):
    return sj.tabular_game(transition, reward, **{"discount": 0.9} | options)


def simulator(step, **options):
    return sj.simulated_game(step, **{"num_states": 3, "num_actions": 2, "discount": 0.9} | options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tables(2 * KERNEL), "state 0, action 0, at the uniform mean field, sums to 2"),
        (
            lambda: tables(changed(KERNEL, (2, 1), [1.5, -0.5, 0]), states=["a", "b", "c"]),
            r"state 2 \('c'\), action 1.* holds -0.5",
        ),
        (lambda: tables(changed(KERNEL, (1, 0, 0), np.nan)), "state 1, action 0.* holds nan"),
        (lambda: tables(KERNEL.transpose(1, 0, 2)), r"must be \(3, 2, 3\).* another order"),
        (lambda: tables(KERNEL.transpose(2, 1, 0)), "Another axis does"),
        (lambda: tables(reward=REWARDS.T), r"reward has shape \(2, 3\).* another order"),
        (lambda: tables(reward=np.zeros((3, 1))), r"reward has shape \(3, 1\): it must be \(3, 2\)"),
        (lambda: tables(states=pd.Series(["a", "b", "a"])), "names must differ"),
        (lambda: tables(reward=np.zeros(2)), r"reward has shape \(2,\): it must be \(3,\)"),
        (lambda: tables(reward=[[0, 1], [0]]), "rows differ in length"),
        (lambda: tables(reward=changed(REWARDS, (1, 1), np.inf)), "state 1, action 1.* is inf"),
        (lambda: tables(reward=changed(REWARDS, 1, -np.inf)), "−∞ leaves state 1 no action"),
        (
            lambda: tables(reward=lambda mu, _: REWARDS + jnp.log(0.9 - mu[2])),
            "nearly all agents in state 2, is nan",
        ),
        (
            lambda: tables(lambda mu, _: KERNEL + 0.5 * jnp.maximum(mu[1] - 0.8, 0)),
            "nearly all agents in state 1, sums to 1.29",
        ),
        (lambda: tables(reward=lambda mu, _: REWARDS + np.log(mu[0])), "use jax.numpy"),
        (lambda: tables(reward=lambda mu: REWARDS), r"called as reward\(mean_field, params\)"),
        (lambda: tables(reward=lambda mu, params: params["price"]), "KeyError: 'price'"),
        (lambda: tables(lambda *_: KERNEL, lambda *_: REWARDS), "num_states is missing"),
        (lambda: tables(discount=1), r"discount = 1 .* \[0, 1\)"),
        (lambda: tables(allowed=changed(np.ones((3, 2)), 1, 0)), "leaves state 1 no action"),
        (lambda: tables(initial_distribution=[1, 1, 0]), "sums to 2"),
        (lambda: tables(states=["a", "b", "a"]), "names must differ"),
        (lambda: tables(params={"price": "high"}), "numbers only"),
        (lambda: tables(successors=np.full((3, 2, 3), 3)), "state 0, action 0 lists 3"),
        (lambda: tables(successors=np.zeros((3, 2, 3))), "must be integer"),
        (lambda: sj.games.cyber_security().replace(time_step=5), "at least 0"),
        (lambda: simulator(lambda k, s, a, mu, _: (s + a, 0.0)), "state 2, action 1.* returned state 3"),
        (
            lambda: simulator(lambda k, s, a, mu, _: (s - (jax.random.uniform(k) < 0.01), 0.0)),
            "returned state -1",
        ),
        (lambda: simulator(lambda k, s, a, mu, _: (s, 1 / a)), "action 0.* reward inf"),
        (lambda: simulator(lambda k, s, a, mu, _: (0.5, s)), "one integer and one number"),
        (lambda: simulator(lambda k, s, a, mu, _: s), r"returns \(next_state, reward\)"),
        (
            lambda: simulator(lambda k, s, a, mu, _: (s, 0.0), successors=np.zeros((3, 2, 1), int)),
            "not among its",
        ),
        (lambda: simulator(step, num_actions=None), "num_actions is missing"),
        (lambda: simulator(step, num_states=10**6, kept_successors=10**6), "would need about 96.0 TB.* `successors`"),
        (lambda: simulator(step, num_states=10**9), "would need about 6.2 TB"),
        (lambda: simulator(step, kept_successors=3), "kept_successors = 3 is not allowed"),
        (
            lambda: tables(lambda mu, _: jnp.ones((10**6, 2, 10**6)), np.zeros((10**6, 2))),
            "would need about 96.0 TB",
        ),
        (lambda: sj.games.malware(points=1e6), "would need about"),
    ],
)
def test_a_faulty_game_is_refused_with_the_place_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
