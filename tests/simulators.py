"""Simulators as researchers write them, for the tests and the benchmark."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

import sandbox_jax as sj


def grid(side=5):
    """The paper's congestion grid: a diagonal move, and now and then a jostle."""
    diagonals, jostles = jnp.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def step(key, state, action, mean_field, params):
        first, second = jax.random.split(key)
        cell = jnp.stack([state // side, state % side])
        target = jnp.clip(cell + diagonals[action], 0, side - 1)
        jostle = jax.random.bernoulli(first, 0.1) * jostles[jax.random.randint(second, (), 0, 4)]
        row, column = jnp.clip(target + jostle, 0, side - 1)
        is_favoured = jnp.all((cell >= side // 2) & (cell <= side // 2 + 1))
        return side * row + column, (1 - 0.5 * mean_field[state]) * is_favoured

    return sj.simulated_game(step, num_states=side**2, num_actions=4, discount=0.7, name="grid")


def queue(length=30):
    """A server sets a price. A low one, and long queues elsewhere, bring Poisson arrivals."""

    def step(key, state, action, mean_field, params):
        for_arrivals, for_service = jax.random.split(key)
        elsewhere = mean_field @ jnp.arange(length) / length
        arrivals = jax.random.poisson(for_arrivals, params["demand"] * (1 + elsewhere) / (1 + action))
        served = jnp.minimum(state, 1 + jax.random.bernoulli(for_service, 0.5))
        return jnp.minimum(state - served + arrivals, length - 1), (0.2 + 0.1 * action) * arrivals - 0.02 * state

    return sj.simulated_game(step, num_states=length, num_actions=3, discount=0.9, params={"demand": 2}, name="queue")


def drift(cells=50):
    """A position with Gaussian noise. Agents like the middle, and dislike the logarithm of their cell's crowd."""
    speeds = jnp.linspace(-2, 2, 5)

    def step(key, state, action, mean_field, params):
        moved = state + speeds[action] + params["noise"] * jax.random.normal(key)
        reward = -4 * (state / cells - 0.5) ** 2 - 0.02 * speeds[action] ** 2 - 0.1 * jnp.log(mean_field[state])
        return jnp.clip(jnp.round(moved), 0, cells - 1).astype(int), reward

    return sj.simulated_game(step, num_states=cells, num_actions=5, discount=0.9, params={"noise": 1.5}, name="drift")


def migration(towns=20):
    """The next town is drawn from a row of probabilities, which shuns the crowded ones."""
    rng = np.random.default_rng(0)
    pull, wages = jnp.asarray(rng.normal(size=(towns, 3, towns))), jnp.asarray(rng.random((towns, 3)))

    def step(key, state, action, mean_field, params):
        row = jax.nn.softmax(pull[state, action] - params["aversion"] * towns * mean_field)
        return jax.random.choice(key, towns, p=row), wages[state, action] - mean_field[state]

    shared = {"discount": 0.8, "params": {"aversion": 0.5}, "name": "migration"}
    return sj.simulated_game(step, num_states=towns, num_actions=3, **shared)


def drift_tables(cells=50, noise=1.5):
    """`drift` in closed form."""
    speeds, places = np.linspace(-2, 2, 5), np.arange(cells)
    edges = np.concatenate([[-np.inf], places[1:] - 0.5, [np.inf]])
    transition = np.diff(ndtr((edges - (places[:, None] + speeds)[:, :, None]) / noise))
    own = -4 * (places[:, None] / cells - 0.5) ** 2 - 0.02 * speeds**2
    return sj.tabular_game(transition, lambda mean_field, _: own - 0.1 * jnp.log(mean_field)[:, None], discount=0.9)


def of_tables(tables):
    """A simulator that draws from a game's tables."""

    def step(key, state, action, mean_field, params):
        weights, successors = tables.kernel(mean_field)
        slot = jax.random.choice(key, weights.shape[-1], p=weights[state, action])
        reward = jnp.where(tables.allowed, tables.rewards(mean_field), 0)[state, action]
        return slot if successors is None else successors[state, action, slot], reward

    kept = {name: getattr(tables, name) for name in ("num_states", "num_actions", "discount", "allowed", "name")}
    return sj.simulated_game(step, initial_distribution=tables.initial_distribution, **kept)
