"""Tune every rival alike on each game of the catalogue, and compare all learners on fresh seeds.

    python scripts/compare_learners.py

Prints the table of docs/learners.md, and the grid's tuned settings for configs/reproduce/learners.toml.
"""

from collections.abc import Callable

import numpy as np

import sandbox_jax as sj
from sandbox_jax.report.settings import shown

SAMPLES = 1_500_000
TRIALS, TUNING_SEEDS, SEEDS = 32, [1000, 1001], 32
# Mild λ, at which every rival has a chance in so few samples.
# No learner comes near capital_accumulation's equilibrium in so few, so it is left out.
GAMES = {
    "congestion_grid": 3,
    "sis": 5,
    "malware": 5,
    "garnet": 3,
    "cyber_security": 10,
    "resource_extraction": 3,
    "linear_quadratic": 20,
}


def sized(episode_length: int) -> dict[str, int]:
    return {"episodes": SAMPLES // episode_length, "episode_length": episode_length}


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sandbox_settings(rng: np.random.Generator) -> dict[str, float]:
    decay = rng.uniform(0, 0.6)
    return sized(rng.choice([1000, 10_000])) | {
        "mean_field_step": rng.uniform(0.3, 1),
        "mean_field_decay": rng.uniform(0, 0.7),
        "policy_step": rng.uniform(0.3, 1),
        "policy_decay": rng.uniform(0, 0.7),
        "q_step": log_uniform(rng, 0.005, 0.3) * 1000**decay,
        "q_decay": decay,
    }


def semi_sgd_settings(rng: np.random.Generator) -> dict[str, float]:
    return {"q_step": log_uniform(rng, 0.001, 0.3), "mean_field_step": log_uniform(rng, 1e-5, 0.003)}


def qm_settings(rng: np.random.Generator) -> dict[str, float]:
    return sized(rng.choice([1000, 10_000])) | {
        "q_step": log_uniform(rng, 0.001, 0.3),
        "mean_field_step": log_uniform(rng, 0.01, 1),
    }


RIVALS: dict[str, tuple[sj.Learner, Callable[[np.random.Generator], dict[str, float]]]] = {
    "Sandbox": (sj.Sandbox(**sized(10_000)), sandbox_settings),
    "SemiSGD": (sj.SemiSGD(**sized(10_000)), semi_sgd_settings),
    "QM, off-policy": (sj.QMIteration(**sized(10_000)), qm_settings),
    "QM, on-policy": (sj.QMIteration(**sized(10_000), on_policy=True), qm_settings),
}


def tuned(game: sj.Game, inverse_temperature: float, name: str) -> sj.Learner:
    """The best by mean error of a rival's defaults and random settings."""
    default, draw = RIVALS[name]
    default, rng = default.replace(inverse_temperature=inverse_temperature), np.random.default_rng(0)
    trials = [default]
    trials += [default.replace(**draw(rng), averaged_fraction=rng.uniform(0.1, 0.8)) for _ in range(TRIALS - 1)]
    errors = sj.sweep(game, trials, TUNING_SEEDS)["mean_field_error"].mean("seed", skipna=False)
    return trials[int(np.nanargmin(errors))]


def main() -> None:
    print(f"| Game | λ | PlanningSandbox | {' | '.join(RIVALS)} |\n{'| --- ' * (len(RIVALS) + 3)}|")
    for name, inverse_temperature in GAMES.items():
        game = getattr(sj.games, name)()
        learners = {"PlanningSandbox": sj.PlanningSandbox(inverse_temperature, **sized(10_000))}
        learners |= {rival: tuned(game, inverse_temperature, rival) for rival in RIVALS}
        results = sj.sweep(game, learners, SEEDS, record=sj.Record(every=2))
        errors = results["mean_field_error"].median("seed").values
        seconds = results["history_seconds"].max("episode").median("seed").values
        cells = [
            _marked(f"{error:.4f}", error == errors.min())
            + " in "
            + _marked(f"{1000 * time:.0f}", time == min(seconds))
            for error, time in zip(errors, seconds, strict=True)
        ]
        print(f"| `{name}` | {inverse_temperature} | {' | '.join(cells)} |", flush=True)
        if name == "congestion_grid":
            on_the_grid = learners
    for label, learner in on_the_grid.items():
        defaults = type(learner)().settings
        print(f'\n[[learner]]\nlabel = "{label}"\nname = "{learner.name}"')
        print("\n".join(f"{key} = {shown(value)}" for key, value in learner.settings.items() if value != defaults[key]))


def _marked(text: str, best: bool) -> str:
    return f"**{text}**" if best else text


if __name__ == "__main__":
    main()
