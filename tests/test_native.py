"""The compiled kernel: against the scan, under the sanitizers, and how it is built and chosen.

On a machine with a GPU, the tests marked `any_device` run the CUDA kernel.
"""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernels import (
    STEPS,
    assert_survives_hostile_inputs,
    assert_walks_like_the_scan,
    needs_compiler,
    on_cpu,
    random_game,
)

import sandbox_jax as sj
from sandbox_jax.core import devices
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.backends import choose_backend
from sandbox_jax.sampling.native import build

GRID = sj.games.congestion_grid()
KERNELS = ("sandbox_jax_kernel", "xla.gpu.ptx")
SHORT = sj.Sandbox(episodes=3, episode_length=300)
pytestmark = needs_compiler


def kernel_here(game):
    return choose_backend("native", game, devices.card_of(devices.default_device()))


@pytest.mark.slow
@pytest.mark.any_device
@settings(max_examples=4)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 9), st.integers(1, 40), st.integers(0, 10**6))
@example(1, 1, 0, 1, 0)
@example(25, 4, 5, 15, 20_000)
@example(150, 3, 0, 37, 10**9 - STEPS)
def test_kernel_and_scan_take_the_same_steps(states, actions, slots, lanes, first_step):
    rng = np.random.default_rng(first_step)
    game = random_game(states, actions, slots, rng)
    assert_walks_like_the_scan(game, kernel_here(game), lanes, first_step, rng)


@pytest.mark.any_device
def test_and_in_float64(float64):
    assert_walks_like_the_scan(GRID, kernel_here(GRID), 3, 20_000, np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.any_device
@pytest.mark.parametrize("learner", [SHORT, sj.PlanningSandbox(episodes=3, episode_length=300)], ids=lambda x: x.name)
def test_a_callers_nested_vmap_makes_one_call_and_agrees_with_the_scan(learner):
    def runs(backend):
        def one(seed, jostle):
            return sj.learn(GRID.replace(jostle=jostle), learner, jax.random.key(seed), backend=backend)

        batch = jax.jit(jax.vmap(jax.vmap(one, (0, None)), (None, 0)))
        lowered = batch.lower(jnp.arange(3), jostles := jnp.array([0.1, 0.3]))
        calls = [
            line
            for line in lowered.as_text().splitlines()
            if "custom_call" in line and any(name in line for name in KERNELS)
        ]
        return calls, lowered.compile()(jnp.arange(3), jostles)

    (calls, compiled), (no_calls, scanned) = runs("native"), runs("scan")
    assert not no_calls
    assert len(calls) == 1
    assert "tensor<6x25x4x5xi32>" in calls[0]
    assert (compiled.backend, scanned.backend) == ("native", "scan")
    np.testing.assert_allclose(compiled.q_values, scanned.q_values, atol=1e-4)
    np.testing.assert_allclose(compiled.mean_field, scanned.mean_field, atol=1e-5)


@pytest.mark.slow
@on_cpu
@pytest.mark.parametrize("sizes", [(1, 1, 1, True, False), (7, 11, 7, True, True), (9, 4, 5, False, False)])
def test_no_input_leads_out_of_bounds(sizes, tmp_path):
    assert_survives_hostile_inputs(build.SOURCES / "cpu.cc", build.Sizes(*sizes), "address,undefined", tmp_path)


@pytest.mark.slow
@on_cpu
def test_processes_that_start_together_agree_on_the_kernel_and_later_ones_build_none(tmp_path):
    program = (
        "import sandbox_jax as sj; from sandbox_jax.sampling.backends import choose_backend;"
        "print(choose_backend('native', sj.games.sis()).kernel.target)"
    )
    environment = os.environ | {"SANDBOX_JAX_CACHE": str(tmp_path / "a cache")}
    started = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment) for _ in "abc"
    ]
    (target,) = {process.communicate()[0].decode().strip() for process in started}
    built = {path: path.stat().st_mtime_ns for path in (tmp_path / "a cache").iterdir()}
    kernel = build.library(build.cpu_toolchain(), backends.sizes_of(sj.games.sis()), tmp_path / "a cache")
    assert kernel in built
    assert f"sandbox_jax_{kernel.stem}".startswith(target)
    assert {path: path.stat().st_mtime_ns for path in kernel.parent.iterdir()} == built


