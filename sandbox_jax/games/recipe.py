"""How a game was built, so that a sweep can build it again in another size."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sandbox_jax.core import validation


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A function, its arguments, and the settings that it gave the game.

    All recipes count as equal, so that games which were built differently can still share a compiled program.
    """

    build: Callable[..., Any] | None = dataclasses.field(default=None, compare=False)
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)


def rebuildable[**Arguments, Built: Any](build: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Make a function's games remember its arguments, so that a sweep can vary those too, sizes among them."""
    signature = inspect.signature(build)

    @functools.wraps(build)
    def remembering(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
        game = build(*args, **kwargs)
        if not hasattr(game, "recipe") or validation.is_traced((args, kwargs, game)):
            return game
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = {name: value for name, value in bound.arguments.items() if name not in _catch_alls(signature)}
        return dataclasses.replace(game, recipe=Recipe(remembering, named | kwargs, game.settings))

    return remembering


def integer_if_count(value: Any, usual: Any) -> Any:
    """An argument like 5e4 as an integer, if its usual value or its annotation is one."""
    is_count = type(usual) is int or usual is int or (isinstance(usual, str) and usual == "int")
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


def _catch_alls(signature: inspect.Signature) -> set[str]:
    return {name for name, each in signature.parameters.items() if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
