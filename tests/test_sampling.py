"""Noise, draws and the lanes that carry a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sandbox_jax as sj
from sandbox_jax.sampling import inversion, lanes, loops, noise
from sandbox_jax.sampling.backends import sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.paths import Path


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # The known answers published with Random123.
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(key, counter, expected):
    words = noise.threefry(jnp.array(key, jnp.uint32), *np.array(counter, np.uint32))
    assert tuple(map(int, words)) == expected


def test_draws_are_uniform_independent_and_differ_between_seeds():
    steps = jnp.arange(1, 200_001)
    first, second = map(np.asarray, noise.draws(noise.key_words(jax.random.key(0)), 1, steps))
    other = np.asarray(noise.draws(noise.key_words(jax.random.key(1)), 1, steps)[0])
    assert stats.kstest(first / 2**24, "uniform").pvalue > 1e-3
    assert stats.chisquare(np.bincount(second % 256)).pvalue > 1e-3
    for a, b in [(first, second), (first[1:], first[:-1]), (first, other)]:
        assert stats.chisquare(np.bincount((a >> 20) * 16 + (b >> 20))).pvalue > 1e-3


def test_keys_of_every_kind_give_different_words_for_different_seeds():
    for make in (jax.random.key, jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")):
        assert len({tuple(noise.key_words(make(seed)).tolist()) for seed in range(5)}) == 5


@given(st.lists(st.sampled_from([0.0, 1e-9, 1e-3, 0.3, 1.0]), min_size=20, max_size=20).filter(any))
def test_thresholds_give_each_outcome_its_share_and_impossible_ones_none(weights):
    probabilities = np.array(weights) / sum(weights)
    shares = np.diff(inversion.thresholds(jnp.asarray(probabilities, jnp.float32)), prepend=0) / 2**24
    np.testing.assert_allclose(shares, probabilities, atol=3e-7)
    assert (shares[probabilities == 0] == 0).all()
    assert shares.sum() == 1


@given(st.lists(st.sampled_from([0, 0, 1, 5]), min_size=1, max_size=9).filter(any), st.integers(0, 2**24 - 1))
def test_bisection_picks_what_a_linear_search_does(weights, draw):
    thresholds = np.ceil(np.cumsum(weights) / sum(weights) * 2**noise.DRAW_BITS).astype(np.int32)
    draws = np.array([draw, 0, 2**24 - 1, *thresholds[:1].clip(max=2**24 - 1)], np.int32)
    picked = jax.jit(inversion.pick)(np.stack([0 * thresholds, thresholds]), np.ones(4, np.int32), draws)
    assert picked.tolist() == np.searchsorted(thresholds, draws, side="right").tolist()


def test_moves_fit_the_policy_and_the_kernel():
    rng = np.random.default_rng(0)
    kernel = rng.dirichlet(np.full(9, 3.0), (9, 3)) * (rng.random((9, 3, 9)) < 0.7)
    kernel /= kernel.sum(-1, keepdims=True)
    policy = rng.dirichlet(np.full(3, 3.0), 9)
    environment = Environment(sampler_of(sj.tabular_game(kernel, np.zeros((9, 3)), discount=0.5)))
    path = Path(noise.key_words(jax.random.key(0)), jnp.int32(1), jnp.int32(0), jnp.int32(0))
    _, tally, _ = environment.walk(
        path, 500_000, jnp.asarray(policy), jnp.ones(9) / 9, environment.empty_tally(), lambda *_: None, None
    )
    moves = np.asarray(tally.moves)
    expected = moves.sum((1, 2))[:, None, None] * policy[:, :, None] * kernel
    assert moves.sum() == 500_000
    assert not moves[kernel == 0].any()
    assert stats.chisquare(moves[kernel > 0], expected[kernel > 0], ddof=8).pvalue > 1e-3


@pytest.mark.parametrize("order", [lanes.interleaved, lanes.side_by_side], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    ("paths", "states", "actions", "width"),
    [(1, 1, 1, None), (3, 7, 1, 2), (13, 6, 19, None), (24, 40, 3, 17)],
)
def test_both_loop_orders_match_numpy(monkeypatch, order, paths, states, actions, width):
    """The order that a GPU uses runs here on whatever device there is."""
    monkeypatch.setattr(lanes, "for_each_step", order)
    jax.clear_caches()
    # A whole chunk is a scan, and a part of one is not.
    rng, steps, room = np.random.default_rng(paths), 40, 41 if paths % 2 else 48
    shape = (states, actions, width or states)
    successors = rng.integers(states, size=shape) if width else np.broadcast_to(np.arange(states), shape)
    arrivals = np.r_[successors.ravel(), np.arange(states)] if width else np.zeros(0)
    kernel = np.asarray(inversion.thresholds(jnp.asarray(rng.dirichlet(np.ones(shape[2]), shape[:2]))))
    policy = np.asarray(inversion.thresholds(jnp.asarray(rng.dirichlet(np.ones(actions), (paths, states)))))
    draws = rng.integers(2**24, size=(paths, 2, room), dtype=np.int32)
    starts, rewards, sizes = rng.integers(states, size=paths), rng.normal(size=shape[:2]), rng.random(room)

    def one(start, draws, policy):
        ends = jnp.asarray(arrivals, jnp.uint32)
        moves = loops.walk(steps, start, loops.paired(*draws), policy, kernel, ends)
        q_values = loops.q_learn(steps, jnp.zeros(shape[:2]), moves, ends, rewards, sizes, 0.9)
        return q_values, loops.count_moves(steps, jnp.zeros(shape, jnp.int32), moves)

    q_values, counts = jax.jit(jax.vmap(one))(starts, draws, policy)
    for path in range(paths):
        q, seen, state = np.zeros(shape[:2]), np.zeros(shape), starts[path]
        for t in range(steps):
            action = (policy[path, state, :-1] <= draws[path, 0, t]).sum()
            slot = (kernel[state, action, :-1] <= draws[path, 1, t]).sum()
            arrival = successors[state, action, slot]
            q[state, action] += sizes[t] * (rewards[state, action] + 0.9 * q[arrival].max() - q[state, action])
            seen[state, action, slot] += 1
            state = arrival
        np.testing.assert_array_equal(counts[path], seen)
        np.testing.assert_allclose(q_values[path], q, atol=1e-5)


def test_a_batch_lowers_for_cuda():
    game, learner = sj.games.congestion_grid(), sj.Sandbox()
    batch = jax.jit(jax.vmap(lambda seed: sj.learn(game, learner, jax.random.key(seed)).mean_field))
    program = batch.trace(jnp.arange(64)).lower(lowering_platforms=("cuda",)).as_text()
    assert "tensor<64x25xf32>" in program
