"""Build the game that a config names: from the catalogue, from a user's function, or from an .npz file."""

import functools
import inspect
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sandbox_jax.cli import user_code
from sandbox_jax.core import messages, validation
from sandbox_jax.games import CATALOGUE
from sandbox_jax.games.base import Game
from sandbox_jax.games.recipe import integer_if_count, rebuildable
from sandbox_jax.games.tabular import tabular_game

_KEY = "key in [game]"
_NEEDED_TABLES = ("transition", "reward", "discount")
_TABLES = (*_NEEDED_TABLES, "successors", "allowed", "initial_distribution", "states", "actions", "populations")


def named_game(section: Mapping[str, Any], folder: Path) -> Game:
    """The game of a config's [game] section. Its files are looked for in `folder`, beside the config."""
    arguments = dict(section)
    name = arguments.pop("name", None)
    if not isinstance(name, str):
        raise ValueError(
            f'The config needs a [game] section with name = "...": one of {", ".join(CATALOGUE)}; '
            'or "module:function"; or a file of tables, "tables.npz".'
        )
    if name.lower().endswith(".npz"):
        return _from_tables(folder / Path(name).expanduser(), arguments)
    if ":" in name:
        return _from_function(name, arguments, folder)
    if name.endswith(".py") or (name not in CATALOGUE and (folder / f"{name}.py").is_file()):
        raise ValueError(f'name = "{name}" must also name the function that builds the game: "{name}:function".')
    messages.known(name, CATALOGUE, "game")
    messages.all_known(arguments, inspect.signature(CATALOGUE[name]).parameters, _KEY)
    return CATALOGUE[name](**arguments)


def _from_tables(path: Path, arguments: Mapping[str, Any]) -> Game:
    messages.all_known(arguments, ("discount", "initial_distribution", "states", "actions", "populations"), _KEY)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            tables: dict[str, Any] = dict(archive)
    except OSError as error:
        raise ValueError(f"Cannot read the tables '{path}': {error.strerror}.") from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"'{path}' must hold plain arrays, as numpy.savez writes them: {error}.") from None
    messages.all_known(tables, _TABLES, f"array in '{path.name}',")
    tables |= arguments
    for name in _NEEDED_TABLES:
        if name not in tables:
            other_place = ", or give it under [game]" if name == "discount" else ""
            raise ValueError(f"'{path.name}' has no array {name!r}: save one under that name{other_place}.")
    return tabular_game(name=path.stem, **tables)


def _from_function(name: str, arguments: dict[str, Any], folder: Path) -> Game:
    """Keys that the function takes are its arguments. The others change the settings of the game it returns."""
    build = user_code.named_callable(name, folder, "function")
    parameters = inspect.signature(build).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    usual = {key: each.annotation if each.default is each.empty else each.default for key, each in parameters.items()}
    taken = {
        key: integer_if_count(value, usual.get(key))
        for key, value in arguments.items()
        if takes_any or key in parameters
    }

    @functools.wraps(build)
    def guarded(**values: Any) -> Any:
        with user_code.running(name, folder):
            return build(**values)

    game = rebuildable(guarded)(**taken)
    if not isinstance(game, Game):
        raise ValueError(
            f"{name} returned {validation.shown(game)}: it must return a game from tabular_game or simulated_game."
        )
    rest = {key: value for key, value in arguments.items() if key not in taken}
    messages.all_known(rest, {**parameters, **game.settings}, _KEY)
    return game.replace(**rest) if rest else game
