"""The whole GPU check, in under 8 minutes and with no network. It needs nvcc and pytest.

    python scripts/gpu_check.py

It runs the kernel's tests on the GPU, compares whole runs of kernel and scan, and times both from 1 to 65,536 paths.
`--rehearse` runs a small version on whatever device there is, to try the script itself.
"""

import argparse
import functools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

# The tests run in a process of their own, beside this one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import sandbox_jax as sj

ROOT = Path(__file__).parent.parent
GAME, PAPER = sj.games.congestion_grid(), sj.Sandbox()
# On a GPU the scan launches kernels at every step, so it is timed on a short episode.
TIMED = {"native": PAPER.replace(episodes=3), "scan": PAPER.replace(episodes=1, episode_length=5000)}


@functools.partial(jax.jit, static_argnums=2)
def runs(learner: sj.Learner, seeds: jax.Array, backend: str) -> tuple[jax.Array, jax.Array]:
    batch = jax.vmap(lambda seed: sj.learn(GAME, learner, jax.random.key(seed), backend=backend))(seeds)
    return batch.mean_field, batch.converged


def timed(learner: sj.Learner, paths: int, backend: str) -> tuple[float, Any]:
    """Steps a second once compiled, and the runs."""
    seeds = np.arange(paths, dtype=np.int32)
    program = runs.lower(learner, seeds, backend).compile()
    began = time.perf_counter()
    outcome = jax.block_until_ready(program(learner, seeds))
    return paths * learner.episodes * learner.episode_length / (time.perf_counter() - began), outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    rehearse, began, device = parser.parse_args().rehearse, time.perf_counter(), jax.devices()[0]
    if device.platform != "gpu" and not rehearse:
        sys.exit("JAX sees no GPU. Install the cuda extra, or pass --rehearse.")
    print(f"{device.device_kind}, jax {jax.__version__}", flush=True)

    chosen = ["-k", "in_float64"] if rehearse else ["-m", "any_device"]
    tests = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", *chosen, "tests/test_native.py"]
    passed = {"the kernel's tests": subprocess.run(tests, cwd=ROOT).returncode == 0}

    for learner in (sj.Sandbox(episodes=4, episode_length=500), sj.PlanningSandbox(episodes=4, episode_length=500)):
        kernel, scan = (runs(learner, np.arange(67), backend)[0] for backend in ("native", "scan"))
        # Rounding may tip a draw in a rare run, which then goes its own way.
        agree = np.mean(np.abs(kernel - scan).sum(-1) < 1e-4)
        passed[f"{learner.name}: kernel and scan agree in {agree:.0%} of runs"] = agree > 0.9

    with jax.default_device(jax.devices("cpu")[0]):
        one_core = timed(PAPER.replace(episodes=30), 8, "native")[0]
    print(f"\nMillion steps a second. One core of this machine's CPU does {one_core / 1e6:,.0f} with the kernel.")
    print(f"{'paths':>8}{'kernel':>12}{'scan':>12}{'ratio':>8}{'CPU cores':>11}")
    for paths in (1, 16) if rehearse else (1, 16, 256, 4096, 65_536):
        kernel, scan = (timed(learner, paths, backend)[0] for backend, learner in TIMED.items())
        print(
            f"{paths:8,}{kernel / 1e6:12,.1f}{scan / 1e6:12,.2f}{kernel / scan:8,.0f}{kernel / one_core:11.2f}",
            flush=True,
        )

    paths, exact = 8 if rehearse else 4096, sj.solve(GAME, PAPER.inverse_temperature).mean_field
    for learner, limit in ((PAPER, 0.01), (sj.PlanningSandbox(), 0.002)):
        rate, (mean_fields, converged) = timed(learner, paths, "native")
        error = float(np.median(sj.exact.mean_field_error(mean_fields, exact)))
        seconds = paths * learner.episodes * learner.episode_length / rate
        line = f"{learner.name}: {paths:,} paths of the paper's experiment in {seconds:.1f} s, median error {error:.4f}"
        passed[line] = error <= limit and converged.mean() > 0.95

    print()
    for line, fine in passed.items():
        print("passed" if fine else "FAILED", line)
    print(f"The check took {time.perf_counter() - began:.0f} s.")
    sys.exit(not all(passed.values()))


if __name__ == "__main__":
    main()
