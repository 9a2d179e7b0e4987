"""A simulator's step written out for the kernel: against plain JAX, in any batch, and under the sanitizers."""

import functools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulators
from generated_simulators import AT_THE_LIMITS, OPERATIONS, generated
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import NATIVE, assert_simulates_like_the_scan, needs_compiler, on_cpu

import sandbox_jax as sj
from sandbox_jax.core import devices
from sandbox_jax.core.operators import as_float
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.backends import SCAN, choose_backend, sampler_of
from sandbox_jax.sampling.native import build
from sandbox_jax.sampling.native.headers import headers_of
from sandbox_jax.sampling.native.stages import stages_of
from sandbox_jax.sampling.simulated import unchecked_steps

pytestmark = needs_compiler
SHORT, KEY = sj.Sandbox(episodes=2, episode_length=300), jax.random.key(0)


def kernel_here(game):
    return choose_backend("native", game, devices.card_of(devices.default_device()))


def crowd_steps(game, backend, agents=1003):
    rng = np.random.default_rng(agents)
    pairs = [rng.integers(size, size=agents, dtype=np.int32) for size in game.allowed.shape]
    arguments = (np.array([5, 6], np.uint32), np.int32(3), *pairs, as_float(rng.dirichlet(np.ones(game.num_states))))
    return jax.jit(lambda *each: sampler_of(game, backend).step(*each))(*arguments)


def assert_steps_alike(game):
    """A rounding may tip a rare draw, and the step then goes its own way."""
    compiled, plain = (crowd_steps(game, backend) for backend in (choose_backend("native", game), SCAN))
    agree = (compiled.next_states == plain.next_states) & np.isclose(compiled.rewards, plain.rewards, 1e-5, 1e-4)
    assert agree.mean() > 0.995


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize("part", range(4))
def test_every_operation_gives_what_jax_gives(part):
    assert_steps_alike(generated(part, list(OPERATIONS)[part::4], width=(3, 19)[part % 2]))


@pytest.mark.slow
@pytest.mark.any_device
@settings(max_examples=5)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(list(OPERATIONS)), min_size=3, max_size=6),
    st.sampled_from([3, 7, 21]),
    st.sampled_from(["dense", "listed", "met"]),
)
def test_generated_simulators_walk_like_the_scan_and_alike_in_any_batch(seed, names, width, form):
    game = generated(seed, names, width=width, form=form)
    assert_simulates_like_the_scan(game, kernel_here(game), np.random.default_rng(seed))


@pytest.mark.slow
@pytest.mark.any_device
def test_and_in_float64(float64):
    game = generated(1, ["exp and log", "choice", "wrapping", "stray write", "poisson"], form="met")
    assert_simulates_like_the_scan(game, kernel_here(game), np.random.default_rng(0))


