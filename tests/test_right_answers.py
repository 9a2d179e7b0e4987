"""Games on which a smooth, wrong answer is easy to give: closed classes, walls, rare moves, slow mixing, offsets."""

import logging

import jax
import jax.numpy as jnp
import maps
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.cli.config import read_config
from sandbox_jax.core import patience
from sandbox_jax.exact import solver

KEY = jax.random.key(0)
both_precisions = pytest.mark.parametrize("precise", [False, True], ids=["float32", "float64"])
STREET = 0.9 * np.eye(3)[np.clip(np.arange(3)[:, None] + [-1, 0, 1], 0, 2)] + 0.1 / 3
TOWNS = np.einsum("ij,sat->isajt", np.eye(2), STREET).reshape(6, 3, 6)


def liking(mean_field, params):
    return jnp.array([1, 0.5, 0, 0, 0.5, 1]) - params["aversion"] * jnp.tile(mean_field[:3] + mean_field[3:], 2)


def towns(first=0.3, transition=TOWNS, simulated=False):
    """Two towns of three streets, with no road between them."""
    shared = {
        "discount": 0.8,
        "params": {"aversion": 1.0},
        "initial_distribution": np.repeat([first, 1 - first], 3) / 3,
    }
    if not simulated:
        return sj.tabular_game(transition, liking, **shared)

    def step(key, state, action, mean_field, params):
        row = jnp.asarray(transition)[state, action]
        return jax.random.categorical(key, jnp.log(row)), liking(mean_field, params)[state]

    return sj.simulated_game(step, num_states=6, num_actions=3, **shared)


def test_closed_classes_keep_their_mass_whatever_the_guess():
    for guess in (None, [0, 0, 0, 0.2, 0.3, 0.5]):
        found = sj.solve(towns(), 3.0, initial_mean_field=guess)
        assert found.converged
        assert found.mean_field[:3].sum().item() == pytest.approx(0.3, abs=1e-6)


@pytest.mark.slow
def test_gradients_with_closed_classes_match_differences(float64):
    def share(aversion):
        return sj.solve(towns().replace(aversion=aversion), 3.0).mean_field[0]

    assert jax.grad(share)(1.0) == pytest.approx(float(share(1.0001) - share(0.9999)) / 0.0002, rel=1e-5)


@pytest.mark.slow
def test_a_sweep_is_measured_against_the_whole_population_and_is_not_converged():
    results = sj.sweep(towns(), sj.PlanningSandbox(episodes=30), seeds=4)
    np.testing.assert_allclose(results["exact_mean_field"][:, :3].sum("state"), 0.3, atol=1e-5)
    assert (results["mean_field_error"] > 0.599).all()
    assert results["unseen_population"].all()
    assert not results["converged"].any()
    assert set(results["unseen"].values.astype(float).round(4)) <= {0.3, 0.7}


@pytest.mark.slow
@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize("kind", [sj.Sandbox, sj.PlanningSandbox, sj.SemiSGD, sj.QMIteration])
def test_no_learner_converges_on_a_town_it_cannot_see_and_walls_upset_none(kind, simulated):
    # Either nobody lives in the first town, or its streets are walls that send everyone to the second.
    walled = np.concatenate([TOWNS[3:], TOWNS[3:]])
    learner, cases = kind(episodes=300, episode_length=5000), [(0.3, TOWNS), (0.0, TOWNS), (0.3, walled)]
    split, *whole = (sj.learn(towns(*case, simulated), learner, KEY) for case in cases)
    assert split.verdict.unseen_population
    assert not split.converged
    assert "population unseen" in split.explain()
    assert [float(run.verdict.unseen) for run in whole] == [0, 0]


@pytest.mark.parametrize(("infection", "recovery", "first"), [(0.4, 0.3, 0.01), (0.002, 0.001, 0.01), (0.6, 0.2, 1e-8)])
def test_an_epidemic_leaves_as_many_susceptible_as_its_own_course_does(infection, recovery, first):
    """Any share of them would be stationary."""

    def transition(mean_field, params):
        caught, cured = params["infection"] * mean_field[1], params["recovery"]
        return jnp.array([[1 - caught, caught, 0], [0, 1 - cured, cured], [0, 0, 1]])[:, None]

    params, susceptible, infected = {"infection": infection, "recovery": recovery}, 1 - first, first
    game = sj.tabular_game(
        transition, [0, 0, 0], discount=0.9, params=params, initial_distribution=[1 - first, first, 0]
    )
    while infected > 1e-14:
        susceptible, infected = (
            susceptible * (1 - infection * infected),
            infected * (1 + infection * susceptible - recovery),
        )
    found = sj.solve(game, 1.0)
    assert found.converged
    np.testing.assert_allclose(found.mean_field, [susceptible, 0, 1 - susceptible], atol=1e-5)


