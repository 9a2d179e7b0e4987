"""What makes two sweeps the same experiment, so that one may go on from the other's runs."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sandbox_jax.core import tracing
from sandbox_jax.core.operators import as_float
from sandbox_jax.core.snapshot import Snapshot
from sandbox_jax.games import fingerprint
from sandbox_jax.games.base import Game
from sandbox_jax.games.sight import PAIRS
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.learners import LEARNERS, Learner
from sandbox_jax.learners.base import is_regularised
from sandbox_jax.run import driver
from sandbox_jax.run.history import Record
from sandbox_jax.sampling.backends import sampler_of
from sandbox_jax.sampling.environment import Environment
from sandbox_jax.sampling.paths import Path
from sandbox_jax.storage.outline import LEARNER, as_text, combinations
from sandbox_jax.sweeps.grid import Grid, layout_of

# Stored configs hold a schedule's values at these counts, so they are part of the format.
_SCHEDULE_COUNTS = (0, 1, 10, 100, 1000, 10_000, 100_000)
_SLOTS = "the successors kept for each pair (0 for all)"


def versions() -> dict[str, str]:
    return {package: version(package) for package in ("sandbox_jax", "jax", "jaxlib", "numpy")}


def plain(value: Any) -> Any:
    """A setting as JSON holds it. An array is named by a digest, and a schedule by a few of its values."""
    if callable(value):
        return "a schedule: " + ", ".join(f"{float(value(jnp.int32(count))):.4g}" for count in _SCHEDULE_COUNTS)
    if np.ndim(value):
        return f"an array {np.shape(value)}, {hashlib.sha256(np.asarray(value, float).tobytes()).hexdigest()[:12]}"
    return value.item() if isinstance(value, np.generic | np.ndarray | jax.Array) else value


def unswept(grid: Grid, part: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in settings.items() if name not in grid.swept[part]}


def identity_of(grid: Grid, record: Record, with_errors: bool, *, with_slots: bool = True) -> dict[str, Any]:
    """A sweep's whole config as JSON holds it.

    A function is known by a digest of the program that JAX makes of it, which covers the globals and arrays that it
    reads, and ignores comments. A few of its answers also cover callbacks, and versions that make other programs.
    """
    values = {"game": grid.game.name, "precision": as_float(0).dtype.name, "errors": with_errors}
    values |= {f"history.{name}": value for name, value in dataclasses.asdict(record).items()}
    programs, answers = dict[str, str](), dict[str, list[float]]()
    for choice, game in grid.builds.items():
        where = _where(choice)
        tables = {"allowed": game.allowed, "initial_distribution": game.initial_distribution}
        if not (sight := game.sight).is_plain:
            tables |= {"sees": PAIRS if sight.table is None else sight.table} if sight.sees_actions else {}
            tables |= {"populations": ", ".join(sight.populations), "statistics": ", ".join(sight.statistics)}
        values |= {f"game.{name}{where}": plain(value) for name, value in (game.settings | tables).items()}
        values |= {f"{_SLOTS}{where}": game.met_slots} if with_slots and isinstance(game, SimulatedGame) else {}
        programs |= {f"the game's {name}{where}": each for name, each in fingerprint.programs(game).items()}
        answers |= {f"the game's {name}{where}": each for name, each in fingerprint.answers(game).items()}
    for label, learner in grid.learners.items():
        title = f"learner {label!r}" if LEARNER in grid.axes else LEARNER
        # It learns another equilibrium, which a folder that does not name the setting must notice too.
        values[title] = learner.name + ", regularised" * is_regularised(learner)
        values |= {f"{title}.{name}": value for name, value in unswept(grid, LEARNER, learner.settings).items()}
        for name, schedule in learner.settings.items():
            programs |= {f"{title}.{name}": schedule.digest(jnp.int32(0))} if isinstance(schedule, Snapshot) else {}
        if type(learner) not in LEARNERS.values():
            programs |= {f"the code of {title}{_where(choice)}": each for choice, each in _codes(grid, learner).items()}
    values["the grid's keys"] = sorted(key for steps in grid.axes.values() for key in steps[0] if key != LEARNER)
    values["the keys that the game's function takes"] = sorted(json.loads(next(iter(grid.builds))))
    values["the form of learner"] = "a list or dict" if LEARNER in grid.axes else "a single one"
    found = {"values": values, "programs": programs, "answers": answers, "versions": versions()}
    return json.loads(json.dumps(found | {"axes": grid.axes, "seeds": grid.seeds}))


def names_slots(saved: Any) -> bool:
    """Whether a simulator's sweep says how many next states its paths keep for each pair."""
    return any(name.startswith(_SLOTS) for name in saved["values"])


