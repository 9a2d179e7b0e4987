"""Each game's known Nash equilibrium is approached as λ grows."""

import jax
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.cli.config import read_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]


def approach(game, inverse_temperatures, measure, known, within):
    """Assert that a measure nears its known value at each larger λ, and return the last equilibrium."""
    found = [jax.device_get(sj.solve(game, each)) for each in inverse_temperatures]
    assert all(each.residual < 1e-8 for each in found)
    misses = [abs(measure(each) - known) for each in found]
    assert misses == sorted(misses, reverse=True)
    assert misses[-1] < within < misses[0]
    return found[-1]


def coordinate(labels):
    return np.array(labels.coordinates[0][1])


def test_sis():
    infected = (1 - 0.7 * 0.9) / (0.81 * 0.9)
    last = approach(sj.games.sis(), [10, 1e3, 1e6], lambda found: found.mean_field[1], infected, 1e-5)
    assert last.policy[0, 0] == pytest.approx(0.752089, abs=1e-5)


def test_malware():
    game = sj.games.malware()
    damage = coordinate(game.states)
    last = approach(game, [5, 1e3, 1e5], lambda found: found.mean_field @ damage, 0.346090, 1e-6)
    np.testing.assert_array_equal(last.policy[:, 1] > 0.5, damage > 0.4899)


def test_malware_threshold_nears_that_of_the_continuum():
    game = sj.games.malware(points=601)
    threshold = coordinate(game.states)[np.argmax(sj.solve(game, 1e4).policy[:, 1] > 0.5)]
    assert threshold == pytest.approx(0.485162, abs=2 / 600)


def test_cyber_security():
    infected = np.roots([0.3, 0.28, -0.18]).max()
    game = sj.games.cyber_security()
    last = approach(game, [10, 100, 1e3], lambda found: found.mean_field[1::2].sum(), infected, 1e-6)
    assert last.mean_field[2:].sum() < 1e-6


def test_linear_quadratic():
    game = sj.games.linear_quadratic()
    x = coordinate(game.states)
    last = approach(game, [100, 1e3, 1e5], lambda found: found.mean_field @ (x - 0.8) ** 2, 0.0546863, 1e-3)
    assert last.mean_field @ x == pytest.approx(0.8, abs=1e-6)
    inner = abs(x - 0.8) < 0.75
    np.testing.assert_allclose(
        (last.policy @ coordinate(game.actions))[inner], -0.8228757 * (x[inner] - 0.8), atol=0.03
    )


def test_capital_accumulation():
    game = sj.games.capital_accumulation()
    assets, productivity = (np.array(values) for _, values in game.states.coordinates)
    last = approach(game, [10, 100, 1e4], lambda found: found.mean_field @ assets, 8.09375, 0.02)
    capital = last.mean_field @ assets
    cash = 0.67 * capital**0.33 * productivity + (0.95 + 0.33 * capital**-0.67) * assets
    affordable = coordinate(game.actions) < cash[:, None]
    assert game.allowed[affordable].all()
    assert not last.policy[~affordable].any()


def test_resource_extraction_sells_what_it_finds():
    """In a steady state, mean output equals mean discoveries less what overflows the capacity."""
    found = jax.device_get(sj.solve(sj.games.resource_extraction(), 30))
    assert found.residual < 1e-8
    mass, left = found.mean_field[:, None] * found.policy, np.arange(16)[:, None] - np.arange(4)
    assert not mass[left < 0].any()
    assert (mass * np.arange(4)).sum() == pytest.approx(0.3 * (mass * np.minimum(4, 15 - left)).sum())


def test_garnet_depends_on_its_seed_and_on_the_crowd_only_if_coupled():
    game, crowded = sj.games.garnet(), np.arange(1.0, 21) / 210
    assert sj.solve(game, 1000).residual < 1e-8
    assert not np.array_equal(game.successors(), sj.games.garnet(seed=1).successors())
    for coupling in (0, 0.5):
        each = game.replace(coupling=coupling)
        assert np.allclose(each.rewards(crowded), each.rewards(crowded[::-1])) == (coupling == 0)
        assert np.allclose(each.kernel(crowded).weights, each.kernel(crowded[::-1]).weights) == (coupling == 0)


@pytest.mark.parametrize("name", [name for name in sj.games.CATALOGUE if name != "congestion_grid"])
def test_each_game_has_a_config(name):
    assert read_config(name).game.name == name


@pytest.mark.parametrize("name", sj.games.CATALOGUE)
def test_a_game_serves_both_precisions_in_one_process(name):
    @jax.jit
    def tables(game):
        seen = game.stacked().some_mean_field()
        return game.kernel(seen).weights, game.rewards(seen)

    game = sj.games.CATALOGUE[name]()
    fine = jax.device_get(tables(game))
    jax.config.update("jax_enable_x64", False)
    for coarse, expected in zip(tables(game), fine, strict=True):
        assert (coarse.dtype, expected.dtype) == (np.float32, np.float64)
        np.testing.assert_allclose(np.exp(coarse), np.exp(expected), atol=1e-4)
