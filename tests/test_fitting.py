"""The parts of the planner's fit and solve, and the statistical floor, against independent answers."""

import functools

import jax
import jax.numpy as jnp
import maps
import numpy as np
import pytest
import random_games
from scipy.optimize import minimize
from scipy.special import softmax

import sandbox_jax as sj
from sandbox_jax.estimation.counts import Shape
from sandbox_jax.estimation.shrinkage import Pooling, real_variance
from sandbox_jax.exact.equations import Concept
from sandbox_jax.exact.floor import floor_of_one_sample
from sandbox_jax.games.sight import Sight
from sandbox_jax.learners.planning import jacobian, probes, rounds, sparse_jacobian
from sandbox_jax.learners.planning.equations import Equations
from sandbox_jax.learners.planning.fit import LocalSlopes
from sandbox_jax.learners.planning.fitted_game import FittedGame

RNG = np.random.default_rng


def equations_with_random_slopes(game):
    shape, rng, size = Shape.of(game), RNG(0), game.num_states
    sight = game.sight
    centre = sight.balanced(jnp.asarray(rng.dirichlet(np.full(sight.law_size, 20))))
    shown, seen = probes.around(sight, centre, probes.first_basis(sight, centre), 0.1, 0), sight.of_law(centre)
    chances, pairs, count = game.kernel(seen).weights.astype(float), shape.allowed.shape, len(shown.duals)
    sizes = (*chances.shape, count), (*pairs, count), chances.shape, pairs, pairs
    slopes = [0.03 * rng.normal(size=each) for each in sizes]
    chances /= chances.sum(-1, keepdims=True)
    local = None if sight.sees_actions else LocalSlopes(*slopes[2:])
    tables = (chances, None, chances, game.rewards(seen).astype(float), *slopes[:2], local)
    fitted = FittedGame(shown, shape.successors, shape.discount, shape.allowed, jnp.zeros(size), *tables)
    others = 0.1 * rng.normal(size=size + sight.sees_actions * count)
    return Equations.of(fitted, 3.0), jnp.concatenate([jnp.log(sight.states(centre)), others, jnp.array([2.0])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "limits"),
    [
        (sj.games.linear_quadratic(), None),
        (maps.two_rooms(4), None),
        (maps.two_rooms(12), {}),
        (maps.two_rooms(12), {"_MANY_STATES": 1, "_FEW_PRODUCTS": 50}),
        (sj.games.garnet(num_states=60), {}),
        (sj.games.garnet(num_states=60), {"_MOST_DENSE_STATES": 10}),
        (random_games.game_of_kind("joint", 0)[0], None),
        (random_games.game_of_kind("all", 0)[0].stacked(), {"_WIDEST_SHARE": 2}),
    ],
    ids=["tables", "lists", "sparse factors", "factors in turn", "dense factors", "iteration", "joint", "populations"],
)
def test_every_way_to_solve_with_the_jacobian_agrees_with_automatic_derivatives(game, limits, monkeypatch):
    if limits is not None:
        monkeypatch.setattr(jacobian, "MOST_MATRIX_STATES", 1)
        monkeypatch.setattr(sparse_jacobian, "_solver", sparse_jacobian._solver.__wrapped__)
        for name, value in limits.items():
            monkeypatch.setattr(sparse_jacobian, name, value)

    @jax.jit
    def solved(equations, point, right):
        solve = equations.at(point).jacobian().solver()
        return jax.jacfwd(lambda x: equations.at(x).gap)(point)[:, :-1], solve(right), solve(right, transposed=True)

    with jax.enable_x64(True):
        equations, point = equations_with_random_slopes(game)
        right = RNG(1).normal(size=(len(point) - 1, 3))
        matrix, forward, backward = jax.device_get(solved(equations, point, right))
    for found in (matrix @ forward, matrix.T @ backward):
        np.testing.assert_allclose(found, right, atol=2e-3)


