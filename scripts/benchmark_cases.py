"""The games of the benchmark's `simulators`, `breadth` and `kinds`, and a process that times calls on them.

As a script it reads a case from each line of its input, and prints the seconds that it took. For plain games it uses
only what every release has, so it can time another checkout too.
"""

import functools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import sandbox_jax as sj

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import simulators

LEARNERS = {each.name: each for each in (sj.Sandbox, sj.PlanningSandbox, sj.SemiSGD, sj.QMIteration)}
FORMS = ("tables", "lists", "simulator")
# Each kind of game, with the number of its populations.
KINDS = {"plain": 1, "actions": 1, "statistics": 1, "populations": 2}


def clinic() -> sj.Game:
    """Patients come at a Poisson rate that falls with this clinic's queue, and rises with the others'."""

    def step(key: Any, state: Any, action: Any, mean_field: Any, params: Any) -> Any:
        arriving, leaving = jax.random.split(key)
        rate = 3 * jnp.exp(-0.05 * state) * (1 + jnp.dot(mean_field, jnp.arange(40)) / 40)
        treated = jnp.minimum(state, jax.random.poisson(leaving, 1.0 + action))
        return jnp.minimum(state - treated + jax.random.poisson(arriving, rate), 39), treated - 0.3 * action**1.5

    return sj.simulated_game(step, num_states=40, num_actions=4, discount=0.9)


def savings() -> sj.Game:
    """Wealth with Gaussian shocks to its return and to income. The reward is the logarithm of what is consumed."""
    wealth, shares = jnp.linspace(0.5, 12, 24), jnp.array([0.1, 0.3, 0.5, 0.7])

    def step(key: Any, state: Any, action: Any, mean_field: Any, params: Any) -> Any:
        for_return, for_income = jax.random.split(key)
        interest = 0.3 / jnp.sqrt(jnp.sum(mean_field * wealth)) + 0.1 * jax.random.normal(for_return)
        income = jnp.exp(0.3 * jax.random.normal(for_income))
        kept = (1 - shares[action]) * wealth[state] * (1 + interest) + income / 2
        return jnp.clip(jnp.rint(2 * kept - 1).astype(int), 0, 23), jnp.log(shares[action] * wealth[state] + income / 2)

    return sj.simulated_game(step, num_states=24, num_actions=4, discount=0.9)


def opinions() -> sj.Game:
    """An agent's next opinion is drawn from a row that mixes the one it aims for with the population's."""
    places = np.arange(12)
    aims = jnp.exp(-abs(places[:, None, None] + np.array([-1, 0, 1])[:, None] - places).astype(float))

    def step(key: Any, state: Any, action: Any, mean_field: Any, params: Any) -> Any:
        row = 0.7 * aims[state, action] / aims[state, action].sum() + 0.3 * mean_field
        return jax.random.categorical(key, jnp.log(row)), mean_field[state] - 0.01 * (state - 4) ** 2

    return sj.simulated_game(step, num_states=12, num_actions=3, discount=0.8)


SIMULATORS = {
    each.__name__: each
    for each in (simulators.grid, simulators.queue, simulators.drift, simulators.migration, clinic, savings, opinions)
}


def network(states: int, form: str, kind: str = "plain") -> sj.Game:
    """A random network, in which each of three actions leads to six of the nodes nearby, and crowds cost."""
    rng = np.random.default_rng(states)
    ahead = (np.arange(states)[:, None, None] + rng.integers(-15, 16, (states, 3, 6))) % states
    chances, pay, uses = rng.dirichlet(np.ones(6), (states, 3)), rng.random((states, 3)), rng.random((states, 3, 2))
    cost, options = {
        "plain": (lambda law, state, _: jnp.log(states * law[state]), {}),
        "actions": (lambda law, _, pair: jnp.log(3 * states * law[pair]), {"sees": "states_and_actions"}),
        "statistics": (lambda loads, _, pair: jnp.asarray(uses)[pair] @ loads, {"sees": uses}),
        "populations": (lambda laws, state, _: jnp.log(states * laws.mean(0)[state]), {"populations": ["a", "b"]}),
    }[kind]
    pays = [pay, 1 - pay][: KINDS[kind]]

    def reward(mean_field: Any, params: Any) -> Any:
        tables = [each - 0.3 * cost(mean_field, np.s_[:, None], np.s_[:]) for each in pays]
        return jnp.stack(tables) if kind == "populations" else tables[0]

    def step(pay: Any, key: Any, state: Any, action: Any, mean_field: Any, params: Any) -> Any:
        node = jax.random.choice(key, jnp.asarray(ahead)[state, action], p=jnp.asarray(chances)[state, action])
        return node, jnp.asarray(pay)[state, action] - 0.3 * cost(mean_field, state, (state, action))

    if form == "simulator":
        steps = [functools.partial(step, each) for each in pays]
        options |= {"num_states": states, "num_actions": 3}
        return sj.simulated_game(steps if kind == "populations" else steps[0], discount=0.8, **options)
    if form == "lists":
        return sj.tabular_game(chances, reward, successors=ahead, discount=0.8, **options)
    dense = np.zeros((states, 3, states))
    np.add.at(dense, (*np.indices(ahead.shape)[:2], ahead), chances)
    return sj.tabular_game(dense, reward, discount=0.8, **options)


@functools.cache
def built(name: str, *arguments: Any) -> sj.Game:
    return SIMULATORS[name]() if name in SIMULATORS else network(*arguments)


def called(game: list[Any], interface: str, learner: str, episodes: int, length: int, paths: int) -> Any:
    """`play` takes `paths` agents for `length` steps. No run is measured against the equilibrium but the command's."""
    chosen, key = LEARNERS[learner](episodes=episodes, episode_length=length), jax.random.key(0)
    if interface == "command":
        settings = f"states = {game[1]}\nform = '{game[2]}'\n[learner]\nname = '{learner}'\nepisodes = {episodes}"
        config = f"seeds = {paths}\n[game]\nname = 'benchmark_cases:network'\n{settings}\nepisode_length = {length}\n"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "run.toml").write_text(config)
            command = [sys.executable, "-m", "sandbox_jax", "run", f"{folder}/run.toml", "--out", f"{folder}/out"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            return subprocess.run(command, env=environment, capture_output=True, check=True).returncode
    own = built(*game)
    if interface == "baseline":
        import benchmark_rivals

        return benchmark_rivals.baseline(own, chosen, paths)
    calls = {
        "learn": lambda: sj.learn(own, chosen, key).mean_field,
        "sweep": lambda: sj.sweep(own, chosen, paths, errors=False)["mean_field"].values,
        "play": lambda: sj.play(own, np.full(own.allowed.shape, 1 / own.num_actions), key, paths, length),
        "solve": lambda: sj.solve(own, 3.0),
    }
    return calls[interface]()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for line in sys.stdin:
        began = time.perf_counter()
        jax.block_until_ready(called(*json.loads(line)))
        print(time.perf_counter() - began, flush=True)
