import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from sandbox_jax.sweeps import program

# A silent broadcast is how a wrong axis gives a plausible answer.
jax.config.update("jax_numpy_rank_promotion", "raise")
os.environ.setdefault("SANDBOX_JAX_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def share_compiled_programs(tmp_path_factory):
    """Compiling is most of the tests' time, so the processes of one test run do it once between them."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "programs"
    for name, value in {"compilation_cache_dir": str(folder), "persistent_cache_min_compile_time_secs": 0.1}.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.fixture(autouse=True, scope="module")
def skip_optimising_short_runs(request):
    """Most modules take few steps, so optimising their programs costs more than it saves."""
    long = ("accuracy", "catalogue", "docs", "faithful", "planning", "population", "processes", "solver", "verdict")
    jax.config.update("jax_disable_most_optimizations", request.module.__name__.removeprefix("test_") not in long)


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def back_to_float32():
    """The command line also sets the precision of its process."""
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Each program holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture
def episodes_run(monkeypatch):
    """A list that gets an entry for each episode of each run."""
    seen, call = [], program.Program._call

    def counted(self, batch, *rest):
        before = batch.done
        call(self, batch, *rest)
        seen.extend(batch.runs * (batch.done - before))

    monkeypatch.setattr(program.Program, "_call", counted)
    return seen
