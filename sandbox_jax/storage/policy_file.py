"""A policy as a plain JSON file, which any language reads. docs/population.md gives the format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sandbox_jax.core import messages, validation
from sandbox_jax.games.base import Game, checked_game
from sandbox_jax.games.labels import Labels
from sandbox_jax.population.playing import checked_policy
from sandbox_jax.storage.files import PathLike, write_whole

FORMAT_VERSION = 1
_PAIR = ("state", "action")
_KEYS = ("format_version", "game", "populations", "states", "actions", "policy", "q_values")


class SavedPolicy(NamedTuple):
    """π, and Q if it was saved: [S, A] each, or [N, S, A]; after an axis P if there are populations."""

    policy: np.ndarray
    q_values: np.ndarray | None


def save_policy(path: PathLike, game: Game, policy: Any, q_values: Any = None, *, overwrite: bool = False) -> None:
    """Write a policy [S, A], or one for each agent [N, S, A], with the game's labels; and Q, for a warm start."""
    game = checked_game(game)
    path, saved = Path(path).expanduser(), _checked(game, policy, q_values)
    if path.exists() and not validation.FLAG("overwrite", overwrite):
        raise ValueError(f"'{path}' already exists: choose another name, or pass overwrite=True.")
    document = {"format_version": FORMAT_VERSION, "game": game.name} | _labels(game) | {"policy": saved.policy.tolist()}
    if saved.q_values is not None:
        # JSON has no −∞, so that becomes null.
        document["q_values"] = np.ma.masked_invalid(saved.q_values).tolist()
    text = ",\n".join(f'"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in document.items())
    write_whole(path, lambda file: file.write(f"{{\n{text}\n}}\n".encode()))


def load_policy(path: PathLike, game: Game) -> SavedPolicy:
    """The policy in a file, checked against the game that it is meant for."""
    game = checked_game(game)
    path = Path(path).expanduser()
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or "policy" not in document:
            raise ValueError('It must be a JSON object with the key "policy".')
        if validation.COUNT("format_version", document.get("format_version", 1)) > FORMAT_VERSION:
            raise ValueError(
                f"It has format {document['format_version']!r}, not {FORMAT_VERSION}: upgrade sandbox_jax."
            )
        messages.all_known(document, _KEYS, "key")
        for key, labels in ({"populations": list[str]()} | _labels(game)).items():
            if document.get(key, labels) != labels:
                raise ValueError(
                    f"Its {key} are {validation.shown(document[key])}, and {game.name}'s {validation.shown(labels)}."
                )
        if (q_values := document.get("q_values")) is not None:
            entries = np.array(q_values, object)
            q_values = np.where(entries == None, -np.inf, entries).tolist()  # noqa: E711
        return _checked(game, document["policy"], q_values)
    except OSError as error:
        raise ValueError(f"Cannot read the policy '{path}': {error.strerror}.") from None
    except ValueError as error:
        raise ValueError(f"Cannot read the policy '{path}': {error}") from None


def _checked(game: Game, policy: Any, q_values: Any) -> SavedPolicy:
    policy, q_values = game.matched("policy", policy, *_PAIR), game.matched("q_values", q_values, *_PAIR)
    policy = validation.array("policy", policy).astype(float)
    checked_policy(game, policy, policy.shape[-3] if policy.ndim > 2 else None)
    if q_values is not None:
        q_values = validation.shaped("q_values", validation.q_table("q_values", q_values), policy.shape, "as policy")
    return SavedPolicy(policy, q_values)


def _labels(game: Game) -> dict[str, Any]:
    def plain(labels: Labels) -> Any:
        coordinates = {axis: list(values) for axis, values in labels.coordinates}
        return list(labels.names) if labels.names else coordinates or labels.size

    labels = {"states": plain(game.states), "actions": plain(game.actions)}
    return ({"populations": list(game.populations)} if game.populations else {}) | labels
