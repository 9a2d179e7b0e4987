"""What XLA and NVRTC make for an H100, with no card. It needs the cuda or cuda12 extra, and JAX_PLATFORMS=cpu."""

import re
import subprocess
from pathlib import Path

import jax
import numpy as np
import nvidia
import pytest
import simulators
from generated_simulators import OPERATIONS, generated
from jax.experimental import topologies
from programs import MEMORY_CASES, bytes_per_path, first_group, lowered

import sandbox_jax as sj
from sandbox_jax.core.compiling import compiled_for_card
from sandbox_jax.core.devices import Card
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.native import build, cuda
from sandbox_jax.sampling.native.headers import headers_of
from sandbox_jax.sampling.native.stages import stages_of

H100, GRID = Card("NVIDIA H100", 90, 132, 232_448), sj.games.congestion_grid()


@pytest.fixture(scope="module")
def device():
    jax.devices()
    description = Path(__file__).with_name("h100.txtpb").read_text()
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x1").devices[0]


@pytest.fixture(autouse=True)
def only_wheels(monkeypatch):
    """No compiler of the machine's can be found. XLA dumps only what it compiles, so nothing is cached."""
    monkeypatch.setenv("PATH", "")
    for name in ("CXX", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    jax.config.update("jax_enable_compilation_cache", False)


def backend_for(game):
    written = headers_of(stages_of(game), False) if isinstance(game, sj.SimulatedGame) else ()
    return backends.Backend(cuda.built(backends.sizes_of(game), H100, written))


def assembled(kernel, capability, folder):
    """What NVIDIA's assembler says of a kernel."""
    (ptxas,) = (path for place in nvidia.__path__ for path in Path(place).glob("*/bin/ptxas"))
    (folder / "kernel.ptx").write_text(kernel.code)
    done = subprocess.run([ptxas, "-v", f"-arch=sm_{capability}", "kernel.ptx"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("float64", [False, True])
def test_every_operation_of_a_simulator_builds(float64, tmp_path):
    with jax.enable_x64(float64):
        game = generated(0, list(OPERATIONS)[float64::2], form=("listed", "met")[float64], width=3)
        assert b"rollout" in assembled(backend_for(game).kernel, 90, tmp_path)


def test_a_simulators_episodes_stay_on_the_card_and_its_steps_in_registers(device, tmp_path):
    found, text = thunks(game := simulators.grid(), sj.Sandbox(), device, tmp_path)
    assert [kind for indent, kind in found if not indent] == ["CommandBuffer"]
    assert re.findall(r'custom_call_target="(.*?)"', text) == [cuda.LAUNCH]
    assert b" 0 bytes stack frame, 0 bytes spill stores" in assembled(backend_for(game).kernel, 90, tmp_path)


@pytest.mark.parametrize(
    "sizes", [(25, 4, 5, False, False), (1, 1, 1, True, False), (7, 11, 7, True, True), (10_000, 4, 5, False, False)]
)
@pytest.mark.parametrize("capability", [75, 90, 120])
def test_the_kernel_builds_from_the_wheels_and_keeps_to_registers(sizes, capability, tmp_path):
    kernel = cuda.built(build.Sizes(*sizes), H100)
    assert re.search(r"\.version \d+\.0\n", kernel.code)
    assert b" 0 bytes stack frame, 0 bytes spill stores" in assembled(kernel, capability, tmp_path)
    assert cuda.BLOCKS_AT_ONCE * (kernel.shared_bytes + 1024) <= 228 * 1024
    loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc.so" in line}
    assert loaded and all("site-packages" in path for path in loaded)


@pytest.mark.parametrize(("name", "learner"), [("risk_groups", sj.Sandbox()), ("cournot", sj.PlanningSandbox())])
def test_the_episodes_of_populations_and_statistics_stay_on_the_card(name, learner, device, tmp_path):
    found, _ = thunks(sj.games.CATALOGUE[name](), learner, device, tmp_path)
    assert [kind for indent, kind in found if not indent] == ["CommandBuffer"]


def test_a_failed_build_is_one_line():
    with pytest.raises(build.BuildError, match=r"^NVRTC failed: .*must fit in 32 bits[^\n]*$"):
        cuda.built(build.Sizes(2**20, 4, 2**20, True, False), H100)


def thunks(game, learner, device, folder):
    """What XLA will do to take a sweep's batch through its episodes: a line for each launch, loop or graph."""
    return dumped(next(lowered(first_group(game, learner, 4096), backend_for(game), device)), folder)


def dumped(program, folder):
    text = compiled_for_card(program, xla_dump_to=str(folder)).as_text()
    # That of the last compiling; and after the graphs are made, if any are.
    dumps = folder.glob("*thunk_sequence*.txt")
    dump = max(dumps, key=lambda path: (int(re.search(r"\d+", path.name)[0]), path.name)).read_text()
    # A kernel that starts before the last has ended must wait for it, which only XLA's own do.
    assert not re.search(r"rollout.*use_pdl=true", dump)
    return re.findall(r"(?m)^( *)\d+: k(\w+)", dump), text


def on(device, *shape):
    return jax.ShapeDtypeStruct(shape, np.int32, sharding=jax.NamedSharding(jax.sharding.Mesh([device], "x"), jax.P()))


@pytest.mark.parametrize(("test", "is_on_host"), [(lambda loop: loop[0], True), (lambda loop: loop[1] < 9, False)])
def test_a_loop_that_tests_a_bare_flag_stays_on_the_host(test, is_on_host, device, tmp_path):
    def doubled(x):
        loop = jax.lax.while_loop(test, lambda loop: (loop[1] < 99, 2 * loop[1], loop[2].cumsum()), (x[0] > 0, x[1], x))
        return loop[2]

    found, _ = dumped(jax.jit(doubled).lower(on(device, 64)), tmp_path)
    assert any(kind == "While" for indent, kind in found if not indent) == is_on_host


@pytest.mark.parametrize("learner", [sj.Sandbox(), sj.PlanningSandbox()], ids=lambda learner: learner.name)
def test_episodes_stay_on_the_card_and_launches_do_not_grow_with_steps(learner, device, tmp_path):
    found = [
        thunks(GRID, learner.replace(episode_length=steps), device, tmp_path / str(steps)) for steps in (500, 5_000_000)
    ]
    (short, _), (long, text) = found
    # The whole program is one CUDA graph, so no loop's test goes to the host.
    assert [kind for indent, kind in long if not indent] == ["CommandBuffer"]
    assert sorted(kind for _, kind in short) == sorted(kind for _, kind in long)
    # The kernel is called once for a whole block, and no loop runs over steps or chunks of them.
    assert re.findall(r'custom_call_target="(.*?)"', text) == [cuda.LAUNCH]
    assert max(map(int, re.findall(r'"known_trip_count":\{"n":"(\d+)"', text))) == learner.episodes
    assert sum(kind == "While" for _, kind in long) == {"sandbox": 3, "planning_sandbox": 13}[learner.name]


@pytest.mark.parametrize(
    ("game", "learner"),
    [(lambda: sj.games.congestion_grid(size=20), sj.Sandbox()), (sj.games.garnet, sj.SemiSGD())],
    ids=["a large game", "another learner"],
)
def test_no_floats_are_summed_by_atomics_and_no_batch_is_sorted_whole(game, learner, device, tmp_path):
    found, text = thunks(game(), learner, device, tmp_path)
    assert [kind for indent, kind in found if not indent] == ["CommandBuffer"]
    for line in re.findall(r"= f32\[.* scatter\(.*", text):
        combiner = re.search(r"to_apply=(%?[\w.]+)", line)[1]
        assert " add(" not in re.search(rf"(?ms)^{re.escape(combiner)} .*?^}}", text)[0]
    for shape, axis in re.findall(r"\[([\d,]+)\]\S* sort\(.*dimensions=\{(\d+)\}", text.replace(") sort(", " sort(")):
        assert int(shape.split(",")[int(axis)]) <= 400 * 4 * 5


@pytest.mark.parametrize("case", MEMORY_CASES)
def test_the_estimate_of_memory_covers_what_xla_sets_aside(case, device):
    game, learner = MEMORY_CASES[case]()
    group = first_group(game, learner, 256)
    assert 1 <= group.path_bytes / bytes_per_path(group, backend_for(game), device) < 4


@pytest.mark.parametrize("learner", [sj.Sandbox(), sj.PlanningSandbox()], ids=lambda learner: learner.name)
def test_a_callers_own_jit_and_vmap_launch_the_kernel(learner, device, monkeypatch):
    backend = backends.Backend(backend_for(GRID).kernel, "cuda")
    monkeypatch.setattr("sandbox_jax.run.driver.choose_backend", lambda *_: backend)
    batch = jax.jit(jax.vmap(lambda seed: sj.learn(GRID, learner, jax.random.key(seed)).mean_field))
    text = batch.lower(on(device, 64)).compile().as_text()
    assert re.findall(r'custom_call_target="(.*?)"', text) == [cuda.LAUNCH]
