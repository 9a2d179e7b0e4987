"""Kill a sweep at 20 random moments, resume it each time, and compare it with one that was left alone.

python scripts/kills.py
"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import sandbox_jax as sj
from sandbox_jax.storage import store
from sandbox_jax.sweeps.workers import LocalWorkers

KILLS, LONGEST_LIFE_SECONDS = 20, 10
GAME, SEEDS, GRID = sj.games.sis(), 16, {"inverse_temperature": [1, 3, 5]}


def sweep(out: Path | None, episodes: int) -> xr.Dataset:
    return sj.sweep(GAME, sj.Sandbox(episodes=episodes), SEEDS, GRID, out)


def victim(out: Path, episodes: int, learning: Any) -> None:
    """Say when learning begins, so that the kills do not fall into compiling."""
    warm_up = LocalWorkers.warm_up
    LocalWorkers.warm_up = lambda *arguments: (warm_up(*arguments), learning.set())
    sweep(out, episodes)


def share_saved(out: Path, episodes: int) -> float:
    done = {}
    for kind in (store.CHECKPOINTS_FOLDER, store.PIECES_FOLDER):
        for _, rows in store.saved_rows(out, kind):
            done.update(zip(rows.runs, rows.arrays.get("episodes_done", [episodes] * len(rows.runs)), strict=True))
    return sum(map(int, done.values())) / (episodes * SEEDS * len(GRID["inverse_temperature"]))


def main() -> None:
    rng, context = random.Random(0), multiprocessing.get_context("spawn")
    lives, shares = [rng.uniform(0, LONGEST_LIFE_SECONDS) for _ in range(KILLS)], []
    episodes = round(1000 * sum(lives) / sweep(None, 1000).attrs["learn_seconds"])
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for seconds in lives:
            process = context.Process(target=victim, args=(out, episodes, learning := context.Event()))
            process.start()
            assert learning.wait(300), "The sweep did not begin, or had nothing left to do."
            time.sleep(seconds)
            process.kill()
            process.join()
            shares.append(share_saved(out, episodes))
        resumed = sweep(out, episodes)
    xr.testing.assert_equal(resumed, whole := sweep(None, episodes))
    lost = np.array(lives) - np.diff(shares, prepend=0) * whole.attrs["learn_seconds"]
    print(f"Equal bit for bit after {KILLS} kills, the last at {shares[-1]:.0%} of the work.")
    print(f"A kill lost {lost.mean():.1f} s of learning on average, and {lost.max():.1f} s at most.")


if __name__ == "__main__":
    main()
