"""The parts of `benchmark.py` that time many games, learners and interfaces on one core, also in other checkouts."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import benchmark_cases as cases
import numpy as np

# For each checkout, the seconds of a case's first call and of its best later one.
Timer = Callable[..., np.ndarray]


@contextlib.contextmanager
def timer(rounds: int, others: Sequence[Path]) -> Iterator[Timer]:
    """This checkout comes first. They all take turns on the same core."""
    core = {min(os.sched_getaffinity(0))}
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, cases.__file__],
                    env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    preexec_fn=lambda: os.sched_setaffinity(0, core),
                )
            )
            for checkout in (Path(__file__).parent.parent, *others)
        ]

        def once(process: Any, case: Any) -> float:
            print(json.dumps(case), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        def timed(*case: Any) -> np.ndarray:
            seconds = np.array([[once(each, case) for each in processes] for _ in range(1 + min(rounds, 2))])
            return np.stack([seconds[0], seconds[1:].min(0)], 1)

        yield timed


def simulators(rounds: int, others: Sequence[Path] = ()) -> None:
    beside = "".join(f"{each.resolve().name:>12}{'ratio':>7}" for each in others)
    print(f"\n{'Sandbox on a simulator, T = 50,000':38}{'first call, s':>14}{'ns a step':>11}{beside}")
    with timer(rounds, others) as timed:
        for name in cases.SIMULATORS:
            for interface, episodes, paths in (("sweep", 12, 32), ("learn", 30, 1)):
                seconds = timed([name], interface, "sandbox", episodes, 50_000, paths)
                own, *rest = seconds[:, 1] / (episodes * 50_000 * paths) * 1e9
                ratios = "".join(f"{each:12,.1f}{each / own:7.1f}" for each in rest)
                print(f"{f'{name}, {interface}':38}{seconds[0, 0]:14.1f}{own:11.1f}{ratios}", flush=True)


def breadth(rounds: int, sizes: Sequence[int] = (40, 600)) -> None:
    """The baseline is Sandbox as a plain scan, on the same game's tables."""
    with timer(rounds, ()) as timed:
        for states in sizes:
            length, episodes = (5000, 20) if states < 100 else (20, 4)
            plain = timed(["network", states, "tables"], "baseline", "sandbox", 2, length, 8)[0, 1] / (16 * length)
            print(f"\n{f'A network of {states} states':38}" + "".join(f"{form:>24}" for form in cases.FORMS))
            print(
                f"{f'The baseline takes {plain * 1e9:,.0f} ns a step':38}" + f"{'ns a step':>12}{'× baseline':>12}" * 3
            )
            rows = {
                f"{name}, {interface}": (interface, name, episodes, 50_000, paths)
                for name in cases.LEARNERS
                for interface, paths in (("learn", 1), ("sweep", 8))
            }
            for title, case in (rows | {"play, 10,000 agents": ("play", "sandbox", 1, 200, 10_000)}).items():
                each = (timed(["network", states, form], *case)[0, 1] / np.prod(case[2:]) for form in cases.FORMS)
                print(f"{title:38}" + "".join(f"{one * 1e9:12,.1f}{plain / one:12,.0f}" for one in each), flush=True)
            print(f"{'':38}" + f"{'first, s':>12}{'later, s':>12}" * 3)
            for title, interface in (("solve", "solve"), ("sandbox-jax run, 8 seeds", "command")):
                each = (timed(["network", states, form], interface, "sandbox", 50, 50_000, 8) for form in cases.FORMS)
                print(f"{title:38}" + "".join(f"{one[0, 0]:12.1f}{one[0, 1]:12.2f}" for one in each), flush=True)


def kinds(rounds: int, sizes: Sequence[int] = (40, 600)) -> None:
    """What a step costs if the game sees actions or statistics, or has two populations of so many states each."""
    new = list(cases.KINDS)[1:]
    with timer(rounds, ()) as timed:
        for states in sizes:
            print(
                f"\n{f'A network of {states} states':38}{'plain, ns':>12}"
                + "".join(f"{f'× {each}':>15}" for each in new)
            )
            for learner in ("sandbox", "planning_sandbox"):
                # The planner takes a large game's paths one at a time anyway.
                episodes, paths = (30, 1) if states > 100 and learner != "sandbox" else (100, 8)
                for form in cases.FORMS if states < 100 else ["lists"]:
                    sweep = ("sweep", learner, episodes, 50_000, paths)
                    turns = [
                        [
                            timed(["network", states, form, kind], *sweep)[0, 1] / count
                            for kind, count in cases.KINDS.items()
                        ]
                        for _ in range(2)
                    ]
                    plain, *others = np.min(turns, 0) / np.prod(sweep[2:])
                    ratios = "".join(f"{each / plain:15.2f}" for each in others)
                    print(f"{f'{learner}, {form}':38}{plain * 1e9:12.1f}{ratios}", flush=True)
