"""Measure speed, compile time and memory. Needs Linux, to pin processes to cores, and the dev extra.

    python scripts/benchmark.py [speed] [memory] [size] [saving] [paths] [runs] [agents] [solving] [startup]
                                [simulators] [breadth] [kinds]

Contestants take turns and each keeps its best time, so that a busy machine slows them alike. Compare ratios
from one run only.
"""

import argparse
import functools
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import benchmark_rivals as rivals
import jax
import numpy as np
from benchmark_breadth import breadth, kinds, simulators

import sandbox_jax as sj

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import maps

PAPER = sj.Sandbox()


def process_on(cores: slice) -> ProcessPoolExecutor:
    """A fresh process that may use only some of the cores. XLA sizes its threads when it starts."""
    chosen = sorted(os.sched_getaffinity(0))[cores]
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=os.sched_setaffinity, initargs=(0, chosen))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - began, result


class Timing(NamedTuple):
    seconds: float
    steps: float
    error: float = np.nan


@functools.cache
def grid(side: int) -> sj.TabularGame:
    return sj.games.congestion_grid(size=side)


def sized(side: int, learner: sj.Learner) -> Any:
    """The paper's K and T; on the largest grid, a tenth of the episodes."""
    return learner.replace(episodes=30) if side > 20 else learner


def median_error(side: int, mean_fields: Any) -> float:
    if side > 20:
        return np.nan
    return float(np.median(sj.exact.mean_field_error(mean_fields, sj.solve(grid(side), 3.0).mean_field)))


def time_baseline(side: int, paths: int) -> Timing:
    """The baseline is too slow to finish a run, so it has no error."""
    learner = PAPER.replace(episodes=2, episode_length={5: 10_000, 20: 200, 100: 3}[side])
    seconds, _ = timed(lambda: rivals.baseline(grid(side), learner, paths))
    return Timing(seconds, paths * learner.episodes * learner.episode_length)


def time_numba(side: int, paths: int) -> Timing:
    learner = sized(side, PAPER)
    seconds, mean_fields = timed(lambda: rivals.numba_loop(grid(side), learner, paths))
    return Timing(seconds, paths * learner.episodes * learner.episode_length, median_error(side, mean_fields))


def time_sweep(side: int, paths: int, backend: str = "native", learner: sj.Learner = PAPER) -> Timing:
    """A whole call of `sweep`: checks, learning and verdicts; on the paper's grid, the exact solution too."""
    game = grid(side)
    seconds, results = timed(lambda: sj.sweep(game, sized(side, learner), paths, backend=backend, errors=side == 5))
    return Timing(seconds, results.attrs["steps"], median_error(side, results["mean_field"].values))


def time_learn(side: int, paths: int, backend: str = "native") -> Timing:
    """`learn` inside a caller's own `jit` and `vmap`."""
    game, keys = grid(side), jax.vmap(jax.random.key)(np.arange(paths))
    seconds, mean_fields = timed(lambda: _callers_batch(game, keys, backend))
    return Timing(seconds, paths * PAPER.episodes * PAPER.episode_length, median_error(side, mean_fields))


@functools.partial(jax.jit, static_argnums=2)
def _callers_batch(game: sj.Game, keys: jax.Array, backend: str) -> jax.Array:
    return jax.vmap(lambda key: sj.learn(game, PAPER, key, backend=backend).mean_field)(keys)


def contest(side: int, rounds: int) -> None:
    planner = sj.PlanningSandbox()
    with process_on(slice(1)) as one, process_on(slice(2)) as two:
        contestants: dict[str, tuple[Any, ...]] = {
            "baseline": (one, time_baseline, 16 if side <= 20 else 1),
            "numba loop": (one, time_numba, 1),
            "scan": (one, time_sweep, 8, "scan"),
            "kernel": (one, time_sweep, 8),
            "kernel, PlanningSandbox": (one, time_sweep, 8 if side <= 20 else 1, "native", planner),
        }
        if side == 5:
            contestants |= {
                "scan, PlanningSandbox": (one, time_sweep, 8, "scan", planner),
                "scan, 2 cores": (two, time_sweep, 16, "scan"),
                "kernel, 2 cores": (two, time_sweep, 16),
                "scan, caller's vmap": (one, time_learn, 8, "scan"),
                "kernel, caller's vmap": (one, time_learn, 8),
                "scan, one path": (one, time_learn, 1, "scan"),
                "kernel, one path": (one, time_learn, 1),
            }
        times: dict[str, list[Timing]] = {name: [] for name in contestants}
        for _ in range(rounds + 1):
            for name, (process, measure, *arguments) in contestants.items():
                times[name].append(process.submit(measure, side, *arguments).result())
    best = {name: min(runs[1:]) for name, runs in times.items()}
    rate = {name: timing.steps / timing.seconds for name, timing in best.items()}
    print(f"\n{f'Congestion grid, {side**2:,} states':38}{'ns a step':>14}{'× baseline':>14}{'error of μ':>12}")
    for name in sorted(rate, key=rate.get):
        error = "" if np.isnan(best[name].error) else f"{best[name].error:.4f}"
        print(f"{name:38}{1e9 / rate[name]:14,.1f}{rate[name] / rate['baseline']:14,.1f}{error:>12}")
    for name in ("scan", "kernel") if side == 5 else ():
        print(
            f"{name}: two cores do {rate[f'{name}, 2 cores'] / rate[name]:.2f}× one; "
            f"the first sweep took {times[name][0].seconds - best[name].seconds:.1f} s more than the best."
        )


