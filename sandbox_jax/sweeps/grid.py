"""The settings of a sweep: every combination along its axes, checked before any compute."""

import functools
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from sandbox_jax.core import messages, validation
from sandbox_jax.core.copies import with_fields
from sandbox_jax.games import CATALOGUE
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.recipe import rebuildable
from sandbox_jax.games.variants import variants
from sandbox_jax.learners import LEARNERS, Learner
from sandbox_jax.learners.base import is_regularised
from sandbox_jax.run import driver
from sandbox_jax.storage.outline import LEARNER, SETTING, Axes, as_text, combinations

# Each setting is checked in Python, so a mistyped grid must be refused before that.
MOST_RUNS = 1_000_000

Games = Game | Callable[..., Game]
Learners = Learner | Sequence[Learner] | Mapping[str, Learner]
GridLike = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]] | None


class Setting(NamedTuple):
    """One combination: its place along each axis, its values by key, and the game and learner that they make."""

    place: tuple[int, ...]
    values: dict[str, Any]
    game: Game
    learner: Learner


@dataclass(frozen=True)
class Grid:
    """The axes, the seeds and every combination; and before the keys change them, the game and the learners by label.

    Attributes:
        swept: For "game" and for "learner", the names that keys stand for.
        game_keys: The keys that change the game.
        builds: The game for each choice of the keys that need it built again, by that choice as text.
    """

    axes: Axes
    seeds: list[int]
    settings: list[Setting]
    game: Game
    learners: dict[str, Learner]
    swept: dict[str, set[str]]
    game_keys: list[str]
    builds: dict[str, Game]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.axes.values()), len(self.seeds))

    @functools.cached_property
    def alike(self) -> list[list[Setting]]:
        """The settings in groups that share one compiled program."""
        kinds: dict[Any, int] = {}
        parts = {id(part): part for setting in self.settings for part in (setting.game, setting.learner)}
        kind_of = {identity: kinds.setdefault(layout_of(part), len(kinds)) for identity, part in parts.items()}
        groups: dict[tuple[int, int], list[Setting]] = {}
        for setting in self.settings:
            groups.setdefault((kind_of[id(setting.game)], kind_of[id(setting.learner)]), []).append(setting)
        return list(groups.values())


