"""What the tests of both kernels share."""

import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import sandbox_jax as sj
from sandbox_jax.core.operators import PowerLaw, as_float
from sandbox_jax.sampling.backends import SCAN, sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.native import build
from sandbox_jax.sampling.paths import Path as Place

NATIVE = Path(__file__).parent / "native"
STEPS = 333


def random_game(states, actions, slots, rng):
    """A game with a mask and impossible moves, whose kernel depends on μ. It is dense if `slots` is 0."""
    shape = (states, actions, slots or states)
    weights = rng.random(shape) * (rng.random(shape) < 0.7) + np.eye(1, shape[2]) * 0.1
    allowed = (rng.random(shape[:2]) < 0.7) | np.eye(actions, dtype=bool)[rng.integers(actions, size=states)]

    def transition(mean_field, params):
        rows = params["weights"] ** (1 + mean_field[0])
        return rows / rows.sum(-1, keepdims=True)

    successors = rng.integers(states, size=shape) if slots else None
    rewards = rng.normal(size=shape[:2])
    return sj.tabular_game(
        transition, rewards, discount=0.9, params={"weights": weights}, successors=successors, allowed=allowed
    )


def assert_walks_like_the_scan(game, backend, lanes, first_step, rng):
    policies = rng.dirichlet(np.ones(game.num_actions), (lanes, game.num_states)) * game.allowed
    inputs = (
        rng.integers(2**32, size=(lanes, 2), dtype=np.uint32),
        rng.integers(game.num_states, size=lanes, dtype=np.int32),
        as_float(policies / policies.sum(-1, keepdims=True)),
        as_float(rng.dirichlet(np.ones(game.num_states), lanes)),
        as_float(rng.uniform(0, 1, lanes)),
    )

    def walked(backend, key, state, policy, mean_field, decay):
        environment = Environment(sampler_of(game, backend))
        path = Place(key, jnp.int32(7), jnp.int32(first_step), state)
        common = (path, jnp.int32(first_step + STEPS), policy, mean_field, environment.empty_tally())

        def record(trail, samples):
            places = jnp.where(samples.real(), samples.steps - first_step - 1, STEPS)
            return trail.at[places].set(jnp.stack(samples.transitions, 1), mode="drop")

        q_values = jnp.where(environment.allowed, as_float(0), -jnp.inf)
        return (
            environment.walk(*common),
            environment.walk(*common, record, as_float(jnp.zeros((STEPS, 4))), 200),
            environment.walk_q_learning(*common, q_values, PowerLaw(3.0, decay)),
        )

    both = jax.jit(jax.vmap(lambda *one: (walked(SCAN, *one), walked(backend, *one))))(*inputs)
    assert (both[1][0][1].moves.sum((1, 2, 3)) == STEPS).all()
    for scanned, compiled in zip(*map(jax.tree.leaves, both), strict=True):
        if jnp.issubdtype(scanned.dtype, jnp.integer):
            np.testing.assert_array_equal(compiled, scanned)
        else:
            rounding = 100 * jnp.finfo(scanned.dtype).eps
            np.testing.assert_allclose(compiled, scanned, rtol=rounding, atol=rounding)


def assert_survives_hostile_inputs(source, sizes, sanitizers, folder, *flags, trials=300):
    flags = ["-std=c++17", "-O1", "-march=native", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", *flags]
    sources = ["-I", build.SOURCES, f"-DTRIALS={trials}", source, NATIVE / "hostile_inputs.cc"]
    compiler = build.cpu_toolchain().command[0]
    subprocess.run([compiler, *flags, *sizes.definitions(), *sources, "-o", folder / "run"], check=True)
    # The leak checker needs ptrace, which containers often deny. The kernel allocates nothing.
    done = subprocess.run(folder / "run", capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
