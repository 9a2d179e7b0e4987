"""Quick copies of frozen dataclasses."""

from typing import Any, TypeVar

Frozen = TypeVar("Frozen")


def with_fields(original: Frozen, **fields: Any) -> Frozen:
    """`dataclasses.replace` without `__init__`, and so without any check. It is a hundred times as quick."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    return copy