def record_of(saved: Mapping[str, Any]) -> Record:
    return Record(**{field.name: saved["values"][f"history.{field.name}"] for field in dataclasses.fields(Record)})


def is_whole(saved: Any) -> bool:
    """Whether what was read has every part of an identity."""
    try:
        record_of(saved)
        left_out(saved, saved)
        if not all(isinstance(step, dict) for steps in saved["axes"].values() for step in steps):
            return False
        return not differences(saved, saved) and "precision" in saved["values"] and isinstance(saved["programs"], dict)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError):
        return False


def differences(saved: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Why the runs of a saved sweep are not those of a new one. Other seeds, values and labels are no reason."""
    found = [
        f"{name} was {json.dumps(value)}, and is now {json.dumps(new['values'][name])}"
        for name, value in saved["values"].items()
        if new["values"].get(name, value) != value
    ]
    # Changed values change the answers too.
    answers = {} if found else saved["answers"]
    edited = [name for name, old in answers.items() if not fingerprint.are_close(old, new["answers"].get(name, old))]
    if saved["versions"] == new["versions"]:
        edited += [name for name, digest in saved["programs"].items() if new["programs"].get(name, digest) != digest]
    return found + [f"{name} has been edited" for name in dict.fromkeys(edited)]


def left_out(saved: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """What a saved sweep has and a new one lacks."""
    found = []
    if json.dumps(saved["axes"]) != json.dumps(new["axes"]):
        old, kept = ({as_text(values): None for _, values in combinations(each["axes"])} for each in (saved, new))
        found = [f"it has runs at {text}, now left out" for text in old if text not in kept]
    return found + [f"it has seed {seed}, now left out" for seed in sorted(set(saved["seeds"]) - set(new["seeds"]))]


def merged(saved: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The new identity, which still knows the games and learners of any saved runs that it leaves aside."""
    # Digests hold only among equal versions.
    parts = ("values", "answers", "programs") if saved["versions"] == new["versions"] else ("values", "answers")
    return dict(new) | {part: saved[part] | new[part] for part in parts}


def _where(choice: str) -> str:
    return "" if choice == "{}" else f" at {choice}"


def _one_episode(game: Game, learner: Learner, path: Path) -> Any:
    """Each of a learner's methods, called once."""
    environment = Environment(sampler_of(game := driver.counted_for(learner, game)))
    path = path._replace(state=jnp.broadcast_to(path.state, game.sight.leading))
    path = path._replace(met=environment.successors if game.met_slots else None)
    state, path = learner.advance(environment, learner.init(environment), path, jnp.int32(learner.episode_length))
    return learner.progress(state), learner.finished(state), path


def _codes(grid: Grid, learner: Learner) -> dict[str, str]:
    """For each build of the game, the digest of a user's own learner."""
    digests = {}
    for layout, game in {layout_of(game): game for game in grid.builds.values()}.items():
        _, signature = tracing.flattened(game, learner, Path(jnp.zeros(2, jnp.uint32), *jnp.zeros(3, jnp.int32)))
        digests[layout] = tracing.Trace(_one_episode, signature).digest
    return {choice: digests[layout_of(game)] for choice, game in grid.builds.items()}
