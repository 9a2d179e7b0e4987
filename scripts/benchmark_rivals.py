"""Two other ways to run Algorithm 1 on the congestion grid, for the benchmark to time."""

import functools

import jax
import jax.numpy as jnp
import numba
import numpy as np

import sandbox_jax as sj
from sandbox_jax.learners.schedules import block_end

# Past this the baseline's [S, A, S'] table would take gigabytes, so it draws from the successor lists.
_MOST_DENSE_STATES = 1000


def _constants(learner: sj.Sandbox) -> tuple[float, ...]:
    names = (
        "inverse_temperature in_episode_decay exploration mean_field_step mean_field_decay "
        "policy_step policy_decay q_step q_decay"
    )
    return tuple(getattr(learner, name) for name in names.split())


@functools.partial(jax.jit, static_argnums=2)
def baseline(game: sj.TabularGame, learner: sj.Sandbox, paths: int) -> jax.Array:
    """The first thing one writes in JAX: `scan` and `vmap`, all five updates at every step. Returns μ."""
    states, actions = game.num_states, game.num_actions
    lam, zeta, psi, c_mu, gamma, c_pi, theta, c_beta, nu = _constants(learner)
    uniform = jnp.full(states, 1 / states)
    kernel = game.kernel(uniform)
    log_p = None
    if states <= _MOST_DENSE_STATES:
        log_p = jnp.log(jnp.stack([kernel.chain(row[None, :]) for row in jnp.eye(actions)], axis=1))

    def draw_arrival(key: jax.Array, state: jax.Array, action: jax.Array) -> jax.Array:
        if log_p is not None:
            return jax.random.categorical(key, log_p[state, action])
        return kernel.successors[state, action, jax.random.categorical(key, jnp.log(kernel.weights[state, action]))]

    def step(carry: tuple, time: jax.Array) -> tuple[tuple, None]:
        mu, pi, q, counts, state, key = carry
        k, t = time // learner.episode_length + 1.0, time % learner.episode_length + 1.0
        estimate = (counts + 1 / states) / (counts.sum(1, keepdims=True) + 1)
        mu += c_mu / (k**gamma * t**zeta) * (estimate.T @ mu - mu)
        pi += c_pi / (k**theta * t**zeta) * ((1 - psi) * jax.nn.softmax(lam * q) + psi / actions - pi)
        key, action_key, move_key = jax.random.split(key, 3)
        action = jax.random.categorical(action_key, jnp.log(pi[state]))
        arrival = draw_arrival(move_key, state, action)
        target = game.reward_function(mu, game.params)[state, action] + game.discount * q[arrival].max()
        q = q.at[state, action].add(jnp.minimum(1, c_beta / (t + 1) ** nu) * (target - q[state, action]))
        return (mu, pi, q, (counts * (t > 1)).at[state, arrival].add(1), arrival, key), None

    def run(key: jax.Array) -> jax.Array:
        pi = jnp.full((states, actions), 1 / actions)
        carry = (uniform, pi, jnp.zeros_like(pi), jnp.zeros((states, states)), 0, key)
        return jax.lax.scan(step, carry, jnp.arange(learner.episodes * learner.episode_length))[0][0]

    return jax.vmap(run)(jax.random.split(jax.random.key(0), paths))


def numba_loop(game: sj.TabularGame, learner: sj.Sandbox, paths: int) -> np.ndarray:
    """The same blocks as a plain compiled loop, one path at a time, with numba's own generator. Returns μ."""
    ends = [0]
    while ends[-1] < learner.episode_length:
        ends.append(min(int(block_end(jnp.int32(ends[-1]), learner.in_episode_decay)), learner.episode_length))
    empty = jnp.zeros(game.num_states)
    kernel = game.kernel(empty)
    tables = (
        np.cumsum(kernel.weights, -1, float),
        np.asarray(kernel.successors),
        np.asarray(game.rewards(empty), float),
    )
    numbers = (game.params["congestion"], game.discount, *_constants(learner))
    return np.stack([_one_path(seed, learner.episodes, np.array(ends), *tables, numbers) for seed in range(paths)])


@numba.njit
def _one_path(
    seed: int,
    episodes: int,
    ends: np.ndarray,
    cumulative: np.ndarray,
    successors: np.ndarray,
    cell_rewards: np.ndarray,
    numbers: tuple,
) -> np.ndarray:
    congestion, rho, lam, zeta, psi, c_mu, gamma, c_pi, theta, c_beta, nu = numbers
    np.random.seed(seed)  # noqa: NPY002  (numba compiles only this interface)
    states, actions, slots = successors.shape
    mu, pi = np.full(states, 1 / states), np.full((states, actions), 1 / actions)
    q, counts, policy_cumulative = np.zeros_like(pi), np.zeros((states, actions, slots)), np.zeros_like(pi)
    times = np.arange(1.0, ends[-1] + 1)
    beta, decay = np.minimum(1, c_beta / (times + 1) ** nu), times**-zeta
    later = np.array([decay[ends[i] + 1 : ends[i + 1]].sum() for i in range(len(ends) - 1)])
    state, weights = 0, np.zeros(actions)
    for k in range(1, episodes + 1):
        for block in range(len(ends) - 1):
            first = ends[block]
            mu_step, pi_step = c_mu / k**gamma, c_pi / k**theta
            mu_step = 1 - (1 - mu_step * decay[first]) * np.exp(-mu_step * later[block])
            pi_step = 1 - (1 - pi_step * decay[first]) * np.exp(-pi_step * later[block])
            pushed, spread = np.zeros(states), 0.0
            for s in range(states):
                share = mu[s] / (counts[s].sum() + 1)
                spread += share / states
                best, total, running = q[s].max(), 0.0, 0.0
                for a in range(actions):
                    weights[a] = np.exp(lam * (q[s, a] - best))
                    total += weights[a]
                    for b in range(slots):
                        pushed[successors[s, a, b]] += share * counts[s, a, b]
                for a in range(actions):
                    pi[s, a] += pi_step * ((1 - psi) * weights[a] / total + psi / actions - pi[s, a])
                    running += pi[s, a]
                    policy_cumulative[s, a] = running
            mu += mu_step * (pushed + spread - mu)
            if first == 0:
                counts[:] = 0
            for t in range(first, ends[block + 1]):
                action_draw, move_draw = np.random.random(), np.random.random()  # noqa: NPY002
                action = slot = 0
                for i in range(actions - 1):
                    action += policy_cumulative[state, i] <= action_draw
                for i in range(slots - 1):
                    slot += cumulative[state, action, i] <= move_draw
                arrival = successors[state, action, slot]
                best = q[arrival, 0]
                for other in range(1, actions):
                    best = max(best, q[arrival, other])
                reward = (1 - congestion * mu[state]) * cell_rewards[state, action]
                q[state, action] += beta[t] * (reward + rho * best - q[state, action])
                counts[state, action, slot] += 1
                state = arrival
    return mu
