"""Measure the docs' figures of accuracy. The tests hold smaller samples of the same to their targets.

python tests/accuracy.py planning [PART ...]
python tests/accuracy.py verdict LEARNER FIRST_SEED LAST_SEED
python tests/accuracy.py nash FIRST_SEED LAST_SEED
python tests/accuracy.py kinds FIRST_SEED LAST_SEED
"""

import functools
import math
import sys

import definitions
import jax
import maps
import numpy as np
import random_games

import sandbox_jax as sj
from sandbox_jax.cli.config import read_config
from sandbox_jax.learners import LEARNERS


def distance_to_an_equilibrium(game, inverse_temperature, mean_field):
    """An upper bound: the nearest of those found from the run's own answer and from p₁."""
    with jax.enable_x64(True):
        found = [sj.solve(game, inverse_temperature, initial_mean_field=start) for start in (mean_field, None)]
        return min(float(sj.exact.mean_field_error(mean_field, each.mean_field)) for each in found if each.converged)


@functools.partial(jax.jit, static_argnums=0)
def _runs(kind, games, inverse_temperatures, seeds):
    def one(game, inverse_temperature, seed):
        return sj.learn(game, kind(inverse_temperature), jax.random.key(seed))._replace(state=None)

    return jax.vmap(one)(games, inverse_temperatures, seeds)


def on_hard_games(kind, seeds):
    """The errors, and the runs' scalars as one batch, of one default run on each of `random_game`'s games."""
    errors, runs = {}, {}
    for first in range(0, len(seeds), 20):
        games = {seed: random_games.random_game(seed)[1:] for seed in seeds[first : first + 20]}
        for size, _ in random_games.SIZES:
            alike = [seed for seed in games if games[seed][0].num_states == size]
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(games[seed] for seed in alike))
            batch = jax.device_get(_runs(kind, *stacked, np.array(alike)))
            for row, seed in enumerate(alike):
                runs[seed] = jax.tree.map(lambda leaf, row=row: leaf[row], batch)
                errors[seed] = distance_to_an_equilibrium(*games[seed], runs[seed].mean_field)
    stacked = jax.tree.map(lambda *leaves: None if leaves[0].ndim else np.stack(leaves), *map(runs.get, seeds))
    return np.array([errors[seed] for seed in seeds]), stacked


def verdict(learner, first, last):
    seeds = np.arange(int(first), int(last))
    errors, runs = on_hard_games(LEARNERS[learner], seeds.tolist())
    for name, chosen in (("Within 0.02", errors < 0.02), ("Beyond 0.05", errors > 0.05), ("Beyond 0.1", errors > 0.1)):
        print(f"{name}: {runs.converged[chosen].sum()} of {chosen.sum()} called converged.")
    print("Wrongly called converged:", *seeds[runs.converged & (errors > 0.1)])
    for place, kind in enumerate(random_games.KINDS):
        chosen = seeds % len(random_games.KINDS) == place
        line = f"{kind}: median error {np.median(errors[chosen]):.4f}, {(errors[chosen] > 0.02).sum()} over 0.02"
        if runs.error_bar is not None:
            line += f", {(errors <= runs.error_bar)[chosen].mean():.0%} within the bar"
            line += f", which is {np.median(runs.error_bar[chosen]) / np.median(errors[chosen]):.1f} times the error"
        print(line)


def planning(*parts):
    def row(name, game, learner, seeds=256):
        results = sj.sweep(game, learner, range(1000, 1000 + seeds))
        error, bar = results["mean_field_error"], results["error_bar"]
        print(
            f"| {name} | {game.num_states} | {round(learner.inverse_temperature, 1):,g} | {error.median():.4f} | "
            f"{results['statistical_floor'].median():.4f} | {int((error <= bar).sum())} of {seeds} | "
            f"{bar.median() / error.median():.1f} | {int(results['converged'].sum())} |",
            flush=True,
        )

    print("| Game | States | λ | Error of μ | Floor | Covered | Bar / error | Converged |")
    grid, default = sj.games.congestion_grid(), sj.PlanningSandbox()
    parts = parts or ("grid", "random", "catalogue", "large")
    if "grid" in parts:
        row("Grid, 150,000 samples", grid, default.replace(episodes=150, episode_length=1000))
        row("Grid", grid, default)
        row("Grid", grid, default.replace(inverse_temperature=30))
        row("One-way grid", grid.replace(one_way=True), default)
    if "random" in parts:
        for family, count in ((random_games.ordinary_game, 6), (random_games.slow_game, 4)):
            for seed in range(7002, 7002 + count):
                game, inverse_temperature = family(seed)
                row(f"{family.__name__}({seed})", game, default.replace(inverse_temperature=inverse_temperature), 16)
    configs = {name: read_config(name) for name in sj.games.CATALOGUE if name != "congestion_grid"}
    for name, config in configs.items():
        is_large = name == "capital_accumulation"
        if ("large" if is_large else "catalogue") in parts:
            row(f"`{name}`", config.game, config.learner, 4 if is_large else 256)
    if "large" in parts:
        row("`two_rooms(40)`", maps.two_rooms(40), default, 4)