def stand_in(tmp_path, script):
    """A compiler that runs a line of shell, and then writes its arguments to its output."""
    (tmp_path / "compiler.sh").write_text(
        f'{script}\nfor last; do :; done\n[ "$last" = describe ] || echo "$@" > "$last"'
    )
    (tmp_path / "kernel.cc").touch()
    command = ("sh", str(tmp_path / "compiler.sh"), "-march=native")
    return build.Toolchain(command, tmp_path / "kernel.cc", ("describe",)), backends.sizes_of(GRID), tmp_path / "cache"


def test_a_damaged_kernel_is_named_and_built_again(tmp_path, caplog):
    arguments = stand_in(tmp_path, "")
    kernel = build.library(*arguments)
    kernel.write_bytes(kernel.read_bytes()[:50])
    assert build.library(*arguments).stat().st_size > 50
    assert f"'{kernel}' is cut short or damaged" in caplog.text
    assert not kernel.exists()


def test_a_build_that_loses_a_race_replaces_nothing(tmp_path, monkeypatch):
    arguments, run, winners = stand_in(tmp_path, ""), build._run, []

    def overtaken(command):
        if "-shared" in command:
            monkeypatch.undo()
            winners.append((path := build.library(*arguments), path.stat().st_ino))
        return run(command)

    monkeypatch.setattr(build, "_run", overtaken)
    loser, ((winner, inode),) = build.library(*arguments), winners
    assert loser != winner
    assert winner.stat().st_ino == inode


def test_a_compiler_that_rejects_march_native_builds_without_it(tmp_path):
    kernel = build.library(*stand_in(tmp_path, 'case "$*" in *-march=native*) echo "error: no" >&2; exit 1;; esac'))
    assert "-shared" in kernel.read_text()


def test_another_compiler_cpu_or_source_gets_another_file(tmp_path):
    """The compiler here is a stand-in that describes itself from a file."""
    script, machine, source = tmp_path / "compiler.sh", tmp_path / "machine", tmp_path / "kernel.cc"
    script.write_text(f'[ "$1" = describe ] && exec cat "{machine}"\nfor last; do :; done\ntouch "$last"')
    toolchain, names = build.Toolchain(("sh", str(script)), source, ("describe",)), []
    for description, code in [("gcc avx2", "1"), ("gcc avx512", "1"), ("gcc avx2", "2"), ("gcc avx2", "1")]:
        machine.write_text(description)
        source.write_text(code)
        names.append(build.library(toolchain, backends.sizes_of(GRID), tmp_path))
    assert len(set(names)) == 3
    assert names[0] == names[-1]


@on_cpu
@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CXX", "no-such-compiler", "there is no compiler 'no-such-compiler'"),
        ("CXX", "false", "false failed"),
        ("SANDBOX_JAX_CACHE", f"{__file__}/cache", "Not a directory"),
    ],
)
def test_auto_falls_back_with_one_line_and_native_fails(variable, value, cause, monkeypatch, caplog):
    monkeypatch.setenv(variable, value)
    for _ in range(2):
        assert sj.sweep(GRID, SHORT, errors=False).attrs["backend"] == "scan"
    (line,) = "\n".join(caplog.messages).splitlines()
    assert cause in line
    with pytest.raises(ValueError, match=f'"native" cannot run: .*{cause}'):
        sj.learn(GRID, SHORT, jax.random.key(0), backend="native")


@on_cpu
def test_results_record_the_backend():
    assert sj.sweep(GRID, SHORT, errors=False).attrs["backend"] == "native"
    assert sj.sweep(GRID, SHORT, errors=False, backend="scan").attrs["backend"] == "scan"
