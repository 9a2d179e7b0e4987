"""`check` on games whose structure is known by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import sandbox_jax as sj

pytestmark = pytest.mark.usefixtures("float64")

CHOOSE = np.broadcast_to(np.eye(2), (2, 2, 2))


def herding(mean_field, params):
    return jnp.broadcast_to(params["pull"] * mean_field, (2, 2))


def choice_game(pull):
    """The action is the next state and earns `pull` times its share: F(μ)₀ = sigmoid(λ pull (2μ₀ − 1))."""
    return sj.tabular_game(CHOOSE, herding, discount=0.5, params={"pull": pull})


@pytest.mark.slow
def test_a_contraction_has_its_factor_and_one_equilibrium():
    found = sj.check(choice_game(1), 1)
    assert found.contraction == pytest.approx(0.5, abs=1e-3)
    assert found.growth == pytest.approx([-0.5])
    assert found.closed == [True]
    assert found.covered_steps == pytest.approx(0.5 * (np.arange(1, 301) ** -0.6).sum() * 1.000246, rel=1e-5)
    assert "Expect runs to converge" in str(found)


def test_strong_herding_has_three_equilibria():
    found = sj.check(choice_game(1), 4)
    outer = brentq(lambda share: 1 / (1 + np.exp(-4 * (2 * share - 1))) - share, 0.6, 1)
    assert sorted(each.mean_field[0] for each in found.equilibria) == pytest.approx([1 - outer, 0.5, outer])
    assert found.contraction == pytest.approx(2, abs=1e-2)
    assert "depend on the start and the seed" in str(found)


def test_slow_mixing_is_held_against_the_step_sizes():
    """From the uniform start the distance is 0.5 exp(−0.004 τ)."""
    game = sj.tabular_game([[[0.999, 0.001]], [[0.003, 0.997]]], [[0], [0]], discount=0.5)
    found = sj.check(game, learner=sj.Sandbox(policy_decay=0.7), starts=0)
    assert found.mixing_time == pytest.approx(np.log(0.5 / 0.02) / 0.004, rel=0.01)
    assert found.lag == pytest.approx(0.5 * np.exp(-0.004 * found.covered_steps), rel=0.01)
    assert "Expect an error near 0.48" in str(found)
    assert found.broken_conditions == ["0 < policy_decay < mean_field_decay < 1"]


def test_classes_and_which_are_closed():
    kernel = np.eye(5)[np.array([[1, 1], [0, 0], [0, 3], [3, 2], [2, 4]])]
    allowed = np.array([[1, 1], [1, 1], [1, 1], [1, 0], [1, 1]], bool)
    found = sj.check(sj.tabular_game(kernel, np.zeros((5, 2)), discount=0.5, allowed=allowed), starts=2)
    assert [states.tolist() for states in found.classes] == [[0, 1], [2], [3], [4]]
    assert found.closed == [True, False, True, False]
    assert "end in one closed class" in str(found)
