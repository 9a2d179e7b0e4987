"""Read a TOML file that describes a sweep. docs/sweeps.md gives the format."""

import dataclasses
import inspect
import math
import tomllib
from collections.abc import Collection, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import jax

from sandbox_jax.cli import user_code
from sandbox_jax.cli.game_sources import named_game
from sandbox_jax.core import messages, validation
from sandbox_jax.games.base import Game
from sandbox_jax.learners import LEARNERS, Learner, PlanningSandbox
from sandbox_jax.run.history import Record
from sandbox_jax.storage.outline import SETTING
from sandbox_jax.sweeps.grid import Grid, Learners, labelled, make_grid
from sandbox_jax.sweeps.search import search

_VALUES = ("seeds", "precision", "backend", "batch_size")
_SECTIONS = ("game", "learner", "grid", "search", "history")
_RECORD_KEYS = [field.name for field in dataclasses.fields(Record)]
# Without a [history] section, a run records what the figures show until that takes this many numbers.
_FIGURE_BUDGET = 64_000_000
# Enough for smooth curves through an episode.
_SNAPSHOTS = 50
# Past a few dozen states, the S² entries of P̂ no longer make a readable figure.
_MOST_DRAWN_STATES = 50


@dataclasses.dataclass(frozen=True)
class Config:
    """The arguments of `sweep`, the grid that they make, and the file's text. `chose_record`: it has [history]."""

    game: Game
    learner: Learners
    seeds: Any
    grid: dict[str, Any]
    expanded: Grid
    record: Record
    chose_record: bool
    backend: str
    batch_size: Any
    text: str


def examples() -> dict[str, Traversable]:
    """The configs that ship with the package, by name."""
    files = resources.files("sandbox_jax.configs").iterdir()
    return dict(sorted((file.name.removesuffix(".toml"), file) for file in files if file.name.endswith(".toml")))


def read_config(source: str, *, float64: bool = False) -> Config:
    """The config in a file, or the shipped example of that name, checked.

    This sets JAX's precision for the process, before any game is built: to the config's, or to float64 on request.
    """
    path = Path(source).expanduser()
    text, document = _parse(source, path)
    _only_keys(document, (*_VALUES, *_SECTIONS, SETTING), "top-level key")
    sections = {name: document.get(name, {}) for name in _SECTIONS}
    several = sections["learner"] if isinstance(sections["learner"], list) else None
    listed = [("learner", section) for section in several or []]
    for name, section in [(name, section) for name, section in sections.items() if section is not several] + listed:
        if not isinstance(section, dict):
            raise ValueError(f"{name} = {validation.shown(section)} is not allowed: it must be a section, [{name}].")
        for key in set(section) & set(_VALUES):
            raise ValueError(f"{key} stands under [{name}]: move it to the top of the file, above all sections.")
    precision = document.get("precision", "float32")
    messages.known(precision, ("float32", "float64"), "precision")
    jax.config.update("jax_enable_x64", float64 or precision == "float64")

    learner = _learner(sections["learner"], path.parent) if several is None else _learners(several, path.parent)
    game = named_game(sections["game"], path.parent)
    seeds, grid = document.get("seeds", 1), _listed_settings(document) | _dotted(sections["grid"])
    expanded = make_grid(game, learner, seeds, grid)
    _only_keys(sections["history"], _RECORD_KEYS, "key in [history]")
    record = Record(**sections["history"]) if "history" in document else _record_for_figures(expanded)
    options = ("history" in document, document.get("backend", "auto"), document.get("batch_size"), text)
    return Config(game, learner, seeds, grid, expanded, record, *options)


def _parse(source: str, path: Path) -> tuple[str, dict[str, Any]]:
    file = path if path.is_file() else examples().get(source, path)
    try:
        return (text := file.read_text(encoding="utf-8-sig")), tomllib.loads(text)
    except OSError as error:
        raise ValueError(
            f"Cannot read the config '{source}': {error.strerror}. "
            f"Give a TOML file, or the name of an example: {', '.join(examples())}."
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"The config '{source}' is not UTF-8 text: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"The config '{source}' is not valid TOML: {error}. Lines read key = value, with text in straight "
            "quotes, true and false in lower case, and numbers like 0.5, 50_000 or 5e4."
        ) from None