def two_wells():
    up, down = np.where(np.arange(16) < 7, 0.01, 0.4), np.where(np.arange(16) < 8, 0.4, 0.01)
    chain = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    balance = np.cumprod([1, *(up[:-1] / down[1:])])
    game = sj.tabular_game((chain + np.diag(1 - chain.sum(1)))[:, None], np.zeros(16), discount=0.9)
    return game, balance / balance.sum()


def test_rare_moves_keep_detailed_balance():
    game, balance = two_wells()
    found = sj.solve(game, 1.0)
    assert found.converged
    np.testing.assert_allclose(found.mean_field, balance, rtol=1e-4, atol=1e-12)


@pytest.mark.slow
def test_a_path_in_the_wrong_well_is_not_converged():
    results = sj.sweep(two_wells()[0], sj.PlanningSandbox(episodes=10), seeds=8)
    is_wrong = results["mean_field_error"] > 0.1
    assert is_wrong.any()
    assert not (results["converged"] & is_wrong).any()


def test_moves_too_rare_for_float64_are_named():
    """Two good ends, with a ruinous state between them."""
    game = sj.tabular_game(np.eye(3)[np.clip(np.arange(3)[:, None] + [-1, 0, 1], 0, 2)], [0, -1, 0.001], discount=0.9)
    assert sj.solve(game, 100.0).mean_field[2] > 0.5
    found = sj.solve(game, 2000.0)
    assert (found.converged, found.cause) == (False, solver.RARE_MOVES)


@pytest.mark.slow
@both_precisions
def test_a_long_ring_meets_detailed_balance(precise):
    ahead = (np.arange(3000)[:, None, None] + np.array([[0, -1], [0, 1]])) % 3000
    appeal = np.cos(2 * np.pi * np.arange(3000) / 3000)
    with jax.enable_x64(precise):
        ring = sj.tabular_game(
            np.full(ahead.shape, 0.5),
            lambda mu, _: (appeal - 0.1 * jnp.log(3000 * mu))[ahead[:, :, 1]],
            successors=ahead,
            discount=0.9,
        )
        found = jax.device_get(sj.solve(ring, 3.0))
    assert found.converged
    assert np.roll(found.mean_field, 150)[:300].sum() == pytest.approx(0.6041, abs=1e-4)
    policy = found.policy.astype(float)
    balance = np.cumprod([1, *(policy[:-1, 1] / policy[1:, 0])])
    assert abs(found.mean_field - balance / balance.sum()).sum() < (1e-7 if precise else 1e-3)


@pytest.mark.slow
@both_precisions
def test_capital_accumulation_in_both_precisions(precise):
    with jax.enable_x64(precise):
        game = sj.games.capital_accumulation()
        found = jax.device_get(sj.solve(game, 1000))
    assert found.converged
    assert found.mean_field @ dict(game.states.coordinates)["assets"] == pytest.approx(8.094, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "walls"), [(10, False), (12, True), (25, True), (40, False)])
def test_maps_are_solved_alike_in_both_precisions(size, walls):
    rough = sj.solve(maps.two_rooms(size, walls), 3.0)
    with jax.enable_x64(True):
        game = maps.two_rooms(size, walls)
        found, open_cells = sj.solve(game, 3.0), sj.solve(maps.two_rooms(size), 3.0)
        moved = sj.exact.population_step(game, sj.exact.best_response(game, found.mean_field, 3.0), found.mean_field)
    assert rough.converged and found.converged
    mean_field = np.asarray(found.mean_field)
    assert abs(np.asarray(moved) - mean_field).sum() < 1e-9
    assert abs(np.asarray(rough.mean_field) - mean_field).sum() < 1e-4
    np.testing.assert_allclose(mean_field[mean_field > 0], open_cells.mean_field, atol=1e-8)


