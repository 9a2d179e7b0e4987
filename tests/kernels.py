"""What the tests of both kernels share."""

import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sandbox_jax as sj
from sandbox_jax.core.operators import PowerLaw, as_float
from sandbox_jax.sampling.backends import SCAN, sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.native import build
from sandbox_jax.sampling.paths import Block, Evidence
from sandbox_jax.sampling.paths import Path as Place

NATIVE = Path(__file__).parent / "native"
STEPS = 333
needs_compiler = pytest.mark.skipif(not shutil.which(build.cpu_toolchain().command[0]), reason="no C++ compiler")
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="this is about the CPU's kernel")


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


def assert_simulates_like_the_scan(game, backend, rng, lanes=13):
    """And alike in a batch and alone. The chunks are long enough for the kernel's memo, but the last."""
    inputs = (
        rng.integers(2**32, size=(lanes, 2), dtype=np.uint32),
        rng.integers(game.num_states, size=lanes, dtype=np.int32),
        # In sixteenths, so that no order of a sum rounds them.
        as_float(rng.multinomial(16, np.ones(game.num_actions) / game.num_actions, (lanes, game.num_states)) / 16),
        as_float(rng.dirichlet(np.ones(game.num_states), lanes)),
    )

    def walked(backend, key, state, policy, mean_field):
        environment = Environment(sampler_of(game, backend))
        path = Place(key, jnp.int32(7), jnp.int32(0), state, environment.successors if game.met_slots else None)

        def record(trail, samples):
            places = jnp.where(samples.real(), samples.steps - 1, STEPS)
            return trail.at[places].set(jnp.stack(samples.transitions, 1), mode="drop")

        block = Block(policy, mean_field, STEPS, 0 * policy, PowerLaw(3.0, 0.6))
        start = Evidence(environment.empty_tally(), block.q_values, as_float(jnp.zeros((STEPS, 4))))
        return environment.follow(path, jnp.int32(STEPS), block, start, record, 160)

    def batch(backend, *arguments):
        return jax.tree.leaves(jax.device_get(jax.jit(jax.vmap(lambda *one: walked(backend, *one)))(*arguments)))

    compiled, scanned, alone = batch(backend, *inputs), batch(SCAN, *inputs), batch(backend, *(x[-2:] for x in inputs))
    pairs = zip(compiled, scanned, strict=True)
    agree = np.all([np.isclose(x, y, 1e-4, 1e-3).reshape(lanes, -1).all(1) for x, y in pairs], 0)
    # A rounding may tip a rare draw, and that path then goes its own way.
    assert agree.sum() >= lanes - 1
    for together, single in zip(compiled, alone, strict=True):
        # XLA makes the kernel's tables, and may round those of a batch otherwise.
        np.testing.assert_allclose(together[-2:], single, rtol=1e-6, atol=1e-5)


def assert_survives_hostile_inputs(source, sizes, sanitizers, folder, *flags, trials=300):
    flags = ["-std=c++17", "-O1", "-march=native", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", *flags]
    sources = ["-I", build.SOURCES, f"-DTRIALS={trials}", source, NATIVE / "hostile_inputs.cc"]
    compiler = build.cpu_toolchain().command[0]
    subprocess.run([compiler, *flags, *sizes.definitions(), *sources, "-o", folder / "run"], check=True)
    # The leak checker needs ptrace, which containers often deny. The kernel allocates nothing.
    done = subprocess.run(folder / "run", capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