def layout_of(tree: Any) -> tuple[Any, ...]:
    """All that a compiled program depends on: the structure, and the leaves' shapes."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(getattr(leaf, "shape", ()) for leaf in leaves)


def make_grid(game: Games, learner: Learners, seeds: Any, grid: GridLike) -> Grid:
    """A key changes the game, or else each learner that has a setting of that name."""
    given, seed_list = _given_axes(grid), _seed_list(seeds)
    game = checked_game(_first_built(game, given) if callable(game) else game).stacked()
    learners = {label: driver.checked_learner(each) for label, each in labelled(learner).items()}
    runs = math.prod(map(len, given.values())) * len(seed_list) * len(learners)
    if runs > MOST_RUNS:
        raise ValueError(f"seeds × grid makes {runs:,} runs: a sweep may have at most {MOST_RUNS:,}.")

    parts: dict[str, list[Any]] = {"game": [game], LEARNER: list(learners.values())}
    keys = [key for axis in given.values() for key in dict.fromkeys(key for step in axis for key in step)]
    owners = {key: _owner(key, parts) for key in keys}
    for (part, name), count in Counter(owners[key] for key in keys).items():
        if count > 1:
            raise ValueError(f"grid names the {part}'s {name} twice: keep one of the two keys.")
    axes = {} if isinstance(learner, Learner) else {LEARNER: [{LEARNER: label} for label in learners]}
    axes |= {name: _checked_axis(name, axis, owners, parts) for name, axis in given.items()}

    # A user's function may do more with an argument than pass it on as the setting of that name.
    arguments_of_build = game.build_arguments if game.recipe.build in CATALOGUE.values() else game.recipe.arguments
    rebuilt = {name for part, name in owners.values() if part == "game" and name in arguments_of_build}
    places, values = zip(*combinations(axes), strict=True)
    builds: dict[str, Game] = {}

    def build(_: Game, choices: list[dict[str, Any]]) -> list[Game]:
        for each in choices:
            builds[as_text(each)] = _sharing_tables(game.rebuilt(**each).stacked(), game) if each else game
        for built in builds.values():
            _require_same_sight(built, game)
        return list(builds.values())

    def changed(originals: list[Any], part: str, names: Callable[[Any], Any], make: Callable[..., Any]) -> list[Any]:
        own = {name: key for key, (owner, name) in owners.items() if owner == part}
        return _changed(originals, values, lambda each: {name: own[name] for name in own if name in names(each)}, make)

    games = changed([game] * len(values), "game", lambda _: rebuilt, build)
    games = changed(games, "game", lambda _: game.settings.keys() - rebuilt, variants)
    chosen = [learners[row[LEARNER]] if LEARNER in row else parts[LEARNER][0] for row in values]
    chosen = changed(chosen, LEARNER, lambda each: each.settings, _learner_variants)
    settings = list(map(Setting, places, values, map(driver.counted_for, chosen, games), chosen))
    swept = {part: {name for owner, name in owners.values() if owner == part} for part in parts}
    return Grid(
        axes, seed_list, settings, game, learners, swept, [key for key in keys if owners[key][0] == "game"], builds
    )


def _changed(
    originals: list[Any], values: Sequence[Mapping[str, Any]], keys_of: Callable[[Any], Any], make: Callable[..., Any]
) -> list[Any]:
    """Each setting's original, changed by its values. Equal ones are made once, and all of one original together.

    Args:
        keys_of: For an original, the grid's key for each name that changes it.
        make: From an original and a list of changes by name, to as many changed ones.
    """
    rows: dict[int, list[int]] = {}
    for row, original in enumerate(originals):
        rows.setdefault(id(original), []).append(row)
    changed = list(originals)
    for own in rows.values():
        keys = keys_of(original := originals[own[0]])
        wanted = [tuple([values[row][key] for key in keys.values()]) for row in own]
        choices = dict.fromkeys(wanted)
        found = make(original, [dict(zip(keys, choice, strict=True)) for choice in choices])
        made = dict(zip(choices, found, strict=True))
        for row, choice in zip(own, wanted, strict=True):
            changed[row] = made[choice]
    return changed


def _learner_variants(learner: Learner, changes: list[dict[str, Any]]) -> list[Learner]:
    """Each value has passed its own rule. Only a user's learner, or a regularised one, may check or derive more."""
    if type(learner) in LEARNERS.values() and not (is_regularised(learner) or "regularised" in changes[0]):
        return [with_fields(learner, **each) for each in changes]
    return [learner.replace(**each) if each else learner for each in changes]