def offset_game(offset):
    transition = np.random.default_rng(0).dirichlet(np.full(3, 0.5), (3, 2))
    base = np.array([[1, 0], [0, 0.5], [0.2, 0.8]])
    return sj.tabular_game(
        transition, lambda mu, params: params["offset"] + (base - mu[:, None]), discount=0.99, params={"offset": offset}
    )


OFFSETS = [sign * 10.0**power for sign in (1, -1) for power in range(1, 10)]


@both_precisions
def test_an_offset_changes_no_solution_or_else_precision_is_named(precise):
    with jax.enable_x64(precise):
        expected = np.asarray(sj.solve(offset_game(0.0), 3.0).mean_field)
        for offset in OFFSETS:
            found = jax.device_get(sj.solve(offset_game(offset), 3.0))
            assert found.converged or (abs(offset) > 1e3 and not precise and "precision" in found.explain()), offset
            assert not found.converged or abs(found.mean_field - expected).sum() < 1e-3, offset


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sj.Sandbox, sj.PlanningSandbox, sj.SemiSGD, sj.QMIteration])
def test_an_offset_changes_no_learned_answer_or_else_precision_is_named(kind):
    results = sj.sweep(offset_game(0.0), kind(), 1, {"offset": [0, *OFFSETS]}, errors=False)
    errors = abs(results["mean_field"] - np.asarray(sj.solve(offset_game(0.0), 3.0).mean_field)).sum("state")
    assert ((errors < 0.003) | results["low_precision"]).all()
    assert not (results["converged"] & results["low_precision"]).any()
    assert not results["low_precision"].sel(offset=[0, 10, -10]).any()


@pytest.mark.slow
def test_regret_runs_from_random_play_to_a_best_response():
    """One state, whose second action pays 1 less: the regret is its probability, over one half."""
    game = sj.tabular_game(np.ones((1, 3, 1)), [[5, 4, -np.inf]], discount=0.5)
    for inverse_temperature in (0.0, 1.0, 20.0):
        found = sj.solve(game, inverse_temperature)
        assert found.regret_share == pytest.approx(2 / (1 + np.exp(inverse_temperature)), rel=1e-5)
    assert "53.8%" in sj.solve(game, 1.0).explain()
    run = sj.learn(game, sj.PlanningSandbox(1.0, episodes=2, episode_length=1000), KEY)
    assert "53.8%" in run.explain()
    assert "raise inverse_temperature" in run.explain()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "statistic", "known", "slack"),
    [
        ("linear_quadratic", lambda mu, x: mu @ x**2 - (mu @ x) ** 2, 0.0547, 0.008),
        ("linear_quadratic", lambda mu, x: mu @ x, 0.8, 0.02),
        ("sis", lambda mu, _: mu[1], 0.507545, 0.01),
        ("malware", lambda mu, x: mu @ x, 0.346090, 0.007),
        ("cyber_security", lambda mu, _: mu[1::2].sum(), 0.437644, 0.009),
    ],
)
def test_shipped_examples_show_their_known_answers(name, statistic, known, slack):
    config = read_config(name)
    places = np.array([values for _, values in config.game.states.coordinates]).ravel()
    results = sj.sweep(config.game, config.learner, 8)
    exact, learned = (
        np.array([statistic(mean_field, places) for mean_field in results[variable].values])
        for variable in ("exact_mean_field", "mean_field")
    )
    assert [*exact, np.median(learned)] == pytest.approx([known] * 9, abs=slack)
    # On linear_quadratic about one run in thirty strays, and rounding decides which.
    assert (results["converged"].values & (abs(learned - known) <= slack)).sum() >= (
        7 if name == "linear_quadratic" else 8
    )


def test_long_work_shows_its_progress_and_quick_work_does_not(monkeypatch, caplog):
    with caplog.at_level(logging.WARNING):
        sj.solve(towns(), 3.0)
        caplog.clear()
        sj.solve(towns(), 3.0)
        assert not caplog.messages
        monkeypatch.setattr(patience, "_SECONDS_BETWEEN_WORDS", 0)
        sj.check(towns(), starts=1)
    assert "Solving tabular_game: about" in caplog.text
    assert "Checking tabular_game: solved from 1 of 2 starts" in caplog.text
