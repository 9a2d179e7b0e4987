"""The whole GPU check, in under 8 minutes and with no network. It needs the cuda extra and pytest.

    python scripts/gpu_check.py

It checks answers and resuming on the card, and then times `sweep`, and `learn` under `vmap`, from 1 to 65,536 paths,
beside the CPU's kernel and the plain scan. `--rehearse` runs a small version on whatever device there is.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

# The tests run in a process of their own, beside this one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import sandbox_jax as sj
from sandbox_jax.core.limits import core_count
from sandbox_jax.sweeps import saving

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import simulators

ROOT = Path(__file__).parent.parent
GAME, PAPER, PLANNER = sj.games.congestion_grid(), sj.Sandbox(), sj.PlanningSandbox()
# On a GPU the scan launches kernels at every step, so it is timed on a short episode.
BRIEF = PAPER.replace(episodes=1, episode_length=5000)
# The most seconds for a warm sweep of the paper's experiment on an H100, by its runs.
TARGETS = {4096: 4, 65_536: 20}
MOST_ERROR = {PAPER.name: 0.01, PLANNER.name: 0.002}
MOST_SECONDS = 470

Check = tuple[str, bool]


def swept(learner: sj.Learner, paths: int, backend: str) -> tuple[float, Any]:
    """The seconds of a warm sweep, and its results."""
    sj.sweep(GAME, learner, paths, backend=backend)
    began = time.perf_counter()
    results = sj.sweep(GAME, learner, paths, backend=backend)
    return time.perf_counter() - began, results


def learned(learner: sj.Learner, paths: int, backend: str) -> tuple[float, Any]:
    """The seconds of `learn` in a caller's `jit` and `vmap` once compiled, and the mean fields."""
    batch = jax.vmap(lambda seed: sj.learn(GAME, learner, jax.random.key(seed), backend=backend).mean_field)
    program = jax.jit(batch).lower(seeds := np.arange(paths, dtype=np.int32)).compile()
    began = time.perf_counter()
    mean_fields = jax.block_until_ready(program(seeds))
    return time.perf_counter() - began, np.asarray(mean_fields)


def agreement() -> Generator[Check, None, None]:
    for learner in (each.replace(episodes=4, episode_length=500) for each in (PAPER, PLANNER)):
        on_card = sj.sweep(GAME, learner, 67, backend="native", errors=False)["mean_field"].values
        with jax.default_device(jax.devices("cpu")[0]):
            on_cpu = learned(learner, 67, "scan")[1]
        # Rounding may tip a draw in a rare run, which then goes its own way.
        agree = np.mean(np.abs(on_card - on_cpu).sum(-1) < 1e-4)
        yield f"{learner.name}: the card's sweep and the CPU's scan agree in {agree:.0%} of runs", agree > 0.9


def simulating(paths: int) -> Generator[Check, None, None]:
    game, learner = simulators.grid(), PAPER.replace(episodes=20)
    on_card, again = (sj.sweep(game, learner, paths, backend="native", errors=False) for _ in range(2))
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = sj.sweep(game, learner, 16, errors=False)
    agree = np.mean(np.abs(on_card["mean_field"].values[:16] - on_cpu["mean_field"].values).sum(-1) < 1e-3)
    rate = again.attrs["steps"] / again.attrs["learn_seconds"] / 1e6
    yield f"a simulator: {rate:,.0f} million steps a second, and {agree:.0%} of runs agree with the CPU's", agree > 0.8


def resuming(paths: int) -> Generator[Check, None, None]:
    """A copy of the folder as it stood at its first checkpoint must end as the sweep itself does."""
    with tempfile.TemporaryDirectory() as scratch:
        whole, paused, note = Path(scratch, "whole"), Path(scratch, "paused"), saving.Saver.note

        def copying(saver: saving.Saver, program: Any, batch: Any) -> None:
            note(saver, program, batch)
            if batch.outcome is None and not paused.exists():
                saver.keep(program, batch)
                shutil.copytree(whole, paused)

        saving.Saver.note = copying
        first = sj.sweep(GAME, PLANNER, paths, out=whole, backend="native")
        saving.Saver.note = note
        is_same = paused.exists() and sj.sweep(GAME, PLANNER, paths, out=paused, backend="native").equals(first)
    yield f"{PLANNER.name}: a resumed sweep is the same bit for bit", is_same
    yield right(PLANNER, first, first.attrs["learn_seconds"])