@pytest.mark.slow
@on_cpu
def test_the_kernels_own_exp_and_log_are_within_two_roundings():
    rng, edges = np.random.default_rng(0), [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.7, 88.8, -87.3, 1e-37, 3e38]
    scattered = rng.choice([-1, 1], 20_000) * np.exp(rng.uniform(-80, 80, 20_000))
    numbers = np.concatenate([edges, scattered, rng.uniform(-87, 88, 20_000), rng.uniform(-1, 2, 20_000)]).astype("f4")

    def step(key, state, action, mean_field, params):
        x = jnp.asarray(numbers)[action]
        # The next state carries the bits, since a reward must be finite.
        return jnp.stack([jnp.exp(x), jnp.log(x), jnp.log1p(x)]).view(jnp.int32)[state] * (params["on"] > 0), 0.0

    game = sj.simulated_game(step, num_states=3, num_actions=len(numbers), discount=0.5, params={"on": 0})
    backend, pairs = choose_backend("native", game), np.indices(game.allowed.shape, np.int32).reshape(2, -1)

    def steps(on):
        sampler = sampler_of(game.replace(on=on), backends.Backend(backend.kernel))
        return sampler._unchecked_steps(unchecked_steps, jnp.zeros(2, jnp.uint32), jnp.int32(1), *pairs, jnp.ones(3))[0]

    with np.errstate(all="ignore"):
        right = np.concatenate([each(numbers.astype(float)) for each in (np.exp, np.log, np.log1p)]).astype("f4")
    np.testing.assert_allclose(np.asarray(jax.jit(steps)(1.0)).view("f4"), right, rtol=2 * 2.0**-23, atol=2.0**-126)


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize("form", ["dense", "listed", "met"])
def test_no_simulator_and_no_input_leads_out_of_bounds(form, tmp_path):
    part = ["dense", "listed", "met"].index(form)
    game = generated(part, AT_THE_LIMITS[part::3], form=form, width=9)
    for name, text in headers_of(stages_of(game), True):
        (tmp_path / name).write_text(text)
    flags = ["-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-DTRIALS=24"]
    # With every helper written into its callers, the sanitizers take minutes to compile.
    flags += ["-Dalways_inline=unused"]
    sources = ["-I", build.SOURCES, "-I", tmp_path, NATIVE / "hostile_simulator.cc", "-o", tmp_path / "run"]
    compiler = build.cpu_toolchain().command[0]
    subprocess.run([compiler, "-std=c++17", *flags, *backends.sizes_of(game).definitions(), *sources], check=True)
    done = subprocess.run(tmp_path / "run", capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@on_cpu
def test_kernels_of_one_process_keep_their_own_constants():
    def game(prizes):
        step = lambda key, state, action, *_: (0, jnp.array(prizes)[action])  # noqa: E731
        return sj.simulated_game(step, num_states=1, num_actions=len(prizes), discount=0.5)

    for prizes in ([1.0, 2.0], [3.0, 4.0, 5.0]):
        backend = choose_backend("native", built := game(prizes))
        assert set(crowd_steps(built, backend, 20).rewards.tolist()) == set(prizes)


@pytest.mark.slow
@on_cpu
def test_many_short_arrays_do_not_overflow_the_stack(float64, monkeypatch):
    # The trial steps would take minutes.
    monkeypatch.setattr(sj.SimulatedGame, "_check_values", lambda *_: None)

    def step(key, *_):
        row = jax.random.uniform(key, (256,))
        for _ in range(100):
            row = row.cumsum() / 256 + 0.5
        return 0, row[-1]

    assert_steps_alike(sj.simulated_game(step, num_states=1, num_actions=1, discount=0.5))


def on_host(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims")


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (on_host, "calls Python"),
        (lambda x: jnp.linalg.eigvalsh(jnp.eye(4) + x)[-1], "cannot be written out: .*eigh"),
        (lambda x: jnp.convolve(x * jnp.arange(5), jnp.ones(2)).sum(), "uses convolution"),
        (lambda x: abs(jnp.exp(1j * x) + 1), "computes in the type complex"),
        (lambda x: jnp.sort(jnp.sin(x + jnp.arange(200)))[3], "sorts 200 entries"),
    ],
)
def test_what_cannot_go_fast_takes_the_scan_and_says_why_in_one_line(reward, cause, caplog):
    def step(key, state, action, mean_field, params):
        return action, reward(jax.random.uniform(key) + state)

    game = sj.simulated_game(step, num_states=2, num_actions=2, discount=0.5, name="odd")
    run = sj.learn(game, SHORT, KEY)
    assert run.backend == "scan" and np.isfinite(run.q_values).all()
    (line,) = "\n".join(caplog.messages).splitlines()
    assert "the step of odd" in line
    with pytest.raises(ValueError, match=f'"native" cannot run: .*({cause})'):
        sj.learn(game, SHORT, KEY, backend="native")


@pytest.mark.slow
@on_cpu
def test_whatever_reads_only_the_mean_field_may_be_any_jax():
    def step(key, state, action, mean_field, params):
        return action, jnp.linalg.solve(jnp.eye(2) + mean_field[:, None], mean_field)[state] + on_host(mean_field[0])

    game = sj.simulated_game(step, num_states=2, num_actions=2, discount=0.5)
    compiled, plain = (sj.learn(game, SHORT, KEY, backend=backend) for backend in ("native", "scan"))
    np.testing.assert_allclose(compiled.q_values, plain.q_values, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.any_device
@pytest.mark.parametrize("kind", [sj.Sandbox, sj.PlanningSandbox, sj.SemiSGD, sj.QMIteration], ids=lambda x: x.name)
def test_every_learner_takes_it_with_swept_params_and_in_a_callers_vmap(kind):
    game, learner = simulators.drift(12), kind(episodes=2, episode_length=400)
    noises = [0.5, 2.0]
    results = sj.sweep(game, learner, 3, {"noise": noises}, backend="native", errors=False)

    def one(seed, noise):
        return sj.learn(game.replace(noise=noise), learner, jax.random.key(seed), backend="scan").q_values

    plain = jax.jit(jax.vmap(jax.vmap(one, (0, None)), (None, 0)))(jnp.arange(3), jnp.array(noises))
    assert results.attrs["backend"] == "native"
    np.testing.assert_allclose(results["q_values"], plain, atol=1e-3)


@pytest.mark.slow
@on_cpu
def test_play_takes_it_and_keeps_its_gradients(monkeypatch):
    game, policy = simulators.migration(6), np.full((6, 3), 1 / 3)

    def earned(wage):
        def step(*arguments):
            next_state, reward = game.step_function(*arguments)
            return next_state, wage**2 * reward

        paid = sj.simulated_game(step, num_states=6, num_actions=3, discount=0.8, params=game.params)
        return sj.play(paid, policy, KEY, 37, 20).returns.mean()

    play = functools.partial(sj.play, game, policy, agents=37, steps=20)
    assert "sandbox_jax_kernel" in jax.jit(play).lower(KEY).as_text()
    compiled, (value, slope) = jax.vmap(play)(keys := jax.random.split(KEY, 2)), jax.value_and_grad(earned)(1.0)
    monkeypatch.setattr("sandbox_jax.population.playing.crowd_backend", lambda _: SCAN)
    np.testing.assert_allclose(compiled.returns, jax.vmap(play)(keys).returns, atol=1e-5)
    np.testing.assert_allclose([value, slope], play(KEY).returns.mean() * np.array([1, 2]), rtol=1e-4)