def _only_keys(section: Mapping[str, Any], allowed: Collection[str], what: str) -> None:
    """Refuse unknown keys. One that the learner knows is most likely in the wrong section."""
    for key in section:
        if key not in allowed and any(key in learner.__dataclass_fields__ for learner in LEARNERS.values()):
            raise ValueError(f"Unknown {what} {key!r}. It belongs under [learner], or as a list under [grid].")
        messages.known(key, allowed, what)


def _learner(section: Mapping[str, Any], folder: Path) -> Learner:
    settings = dict(section)
    name = settings.pop("name", PlanningSandbox.name)
    if isinstance(name, str) and ":" in name:
        build = user_code.named_callable(name, folder, "class")
        with user_code.running(name, folder):
            learner = build()
        if not isinstance(learner, Learner):
            raise ValueError(f"{name} made {validation.shown(learner)}: it must be a subclass of Learner.")
    else:
        messages.known(name, LEARNERS, "learner")
        learner = LEARNERS[name]()
    for key in settings.keys() - learner.settings.keys():
        if owners := [other for other, kind in LEARNERS.items() if key in kind().settings]:
            raise ValueError(f'{key} is no setting of {learner.name}: drop it, or write name = "{owners[0]}".')
    messages.all_known(settings, learner.settings, "key in [learner]")
    return learner.replace(**settings)


def _learners(sections: list[Mapping[str, Any]], folder: Path) -> dict[str, Learner]:
    """The [[learner]] sections by label, which is the learner's name unless the section gives one."""
    built = [_learner({key: value for key, value in each.items() if key != "label"}, folder) for each in sections]
    learners: dict[str, Learner] = {}
    for section, (name, learner) in zip(sections, labelled(built).items(), strict=True):
        label = section.get("label", name)
        if not isinstance(label, str) or label in learners:
            raise ValueError(f"label = {validation.shown(label)} is not allowed: it must be text that no other has.")
        learners[label] = learner
    return learners


def _listed_settings(document: Mapping[str, Any]) -> dict[str, Any]:
    """The [[setting]] sections and then the points of [search], as one axis of the grid."""
    listed = document.get(SETTING, [])
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise ValueError(f"setting = {validation.shown(listed)} is not allowed: write each one under [[setting]].")
    settings = [_dotted(each) for each in listed]
    if (section := document.get("search")) is not None:
        messages.all_known(section, inspect.signature(search).parameters, "key in [search]")
        ranges = {kind: _dotted(section[kind]) for kind in ("linear", "log") if isinstance(section.get(kind), dict)}
        settings += search(**{"count": None} | section | ranges)
    return {SETTING: settings} if settings else {}


def _dotted(grid: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `game.price = [...]` as a nested table; a sweep wants the dotted key."""
    flat: dict[str, Any] = {}
    for key, value in grid.items():
        nested = key in ("game", "learner") and isinstance(value, dict)
        flat |= {f"{key}.{name}": values for name, values in value.items()} if nested else {key: value}
    return flat


def _record_for_figures(expanded: Grid) -> Record:
    game = max(expanded.builds.values(), key=lambda game: game.allowed.size)
    learners = [group[0].learner for group in expanded.alike]
    record = Record().fitted(*learners)
    lengths = [learner.episode_length for learner in learners]
    step_every = max(min(lengths) // _SNAPSHOTS, 1)
    room = _FIGURE_BUDGET // (math.prod(expanded.shape) * game.num_states)
    policies = max(learner.episodes for learner in learners) // (record.every or 1) * game.num_actions
    snapshots = max(lengths) // step_every * (game.num_actions + game.num_states)
    with_snapshots = policies + snapshots <= room and game.num_states <= _MOST_DRAWN_STATES
    return dataclasses.replace(record, policy=policies <= room, step_every=step_every if with_snapshots else 0)
