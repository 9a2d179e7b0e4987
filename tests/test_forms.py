"""Tables as users really hold them give the game that clean arrays do, or a message that names the cause."""

import io
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import sandbox_jax as sj

STATES, ACTIONS = ["low", "middle", "high"], ["wait", "act"]
NAMES = {"states": STATES, "actions": ACTIONS}
KERNEL = np.array([[[6, 2, 0], [0, 1, 7]], [[3, 5, 0], [4, 0, 4]], [[0, 8, 0], [1, 0, 7]]]) / 8
PAY, UNIFORM = np.array([[0.0, 1], [2, 3], [4, 6]]), jnp.full(3, 1 / 3)
FRAME = pd.DataFrame(PAY, STATES, ACTIONS)
CUBE = xr.DataArray(KERNEL, {"state": STATES, "action": ACTIONS, "next_state": STATES})
LONG = CUBE.to_series()
MOVE_PAY = np.arange(18.0).reshape(3, 2, 3)


def game(transition=KERNEL, reward=PAY, **options):
    return sj.tabular_game(transition, reward, discount=0.5, **options)


def dense_tables(built):
    weights, successors = built.kernel(UNIFORM)
    kernel = weights if successors is None else (weights[..., None] * np.eye(3)[successors]).sum(2)
    return np.asarray(kernel), np.asarray(built.rewards(UNIFORM))


def by_action(table):
    return [sparse.csr_array(table[:, action]) for action in range(2)]


def shuffled(frame):
    return frame.sort_index().sort_index(axis=1)


TRANSITIONS = {
    "fractions": np.vectorize(Fraction)(KERNEL).tolist(),
    "decimals": np.vectorize(Decimal)(KERNEL),
    "sparse": by_action(KERNEL),
    "sparse and dense": (sparse.coo_matrix(KERNEL[:, 0]), KERNEL[:, 1]),
    "xarray, sorted and turned": CUBE.sortby(list(CUBE.dims)).transpose("next_state", "state", "action"),
    "xarray with its own titles": CUBE.sortby("state")
    .rename(state="s", action="a", next_state="t")
    .transpose("a", ...),
    "pivot table": shuffled(LONG.unstack()),
    "long series": LONG.sort_index(),
    "a frame for each action": {each: shuffled(CUBE.sel(action=each).to_pandas()) for each in ACTIONS[::-1]},
    "a list of such frames": [shuffled(CUBE.sel(action=each).to_pandas()) for each in ACTIONS],
}
REWARDS = {
    "sorted frame": (shuffled(FRAME), PAY),
    "turned frame": (FRAME.T, PAY),
    "nullable": (shuffled(FRAME).convert_dtypes(), PAY),
    "unlabelled frame": (pd.DataFrame(PAY), PAY),
    "padded names": (pd.read_csv(io.StringIO("s, act, wait\nhigh ,6,4\nlow,1,0\nmiddle,3,2"), index_col=0), PAY),
    "long series": (FRAME.stack().sort_index(), PAY),
    "of the state": (FRAME["act"].sort_index(), PAY[:, [1, 1]]),
    "function of the state": (lambda mu, _: 3 * mu + PAY[:, 0], 1 + PAY[:, [0, 0]]),
    "of the move": (MOVE_PAY, (KERNEL * MOVE_PAY).sum(-1)),
    "of the move, undefined where none is": (np.where(KERNEL > 0, MOVE_PAY, np.nan), (KERNEL * MOVE_PAY).sum(-1)),
    "sparse": (by_action(MOVE_PAY), (KERNEL * MOVE_PAY).sum(-1)),
}


@pytest.mark.parametrize("form", TRANSITIONS)
def test_forms_of_the_transition(form):
    np.testing.assert_allclose(dense_tables(game(TRANSITIONS[form], **NAMES))[0], KERNEL)


@pytest.mark.parametrize("transition", [KERNEL, by_action(KERNEL)], ids=["dense", "lists"])
@pytest.mark.parametrize("form", REWARDS)
def test_forms_of_the_reward(form, transition):
    given, expected = REWARDS[form]
    np.testing.assert_allclose(dense_tables(game(transition, given, **NAMES))[1], expected, rtol=1e-6)


def test_sparse_matrices_stay_sparse():
    size = 50_000
    forward = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    built = game([sparse.eye_array(size), (forward + forward.T) / 2], [forward, 3 * forward])
    assert built.successors().shape == (size, 2, 2)
    np.testing.assert_allclose(built.rewards(built.initial_distribution), np.broadcast_to([0, 1.5], (size, 2)))


def test_every_labelled_argument_is_matched():
    shares = pd.Series([0.5, 0.3, 0.2], STATES)
    built = game(
        reward=lambda mu, params: params["pay"],
        params={"pay": shuffled(FRAME)},
        allowed=shuffled(FRAME != 1).convert_dtypes(),
        initial_distribution=shares.sort_index(),
        **NAMES,
    )
    np.testing.assert_allclose(built.initial_distribution, shares)
    np.testing.assert_array_equal(dense_tables(built)[1], np.where(PAY == 1, -np.inf, PAY))
    np.testing.assert_array_equal(built.replace(pay=shuffled(2 * FRAME)).params["pay"], 2 * PAY)
    policy = pd.DataFrame([[1, 0], [0.5, 0.5], [0, 1]], STATES, ACTIONS)
    expected = np.einsum("s,sa,sat->t", shares, policy, KERNEL)
    np.testing.assert_allclose(sj.exact.population_step(built, shuffled(policy), shares.sort_index()), expected, 1e-6)