def speed(rounds: int) -> None:
    contest(5, rounds)
    for side in (20, 100):
        contest(side, min(rounds, 2))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def memory_of_sweep(paths: int, episodes: int) -> float:
    sj.sweep(sj.games.congestion_grid(), PAPER.replace(episodes=episodes), paths)
    return peak_megabytes()


def memory(rounds: int) -> None:
    print(f"\n{'Peak memory of the process':38}{'MB':>10}")
    for paths, episodes in ((16, 300), (16, 3000), (1024, 300)):
        with process_on(slice(None)) as process:
            megabytes = process.submit(memory_of_sweep, paths, episodes).result()
        print(f"{f'{paths:,} paths, K = {episodes:,}, T = 50,000':38}{megabytes:10.0f}")


def held_megabytes(program: Any) -> float:
    usage = program.memory_analysis()
    return (usage.argument_size_in_bytes + usage.output_size_in_bytes + usage.temp_size_in_bytes) / 1e6


def measure_size(side: int, rounds: int) -> tuple[float, float]:
    """Seconds for a warm run at the paper's T, and the megabytes that XLA sets aside for it."""
    game, learner, key = sj.games.congestion_grid(size=side), PAPER.replace(episodes=100), jax.random.key(0)
    program = jax.jit(sj.learn).lower(game, learner, key).compile()
    return min(timed(lambda: program(game, learner, key))[0] for _ in range(rounds)), held_megabytes(program)


def size(rounds: int) -> None:
    print(f"\n{'One sparse path, K = 100, T = 50,000':38}{'seconds':>10}{'MB':>10}")
    rows = []
    for side in (50, 158):
        with process_on(slice(1)) as process:
            rows.append((side**2, *process.submit(measure_size, side, min(rounds, 3)).result()))
        print(f"{f'{side**2:,} states':38}{rows[-1][1]:10.2f}{rows[-1][2]:10.1f}")
    tables, seconds, megabytes = np.divide(rows[1], rows[0])
    print(f"Tables {tables:.1f}×, time {seconds:.1f}×, memory {megabytes:.1f}×")