def _first_built(build: Callable[..., Game], given: Axes) -> Game:
    """A function's game. Arguments without a default take their first values in the grid."""
    first = {str(key).removeprefix("game."): value for steps in given.values() for key, value in steps[0].items()}
    needed = [
        name
        for name, each in inspect.signature(build).parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    for name in set(needed) - set(first):
        raise ValueError(f"The game's function needs {name}: give it a default, or values in the grid.")
    return rebuildable(build)(**{name: first[name] for name in needed})


def _require_same_sight(new: Game, old: Game) -> None:
    """A sweep's results have one list of populations, and one of statistics."""

    def named(game: Game) -> tuple[Any, ...]:
        return game.populations, game.sight.statistics, None if game.sight.table is None else game.sight.shape

    if named(new) != named(old):
        raise ValueError("The grid's games differ in their populations or statistics: make a sweep of each kind.")


def _sharing_tables(new: Game, old: Game) -> Game:
    """The new game, holding the old one's tables wherever they are equal, so that many builds take little room."""
    if layout_of(new) != layout_of(old):
        return new
    return jax.tree.map(lambda kept, leaf: kept if np.ndim(leaf) and np.array_equal(kept, leaf) else leaf, old, new)


def labelled(learners: Any) -> dict[str, Any]:
    """One learner, a list or a dict, as a dict. A list's labels are the names, numbered from 2 where they repeat."""
    if isinstance(learners, Mapping):
        for label in _listed("learner", list(learners)):
            if not isinstance(label, str) or not label.strip():
                raise ValueError(f"A learner's label, {validation.shown(label)}, is not allowed: it must be text.")
        return dict(learners)
    listed = _listed("learner", learners) if isinstance(learners, list | tuple) else [learners]
    names = [getattr(each, "name", "") for each in listed]
    return {
        name if name not in names[:place] else f"{name}_{names[: place + 1].count(name)}": each
        for place, (name, each) in enumerate(zip(names, listed, strict=True))
    }


def _given_axes(grid: GridLike) -> Axes:
    if isinstance(grid, list | tuple) and grid and all(isinstance(step, Mapping) for step in grid):
        grid = {SETTING: grid}
    if not isinstance(grid, Mapping | None):
        raise ValueError(
            f"grid = {validation.shown(grid)} is not allowed: it must map names to lists of values, "
            "or be a list of settings that map names to values."
        )
    axes = {}
    for key, values in (grid or {}).items():
        listed = _listed(f"grid key {key!r}", values)
        is_list_of_settings = key == SETTING and all(isinstance(step, Mapping) for step in listed)
        axes[key] = [dict(step) if is_list_of_settings else {key: step} for step in listed]
    return axes


def _variable(part: Any) -> dict[str, Any]:
    return part.settings | (part.build_arguments if isinstance(part, Game) else {})


def _owner(key: str, parts: Mapping[str, list[Any]]) -> tuple[str, str]:
    """("game" or "learner", the setting's name) for a grid key, which may be written `game.name`."""
    names = {part: {name: None for each in parts[part] for name in _variable(each)} for part in parts}
    part, dot, name = str(key).partition(".")
    if dot and part in parts:
        messages.known(name, names[part], f"{part} setting in the grid")
        return part, name
    if key == LEARNER:
        raise ValueError("grid key 'learner' is not allowed: give sweep a list of learners, or a config [[learner]].")
    messages.known(key, names[LEARNER] | names["game"], "grid key")
    owners = [part for part in parts if key in names[part]]
    if len(owners) > 1:
        raise ValueError(f"grid key {key!r} belongs to both game and learner: write 'game.{key}' or 'learner.{key}'.")
    return owners[0], key


def _checked_axis(
    axis: str, steps: list[dict[str, Any]], owners: Mapping[str, tuple[str, str]], parts: Mapping[str, list[Any]]
) -> list[dict[str, Any]]:
    """The values as their own rules read them, so that 3 and 3.0 are one. A key that a step leaves out is filled in."""
    checked: list[dict[str, Any]] = [{} for _ in steps]
    for key in dict.fromkeys(key for step in steps for key in step):
        part, name = owners[key]
        holders = [each for each in parts[part] if name in _variable(each)]
        present = [_variable(each)[name] for each in holders]
        is_table = np.ndim(present[0]) > 0
        for step, row in zip(steps, checked, strict=True):
            if key not in step and len(set(map(repr, present))) > 1:
                raise ValueError(f"The learners differ in {name}, so every setting of the list must give it.")
            value = step.get(key, present[0])
            if getattr(value, "dtype", None) == np.float32 and not np.ndim(value):
                # Its shortest digits, so that the results can be selected at 0.3.
                value = float(str(np.float32(value)))
            for each in holders:
                value = each.checked_setting(name, value)
            if not isinstance(value, int | float) or is_table:
                raise ValueError(
                    f"grid key {key!r} holds {validation.shown(value)}: only numbers and switches can be swept."
                )
            row[key] = value
    _distinct(f"grid key {axis!r}", [row[axis] if axis in row else as_text(row) for row in checked])
    return checked


def _is_list(values: Any) -> bool:
    # A JAX or NumPy scalar claims to be iterable.
    return isinstance(values, Iterable) and not isinstance(values, str | Mapping) and getattr(values, "ndim", 1) > 0


def _listed(name: str, values: Any) -> list[Any]:
    listed = list(itertools.islice(values, MOST_RUNS + 1)) if _is_list(values) else []
    if not listed:
        raise ValueError(
            f"{name} = {validation.shown(values)} is not allowed: it must be a list of one or more values."
        )
    return listed


def _seed_list(seeds: Any) -> list[int]:
    if _is_list(seeds):
        return _distinct("seeds", [validation.fixed("seed", seed, validation.SEED) for seed in _listed("seeds", seeds)])
    return list(range(validation.fixed("seeds", seeds, validation.Number(1, MOST_RUNS, whole=True))))


def _distinct(name: str, values: list[Any]) -> list[Any]:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{name} holds {value} {count} times: its values must differ.")
    return values