def nash(first, last):
    """By the definition, in plain NumPy, but for the catalogue, whose tables take the package's own measure."""
    jax.config.update("jax_enable_x64", True)
    for name, build in sj.games.CATALOGUE.items():
        found = sj.solve(game := build(), math.inf)
        gain = np.max(sj.exact.exploitability(game, found.policy, found.mean_field))
        spread = np.ptp(np.max(found.q_values, -1))
        print(f"{name}: converged {found.converged}, residual {found.residual:.0e}, gain {gain:.0e} of {spread:.2g}")
    seeds = range(int(first), int(last))
    families = {"hard": [random_games.random_game(seed)[1] for seed in seeds]}
    for kind in random_games.NEW_KINDS:
        families[kind] = [random_games.game_of_kind(kind, seed, strength=3)[0] for seed in seeds]
    for kind, games in families.items():
        functions = random_games.FUNCTIONS if kind == "hard" else random_games.SEEN_FUNCTIONS
        found = [sj.solve(game, math.inf) for game in games]
        misses = [definitions.misses(game, functions, each, math.inf) for game, each in zip(games, found, strict=True)]
        is_nash, said = (np.array(misses) < [1e-8, 1e-6]).all(1), np.array([each.converged for each in found])
        print(
            f"{kind}: {is_nash.sum()} of {len(games)} are Nash; {said.sum()} said so, {(said & ~is_nash).sum()} wrongly"
        )


@functools.partial(jax.jit, static_argnums=0)
def _plans(regularised, games, inverse_temperatures, seeds):
    def one(game, inverse_temperature, seed):
        learner = sj.PlanningSandbox(inverse_temperature, regularised=regularised)
        run = sj.learn(game, learner, jax.random.key(seed))
        return run.mean_field[..., None] * run.policy, run.error_bar, run.converged

    return jax.vmap(one)(games, inverse_temperatures, seeds)


def on_games_of_kind(kind, seeds, strength=1, regularised=False):
    """The errors, bars and verdicts of one default run of the planner on each game. The seeds must give one size."""
    games = [random_games.game_of_kind(kind, seed, strength=strength) for seed in seeds]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *games)
    learned, bars, converged = jax.device_get(_plans(regularised, *stacked, np.array(seeds)))
    with jax.enable_x64(True):
        # A game may have several equilibria, so one is also looked for from the run's joint law.
        errors = [
            min(
                abs(own.sum(-1) - each.mean_field).sum()
                for each in (
                    sj.solve(*game, initial_mean_field=start, regularised=regularised)
                    for start in (own if game[0].sight.sees_actions else own.sum(-1), None)
                )
                if each.converged
            )
            for game, own in zip(games, learned, strict=True)
        ]
    return np.array(errors), bars, converged


def kinds(first, last):
    print("| Kind | Coupling | Median error | Largest | Covered | Converged | Of those, over 0.02 | Over 0.05 |")
    for kind, regularised in [*((kind, False) for kind in random_games.NEW_KINDS), ("all", True)]:
        for strength in (1, 3):
            sizes = (range(int(first) + odd, int(last), 2) for odd in (0, 1))
            errors, bars, said = np.hstack([on_games_of_kind(kind, each, strength, regularised) for each in sizes])
            name = kind + ", regularised" * regularised
            print(
                f"| {name} | {strength} | {np.median(errors):.4f} | {errors.max():.4f} | "
                f"{(errors <= bars).sum()} of {len(errors)} | {said.sum():.0f} | {said @ (errors > 0.02):.0f} | "
                f"{said @ (errors > 0.05):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    {each.__name__: each for each in (planning, verdict, nash, kinds)}[sys.argv[1]](*sys.argv[2:])