def right(learner: sj.Learner, results: Any, seconds: float) -> Check:
    error, paths = float(results["mean_field_error"].median()), results.sizes["seed"]
    line = f"{learner.name}: {paths:,} runs of the paper's experiment in {seconds:.1f} s, median error {error:.4f}"
    return line, error <= MOST_ERROR[learner.name] and float(results["converged"].mean()) > 0.95


def speeds(counts: list[int], is_h100: bool) -> Generator[Check, None, None]:
    def rate(learner: sj.Learner, paths: int, seconds: float) -> str:
        return f"{paths * learner.episodes * learner.episode_length / seconds / 1e6:14,.1f}"

    print(f"Million steps a second, once compiled. The CPU has {core_count()} cores.")
    print(f"{'paths':>8}{'sweep, card':>14}{'vmap, card':>14}{'scan, card':>14}{'sweep, CPU':>14}  auto takes")
    for paths in counts:
        seconds, results = swept(PAPER, paths, "native")
        if paths >= 16:
            yield right(PAPER, results, seconds)
        if is_h100 and paths in TARGETS:
            yield (
                f"{paths:,} runs took {seconds:.1f} s, against a target of {TARGETS[paths]}",
                seconds <= TARGETS[paths],
            )
        del results
        # The cores' pace does not change once each has two batches.
        few = min(paths, 16 * core_count())
        with jax.default_device(jax.devices("cpu")[0]):
            on_cpu = rate(PAPER, few, swept(PAPER, few, "auto")[0])
        mapped = rate(PAPER, paths, learned(PAPER, paths, "native")[0])
        scanned = rate(BRIEF, paths, learned(BRIEF, paths, "scan")[0])
        where = sj.dry_run(GAME, PAPER, paths).placement
        print(f"{paths:8,}{rate(PAPER, paths, seconds)}{mapped}{scanned}{on_cpu}  {where}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    rehearse, began, device = parser.parse_args().rehearse, time.perf_counter(), jax.devices()[0]
    if device.platform != "gpu" and not rehearse:
        sys.exit("JAX sees no GPU. Install the cuda extra, or pass --rehearse.")
    print(f"{device.device_kind}, jax {jax.__version__}", flush=True)
    checks: list[Check] = []

    def end(*last: Check) -> None:
        print(*(f"{'passed' if fine else 'FAILED'} {line}" for line, fine in (*checks, *last)), sep="\n")
        print(f"The check took {time.perf_counter() - began:.0f} s.", flush=True)
        # A call on the card cannot be interrupted.
        os._exit(not all(fine for _, fine in (*checks, *last)))

    alarm = threading.Timer(MOST_SECONDS, end, [("the rest, for want of time", False)])
    alarm.daemon = True
    alarm.start()
    # What matters most comes first.
    counts = [16, 1] if rehearse else [4096, 65_536, 256, 16, 1]
    many = 64 if rehearse else 4096
    for part in (agreement(), speeds(counts, "H100" in device.device_kind), simulating(many), resuming(many)):
        try:
            for check in part:
                checks.append(check)
        except Exception as error:
            traceback.print_exc()
            checks.append((f"{part.__name__}: {error}".splitlines()[0], False))
    chosen = ["-k", "in_float64"] if rehearse else ["-m", "any_device"]
    tests = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", *chosen, "tests/test_native.py"]
    try:
        left = began + MOST_SECONDS - 5 - time.perf_counter()
        end(("the kernel's tests", subprocess.run(tests, cwd=ROOT, timeout=left).returncode == 0))
    except subprocess.TimeoutExpired:
        end(("the kernel's tests, for want of time", False))


if __name__ == "__main__":
    main()