def time_saved(learner: sj.Learner, count: int, saved: bool) -> tuple[float, float, float]:
    """A sweep's seconds, the megabytes of its results, and the peak megabytes of the process."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        results = sj.sweep(grid(5), learner, count, out=folder if saved else None)
        return time.perf_counter() - began, results.nbytes / 1e6, peak_megabytes()


def saving(rounds: int) -> None:
    print(f"\n{'Seconds for a sweep, on all cores':38}{'unsaved':>10}{'saved':>10}{'cost':>8}")
    for count, episodes in ((512, 300), (16, 10_000)):
        learner = PAPER.replace(episodes=episodes)
        with process_on(slice(None)) as process:
            turns = [process.submit(time_saved, learner, count, saved) for saved in (False, True) * min(rounds, 3)]
            plain, saved = np.reshape([turn.result()[0] for turn in turns], (-1, 2)).min(0)
        print(f"{f'{count:,} paths, K = {episodes:,}':38}{plain:10.1f}{saved:10.1f}{saved / plain - 1:8.1%}")


def paths(rounds: int) -> None:
    print(f"\n{'A saved sweep, K = 100, T = 15,000':38}{'seconds':>10}{'results MB':>12}{'peak MB':>10}")
    learner = PAPER.replace(episodes=100, episode_length=15_000)
    for count in (1000, 10_000):
        with process_on(slice(None)) as process:
            process.submit(time_saved, learner, 64, True).result()
            seconds, results, peak = process.submit(time_saved, learner, count, True).result()
        print(f"{f'{count:,} paths':38}{seconds:10.1f}{results:12.0f}{peak:10.0f}")


def time_short_runs(seeds: int, settings: dict[str, Any] | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: sj.sweep(grid(5), PAPER.replace(episodes=2, episode_length=100), seeds, settings, folder))[
            0
        ]


def runs(rounds: int) -> None:
    """The difference between two sizes is what the work around learning costs for each further run."""
    print(f"\n{'A saved sweep, K = 2, T = 100':38}{'20,000':>10}{'100,000':>10}{'µs a run':>10}")
    sweeps: dict[str, Callable[[int], Any]] = {
        "seeds": lambda count: (count, None),
        "values of q_step": lambda count: (1, {"q_step": np.linspace(1, 5, count)}),
        "games, 10 seeds each": lambda count: (10, {"congestion": np.linspace(0, 1, count // 10)}),
    }
    for name, arguments in sweeps.items():
        with process_on(slice(None)) as process:
            _, few, many = (
                process.submit(time_short_runs, *arguments(each)).result() for each in (20_000, 20_000, 100_000)
            )
        print(f"{name:38}{few:10.1f}{many:10.1f}{(many - few) / 80_000 * 1e6:10.0f}")


def measure_play(count: int, rounds: int) -> tuple[float, float]:
    """Seconds for a warm `play`, and the megabytes that XLA sets aside for it."""
    arguments = (grid(5), sj.solve(grid(5), 3.0).policy, jax.random.key(0))
    program = jax.jit(functools.partial(sj.play, agents=count, steps=1000)).lower(*arguments).compile()
    return min(timed(lambda: program(*arguments))[0] for _ in range(rounds)), held_megabytes(program)


def agents(rounds: int) -> None:
    print(f"\n{'Play on the grid, 1,000 steps':38}{'seconds':>10}{'MB':>10}")
    for count in (1000, 10_000, 100_000):
        with process_on(slice(1)) as process:
            seconds, megabytes = process.submit(measure_play, count, min(rounds, 3)).result()
        print(f"{f'{count:,} agents':38}{seconds:10.3f}{megabytes:10.2f}")


def measure_solve(side: int | None, float64: bool, rounds: int) -> tuple[int, float, float, bool]:
    """The states, the seconds of a first `solve` and of the best later one, and whether it converged."""
    jax.config.update("jax_enable_x64", float64)
    game, inverse_temperature = (maps.two_rooms(side), 3.0) if side else (sj.games.capital_accumulation(), 1000.0)
    (first, found), *later = (timed(lambda: sj.solve(game, inverse_temperature)) for _ in range(1 + rounds))
    return game.num_states, first, min(seconds for seconds, _ in later), bool(found.converged)


def solving(rounds: int) -> None:
    print(f"\n{'Seconds for solve, on all cores':38}{'states':>8}{'first':>8}{'later':>8}{'solved':>8}")
    for side in (None, 10, 32, 100):
        for float64 in (False, True):
            with process_on(slice(None)) as process:
                states, first, later, solved = process.submit(measure_solve, side, float64, min(rounds, 2)).result()
            name = f"{f'two_rooms({side})' if side else 'capital_accumulation'}, float{64 if float64 else 32}"
            print(f"{name:38}{states:8,}{first:8.2f}{later:8.2f}{solved!s:>8}")


def time_command(checkout: Path, cache: Path, *arguments: Any) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout), "SANDBOX_JAX_CACHE": str(cache)}
    command = [sys.executable, "-m", "sandbox_jax", *arguments]
    return timed(lambda: subprocess.run(command, cwd=checkout, env=environment, capture_output=True, check=True))[0]


def startup(rounds: int, others: Sequence[Path] = ()) -> None:
    """The README's first command as a new process, in this checkout and in any others."""
    checkouts, times = [Path(__file__).parent.parent, *others], []
    for _ in range(min(rounds, 3)):
        for checkout in checkouts:
            with tempfile.TemporaryDirectory() as name:
                run, folder = ("run", "configs/congestion.toml", "--out"), Path(name)
                commands = [(*run, folder / "cold"), (*run, folder / "warm"), ("--help",)]
                times.append([time_command(checkout.resolve(), folder / "cache", *each) for each in commands])
    print(f"\n{'Seconds for a command, on all cores':38}{'run, cold':>12}{'run, warm':>12}{'--help':>12}")
    for checkout, best in zip(checkouts, np.reshape(times, (-1, len(checkouts), 3)).min(0), strict=True):
        print(f"{checkout.resolve().name:38}" + "".join(f"{seconds:12.2f}" for seconds in best))


def main() -> None:
    every = (speed, memory, size, saving, paths, runs, agents, solving, startup, simulators, breadth, kinds)
    parts: dict[str, Any] = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--rounds", type=int, default=7, help="timed turns for each contestant")
    parser.add_argument(
        "--beside", type=Path, action="append", default=[], help="another checkout, for startup and simulators"
    )
    arguments = parser.parse_args()
    parts |= {part.__name__: functools.partial(part, others=arguments.beside) for part in (startup, simulators)}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    # The comparison is between cores, also on a machine with a GPU.
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(f"jax {jax.__version__}, Python {platform.python_version()}, {platform.machine()}")
    for name in arguments.parts or parts:
        parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
