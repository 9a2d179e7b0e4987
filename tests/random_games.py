"""Seeded random games that are hard in five ways, for testing the solver and the verdict."""

import jax.numpy as jnp
import numpy as np

import sandbox_jax as sj

KINDS = ("plain", "cyclic", "periodic", "slow", "coupled")
SIZES = ((6, 2), (12, 3))


def transition(mean_field, params):
    weights = params["weights"] * jnp.exp((params["push"] * mean_field[None, :]).sum(-1))[None, None, :]
    moves = weights / weights.sum(-1, keepdims=True)
    return params["stay"] * jnp.eye(len(mean_field))[:, None, :] + (1 - params["stay"]) * moves


def reward(mean_field, params):
    return params["base"] + (params["coupling"] * mean_field[None, None, :]).sum(-1)


FUNCTIONS = (transition, reward)


def random_game(seed):
    """(kind, game, λ), where λ times the range of the rewards over the whole simplex is from 1 to 1,000."""
    rng = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    states, actions = SIZES[seed // len(KINDS) % len(SIZES)]
    index = np.arange(states)
    weights = rng.dirichlet(np.full(states, 0.2), (states, actions)) + 1e-4
    base = rng.random((states, actions))
    coupling = 0.5 * rng.normal(size=(states, actions, states))
    push, stay = 0.5 * rng.normal(size=(states, states)), 0.0
    if kind == "cyclic":
        # Rock, paper, scissors among three groups of states: best responses chase each other.
        group = index % 3
        beats = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])[group][:, group]
        coupling = 0.1 * coupling + 3 * beats[:, None, :]
        aim = (group[:, None] + np.arange(actions)) % 3
        weights = weights * 0.05 + (aim[:, :, None] == group) * rng.random((states, actions, states))
    elif kind == "periodic":
        period = rng.choice([2, 3])
        weights = weights * ((index[:, None] + 1) % period == index % period)[:, None, :]
    elif kind == "slow":
        stay = 1 - 10 ** rng.uniform(-3, -0.5)
    elif kind == "coupled":
        coupling = 6 * coupling + rng.choice([-5, 5]) * np.eye(states)[:, None, :]
        push = 6 * push
    corners = base[:, :, None] + coupling
    sharpness = 1000 if seed % 7 == 0 else 10 ** rng.uniform(0, 3)
    scale = 10 ** rng.uniform(-2, 2)
    game = sj.tabular_game(
        transition,
        reward,
        num_states=states,
        discount=rng.choice([0.5, 0.7, 0.9, 0.95, 0.99]),
        params={
            "weights": weights,
            "push": push,
            "stay": stay,
            "base": scale * base,
            "coupling": scale * coupling,
        },
    )
    return kind, game, sharpness / (scale * np.ptp(corners))


def ordinary_game(seed):
    """(game, λ): a dense or a sparse game of 10, 30 or 100 states that mixes within a few steps."""
    rng = np.random.default_rng(seed)
    states, actions = (10, 30, 100)[seed % 3], int(rng.integers(2, 6))
    if seed % 2:
        return sj.games.garnet(rng.uniform(0.5, 2), states, actions, seed=seed, discount=0.9), rng.uniform(1, 10)
    params = {
        "weights": rng.dirichlet(np.full(states, 0.2), (states, actions)),
        "push": rng.normal(size=(states, states)),
        "stay": 0.0,
        "base": rng.random((states, actions)),
        "coupling": rng.normal(size=(states, actions, states)),
    }
    return sj.tabular_game(transition, reward, num_states=states, discount=0.9, params=params), rng.uniform(1, 10)


def slow_game(seed):
    """(game, λ): a walk on a ring of 50 states, or a game of 12 whose agents move once in 200 steps."""
    rng = np.random.default_rng(seed)
    states, stay = (12, 0.995) if seed % 2 else (50, 0.5)
    weights = rng.dirichlet(np.full(states, 0.2 if seed % 2 else 20), (states, 3))
    if not seed % 2:
        weights *= np.isin((np.arange(states)[:, None] - np.arange(states)) % states, (1, states - 1))[:, None, :]
    params = {
        "weights": weights,
        "push": 0.5 * rng.normal(size=(states, states)),
        "stay": stay,
        "base": rng.random((states, 3)),
        "coupling": rng.normal(size=(states, 3, states)),
    }
    return sj.tabular_game(transition, reward, num_states=states, discount=0.9, params=params), rng.uniform(1, 5)


NEW_KINDS = ("statistics", "joint", "populations", "all")


def seen_transition(mean_field, params):
    weights = params["weights"] * jnp.exp((params["push"] @ mean_field.ravel())[..., None, None, :])
    return weights / weights.sum(-1, keepdims=True)


def seen_reward(mean_field, params):
    return params["base"] + params["coupling"] @ mean_field.ravel()


SEEN_FUNCTIONS = (seen_transition, seen_reward)


def game_of_kind(kind, seed, sizes=((5, 3), (12, 4)), strength=1.0):
    """(game, λ): a dense game whose moves and rewards follow what it sees. "all" is populations with statistics."""
    rng = np.random.default_rng([seed, NEW_KINDS.index(kind)])
    states, actions = sizes[seed % len(sizes)]
    leading = (2 + seed % 2,) if kind in ("populations", "all") else ()
    sees, seen = {"joint": ("states_and_actions", states * actions), "populations": ("states", states)}.get(
        kind, (rng.normal(size=(*leading, states, actions, 2)), 2)
    )
    seen *= int(np.prod(leading))
    params = {
        "weights": rng.dirichlet(np.full(states, 0.3), (*leading, states, actions)) + 1e-3,
        "push": strength * rng.normal(size=(*leading, states, seen)),
        "base": rng.random((*leading, states, actions)),
        "coupling": strength * rng.normal(size=(*leading, states, actions, seen)),
    }
    populations = list("abc"[: leading[0]]) if leading else None
    options = {"num_states": states, "num_actions": actions, "sees": sees, "populations": populations}
    return sj.tabular_game(seen_transition, seen_reward, discount=0.9, params=params, **options), rng.uniform(1, 10)
