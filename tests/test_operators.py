"""The mathematics on plain tables, and the step sizes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_jax.core import bellman, linear, operators, sums
from sandbox_jax.learners import schedules

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 6))
def test_projection_is_the_nearest_lattice_point(seed, resolution):
    mean_field = np.random.default_rng(seed).dirichlet(np.full(4, 0.5))
    lattice = np.array([p for p in itertools.product(range(resolution + 1), repeat=4) if sum(p) == resolution])
    found = np.asarray(operators.project_on_lattice(jnp.asarray(mean_field), resolution))
    assert abs(lattice / resolution - found).sum(1).min() < 1e-6
    assert abs(found - mean_field).sum() <= abs(lattice / resolution - mean_field).sum(1).min() + 1e-6


@given(seeds)
def test_a_sparse_kernel_acts_like_its_dense_form(seed):
    rng = np.random.default_rng(seed)
    weights, successors = rng.dirichlet(np.ones(3), (5, 2)), rng.integers(5, size=(5, 2, 3))
    dense = (weights[..., None] * np.eye(5)[successors]).sum(2)
    values, mass = rng.normal(size=5), rng.random((5, 2))
    for kernel in (
        operators.Kernel(jnp.asarray(weights), jnp.asarray(successors)),
        operators.Kernel(jnp.asarray(dense)),
    ):
        np.testing.assert_allclose(kernel.expect(jnp.asarray(values)), dense @ values, atol=1e-5)
        np.testing.assert_allclose(kernel.push(jnp.asarray(mass)), np.einsum("sa,sat->t", mass, dense), atol=1e-5)
        np.testing.assert_allclose(kernel.chain(jnp.asarray(mass)), np.einsum("sa,sat->st", mass, dense), atol=1e-5)


@given(seeds, st.sampled_from([0.0, 0.5, 0.999]), st.sampled_from([0.0, 0.99]))
def test_optimal_values_are_the_best_over_all_deterministic_policies(seed, discount, stay):
    rng = np.random.default_rng(seed)
    kernel = stay * np.eye(4)[:, None] + (1 - stay) * rng.dirichlet(np.full(4, 0.3), (4, 2))
    rewards, rows = rng.normal(size=(4, 2)), np.arange(4)
    values = np.max(
        [
            np.linalg.solve(np.eye(4) - discount * kernel[rows, choice], rewards[rows, choice])
            for choice in itertools.product(range(2), repeat=4)
        ],
        axis=0,
    )
    with jax.enable_x64(True):
        found = jax.jit(bellman.optimal_q_values)(operators.Kernel(kernel), rewards, discount)
    np.testing.assert_allclose(found, rewards + discount * kernel @ values, atol=1e-8)


@pytest.mark.parametrize(
    ("inverse_temperature", "expected"),
    [(0, [1 / 3, 1 / 3, 1 / 3, 0]), (1e30, [0.5, 0, 0.5, 0]), (np.log(2), [0.4, 0.2, 0.4, 0])],
)
def test_softmax_skips_forbidden_actions_and_splits_ties(inverse_temperature, expected):
    q_values = jnp.array([[1e6, 1e6 - 1, 1e6, -jnp.inf]])
    np.testing.assert_allclose(operators.boltzmann_policy(q_values, inverse_temperature)[0], expected, atol=1e-6)


def block_ends(zeta, length):
    ends = [0]
    while ends[-1] < length:
        ends.append(min(int(jax.jit(schedules.block_end)(ends[-1], zeta)), length))
    return np.array(ends)


@pytest.mark.parametrize("zeta", [0.0, 0.5, 1.0, 1.001, 2.0, 4.0, 12.0, 200.0])
@pytest.mark.parametrize("size", [0.01, 1.0])
def test_a_blocks_step_size_is_that_of_its_steps_combined(zeta, size):
    ends = block_ends(zeta, 5000)
    singles = size * np.arange(1.0, 5001) ** -zeta
    expected = [1 - np.prod(1 - singles[first:last]) for first, last in itertools.pairwise(ends)]
    found = schedules.block_step_size(jnp.float32(size), zeta, ends[:-1] + 1, ends[1:])
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=3e-8)


def test_the_default_needs_few_blocks_and_blocks_nest():
    assert len(block_ends(12.0, 50_000)) - 1 == 5
    assert set(block_ends(4.0, 50_000)) <= set(block_ends(2.0, 50_000)) <= set(block_ends(1.1, 50_000))


def test_a_ruinous_state_does_not_round_the_others_values_away():
    # Agents may stay, or move on; only the last state is ruinous, and nobody need enter it.
    moves = np.stack([np.eye(4), np.eye(4)[[1, 2, 3, 3]]], axis=1)
    rewards = np.array([0, 0.1, 0.2, -1e9])[:, None].repeat(2, 1)
    q_values = bellman.optimal_q_values(operators.Kernel(jnp.asarray(moves)), jnp.asarray(rewards), 0.9)
    np.testing.assert_allclose(q_values.max(-1)[:3], [1.71, 1.9, 2], rtol=1e-4)


@pytest.mark.parametrize("size", [40, 700], ids=["as a matrix", "past sweeps and 300 policies"])
def test_news_of_a_far_reward_travels_the_whole_corridor(float64, size):
    """Staying pays a little, so each policy improves on the last in just one more state."""
    ahead = np.minimum(np.arange(size)[:, None] + np.arange(2), size - 1)
    rewards = np.tile([1e-4, 0], (size, 1))
    rewards[-1] = 1
    kernel = operators.Kernel(jnp.ones((size, 2, 1)), jnp.asarray(ahead[:, :, None]))
    q_values = bellman.optimal_q_values(kernel, jnp.asarray(rewards), 0.999)
    np.testing.assert_allclose(q_values.max(-1), 0.999 ** np.arange(size)[::-1] / 0.001, rtol=1e-9)


def test_tables_of_unlike_shapes_are_refused_at_the_core():
    kernel = operators.Kernel(jnp.full((3, 2, 3), 1 / 3))
    with pytest.raises(AssertionError, match="Chex"):
        bellman.optimal_q_values(kernel, jnp.zeros((3, 1)), 0.5)


@pytest.mark.parametrize("in_order", [sums._by_masks, sums._by_sorting])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (1, 33), (7, 64), (300, 100)])
def test_a_gpus_sums_by_group_are_numpys(in_order, size, count):
    rng = np.random.default_rng(count)
    start, groups, values = rng.normal(size=size), rng.integers(size, size=(count, 1)), rng.normal(size=(count, 1))
    right = start + np.bincount(groups.ravel(), values.ravel(), size)
    np.testing.assert_allclose(jax.jit(in_order)(start, groups, values), right, atol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 25])
def test_a_gpus_linear_solve_is_numpys(size, float64):
    rng = np.random.default_rng(size)
    # With nothing on the diagonal, it must pivot.
    matrices, right = rng.normal(size=(3, size, size)) * (1 - (size > 1) * np.eye(size)), rng.normal(size=(3, size))
    found = jax.jit(jax.vmap(linear._by_elimination))(matrices, right)
    np.testing.assert_allclose(found, np.linalg.solve(matrices, right[..., None])[..., 0], rtol=1e-9)