def test_without_names_tables_are_matched_to_each_other_or_by_number():
    np.testing.assert_array_equal(dense_tables(game(CUBE, shuffled(FRAME)))[1], PAY)
    np.testing.assert_array_equal(dense_tables(game(reward=pd.DataFrame(PAY).iloc[::-1]))[1], PAY)
    from_csv = pd.read_csv(io.StringIO("x,0.5,0.1\n30,6,4\n10,1,0\n20,3,2"), index_col=0)
    np.testing.assert_array_equal(dense_tables(game(reward=from_csv, states=[10, 20, 30], actions=[0.1, 0.5]))[1], PAY)
    cells = {"x": [0, 0, 1], "y": [1, 0, 0]}
    by_cell = pd.DataFrame(PAY, pd.MultiIndex.from_arrays(list(cells.values()))).sort_index()
    np.testing.assert_array_equal(dense_tables(game(reward=by_cell, states=cells))[1], PAY)


def test_tables_that_could_be_read_two_ways_are_refused():
    with pytest.raises(ValueError, match="may be places or labels"):
        game(reward=pd.DataFrame(PAY), states=[2, 1, 0])
    with pytest.raises(ValueError, match="the state 'mid'"):
        game(np.full((3, 3, 3), 1 / 3), pd.DataFrame(np.eye(3), ["low", "mid", "high"]), states=STATES)


@pytest.mark.parametrize("row", [[0.333] * 3, [0.33] * 3, [0.167, 0.167, 0.667], [0.6667, 0.1667, 0.1667]])
def test_rows_rounded_in_print_are_scaled(row):
    built = game(np.broadcast_to(row, (3, 2, 3)), initial_distribution=row)
    np.testing.assert_allclose(dense_tables(built)[0][0, 0], np.divide(row, sum(row)), rtol=1e-6)
    assert built.initial_distribution.sum() == pytest.approx(1)


def priced(mean_field, params):
    left = params["cash"] - PAY
    return jnp.where(left > 0, jnp.log(left) - mean_field[:, None], -jnp.inf)


def test_minus_infinity_forbids_an_action_and_its_row_is_ignored():
    kernel = np.where((PAY < 5)[:, :, None], KERNEL, 0)
    for reward in (np.where(PAY < 5, PAY, -np.inf), priced):
        np.testing.assert_array_equal(game(kernel, reward, params={"cash": 5.0}).allowed, PAY < 5)
    traced = jax.jit(
        lambda discount: sj.tabular_game(kernel, np.where(PAY < 5, PAY, -np.inf), discount=discount).allowed
    )
    np.testing.assert_array_equal(traced(0.5), PAY < 5)


@pytest.mark.slow
def test_what_minus_infinity_forbids_follows_the_params():
    built = game(reward=priced, params={"cash": 5.0})
    assert built.replace(cash=7.0).allowed.all()
    results = sj.sweep(built, sj.Sandbox(episodes=2, episode_length=50), grid={"cash": [5.0, 7.0]}, errors=False)
    assert (results["policy"].values[:, 0, 2, 1] > 0).tolist() == [False, True]
    # A traced value cannot change the mask, so it must not pass for a game.
    assert np.isnan(jax.jit(lambda cash: built.replace(cash=cash).rewards(UNIFORM))(7.0)).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transition": np.full((3, 2, 3), 0.3)}, "sums to 0.9"),
        ({"transition": np.broadcast_to([0.5, 0.49, 0], (3, 2, 3))}, "sums to 0.99"),
        ({"transition": np.broadcast_to([0.333, 0.333, 0.324], (3, 2, 3))}, "sums to 0.99"),
        ({"transition": KERNEL.transpose(2, 0, 1)}, r"\[next state, state, action\], as MFGLib .*transpose\(1, 2, 0\)"),
        ({"transition": list(KERNEL.swapaxes(0, 1))}, r"\[action, state, next state\], as the MDP .*\(1, 0, 2\)"),
        ({"transition": lambda *_: KERNEL.swapaxes(1, 2)}, r"\[state, next state, action\]: .*transpose\(0, 2, 1\)"),
        ({"transition": sparse.csr_array(KERNEL.reshape(6, 3))}, r"transition\[a::A\]"),
        ({"transition": by_action(KERNEL[:2])}, r"transition\[0\] has shape \(2, 3\)"),
        ({"transition": LONG.drop(("low", "act", "low"))}, r"state 0 \('low'\), action 1 \('act'\).* holds nan"),
        ({"reward": FRAME.rename(index={"middle": "mid"})}, "reward has the state 'mid', which is not among"),
        ({"reward": FRAME.rename(columns={"act": "Act"})}, "reward has the action 'Act'"),
        ({"reward": FRAME.astype(str).replace("3.0", "#DIV/0!")}, "reward holds '#DIV/0!'"),
        ({"reward": FRAME.drop("high")}, "reward lacks the state 'high'"),
        ({"reward": pd.concat([FRAME, FRAME[:1]])}, "reward has the state 'low' 2 times"),
        ({"reward": FRAME.convert_dtypes().mask(FRAME == 3)}, r"state 1 \('middle'\), action 1.* is nan"),
        ({"reward": lambda mu, _: jnp.where(mu[0] > 0.9, -jnp.inf, PAY)}, "at every mean field or at none"),
    ],
)
def test_what_cannot_be_read_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        game(**arguments, **NAMES)
