"""The learners as plain NumPy, one step at a time. This shares no code with the package."""

import jax
import numpy as np
from jax.extend.random import threefry_2x32


def uniforms(seed, episode, steps):
    """The documented noise, from JAX's own Threefry: two numbers in [0, 1) for each step."""
    counters = np.concatenate([np.full(len(steps), episode), steps]).astype(np.uint32)
    words = np.asarray(threefry_2x32(jax.random.key_data(jax.random.key(seed)), counters))
    return (words >> 8).reshape(2, -1).T / 2**24


def pick(probabilities, uniform):
    return int(np.searchsorted(np.cumsum(probabilities)[:-1], uniform, side="right"))


def nearest_lattice_point(mean_field, resolution):
    """Hand out the units one at a time, each to the entry that lacks the most."""
    units = np.zeros(len(mean_field))
    for _ in range(resolution):
        units[np.argmax(mean_field * resolution - units)] += 1
    return units / resolution


def algorithm_1(transition, reward, successors, discount, learner, seed):
    """μ and π at each episode's first step, and Q and P̂ after each step, as arrays.

    transition(μ) is [S, A, B] over `successors`, and reward(μ) is [S, A].
    """
    states, actions, _ = successors.shape
    mu = np.full(states, 1 / states) if learner.initial_mean_field is None else learner.initial_mean_field
    pi = np.full((states, actions), 1 / actions) if learner.initial_policy is None else learner.initial_policy
    q = np.zeros((states, actions)) if learner.initial_q_values is None else learner.initial_q_values.copy()
    p_hat = np.tile(mu, (states, 1))
    state = pick(np.full(states, 1 / states), uniforms(seed, 0, [0])[0, 0])
    kept = {"mean_field": [], "policy": [], "q_values": [], "transitions": []}
    for k in range(1, learner.episodes + 1):
        counts = np.zeros((states, states))
        noise = uniforms(seed, k, np.arange(1, learner.episode_length + 1))
        for t in range(1, learner.episode_length + 1):
            c = learner.mean_field_step / (k**learner.mean_field_decay * t**learner.in_episode_decay)
            mu = (1 - c) * mu + c * p_hat.T @ mu
            if t == 1 and learner.net_resolution:
                mu = nearest_lattice_point(mu, learner.net_resolution)
            c = learner.policy_step / (k**learner.policy_decay * t**learner.in_episode_decay)
            soft = np.exp(learner.inverse_temperature * q)
            soft /= soft.sum(1, keepdims=True)
            pi = (1 - c) * pi + c * ((1 - learner.exploration) * soft + learner.exploration / actions)
            if t == 1:
                kept["mean_field"].append(mu)
                kept["policy"].append(pi)

            action = pick(pi[state], noise[t - 1, 0])
            arrival = successors[state, action, pick(transition(mu)[state, action], noise[t - 1, 1])]
            counts[state, arrival] += 1
            p_hat = (counts + 1 / states) / (counts.sum(1, keepdims=True) + 1)
            beta = min(1, learner.q_step / (t + 1) ** learner.q_decay)
            target = reward(mu)[state, action] + discount * q[arrival].max()
            q[state, action] = (1 - beta) * q[state, action] + beta * target
            state = arrival
            kept["q_values"].append(q.copy())
            kept["transitions"].append(p_hat)
    return {name: np.array(values) for name, values in kept.items()}


def stepwise(probabilities, reward, successors, discount, learner, seed):
    """SemiSGD or QM iteration, on rewards [S] that depend on μ: μ and Q at each episode's end."""
    states, actions, _ = successors.shape
    semi = learner.name == "semi_sgd"
    mu, waiting = np.full(states, 1 / states), None
    q = np.full((states, actions), reward(mu).max() / (1 - discount))
    state = pick(mu, uniforms(seed, 0, [0])[0, 0])
    kept = {"mean_field": [], "q_values": []}
    for k in range(1, learner.episodes + 1):
        first_mu, first_q = mu, q.copy()
        for t, noise in enumerate(uniforms(seed, k, np.arange(1, learner.episode_length + 1)), 1):
            soft = np.exp(learner.inverse_temperature * (q if semi or learner.on_policy else first_q)[state])
            action = pick(soft / soft.sum(), noise[0])
            arrival = successors[state, action, pick(probabilities[state, action], noise[1])]
            earned = reward(mu if semi else first_mu)[state]
            if semi and learner.own_policy_target:
                if waiting:
                    pair, earlier = waiting
                    q[pair] += learner.q_step * (earlier + discount * q[state, action] - q[pair])
                waiting = (state, action), earned
            else:
                q[state, action] += learner.q_step * (earned + discount * q[arrival].max() - q[state, action])
            beta = learner.mean_field_step / (1 if semi else t**learner.mean_field_decay)
            mu, state = (1 - beta) * mu + beta * np.eye(states)[arrival], arrival
        kept["mean_field"].append(mu)
        kept["q_values"].append(q.copy())
    return kept


def congestion_tables(jostle=0.1, one_way=False):
    """The 5 × 5 grid from its description: successors and their probabilities [S, A, 5], and R [S]."""
    cells = [(x, y) for x in range(1, 6) for y in range(1, 6)]
    corner = {(4, 5), (5, 4), (5, 5)}

    def shifted(cell, by):
        return tuple(min(5, max(1, a + b)) for a, b in zip(cell, by, strict=True))

    successors = np.zeros((25, 4, 5), int)
    for s, cell in enumerate(cells):
        for a, move in enumerate([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
            for b, push in enumerate([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]):
                end = shifted(shifted(cell, move), push)
                successors[s, a, b] = cells.index(cell if one_way and end in corner and cell not in corner else end)
    probabilities = np.broadcast_to([1 - jostle] + [jostle / 4] * 4, successors.shape)
    return successors, probabilities, np.array([x in (3, 4) and y in (3, 4) for x, y in cells], float)
