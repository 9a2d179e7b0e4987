"""Limits of chains with closed classes, transient states, periods and rare moves, against exact fractions."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import rational

import sandbox_jax as sj
from sandbox_jax.core import bellman
from sandbox_jax.core.operators import Kernel
from sandbox_jax.core.stationary import sparse, stationary_law

SIZE = 12
both_precisions = pytest.mark.parametrize("precise", [False, True], ids=["float32", "float64"])
# 1 copy is solved as a matrix, and 20 as a list of moves.
both_sizes = pytest.mark.parametrize("copies", [1, 20])


def built(copies, chain, start, direction=0.0):
    """A game that only follows its chain, laid side by side so many times. A tilt makes some moves likelier."""

    def transition(mean_field, params):
        rows = params["chain"] * (1 + params["tilt"] * params["direction"])
        return jnp.tile(rows / rows.sum(1, keepdims=True), (copies, 1))[:, None]

    return sj.tabular_game(
        transition,
        np.zeros((copies * SIZE, 1)),
        successors=(np.arange(copies * SIZE) // SIZE * SIZE)[:, None, None] + np.arange(SIZE),
        discount=0.9,
        params={"chain": chain, "tilt": 0.0, "direction": direction + np.zeros((SIZE, SIZE))},
        initial_distribution=np.tile(start, copies) / copies,
    )


@both_sizes
@both_precisions
@pytest.mark.slow
def test_solve_gives_the_exact_law(precise, copies):
    with jax.enable_x64(precise):
        for seed in range(30):
            chain, start = rational.hard_chain(seed)
            found = sj.solve(built(copies, chain, start), 1.0)
            assert found.converged, seed
            exact = np.tile(rational.limit(chain, start).astype(float), copies) / copies
            assert abs(np.asarray(found.mean_field) - exact).sum() < (1e-10 if precise else 1e-5), seed


@pytest.mark.slow
@both_sizes
@both_precisions
def test_gradients_match_exact_differences(precise, copies):
    def mean(tilt, game, worth):
        return (sj.solve(game.replace(tilt=tilt), 1.0).mean_field * jnp.tile(worth, copies)).sum()

    backward, forward = jax.jit(jax.grad(mean)), jax.jit(jax.jacfwd(mean))
    with jax.enable_x64(precise):
        for seed in range(100, 120):
            rng, (chain, start) = np.random.default_rng(seed), rational.hard_chain(seed)
            direction, worth, step = rng.normal(size=chain.shape), rng.normal(size=SIZE), Fraction(1, 10**30)
            rows = np.vectorize(Fraction)(chain)
            tilted = rows * (1 + step * np.vectorize(Fraction)(direction))
            before, after = (rational.limit(each / each.sum(1, keepdims=True), start) for each in (rows, tilted))
            exact = ((after - before) / step).astype(float) @ worth
            game = built(copies, chain, start, direction)
            for slope in (backward, forward):
                assert slope(0.0, game, worth) == pytest.approx(exact, abs=1e-6 if precise else 1e-3), seed


@both_precisions
def test_every_entry_keeps_its_relative_accuracy(precise):
    """In float32, agents who stay for 10¹⁸ steps count as staying for good, so smaller shares are lost."""
    with jax.enable_x64(precise):
        law = jax.jit(lambda chain, start: stationary_law(Kernel(chain[:, None]), jnp.ones((SIZE, 1)), start).law)
        for seed in range(200, 260):
            chain, start = rational.hard_chain(seed)
            exact = rational.limit(chain, start).astype(float)
            np.testing.assert_allclose(
                law(chain, start), exact, *((1e-12, 0) if precise else (1e-5, 1e-17)), err_msg=str(seed)
            )


@pytest.mark.parametrize("shape", ["map", "random"])
def test_large_chains_match_detailed_balance(float64, shape):
    """A map is eliminated in stages, and a random graph is iterated. On symmetric weights, the law is their sum."""
    rng, size = np.random.default_rng(0), 2500
    states = np.arange(size)
    links = [(states + 1) % size, (states + 50) % size] if shape == "map" else [rng.permutation(size) for _ in range(3)]
    weights = [10 ** rng.uniform(-12 if shape == "map" else -1, 0, size) for _ in links]
    successors = np.stack([*links, *map(np.argsort, links)], 1)
    rows = np.stack([*weights, *(each[np.argsort(link)] for each, link in zip(weights, links, strict=True))], 1)
    kernel = Kernel(jnp.asarray(rows / rows.sum(1, keepdims=True))[:, None], jnp.asarray(successors)[:, None])
    found = jax.jit(stationary_law)(kernel, jnp.ones((size, 1)), jnp.full(size, 1 / size))
    np.testing.assert_allclose(found.law, rows.sum(1) / rows.sum(), rtol=1e-9)
    assert found.roots.sum() == 1


@pytest.mark.parametrize("size", [50, 600])
def test_values_on_a_slow_ring_with_a_discount_near_one(float64, size):
    states, discount = np.arange(size), 1 - 1e-7
    kernel = Kernel(jnp.full((size, 1, 2), 0.5), jnp.asarray((states[:, None, None] + [-1, 1]) % size))
    # A cosine is an eigenvector of the walk.
    wave, gain = np.cos(2 * np.pi * states / size), 1 / (1 - discount * np.cos(2 * np.pi / size))
    found = jax.jit(bellman.optimal_q_values)(kernel, wave[:, None], discount)
    np.testing.assert_allclose(found[:, 0], gain * wave, atol=1e-6 * gain)
    slope = jax.jit(jax.grad(lambda rewards: bellman.optimal_q_values(kernel, rewards, discount)[:, 0] @ wave))
    np.testing.assert_allclose(slope(wave[:, None])[:, 0], gain * wave, atol=1e-6 * gain)


def test_factors_made_for_many_threads_are_freed():
    states, process = np.arange(900), psutil.Process()
    origins, arrivals = states.repeat(2), ((states[:, None] + [1, 30]) % 900).ravel()

    def memory_after(seeds):
        for seed in seeds:
            with ThreadPoolExecutor(1) as fresh:
                fresh.submit(sparse.law, origins, arrivals, np.random.default_rng(seed).random(1800), states + 1.0)
        return process.memory_info().vms

    # Each set of factors reserves about 2 MB.
    before = memory_after(range(10))
    assert memory_after(range(10, 210)) - before < 100e6