@pytest.mark.parametrize("size", [2, 7, 90])
def test_probes_stay_in_the_simplex_and_their_duals_measure_them(size):
    centre = RNG(size).dirichlet(np.full(size, 0.5)).astype(np.float32)
    basis = probes.first_basis(Sight(size), centre)
    _, displacements, duals, _ = jax.device_get(jax.jit(probes.around)(Sight(size), centre, basis, 0.3, 0))
    assert (abs(displacements) < centre).all()
    np.testing.assert_allclose(displacements.sum(1), 0, atol=1e-6)
    change = RNG(0).normal(size=len(duals)) @ displacements[: len(duals)]
    np.testing.assert_allclose(duals @ change @ displacements[: len(duals)], change, atol=0.2 if size > 32 else 1e-5)


def test_a_rounds_blocks_fill_it_and_round_budgets_end_on_a_plan():
    lengths = rounds.numbered(np.arange(40), 25, 4).length
    assert {10_000, 150_000, 1_000_000, 15_000_000} <= set(np.cumsum(lengths.tolist()).tolist())
    first, shares = rounds.numbered(0, 25, 4), probes.probe_shares(Sight(25))
    blocks = first.block_length(jnp.arange(2 * len(shares) + rounds.CENTRE_BLOCKS), shares)
    assert blocks.min() >= 1
    assert blocks.sum() == first.length


def test_real_differences_are_told_from_noise():
    noise, effects = RNG(0).normal(size=(2, 5000)) * [[1], [2]]
    ones = np.ones(5000)
    assert jax.jit(real_variance)(noise, ones, 1, ones) == 0
    assert jax.jit(real_variance)(noise + effects, ones, 1, ones) == pytest.approx(4, rel=0.1)


def test_rows_that_are_alike_are_pooled_and_one_that_is_not_keeps_its_own():
    chances = np.tile([0.9, 0.1], (50, 20, 1))
    chances[3, 4] = 0.5
    counted, counts = RNG(0).multinomial(400, chances) / 400, np.full((50, 20), 400.0)
    pooled = jax.jit(lambda *each: Pooling.of(*each).pooled(each[0][..., None])[..., 0])(counted, counts, 1 / counts)
    assert abs(pooled - chances).mean() < abs(counted - chances).mean() / 2
    np.testing.assert_allclose(pooled[3, 4], counted[3, 4], atol=0.01)


def test_the_floor_of_two_states_is_the_closed_form():
    """μ(1) = p / (p + q), and Neyman's shares of the samples make its deviation the sum of the two rows'."""
    p, q = 0.02, 0.3
    game = sj.tabular_game([[[1 - p, p]], [[q, 1 - q]]], [[0.0], [1.0]], discount=0.9)
    deviation = (q * np.sqrt(p * (1 - p)) + p * np.sqrt(q * (1 - q))) / (p + q) ** 2
    found = sj.check(game, learner=sj.PlanningSandbox(episodes=100, episode_length=100), starts=0)
    assert found.statistical_floor == pytest.approx(2 * np.sqrt(2 / np.pi) * deviation / 100, rel=1e-3)
    assert "floor at 10,000 samples is 0.008, and 640,000 would bring it to 0.001" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("sees_actions", [False, True])
def test_the_floor_agrees_with_the_solvers_derivatives_by_each_chance(sees_actions):
    rng = RNG(0)
    weights, base, coupling = rng.dirichlet(np.ones(4), (4, 2)), rng.random((4, 2)), rng.normal(size=(4, 2, 4))
    with jax.enable_x64(True):
        game = sj.tabular_game(
            lambda _, params: params["weights"] / params["weights"].sum(-1, keepdims=True),
            lambda mean_field, _: base + coupling @ mean_field,
            num_states=4,
            discount=0.9,
            params={"weights": weights},
            sees=rng.random((4, 2, 4)) if sees_actions else "states",
        )
        solve = functools.partial(sj.solve, inverse_temperature=5.0, regularised=sees_actions)
        slopes = np.asarray(jax.jacrev(lambda each: solve(game.replace(weights=each)).mean_field)(weights))
        found = floor_of_one_sample(game, Concept.of(5.0, sees_actions), solve(game))
    variances = (slopes**2 * weights).sum(-1).reshape(4, -1)
    least = minimize(lambda logits: np.sqrt(variances @ (1 / softmax(logits))).sum(), np.zeros(8)).fun
    assert found == pytest.approx(np.sqrt(2 / np.pi) * least, rel=2e-3)
